"""`sdpa diff`, against two runs of `show` and against transformers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdpa_cli
from sdpa_cli.analysis.diff.matching import matched
from sdpa_cli.types import Axis
from tests.support import BERT, FOX, GPT2, HOSTILE, SCHEMA, T5, altered, refused, sdpa

SHE, HE = "the nurse said she was late", "the nurse said he was late"


def shown(text, *options, model=BERT):
    return np.array(
        [m["weights"] for m in sdpa("show", text, "-m", model, *options, "--json").json["maps"]]
    )


def compared(*arguments):
    record = sdpa("diff", *arguments, "--json").json
    SCHEMA.validate(record)
    return record, np.array([m["weights"] for m in record["maps"]])


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (BERT, []),
        (BERT, ["--special", "drop", "--each", "layer"]),
        (BERT, ["--view", "rollout"]),
        (BERT, ["--view", "contribution", "-H", "0.1,1.2"]),
        (BERT, ["--pair", FOX, "--rows", "pair", "--special", "keep"]),
        (BERT, ["--focus", "@2-4", "--special", "drop"]),
        (GPT2, ["--target", "a fox", "--rows", "reply"]),
        (T5, ["--target", "a fox"]),
        (T5, ["--target", "a fox", "--focus", "fox"]),
    ],
)
def test_is_second_less_first(model, options):
    record, weights = compared(SHE, HE, "-m", model, *options)
    assert "she→he" in record["keys"]
    expected = shown(HE, *options, model=model) - shown(SHE, *options, model=model)
    assert abs(expected).max() > 1e-4
    np.testing.assert_allclose(weights, expected, atol=2e-6)


def test_distance_is_half_the_summed_change_of_a_row():
    record, _ = compared(SHE, HE, "-m", BERT)
    change = shown(HE, "--each", "head") - shown(SHE, "--each", "head")
    expected = (abs(change).sum(axis=2) / 2).mean(axis=1).reshape(2, 4)
    assert len(record["rows"]) == 8
    for row in record["rows"]:
        assert row["distance"] == pytest.approx(expected[row["layer"], row["head"]], abs=5e-6)
    assert [row["distance"] for row in record["rows"]] == pytest.approx(
        sorted(expected.ravel(), reverse=True), abs=5e-6
    )


def test_a_word_of_one_text_has_a_column_and_no_row():
    one, other = "a quick brown fox ran", "a brown fox ran off"
    record, (weights,) = compared(one, other, "-m", BERT)
    assert record["queries"] == ["a", "brown", "fox", "ran"]
    assert record["keys"] == ["a", "quick", "brown", "fox", "ran", "off", "[special]"]
    assert record["key_sides"] == ["both", "first", "both", "both", "both", "second", "both"]
    before = np.insert(shown(one)[0][[0, 2, 3, 4]], 5, 0, axis=1)
    after = np.insert(shown(other)[0][:4], 1, 0, axis=1)
    np.testing.assert_allclose(weights, after - before, atol=2e-6)
    screen = sdpa("diff", one, other, "-m", BERT).out
    assert "−quick" in screen and "+off" in screen
    _, (row,) = compared(one, other, "-m", BERT, "--focus", "fox")
    np.testing.assert_allclose(row, weights[2:3], atol=2e-6)
    assert "no row" in refused("diff", one, other, "-m", BERT, "--focus", "quick")


@pytest.mark.parametrize("name", ["she", "he", "she→he"])
def test_a_pair_goes_by_either_word(name):
    assert compared(SHE, HE, "-m", BERT, "--focus", name)[0]["queries"] == ["she→he"]


def test_a_repeated_word_is_asked_about():
    problem = refused("diff", "she said she left", "he said he left", "-m", BERT, "--focus", "she")
    assert "occurs 2 times" in problem


def axis(text):
    words = text.split()
    return Axis(words, [None] * len(words), ["text"] * len(words))


@pytest.mark.parametrize(
    ("one", "other"),
    [("the cat chased the dog", "the dog chased the cat"), ("John saw Mary", "Mary saw John")],
)
def test_words_that_change_places_pair_up(one, other):
    assert matched(axis(one), axis(other)) == [(i, i) for i in range(len(one.split()))]


TEXTS = st.lists(st.sampled_from(["a", "fox", "dog", "the", "ran"]), max_size=5).flatmap(
    lambda words: st.permutations([*words, "brown"]).map(" ".join)
)


@settings(max_examples=40)
@given(TEXTS, TEXTS, st.sampled_from([BERT, GPT2]))
def test_nothing_with_itself_and_the_opposite_when_swapped(one, other, name):
    model = sdpa_cli.load(name)
    same = model.diff(one, one)
    assert not same.weights.any() and not same.distances.any()
    there, back = model.diff(one, other), model.diff(other, one)
    assert np.array_equal(there.weights, -back.weights)
    assert there.rows == back.rows
    np.testing.assert_allclose(there.weights.sum(axis=1), 0, atol=1e-6)


def test_two_models_with_other_tokenizers_are_compared_by_word():
    run = sdpa("diff", SHE, "-m", GPT2, "-m", BERT, "--level", "token", "--json")
    assert run.json["level"] == "word" and "compared by word" in run.err
    assert "more than once" not in run.err
    assert run.json["key_sides"] == ["both"] * 6 + ["second"]
    before = np.pad(shown(SHE, model=GPT2)[0], ((0, 0), (0, 1)))
    np.testing.assert_allclose(run.weights, shown(SHE)[0] - before, atol=2e-6)
    assert "masked" not in run.json["maps"][0]
    sides = run.json["compared"]
    assert (sides["first"]["model"], sides["second"]["model"]) == (GPT2, BERT)
    assert (
        sides["first"]["prediction"]["rows"]
        == sdpa("predict", SHE, "-m", GPT2, "--json").json["rows"]
    )


def test_models_of_other_sizes_have_no_ranking(tmp_path):
    short = altered("bert", tmp_path, num_hidden_layers=1)
    record, weights = compared(FOX, "-m", BERT, "-m", short)
    assert record["rows"] == []
    np.testing.assert_allclose(weights, shown(FOX, "-l", 0) - shown(FOX), atol=2e-6)
    assert "-l and -H" in refused("diff", FOX, "-m", BERT, "-m", short, "--each", "layer")


def test_rounding_is_no_finding(tmp_path):
    nearly = altered("bert", tmp_path, layer_norm_eps=1e-6)
    out = sdpa("diff", FOX, "-m", BERT, "-m", nearly).prose
    assert "the same here, but for rounding" in out and "moved most" not in out


def test_long_texts(tmp_path):
    model = altered("llama-bf16", tmp_path, max_position_embeddings=4096)
    one, other = (f"{FOX}. " * 150 + end for end in (SHE, HE))
    _, weights = compared(one, other, "-m", model, "--focus", "late")
    expected = shown(other, "--focus", "late", model=model) - shown(
        one, "--focus", "late", model=model
    )
    np.testing.assert_allclose(weights, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a fox.", "the dog."], "no word in common"),
        ([FOX], "two sides"),
        (["a", "quick", "fox"], "in quotes"),
        ([SHE, HE, "-m", GPT2], "due to either"),
        ([FOX, "-m", GPT2, "-m", T5], "twice at most"),
        ([FOX, "-m", GPT2, "--revision", "v1"], "one for each"),
        (["-", "-"], "one text"),
        ([SHE, " "], "empty"),
    ],
)
def test_refusals(arguments, message):
    assert message in refused("diff", *arguments, "-m", BERT)


@pytest.mark.parametrize("suffix", ["txt", "csv", "png", "svg", "pdf", "html", "npz"])
def test_every_format(suffix, tmp_path):
    path = tmp_path / f"changed.{suffix}"
    sdpa("diff", f"{SHE} {HOSTILE}", f"{HE} {HOSTILE} <b>", "-m", BERT, "-o", path)
    if suffix == "npz":
        assert "she→he" in np.load(path)["keys"] and np.load(path)["distances"].shape == (2, 4)
    elif suffix in ("png", "pdf"):
        assert suffix.upper().encode() in path.read_bytes()[:4]
    else:
        assert "she→he" in path.read_text()


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_a_saved_difference_is_drawn_as_it_was(suffix, tmp_path):
    arguments = "diff", SHE, f"so {HE}", "-m", GPT2
    sdpa(*arguments, "-o", tmp_path / f"saved.{suffix}")
    assert sdpa("render", tmp_path / f"saved.{suffix}").out == sdpa(*arguments).out


def test_what_fine_tuning_changed(real):
    """The values are those of transformers."""
    record, (weights,) = compared(
        "The film was not bad", "-m", real("distilbert"), "-m", real("sst2")
    )
    np.testing.assert_allclose(
        weights[4], [-0.0184, -0.0046, -0.0126, 0.0364, -0.0133, 0.0126], atol=1e-4
    )
    best = [(row["layer"], row["head"], round(row["distance"], 3)) for row in record["rows"][:3]]
    assert best == [(5, 5, 0.650), (4, 7, 0.569), (5, 10, 0.557)]
    assert record["compared"]["first"]["prediction"] is None
    assert record["compared"]["second"]["prediction"]["rows"][0]["answer"] == "POSITIVE"
