"""What `predict` and `why` say where a bare number would mislead."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdpa_cli
from tests.support import FOX, GPT2, T5, sdpa


def test_rounding_noise_is_not_reported_as_an_effect(folder):
    """A classifier reads its first token, so no word's links count in its last layer."""
    said = sdpa("why", FOX, "-m", folder("bert/classes"), "--by", "link", "-l", "-1").prose
    assert "No link has an effect as large as 0.1" in said
    assert "largest effect:" not in said
    assert "▇" not in said
    assert "fox 0 0 0 0 link effect" in said  # the last row names no word beside its zeros


def test_a_trailing_space_gets_a_warning():
    assert "ends in a space" in sdpa("predict", f"{FOX} ", "-m", GPT2).err
    assert sdpa("predict", FOX, "-m", GPT2).err == ""


def test_every_next_token_is_visible():
    table = sdpa("predict", FOX, "-m", GPT2, "--top", "1000").out
    assert all(len(line.strip(" ▇").split()) == 2 for line in table.splitlines() if "%" in line)
    assert "only some bytes of a character" in " ".join(table.split())
    rows = sdpa("predict", FOX, "-m", T5, "--top", "1000", "--json").json["rows"]
    assert " " in [row["answer"] for row in rows]


def test_a_word_that_cannot_be_deleted_is_named(model):
    why = model("bert/mask").why("the quick [MASK] slept")
    (mask,) = (row for row in why.rows if row.label == "[MASK]" or row.effect is None)
    said = " ".join(str(why).split())
    assert f'since the answer needs them: "{mask.label}".' in said


def test_a_narrow_screen_gets_every_column_unbroken(folder):
    screen = sdpa("why", FOX, "-m", folder("bert/classes"), COLUMNS=32).out.splitlines()
    headings = [line.split() for line in screen if line.split()[:1] == ["word"]]
    assert ["word", "attention"] in headings
    assert headings[0][:2] == ["word", "effect"]


def with_logits(source, tmp_path, logits):
    """A copy of a classifier that gives these logits for every text."""
    copy = shutil.copytree(source, tmp_path / "copy")
    tensors = load_file(copy / "model.safetensors")
    tensors["classifier.weight"] = np.zeros_like(tensors["classifier.weight"])
    tensors["classifier.bias"] = np.array(logits, np.float32)
    save_file(tensors, copy / "model.safetensors")
    return sdpa_cli.load(copy)


@pytest.mark.parametrize(("logits", "ties"), [([0, 2, 2], True), ([0, 2, 2.01], False)])
def test_a_tie_for_first_place_gets_a_warning(folder, tmp_path, logits, ties):
    prediction = with_logits(folder("bert/classes"), tmp_path, logits).predict(FOX, top=1)
    assert len(prediction.rows) == 1
    assert any("tie for first place" in warning for warning in prediction.warnings) == ties


def test_a_multi_label_summary_names_no_label_that_does_not_apply(folder, tmp_path):
    prediction = with_logits(folder("bert/multi"), tmp_path, [-5, -3, -4]).predict(FOX)
    assert prediction.probability == pytest.approx(1 / (1 + np.exp(3)))
    assert prediction.summary().startswith("no label applies")


@pytest.mark.parametrize("command", ["predict", "why"])
def test_the_tokens_are_shown_if_there_are_several(command):
    asked = command, "so he slept", "-m", GPT2, "--answer", " fox", "--versus"
    assert "As tokens" not in sdpa(*asked, "quick").prose
    assert "As tokens: ␣fox against ␣quick|␣brown. Each" in sdpa(*asked, "quick brown").prose
