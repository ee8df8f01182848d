"""What Marian and mT5 add to BART and T5."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.internals import load, passage_of
from tests.reference.recipes import TEXT
from tests.support import TINY, altered, reference, refused, sdpa


def written(folder):
    return passage_of(load(folder), TEXT, generate=4).produced.ids


def banning(runs, tmp_path):
    folder = altered("marian", tmp_path)
    (folder / "generation_config.json").write_text(json.dumps({"bad_words_ids": runs}))
    return folder


@pytest.mark.parametrize("name", ["mt5", "marian"])
def test_predict_and_why_have_the_probabilities_of_transformers(name):
    expected = json.loads((TINY / name / "answers.json").read_text("utf-8"))
    asked = expected["text"], "-m", TINY / name, "--json"
    rows = sdpa("predict", *asked, "--top", 3).json["rows"]
    assert [row["probability"] for row in rows] == pytest.approx(expected["likeliest"], abs=1e-5)
    record = sdpa("why", *asked, "--answer", expected["answer"]).json
    assert record["score"] == pytest.approx(expected["score"], rel=1e-5)
    effects = {row["label"]: row["effect"] for row in record["rows"]}
    assert effects == pytest.approx(expected["effects"], abs=1e-3)


def test_a_banned_run_is_never_finished(tmp_path):
    first, second = reference("marian")["generated"][:2].tolist()
    padding = load(TINY / "marian").config.get("pad_token_id")
    ids = written(banning([[padding], [first, second]], tmp_path))
    assert ids[0] == first and ids[1] not in (second, padding)


def test_malformed_bans_are_refused(tmp_path):
    folder = banning([3], tmp_path)
    assert "bad_words_ids" in refused("show", TEXT, "-m", folder, "--generate", 2, code=3)


def test_stored_waves_are_used(tmp_path):
    """With none but zeros, a text's order no longer matters to the encoder."""
    file = altered("marian", tmp_path) / "model.safetensors"
    flat = {"model.encoder.embed_positions.weight": np.zeros((128, 16), np.float32)}
    save_file(load_file(file) | flat, file)
    maps = []
    for text in ("fox slept", "slept fox"):
        sdpa("show", text, "-m", file.parent, "--attention", "encoder", "-o", tmp_path / "a.npz")
        maps.append(np.load(tmp_path / "a.npz")["weights"].squeeze()[:2, :2])
    np.testing.assert_allclose(maps[0], maps[1][::-1, ::-1], atol=1e-5)


def test_separate_vocabularies_are_refused(tmp_path):
    folder = altered("marian", tmp_path, share_encoder_decoder_embeddings=False)
    assert "share_encoder_decoder_embeddings" in refused("show", TEXT, "-m", folder, code=3)


def test_mt5_as_it_was_published(tmp_path):
    """That config says it is untied, and leaves the activation to the defaults."""
    unsaid = dict.fromkeys(("dense_act_fn", "is_gated_act"), ...)
    folder = altered("mt5", tmp_path, tie_word_embeddings=False, **unsaid)
    assert written(folder) == reference("mt5")["generated"][:4].tolist()
