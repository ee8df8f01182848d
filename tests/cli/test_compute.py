import json

import numpy as np
import pytest

from tests.support import SCHEMA, TINY, refused, sdpa

TORCH = json.loads((TINY / "formula.json").read_text())
MATRIX = [[1, -0.5], [0, 2], [1.25, 3]]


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


@pytest.mark.parametrize(
    "typed",
    [
        "1 -0.5; 0 2; 1.25 3",
        "1,-.5;0,2;1.25,3;",
        "[[1, -0.5], [0, 2], [1.25, 3]]",
        "[1 -1/2; 0 2; 5/4 3]",
        "[[ 1.   -0.5 ]\n [ 0.    2.  ]\n [ 1.25  3.  ]]",
        "np.array([[1, −0.5], [0, 2], [1.25, 3e0]], dtype=float)",
        "[1, -0.5], [0, 2], [1.25, 3]",
        "1 -0,5; 0 2; 1,25 3",
    ],
)
def test_typed_matrices(typed):
    assert compute("--q", typed)["q"] == MATRIX


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "1,-0.5\n0,2\n1.25,3\n"),
        ("a.csv", "\ufeffx;y\r\n1;-0,5\r\n0;2\r\n;\r\n1,25;3\r\n"),
        ("a.csv", 'My queries\n\nword,d1,d2,\nthe,"1",-0.5,\ncat,0,2,\nsat,1.25,3,\n'),
        ("a.csv", ",0,1\n0,1,-0.5\n1,0,2\n2,1.25,3\n"),
        ("a.csv", "```csv\nx,y,word\n1,-0.5,the\n0,2,cat\n1.25,3,sat\n```\n"),
        ("a.txt", "# Q\n1.0e+00 -5.0e-01\n0   2\n1.25 3\n"),
        ("a.txt", "1\t-0.5\n0\t2\n1.25\t3"),
        ("a.txt", "1 -0.5; 0 2; 1.25 3\n"),
        ("a.csv", '"V1" "V2"\n"1" 1 -0.5\n"2" 0 2\n"3" 1.25 3\n'),
        ("a.txt", '"x" "y"\n"10" 1 -0.5\n"no 20" 0 2\n"30" 1.25 3\n'),
        ("a.txt", "    V1   V2\n1 1.00 -0.5\n2 0.00  2.0\n3 1.25  3.0\n"),
        ("a.txt", "Queries\n1 -0.5\n0 2\n1.25 3\n"),
        ("a.csv", 'word,x,y\n"the\nbig",1,-0.5\ncat,0,2\n"sat; down",1.25,3\n'),
        ("a.json", json.dumps(MATRIX, indent=2)),
        ("a.json", json.dumps({"Q": MATRIX, "K": [[0]]})),
    ],
)
def test_saved_matrices(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    record = compute("--q", tmp_path / name)
    assert record["q"] == MATRIX and ("cat" in record["queries"]) == ("cat" in content)


@pytest.mark.parametrize(
    "content", ['[ "the", "cat" ]', "['the', 'cat']", '```json\n["the", "cat"]\n```\n']
)
def test_lists_of_labels(content, tmp_path):
    (tmp_path / "labels").write_text(content)
    assert compute("--q", "1; 2", "--labels", tmp_path / "labels")["queries"] == ["the", "cat"]


def test_a_first_column_that_only_may_name_the_rows_is_kept():
    run = sdpa("compute", "--q", "-", "--json", stdin="My queries\n1 0 0\n2 1 0\n3 0 1\n")
    assert run.json["q"] == [[1, 0, 0], [2, 1, 0], [3, 0, 1]] and "first column" in run.err


def test_a_spreadsheet_error_is_no_comment():
    assert '"#DIV/0!" in row 1, column 1' in refused(
        "compute", "--q", "-", stdin="#DIV/0!,1\n2,3\n"
    )


def test_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.array([MATRIX], "f2"))
    assert compute("--q", tmp_path / "a.npy")["q"] == MATRIX


def test_large_scores_do_not_overflow():
    options = "--q", "100 0; 0 100", "--scale", 1
    assert compute(*options)["weights"] == [[1, 0], [0, 1]]
    run = sdpa("compute", *options, "--focus", "@0")
    assert "less the largest (10000)" in run.prose and "inf" not in run.out and run.err == ""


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
        (["1 0; 1"], "row 1 has 2 numbers and row 2 has 1"),
        (["1 0; 1 nan"], "NaN in row 2, column 2"),
        (["1 x"], '"x" in row 1, column 2'),
        (["1,,2"], "an empty cell"),
        (["1,000 2,000"], "decimals or thousands"),
        ([""], "no numbers"),
        (["[[[1]]]"], "two axes"),
        (["1e200"], "too large"),
        (["missing.csv"], "no such file"),
        (["1; 2", "--mask", "1 1 1"], "must be 2 × 2"),
        (["1; 2", "--mask", "1 2; 0 1"], "row 1, column 2"),
        (["1; 2", "--labels", "a b c"], "3 labels, and Q is 2 × 1"),
        (["1", "--scale", "nan"], "finite"),
    ],
)
def test_bad_matrices(options, said):
    assert said in refused("compute", "--q", *options)
