"""Real checkpoints. The values are from transformers 5.27, in float32 with eager attention."""

import pytest
from threadpoolctl import threadpool_limits

import sdpa_cli

BORING, FRANCE = "Not a single boring minute", "The capital of France is"
GAVE = "When Mary and John went to the store, {} gave a drink to"


@pytest.fixture(autouse=True)
def one_blas_thread():
    """Test workers already fill the cores, and more threads would wait for each other."""
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize(
    ("name", "text", "answer", "probability"),
    [
        ("sst2", BORING, "NEGATIVE", 0.89564),
        ("bert", f"{FRANCE} [MASK].", "paris", 0.41679),
        ("gpt2", FRANCE, "the", 0.08459),
        ("smollm2", FRANCE, "Paris", 0.46932),
        ("t5", "translate English to German: The house is small.", "Das", 0.57382),
    ],
)
def test_predict(real, name, text, answer, probability):
    best = sdpa_cli.load(real(name)).predict(text).rows[0]
    assert (best.answer, best.probability) == (answer, pytest.approx(probability, abs=1e-4))


@pytest.mark.parametrize(
    ("text", "score", "effects"),
    [
        ("The film was bad", 8.505, [0.080, 0.084, 0.092, 14.596]),
        (BORING, 2.150, [-5.073, 4.598, 7.446, -3.052, -1.051]),
    ],
)
def test_the_words_of_a_review(real, text, score, effects):
    why = sdpa_cli.load(real("sst2")).why(text)
    assert [why.score, *why.effects] == pytest.approx([score, *effects], abs=1e-3)


def test_the_words_of_a_similarity(real):
    why = sdpa_cli.load(real()).why("A man is playing a guitar", like="Someone is making music")
    effects = [0.0212, -0.0685, -0.0362, -0.0115, 0.0206, 0.1131]
    assert [why.score, *why.effects] == pytest.approx([0.5598, *effects], abs=1e-4)


def test_the_words_of_a_reranked_passage(real):
    passage = "Hamlet is a tragedy written by Shakespeare"
    why = sdpa_cli.load(real("reranker")).why("who wrote Hamlet", pair=passage)
    effects = [9.228, 0.517, 0.184, -0.060, 1.181, 1.144, 2.862]
    assert [why.score, *why.effects[3:]] == pytest.approx([10.101, *effects], abs=1e-3)


def test_a_mistake_hangs_on_one_link(real):
    why = sdpa_cli.load(real("sst2")).why(BORING, by="link")
    assert why.effects[0] == pytest.approx([-0.853, 4.857, 7.368, -3.307, 3.817], abs=1e-3)
    assert why.effects[3] == pytest.approx([-4.586, -0.565, 5.484, 0.968, 0.361], abs=1e-3)
    first = why.rows[0]
    assert (first.query, first.key, first.flips_to) == ("Not", "single", "POSITIVE")


@pytest.mark.parametrize(
    ("against", "heads", "effects"),
    [
        (
            None,
            "0.10 0.9 10.7 1.3 5.9 8.3 2.5 11.10 8.6",
            [3.095, 1.794, -1.460, 1.352, 1.175, 0.967, 0.797, -0.782, 0.740],
        ),
        (
            GAVE.format("Mary"),
            "10.7 8.10 9.9 8.6 7.9 5.5 11.10 7.3 5.9",
            [-2.370, 1.396, 1.217, 1.180, 1.081, 0.964, -0.872, 0.809, 0.606],
        ),
    ],
    ids=["zeroed", "patched"],
)
def test_the_heads_that_choose_a_name(real, against, heads, effects):
    why = sdpa_cli.load(real("gpt2")).why(
        GAVE.format("John"), bos=True, answer="Mary", versus="John", by="head", against=against
    )
    assert why.score == pytest.approx(3.3615, abs=1e-3)
    assert [f"{row.layer}.{row.head}" for row in why.rows[:9]] == heads.split()
    assert [row.effect for row in why.rows[:9]] == pytest.approx(effects, abs=1e-3)


def test_an_answer_after_punctuation_is_scored_with_its_space(real):
    prompt = "Review: great\nLabel: good\nReview: awful\nLabel: bad\nReview: dull\nLabel:"
    why = sdpa_cli.load(real("distilgpt2")).why(prompt, by="line", answer="bad")
    assert why.probability == pytest.approx(0.1966, abs=1e-4)
