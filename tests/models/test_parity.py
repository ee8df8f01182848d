"""Every layer and head of every tiny checkpoint, against what transformers gave."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdpa_cli
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.models import ARCHITECTURES
from sdpa_cli.options import InputOptions
from tests.internals import load
from tests.reference.recipes import GENERATED, PAIR, RECIPES, TARGET, TEXT
from tests.support import TINY, altered, reference, refused, sdpa

EVERY_HEAD = "--level", "token", "--special", "keep", "--each", "head", "-f", "npz"


def assert_parity(name, folder, tmp_path):
    expected = reference(name)
    for kind in {"self", "encoder", "decoder", "cross"} & set(expected):
        options = [] if "generated" in expected else ["--pair", PAIR]
        if kind != "self":
            options = ["--target", TARGET, "--attention", kind]
        sdpa("show", TEXT, "-m", folder, *options, *EVERY_HEAD, "-o", tmp_path / "a.npz")
        weights = np.load(tmp_path / "a.npz")["weights"]
        np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)
        weights = weights[..., : -1 if name == "gpt-oss" else None].reshape(expected[kind].shape)
        np.testing.assert_allclose(weights, expected[kind], atol=1e-4, rtol=0)
        assert expected[kind][..., -1, :].max() > 3 / weights.shape[-1], "too near uniform to tell"


@pytest.mark.parametrize("name", RECIPES)
def test_every_head(name, tmp_path):
    assert_parity(name, TINY / name, tmp_path)


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if recipe.older])
def test_config_as_transformers_4_wrote_it(name, tmp_path):
    newer = dict.fromkeys(("rope_parameters", "layer_types", "dtype"), ...)
    assert_parity(name, altered(name, tmp_path, **newer | RECIPES[name].older), tmp_path)


def test_every_model_type_has_a_checkpoint():
    types = {
        json.loads((TINY / name / "config.json").read_text("utf-8"))["model_type"]
        for name in RECIPES
    }
    assert types == set(ARCHITECTURES)


@pytest.mark.parametrize("name", [name for name in RECIPES if "generated" in reference(name)])
def test_generation(name):
    expected = reference(name)["generated"].tolist()
    passage = prepare_input(load(str(TINY / name)), TEXT, InputOptions(generate=GENERATED))
    ids = (
        passage.produced.ids
        if passage.produced
        else passage.tokens.ids[len(reference(name)["ids"]) :]
    )
    assert ids[: len(expected)] == expected
    assert len(ids) <= len(expected) + (name == "bart")  # its forced <s> isn't counted


def test_generation_stops_at_the_end_token(tmp_path):
    third = int(reference("mistral")["generated"][2])
    folder = altered("mistral", tmp_path)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, third]}))
    ids = prepare_input(load(str(folder)), TEXT, InputOptions(generate=20)).tokens.ids
    assert ids[-1] == third and len(ids) <= len(reference("mistral")["ids"]) + 3


def test_old_norm_names_in_an_unaligned_file(tmp_path):
    folder = altered("bert", tmp_path)
    file = folder / "model.safetensors"
    renamed = {
        "bert."
        + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(file).items()
    }
    save_file(renamed, file)
    content = file.read_bytes()
    size = int.from_bytes(content[:8], "little")
    file.write_bytes(
        (size + 1).to_bytes(8, "little") + content[8 : 8 + size] + b" " + content[8 + size :]
    )
    assert_parity("bert", folder, tmp_path)


def test_nothing_past_the_last_layer_asked_for_is_read(tmp_path):
    folder = altered("bert", tmp_path)
    tensors = load_file(folder / "model.safetensors")
    early = {n: t for n, t in tensors.items() if "layer.1" not in n and "intermediate" not in n}
    save_file(early, folder / "model.safetensors")
    whole = sdpa_cli.load(TINY / "bert").attention(TEXT, layer=0).weights
    np.testing.assert_array_equal(sdpa_cli.load(folder).attention(TEXT, layer=0).weights, whole)
    assert "lack encoder.layer.0.intermediate" in refused("show", TEXT, "-m", folder, code=3)
