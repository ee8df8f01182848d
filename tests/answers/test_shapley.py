"""Shapley values, the user's own units, and citations."""

import csv
import json
import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdpa_cli
from sdpa_cli.analysis.why import shapley
from sdpa_cli.errors import InputError
from tests.support import LLAMA, ROOT, SCHEMA, altered, sdpa

TEXT = "so the dog slept in"
NOTES = ROOT / "docs" / "examples" / "notes.json"


def by_definition(count, score_of):
    """Shapley's own formula. `score_of` takes the indices that are kept."""
    values = np.zeros(count)
    for unit in range(count):
        for size in range(count):
            for kept in combinations([n for n in range(count) if n != unit], size):
                gain = score_of(sorted([*kept, unit])) - score_of(list(kept))
                values[unit] += gain / (count * math.comb(count - 1, size))
    return values


def estimated(count, score_of, pairs, seed=0):
    subsets = shapley.sample_subsets(count, pairs, seed)
    gaps = [
        [score_of(list(one)) - score_of(list(shapley.complement(one, count)))] for one in subsets
    ]
    total = np.array([score_of(list(range(count))) - score_of([])])
    return (one[:, 0] for one in shapley.estimate(subsets, np.array(gaps), total, count))


@given(st.integers(1, 7), st.integers(0, 1000))
def test_the_regression_is_exact_on_all_subsets(count, seed):
    table = np.random.default_rng(seed).normal(size=2**count)

    def score_of(kept):
        return table[sum(1 << n for n in kept)]

    values, errors = estimated(count, score_of, 2 ** (count - 1) - 1)
    np.testing.assert_allclose(values, by_definition(count, score_of), atol=1e-9)
    assert not errors.any()


def test_standard_errors_cover_the_exact_values():
    weights = np.random.default_rng(0).normal(size=10)

    def score_of(kept):
        return 5 * math.tanh(weights[kept].sum())

    exact = by_definition(10, score_of)
    runs = [tuple(estimated(10, score_of, 63, seed)) for seed in range(40)]
    covered = np.mean([abs(values - exact) <= 2 * errors for values, errors in runs])
    assert 0.9 < covered < 0.99


@pytest.mark.parametrize("name", ["bert/classes", "llama-3/next", "mistral/next", "t5/next"])
def test_values_follow_from_predict_on_every_subset(model, name):
    result, words = model(name).why(TEXT, method="shapley"), TEXT.split()
    SCHEMA.validate(record := result.to_dict())
    answer = {"answer": result.answer} if "classes" in name else {"answer": " he"}
    result = model(name).why(TEXT, method="shapley", **answer)
    scores = {(): result.baseline}

    def score_of(kept):
        if tuple(kept) not in scores:
            text = " ".join(words[n] for n in kept)
            scores[tuple(kept)] = model(name).predict(text, **answer).score
        return scores[tuple(kept)]

    np.testing.assert_allclose(result.effects, by_definition(5, score_of), atol=1e-4)
    assert record["runs"] == 32 and {row["standard_error"] for row in record["rows"]} == {0}


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("bert/question", "who slept", {"pair": "the dog slept in", "answer": "dog"}),
        ("bert/tokens", TEXT, {"focus": "slept"}),
        ("bert/mask", "so the [MASK] slept", {}),
        ("bert/score", "who slept", {"pair": "the dog"}),
        ("bert/embed-cls", TEXT, {"like": "a fox"}),
        ("bert/multi", "the dog, a fox", {"phrases": ["dog,", "a fox"]}),
    ],
)
def test_the_values_of_every_task_add_up(model, name, text, options):
    result = model(name).why(text, method="shapley", **options)
    assert np.nansum(result.effects) == pytest.approx(result.score - result.baseline, abs=1e-4)
    assert "Exact" in str(result)


def test_sampling_keeps_to_its_runs_and_its_seed(model):
    def sampled(**options):
        return model("bert/classes").why(f"{TEXT} {TEXT}", method="shapley", **options).to_dict()

    first = sampled(runs=100)
    assert 90 <= first["runs"] <= 100 and all(row["standard_error"] > 0 for row in first["rows"])
    assert sampled(runs=100) == first != sampled(runs=100, seed=1)
    with pytest.raises(InputError, match="at least 38 runs"):
        sampled(runs=20)


def test_phrases_alone_and_together(model):
    bert = model("bert/classes")

    def score(text):
        return bert.predict(text, answer="red").score

    options = {"answer": "red", "phrases": ["slept in", "THE dog"]}
    result = bert.why(TEXT, **options)
    assert result.labels == ["the dog", "slept in"]
    expected = score(TEXT) - np.array([score("so slept in"), score("so the dog"), score("so")])
    together = bert.why(TEXT, together=True, **options)
    np.testing.assert_allclose([*result.effects, *together.effects], expected, atol=1e-4)
    assert bert.why("a fox", pair="the dog", within="pair").labels == ["the", "dog"]
    assert bert.why("a dog a dog", phrases=["dog#2"]).rows[0].span == (8, 11)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"phrases": ["cat"]}, "isn't in the text"),
        ({"phrases": ["dog"]}, "occurs 2 times"),
        ({"phrases": ["the dog", "dog saw"]}, "overlaps"),
        ({"within": "pair"}, "one of text"),
        ({"by": "part"}, "--messages"),
        ({"each": "word"}, "reply"),
    ],
)
def test_refusals(model, options, advice):
    with pytest.raises(InputError, match=advice):
        model("bert/classes").why("the dog saw a dog", **options)


