"""`why` against torch, and what must hold whatever the weights are."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdpa_cli
from sdpa_cli import cores
from sdpa_cli.engine import interventions
from tests.reference.task_cases import CASES, OTHER, PAIR, TEXT
from tests.reference.why_cases import QUESTIONS
from tests.support import GPT2, LLAMA, SCHEMA, sdpa

CLOSE = 2e-4
WORDS = st.lists(
    st.sampled_from("the dog Thomas slept so zebra 42 é in".split()), min_size=2, max_size=6
)


def keywords_of(name):
    """A stored case, as a user would put it."""
    case, options = QUESTIONS[name]
    keywords = {key: value for key, value in options.items() if key != "read"}
    for key in {"layer", "head"} & set(options):
        keywords[key] = ",".join(map(str, options[key]))
    if "focus" in options:
        place = options["focus"]
        is_mask = CASES[case].task == "mask"
        keywords["focus"] = f"{CASES[case].mask}#{place + 1}" if is_mask else f"@{place}"
    return keywords


def in_order(rows):
    return sorted(rows, key=lambda row: (row["part"] == "pair", row["index"]))


def assert_record(record, name, expected):
    assert record["score"] == pytest.approx(expected["score"], abs=CLOSE)
    assert record["probability"] == pytest.approx(expected["probability"], abs=2e-5)
    rows, options = record["rows"], QUESTIONS[name][1]
    sizes = [-1 if row["effect"] is None else abs(row["effect"]) for row in rows]
    assert sizes == sorted(sizes, reverse=True)

    if record["by"] in ("head", "link"):
        grid = np.array(expected["effects"], float)
        first, second = range(grid.shape[0]), range(grid.shape[1])
        keys = "query_index", "key_index"
        if record["by"] == "head":
            first, second = options.get("layer", first), options.get("head", second)
            keys = "layer", "head"
        theirs = {(first[i], second[j]): grid[i, j] for i, j in np.argwhere(~np.isnan(grid))}
        ours = {(row[keys[0]], row[keys[1]]): row["effect"] for row in rows}
        assert ours == pytest.approx(theirs, abs=CLOSE)
        return
    rows = in_order(rows)
    assert [row["effect"] for row in rows] == pytest.approx(expected["effects"], abs=CLOSE)
    assert [row["attention"] for row in rows] == pytest.approx(expected["attention"], abs=2e-5)
    assert [row["label"] for row in rows] == [record[r["part"]][slice(*r["span"])] for r in rows]


@pytest.mark.parametrize("name", QUESTIONS)
def test_against_torch(model, expected, name):
    record = model(QUESTIONS[name][0]).why(**keywords_of(name)).to_dict()
    SCHEMA.validate(record)
    assert_record(record, name, expected[name])


@pytest.mark.parametrize(
    "name",
    [
        "word-bert/classes-pair-answer-versus",
        "word-mistral/next-target",
        "word-mpnet/tokens-focus",
        "head-t5/next-against-attention=decoder-answer",
        "head-qwen2-window/next-generate",
        "link-gemma2/next-layer-head",
        "link-mpnet/embed-mean-like",
    ],
)
def test_the_command(folder, expected, name):
    keywords = keywords_of(name)
    text = keywords.pop("text")
    options = [f"--{key}={value}" for key, value in keywords.items()]
    run = sdpa("why", *options, "-m", folder(QUESTIONS[name][0]), "--top", 1, "--json", stdin=text)
    assert_record(run.json, name, expected[name])


@pytest.mark.parametrize(("core_tokens", "core_count"), [(1, 1), (50, 3), (10**6, 1), (10**6, 2)])
@pytest.mark.parametrize(
    "name",
    [
        "word-distilbert/question-pair-answer",
        "word-llama-bf16/next-answer-versus",
        "word-flan-t5/next-answer-versus",
        "head-gemma3-text/next-against-answer",
        "head-bart/next-attention=encoder-answer",
        "head-bart/next-against-attention=cross-answer",
        "link-modernbert/mean",
        "link-mistral/next-target",
    ],
)
def test_batch_size_and_cores_change_nothing(
    model, expected, monkeypatch, name, core_tokens, core_count
):
    monkeypatch.setattr(interventions, "TOKENS_PER_CORE", core_tokens)
    monkeypatch.setattr(cores, "available", lambda: core_count)
    record = model(QUESTIONS[name][0]).why(**keywords_of(name)).to_dict()
    assert_record(record, name, expected[name])


def score_of(prediction, answer):
    row = next(row for row in prediction.rows if row.answer == answer)
    if row.probability is None:
        return row.score
    return math.log(row.probability / (1 - row.probability))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert/classes", {"pair": PAIR}),
        ("mistral/multi", {}),
        ("gpt2/score", {"bos": True}),
        ("bart/classes", {}),
        ("gpt2/embed-weighted", {"like": PAIR}),
    ],
)
@settings(max_examples=10)
@given(words=WORDS)
def test_a_words_effect_is_the_difference_of_two_predictions(model, name, options, words):
    why = model(name).why(" ".join(words), **options)
    whole = score_of(model(name).predict(" ".join(words), **options), why.answer)
    for place in range(len(words)):
        shorter = " ".join(words[:place] + words[place + 1 :])
        after = score_of(model(name).predict(shorter, **options), why.answer)
        assert why.effects[place] == pytest.approx(whole - after, abs=CLOSE)


@pytest.mark.parametrize("options", [{}, {"bos": True}])
@settings(max_examples=10)
@given(words=WORDS)
def test_a_decoders_reused_prefix_is_as_good_as_a_new_run(model, options, words):
    """Repeated words make a shorter text share more with the whole one than what precedes a gap."""
    writer, options = model("qwen2-window/next"), options | {"answer": " so so the"}
    why = writer.why(" ".join(words), **options)
    for place in range(len(words)):
        shorter = " ".join(words[:place] + words[place + 1 :])
        after = writer.why(shorter, by="head", layer="0", head="0", **options).score
        assert why.effects[place] == pytest.approx(why.score - after, abs=CLOSE)


@pytest.mark.parametrize("name", ["bert/classes", "gemma2/next", "t5/next"])
@settings(max_examples=5)
@given(words=WORDS)
def test_patching_a_text_against_itself_changes_nothing(model, name, words):
    text = " ".join(words)
    assert not model(name).why(text, by="head", against=text).effects.any()


def test_patching_what_comes_after_the_answer_changes_nothing(model):
    """Two equal texts are never run, so this is the zero that has to be computed."""
    why = model("qwen3/tokens").why(TEXT, focus="so", by="head", against=OTHER)
    assert why.effects == pytest.approx(np.zeros((2, 4)), abs=1e-5)


def test_a_flip_is_what_predict_answers_on_the_shorter_text(model):
    words, flips = "so the dog saw a quick fox".split(), []
    for name in ("bert/classes", "neox/classes", "gpt2/next", "t5/next"):
        why = model(name).why(" ".join(words))
        for row in why.rows:
            shorter = " ".join(words[: row.index] + words[row.index + 1 :])
            assert model(name).predict(shorter).answer == (row.flips_to or why.answer)
            flips.append(row.flips_to is not None)
    assert set(flips) == {True, False}


def test_deleting_from_a_chat_keeps_its_template():
    writer = sdpa_cli.load(LLAMA)
    why = writer.why("the dog slept", chat=True)
    assert [row["label"] for row in in_order(why.to_dict()["rows"])] == ["the", "dog", "slept"]
    whole, after = (
        score_of(writer.predict(text, chat=True, top=400), why.answer)
        for text in ("the dog slept", "the slept")
    )
    assert why.effects[1] == pytest.approx(whole - after, abs=CLOSE)


def test_a_deletion_never_takes_the_line_break_that_is_followed(model):
    why = model("roberta-bf16/tokens").why("so he\nslept", focus="@2")
    assert np.isnan(why.effects).tolist() == [False, True, True, True]


@pytest.mark.parametrize("top", [4, 50])
@pytest.mark.parametrize("name", ["table", "html", "svg"])
def test_top_may_ask_for_every_word(name, top):
    out = sdpa("why", "a quick brown fox", "-m", GPT2, "--top", top, "-f", name).out
    assert all(out.count(word) > 1 for word in ("quick", "brown", "fox"))
