"""`-m textbook --no-positions`: attention by itself knows nothing of word order."""

import json
import pickle
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdpa_cli
from tests.support import BERT, FOX, SCHEMA, refused, sdpa

BARE = "-m", "textbook", "--no-positions"
NOTICE = "No positions are added"
WORDS = st.lists(st.text("abcdefgh", min_size=1, max_size=6), min_size=2, max_size=9)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(WORDS, st.data())
def test_weights_and_outputs_only_move_with_their_words(words, data):
    order = data.draw(st.permutations(range(len(words))))
    model = sdpa_cli.load("textbook", no_positions=True)
    text, shuffled = " ".join(words), " ".join(words[place] for place in order)
    moved = model.attention(text).weights[np.ix_(order, order)]
    np.testing.assert_allclose(model.attention(shuffled).weights, moved, atol=1e-6)
    outputs = model.explain(text).output[order]
    np.testing.assert_allclose(model.explain(shuffled).output, outputs, atol=1e-6)


def test_with_positions_word_order_changes_the_weights():
    first, second = (
        sdpa("show", text, "-m", "textbook", "--json").weights
        for text in ("dog bites man", "man bites dog")
    )
    assert np.abs(first - second[::-1, ::-1]).max() > 0.1


def test_the_weights_are_the_formula_on_the_embeddings_alone():
    record = sdpa("explain", FOX, *BARE, "--json").json
    x = np.array(record["embeddings"])
    assert record["x"] == record["embeddings"]
    powers = np.exp(x @ x.T / 2)
    np.testing.assert_allclose(record["weights"], powers / powers.sum(1)[:, None], atol=1e-5)
    screen = " ".join(sdpa("explain", FOX, *BARE).out.split())
    assert "The embeddings alone" in screen
    assert "sinusoidal" not in screen


@pytest.mark.parametrize(
    "command", [["show", FOX], ["explain", FOX], ["diff", FOX, "a slow brown fox"], ["heads"]]
)
def test_every_command_says_that_positions_are_off(command):
    assert NOTICE in sdpa(*command, *BARE).out
    record = sdpa(*command, *BARE, "--json").json
    SCHEMA.validate(record)
    assert sum(NOTICE in warning for warning in record["warnings"]) == 1


def test_a_difference_says_which_side_has_none():
    bare = sdpa_cli.load("textbook", no_positions=True)
    screen = str(sdpa_cli.load("textbook").diff(FOX, bare))
    assert "Only the second model has no positions" in screen
    assert NOTICE not in screen


def test_a_suggested_command_keeps_the_flag():
    found = sdpa("find", FOX, "--from", "a", "--to", "fox", *BARE).out
    _, *suggested = shlex.split(found.splitlines()[-1])
    assert NOTICE in sdpa(*suggested).out


def test_a_batch_is_redone_when_the_flag_changes(tmp_path):
    (tmp_path / "texts.txt").write_text(FOX, "utf-8")
    for options in (BARE[:2], BARE, BARE[:2]):
        sdpa("batch", "texts.txt", "-f", "json", "-o", "out", *options, cwd=tmp_path)
        (file,) = (tmp_path / "out").glob("*.json")
        weights = json.loads(file.read_text("utf-8"))["maps"][0]["weights"]
        np.testing.assert_allclose(weights, sdpa("show", FOX, *options, "--json").weights)


def test_the_flag_survives_pickling_for_a_worker():
    loaded = sdpa_cli.load("textbook", no_positions=True).loaded
    copy = pickle.loads(pickle.dumps(loaded))
    assert (copy.network.position_scheme, copy.notices) == ("none", loaded.notices)


@pytest.mark.parametrize(
    "command",
    [["show", FOX], ["explain", FOX, "-m", BERT], ["diff", FOX, "-m", "textbook", "-m", BERT]],
)
def test_a_trained_model_refuses_the_flag(command):
    assert "only for -m textbook" in refused(*command, "--no-positions")
