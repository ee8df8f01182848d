"""What comes after the last attention of every tiny checkpoint, against what transformers gave."""

import numpy as np
import pytest

from tests.internals import final_states, load
from tests.reference.recipes import PAIR, RECIPES, TARGET, TEXT
from tests.support import TINY, reference


def computed(name):
    stored = reference(name)
    if "cross" in stored:
        return final_states(TINY / name, TEXT, target=TARGET)
    if "generated" in stored:
        return final_states(TINY / name, TEXT)
    return final_states(TINY / name, TEXT, pair=PAIR)


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", RECIPES)
def test_hidden_states(name):
    expected, found = reference(name), computed(name)
    np.testing.assert_allclose(found["hidden"], expected["hidden"], atol=1e-4, rtol=0)
    if "cross" in expected:
        np.testing.assert_allclose(
            found["encoder_hidden"], expected["encoder_hidden"], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("name", [name for name in RECIPES if "generated" in reference(name)])
def test_next_token_probabilities(name):
    found = log_softmax(computed(name)["logits"][-2:])
    np.testing.assert_allclose(found, log_softmax(reference(name)["logits"]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("room", [0, 3_000, 10**9])
@pytest.mark.parametrize("name", ["llama-bf16", "bert-classifier-f16"])
def test_widened_weights_are_the_same_numbers(name, room):
    weights = load(TINY / name).weights
    copies = weights.with_float32_copies(room).tensors
    made = [key for key in copies if copies[key] is not weights.tensors[key]]
    assert bool(made) == bool(room) and sum(copies[key].nbytes for key in made) <= room
    for key in made:
        stored = weights.tensors[key]
        if stored.dtype == np.uint16:  # BF16 is the upper two bytes of a float32
            stored = np.stack([0 * stored, stored], axis=-1).view("<f4")[..., 0]
        assert copies[key].dtype == np.float32 and np.array_equal(copies[key], stored)
