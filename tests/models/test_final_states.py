"""What comes after the last attention of every tiny checkpoint, against what transformers gave."""

import numpy as np
import pytest

from tests.internals import final_states
from tests.reference.recipes import PAIR, RECIPES, TARGET, TEXT
from tests.support import TINY, reference

WRONG_LOGITS = {
    "t5": "with tied embeddings, the hidden states aren't scaled by width ** -0.5",
    "gemma2": "the final soft cap is missing",
}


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


def generative_checkpoints():
    for name in RECIPES:
        if name in WRONG_LOGITS:
            known = pytest.mark.xfail(strict=True, raises=AssertionError, reason=WRONG_LOGITS[name])
            yield pytest.param(name, marks=known)
        elif "generated" in reference(name):
            yield name


@pytest.mark.parametrize("name", list(generative_checkpoints()))
def test_next_token_probabilities(name):
    found = log_softmax(computed(name)["logits"][-2:])
    np.testing.assert_allclose(found, log_softmax(reference(name)["logits"]), atol=1e-4, rtol=0)