def test_the_pieces_of_a_reply_multiply_to_its_probability(model):
    result = model("gpt2/next").why(
        TEXT, answer=" he slept. So did the fox.", each="sentence", method="occlusion"
    )
    assert [(one["label"], one["span"]) for one in result.replies] == [
        ("he slept.", (0, 9)),
        ("So did the fox.", (10, 25)),
    ]
    first = model("gpt2/next").why(TEXT, answer=" he slept.")
    np.testing.assert_allclose(result.replies[0]["effects"], first.effects, atol=1e-4)
    # So far below 1, log-odds are log-probabilities.
    assert sum(one["score"] for one in result.replies) == pytest.approx(result.score, abs=1e-3)


QUESTION = {"role": "user", "content": "who slept"}


def with_template(tmp_path, template):
    folder = altered("llama-bf16", tmp_path)
    (folder / "chat_template.jinja").write_text(template, "utf-8")
    return sdpa_cli.load(folder)


def test_documents_and_tools_go_to_a_template_that_takes_them(tmp_path):
    template = (
        "{% for d in documents or [] %}{{ d | tojson }}{% endfor %}{{ tools | tojson }}"
        "{% for m in messages %}<{{ m.content }}{{ m.tool_calls | default('') }}>{% endfor %}"
    )
    call = {"role": "assistant", "content": None, "tool_calls": [{"n": 1}]}
    chat = {"messages": [QUESTION, call, {"role": "tool", "content": "he"}], "tools": ["f"]}
    chat["documents"] = ['a "fox" slept', {"title": "T", "text": "so"}]
    model = with_template(tmp_path, template)
    written = r'{"text": "a \"fox\" slept"}{"title": "T", "text": "so"}["f"]'
    written += "<who slept><[{'n': 1}]><he>"
    SCHEMA.validate(model.predict(messages=chat).to_dict())
    bare = model.explain(messages=chat, layer=0, head=0).to_dict()["ids"]
    assert bare == model.loaded.tokenizer.encode(written, template=False).ids
    assert "fox" in model.attention(messages=chat).keys
    assert model.why(messages=chat, by="part").labels == ['a "fox" slept', "so"]


def test_documents_that_the_template_ignores_are_refused_or_put_before_the_question():
    model, chat = sdpa_cli.load(LLAMA), {"messages": [QUESTION], "documents": ["a fox", "the dog"]}
    with pytest.raises(InputError, match="ignores documents"):
        model.why(messages=chat)
    typed = model.why("a fox\n\nthe dog\n\nwho slept", chat=True, phrases=chat["documents"])
    np.testing.assert_allclose(
        model.why(messages=chat, by="part").effects, typed.effects, atol=1e-5
    )
    listed = [{"type": "text", "text": text} for text in ("a fox", "the dog", "who slept")]
    result = model.why(messages=[QUESTION | {"content": listed}], by="part")
    assert result.labels == ["a fox", "the dog"]
    assert (
        "ignores tools"
        in model.predict(messages={"messages": [QUESTION], "tools": ["f"]}).warnings[0]
    )


def test_repeated_evidence(real):
    """The values are those of transformers."""
    why = "why", "Bad acting, bad script, bad music.", "-m", real("sst2")
    said = sdpa(*why).prose
    assert "No word has an effect as large as 0.1" in said and said.endswith("--method shapley")
    result = sdpa_cli.load("sst2").why("The film was not bad", answer="POSITIVE", method="shapley")
    np.testing.assert_allclose(result.effects, [0.495, 1.208, -0.236, 3.773, 0.149], atol=2e-3)
    assert result.baseline == pytest.approx(1.089, abs=1e-3)
    assert 'Deleting "not" has an effect of' in " ".join(str(result).split())


def test_citations(real, visit, tmp_path):
    why = "why", "--messages", NOTES, "-m", real("smollm2"), "--by", "part", "--each", "sentence"
    run = sdpa(*why, "--method", "shapley", "--json")
    first, second, third = run.json["replies"]
    np.testing.assert_allclose(first["effects"], [13.355, -0.893, 15.183, -2.296], atol=3e-3)
    assert [one["sources"] for one in (first, second, third)] == [[2, 0], [3], []]
    assert second["drop"] == pytest.approx(7.651, abs=3e-3)
    said = sdpa("render", "-", stdin=run.raw).prose
    assert "designed it. [1][2] It opened in 1931. [3] It is painted red. [no source]" in said

    sdpa("render", "-", "-o", tmp_path / "a.html", stdin=json.dumps(run.json))
    page = visit(tmp_path / "a.html")
    page.hover(".reply > span >> nth=1")
    lit = "all => all.map(one => getComputedStyle(one).backgroundColor != 'rgba(0, 0, 0, 0)')"
    assert page.locator(".source").evaluate_all(lit) == [False, False, True]


def test_ties_one_word_and_long_replies_are_worded_truly(model):
    assert " tie" in str(model("bert/classes").why("dog dog dog dog"))
    result = model("bert/classes").why("dog")
    assert result.effects[0] == pytest.approx(result.score - result.baseline, abs=1e-5)
    reply = model("gpt2/next").why(TEXT, answer="so he slept in and the quick fox was late")
    rows = list(csv.DictReader(reply.encode("csv").content.decode().splitlines()))
    assert rows and all(float(row["probability"]) > 0 for row in rows)
