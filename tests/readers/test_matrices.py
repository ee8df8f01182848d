"""A matrix reads the same however it was typed or saved."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from tests.support import refused, sdpa

MATRIX = [[1, -0.5], [0, 2], [1.25, 3]]


def compute(*options):
    return sdpa("compute", *options, "--json").json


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
    (tmp_path / "labels").write_text(content, "utf-8")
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


def test_an_index_with_no_header_gets_a_notice():
    table = pd.DataFrame(MATRIX)
    run = sdpa("compute", "--q", "-", "--json", stdin=table.to_csv(header=False))
    assert [row[0] for row in run.json["q"]] == [0, 1, 2] and "index=False" in run.err
    run = sdpa("compute", "--q", "-", "--json", stdin=table.to_csv(header=False, index=False))
    assert run.json["q"] == MATRIX and run.err == ""


def test_an_npy_over_the_limit_is_not_told_to_be_an_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    os.truncate(tmp_path / "a.npy", 4_400_000_000)
    for command in (["compute", "--q"], ["render"]):
        message = refused(*command, "a.npy", cwd=tmp_path)
        assert "a.npy is over 4.0 GB" in message and "Save fewer" in message
        assert message.count(".npy") == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["1 0; 1"], "row 1 has 2 numbers and row 2 has 1"),
        (["1 0; 1 nan"], "NaN in row 2, column 2"),
        (["1 x"], '"x" in row 1, column 2'),
        (["1,,2"], "an empty cell"),
        (["1,000 2,000"], "decimals or thousands"),
        ([""], "no numbers"),
        (["[[[1]]]"], "two axes"),
        (["missing.csv"], "no such file"),
    ],
)
def test_a_malformed_matrix_is_refused(options, said):
    assert said in refused("compute", "--q", *options)
