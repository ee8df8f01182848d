import json

import numpy as np
import pytest

from tests.support import SCHEMA, TINY, refused, sdpa

TORCH = json.loads((TINY / "formula.json").read_text("utf-8"))


def compute(*options, **how):
    return sdpa("compute", *options, "--json", **how).json


@pytest.mark.parametrize("name", ["plain", "scaled", "causal", "masked"])
def test_equals_torch(name):
    given = dict(zip("qkv", TORCH[name]["qkv"], strict=True)) | TORCH[name]["options"]
    record = compute(
        *(f"--{k}" if v is True else f"--{k}={json.dumps(v)}" for k, v in given.items())
    )
    SCHEMA.validate(record)
    np.testing.assert_allclose(record["output"], TORCH[name]["output"], atol=5.1e-7, rtol=0)


def test_k_defaults_to_q_and_v_to_k():
    record = compute("--q", "1 0", "--k", "2 0; 0 2")
    assert record["v"] == [[2, 0], [0, 2]] and compute("--q", "1 0")["k"] == [[1, 0]]


def test_tiny_numbers_keep_their_digits():
    assert "0.0000025" in sdpa("compute", "--q", "0.001 0.002", "--scale", "1/2").out


def test_float64():
    assert compute("--q", "16777217", "--k", "1")["dot"] == [[16777217]]


def test_large_scores_do_not_overflow():
    options = "--q", "100 0; 0 100", "--scale", 1
    assert compute(*options)["weights"] == [[1, 0], [0, 1]]
    run = sdpa("compute", *options, "--focus", "@0")
    assert "less the largest, 10000" in run.prose and "inf" not in run.out and run.err == ""


@pytest.mark.parametrize("mask", ["0 0; 1 1", "-inf -1e9; 0 0", "[[false, false], [true, true]]"])
def test_a_fully_masked_row(mask):
    options = "--q", "1 0; 0 1", "--mask", mask, "--labels", "a b"
    record = compute(*options)
    assert (
        record["weights"][0] == record["output"][0] == [0, 0] and record["scores"][0] == [None] * 2
    )
    assert "masked for a" in record["warnings"][0]
    assert "nan" not in sdpa("compute", *options, "--focus", "a").out


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["1 0", "--k", "1 0 0"], "Q is 1 × 2 and K is 1 × 3"),
        (["1 0", "--v", "1; 2"], "K is 1 × 2 and V is 2 × 1"),
        (["1e200"], "too large"),
        (["1; 2", "--mask", "1 1 1"], "must be 2 × 2"),
        (["1; 2", "--mask", "1 2; 0 1"], "row 1, column 2"),
        (["1; 2", "--labels", "a b c"], "3 labels, and Q is 2 × 1"),
        (["1", "--scale", "nan"], "finite"),
    ],
)
def test_bad_matrices(options, said):
    assert said in refused("compute", "--q", *options)
