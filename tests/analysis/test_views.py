"""The views, against their definitions written out the slow way."""

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.pipeline.forward import layers
from sdpa_cli.pipeline.model import load
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.settings import Feeding
from tests.support import BERT, GPT2, LLAMA, THOMAS, TINY

TOKENS = {"level": "token", "special": "keep"}


@pytest.mark.parametrize(
    ("name", "text"),
    [(BERT, THOMAS), (GPT2, THOMAS), (LLAMA, THOMAS), (str(TINY / "neox"), THOMAS * 8)],
)
def test_contribution(name, text):
    model, heads, expected = load(name), [0, 1] if "neox" in name else [0, 3], []
    for _, layer in layers(model, [prepare(model, text, Feeding())], "self", 1):
        alpha, v = layer.weights[0], layer.v[0]
        out = np.split(layer.site.projection(), len(alpha), axis=1)
        vectors = sum(
            alpha[h, :, :, None] * (v[h * len(v) // len(alpha)] @ out[h].T) for h in heads
        )
        lengths = np.linalg.norm(vectors, axis=-1)
        expected.append(lengths / lengths.sum(axis=1, keepdims=True))
    result = sdpa_cli.load(name).attention(text, view="contribution", head=heads, **TOKENS)
    np.testing.assert_allclose(result.weights, np.mean(expected, axis=0), atol=1e-5)


def test_rollout_starts_from_the_input_and_reaches_past_a_window():
    model = sdpa_cli.load(TINY / "mistral")
    means = model.attention(THOMAS, each="layer", **TOKENS)
    first, second = (means.weights + np.eye(len(means.keys))) / 2
    result = model.attention(THOMAS, view="rollout", layer=1, **TOKENS)
    np.testing.assert_allclose(result.weights, second @ first, atol=1e-6)
    assert result.maps[0].layers == [0, 1] and "covers layers 0–1" in result.warnings[0]
    assert [(~shown.masked[-1]).sum() for shown in (means.maps[0], result.maps[0])] == [5, 9]
