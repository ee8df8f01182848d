"""The views, against transformers and against their definitions written out the slow way."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import sdpa_cli
from tests.reference.recipes import PAIR, RECIPES, SOME_HEADS, TARGET, TEXT
from tests.support import THOMAS, TINY, reference, sdpa

TOKENS = {"level": "token", "special": "keep"}
KINDS = ("self", "encoder", "decoder", "cross")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in RECIPES
        for kind in KINDS
        if f"contribution_{kind}_all" in reference(name)
    ],
)
def test_contribution(name, kind):
    stored, model = reference(name), sdpa_cli.load(TINY / name)
    options = {"view": "contribution", **TOKENS}
    if kind != "self":
        options |= {"target": TARGET, "attention": kind}
    elif "generated" not in stored:
        options |= {"pair": PAIR}

    heads = list(range(stored[kind].shape[1]))
    for which, chosen in (("all", heads), ("some", heads[SOME_HEADS])):
        expected = stored[f"contribution_{kind}_{which}"]
        by_layer = model.attention(TEXT, head=chosen, each="layer", **options)
        if by_layer.keys[-1] == "[sink]":  # a learned sink has no value, so it contributes nothing
            expected = np.pad(expected, ((0, 0), (0, 0), (0, 1)))
        np.testing.assert_allclose(by_layer.weights, expected, atol=1e-4, rtol=0)
        mean = model.attention(TEXT, head=chosen, **options)
        np.testing.assert_allclose(mean.weights, expected.mean(axis=0), atol=1e-4, rtol=0)


def test_contribution_in_a_long_text():
    """Long texts are worked in blocks of rows. W_O comes straight from the checkpoint's file."""
    folder, text = TINY / "neox", THOMAS * 8
    tensors = load_file(folder / "model.safetensors")
    projection = tensors["gpt_neox.layers.1.attention.dense.weight"]
    vectors = 0
    for head, out in enumerate(np.split(projection, 2, axis=1)):
        working = sdpa("explain", text, "-m", folder, "-l", 1, "-H", head, "--json").json
        alpha, v = np.array(working["weights"]), np.array(working["v"])
        vectors = vectors + alpha[:, :, None] * (v @ out.T)
    lengths = np.linalg.norm(vectors, axis=-1)
    expected = lengths / lengths.sum(axis=1, keepdims=True)
    result = sdpa_cli.load(folder).attention(text, view="contribution", layer=1, **TOKENS)
    np.testing.assert_allclose(result.weights, expected, atol=1e-4, rtol=0)


def test_rollout_starts_from_the_input_and_reaches_past_a_window():
    model = sdpa_cli.load(TINY / "mistral")
    means = model.attention(THOMAS, each="layer", **TOKENS)
    first, second = (means.weights + np.eye(len(means.keys))) / 2
    result = model.attention(THOMAS, view="rollout", layer=1, **TOKENS)
    np.testing.assert_allclose(result.weights, second @ first, atol=1e-6)
    assert result.maps[0].layers == [0, 1] and "covers layers 0–1" in result.warnings[0]
    assert [(~shown.masked[-1]).sum() for shown in (means.maps[0], result.maps[0])] == [5, 9]
