"""JSON, CSV and NPZ, and `sdpa render`, which reads them back."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.support import BERT, FOX, GPT2, SCHEMA, T5, THOMAS, refused, sdpa

SHOWS = [
    [THOMAS, "-m", BERT],
    [THOMAS, "-m", BERT, *"--pair who? --each layer --focus he --view contribution".split()],
    [FOX, "-m", GPT2, "--generate", 4, "--level", "token", "--view", "rollout"],
    [FOX, "-m", T5, "--target", "so he", "--special", "keep"],
]


@pytest.mark.parametrize("options", SHOWS)
def test_json_follows_the_schema(options):
    record = sdpa("show", *options, "--json").json
    SCHEMA.validate(record)
    assert set(record) <= set(SCHEMA.schema["$defs"]["result"]["properties"])
    assert not SCHEMA.is_valid(record | {"maps": [{}]})


def test_batch_records_follow_the_schema():
    good, bad = sdpa("batch", "-", "--json", "-m", BERT, stdin="a fox\n\x07a\n", code=1).records
    SCHEMA.validate(good)
    SCHEMA.validate(bad)
    assert set(bad) == {"schema", "source", "error"}


def test_csv_is_long_form():
    options = "show", "a b c", "-m", GPT2, "--each", "layer"
    table = pd.read_csv(io.BytesIO(sdpa(*options, "-f", "csv").raw))
    maps = sdpa(*options, "--json").json["maps"]
    assert table.weight.tolist() == np.ravel([m["weights"] for m in maps]).tolist()
    assert table.masked.tolist() == np.ravel([m["masked"] for m in maps]).tolist()
    assert table.layers.unique().tolist() == [0, 1] and table.heads.unique().tolist() == ["0..3"]


def test_a_formula_stays_text_in_csv(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(5))
    run = sdpa("render", tmp_path / "a.npy", "--labels", '=SUM(A1) +1 -2 @x a"b', "-f", "csv")
    keys = pd.read_csv(io.BytesIO(run.raw)).key[:5].tolist()
    assert keys == ["'=SUM(A1)", "'+1", "'-2", "'@x", 'a"b']


@pytest.mark.parametrize("options", SHOWS)
def test_render_gives_what_show_gave(options, tmp_path):
    for suffix in ("json", "npz"):
        sdpa("show", *options, "-o", tmp_path / f"a.{suffix}")
        assert (
            sdpa("render", tmp_path / f"a.{suffix}", "--json").raw
            == (tmp_path / "a.json").read_bytes()
        )
    # Each word's clearest link in one head needs the model: a saved mean doesn't have them.
    has_head_links = "in its own head" in sdpa("show", *options).out
    for name in ["csv"] if has_head_links else ["table", "png", "csv"]:
        shown = sdpa("show", *options, "-f", name).raw
        assert sdpa("render", tmp_path / "a.npz", "-f", name).raw == shown
    with np.load(tmp_path / "a.npz", allow_pickle=False) as saved:
        assert saved["weights"].dtype == np.float32
        assert saved["weights"].shape[1:] == (len(saved["queries"]), len(saved["keys"]))


def test_render_takes_json_as_other_tools_rewrite_it():
    run = sdpa("show", THOMAS, "-m", BERT, "--json")
    pretty = json.dumps(run.json, indent=2).replace("\n", "\r\n")
    assert sdpa("render", "-", "--json", stdin=pretty.encode("utf-16")).out == run.out
    assert sdpa("render", "-", "--json", stdin=run.out * 2).out == run.out * 2
    assert "2 results" in refused("render", "-", "-f", "png", stdin=run.out * 2)


def test_render_chooses_among_saved_heads():
    heads = sdpa("show", FOX, "-m", BERT, "--each", "head", "--json").out
    chosen = "-l", 1, "-H", "0,3", "--focus", "fox", "--json"
    expected = sdpa("show", FOX, "-m", BERT, *chosen).weights
    np.testing.assert_allclose(
        sdpa("render", "-", *chosen, stdin=heads).weights, expected, atol=2e-6
    )
    mean = sdpa("show", FOX, "-m", BERT, "--json").out
    assert "--each layer" in refused("render", "-", "-l", 1, stdin=mean)


def test_render_averages_heads_before_it_rescales_for_dropped_tokens(tmp_path):
    show = "show", THOMAS, "-m", BERT, "--special", "drop"
    expected = sdpa(*show, "-l", 1, "--focus", "he", "--json").weights
    for name in ("a.npz", "a.json"):
        sdpa(*show, "--each", "head", "-o", tmp_path / name)
        found = sdpa("render", tmp_path / name, "-l", 1, "--focus", "he", "--json")
        SCHEMA.validate(found.json)
        np.testing.assert_allclose(found.weights, expected, atol=2e-6)

    older = json.loads((tmp_path / "a.json").read_text("utf-8"))
    for shown in older["maps"]:
        del shown["kept"]
    assert "can't be averaged" in refused("render", "-", "-l", 1, stdin=json.dumps(older))
    one = sdpa("render", "-", "-l", 1, "-H", 2, "--json", stdin=json.dumps(older)).weights
    np.testing.assert_array_equal(one, older["maps"][6]["weights"])


def test_render_derives_rollout_and_nothing_else():
    show = "show", FOX, "-m", GPT2, "--level", "token", "--special", "keep", "--json"
    heads = sdpa(*show, "--each", "head").out
    rolled, expected = (
        sdpa("render", "-", "--view", "rollout", "--json", stdin=heads),
        sdpa(*show, "--view", "rollout"),
    )
    np.testing.assert_allclose(rolled.weights, expected.weights, atol=3e-6)
    assert rolled.json["maps"][0]["masked"] == expected.json["maps"][0]["masked"]
    assert "needs the model" in refused("render", "-", "--view", "contribution", stdin=heads)
    for options in ([], ["--level", "token", "--special", "drop"]):
        partial = sdpa("show", FOX, "-m", BERT, "--each", "layer", "--json", *options).out
        assert "--special keep" in refused("render", "-", "--view", "rollout", stdin=partial)
    layers = sdpa(*show, "--view", "rollout", "--each", "layer").out
    np.testing.assert_array_equal(
        sdpa("render", "-", "-l", 1, "--json", stdin=layers).weights, expected.weights
    )


@pytest.mark.parametrize("shape", [(3, 3), (4, 3, 3), (2, 4, 3, 3), (2, 1, 4, 3, 3)])
def test_a_plain_array(shape, tmp_path):
    array = np.random.default_rng(0).dirichlet([1, 1, 1], shape[:-1])
    np.save(tmp_path / "a.npy", array)
    (tmp_path / "labels.txt").write_bytes(b"x\r\ny\r\nz\r\n")
    spellings = "x y z", "x,y,z", "x, y, z", '["x","y","z"]', tmp_path / "labels.txt"
    for labels in spellings if len(shape) == 2 else spellings[:1]:
        run = sdpa("render", tmp_path / "a.npy", "--labels", labels, "--json")
        assert run.json["queries"] == run.json["keys"] == ["x", "y", "z"]
    SCHEMA.validate(run.json)
    np.testing.assert_allclose(run.weights, array.reshape(-1, 3, 3).mean(axis=0), atol=1e-6)
    message = refused("render", tmp_path / "a.npy", "--labels", "x y")
    assert "2 labels" in message and str(list(shape)) in message


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(3), "[T,T]"),
        (np.full((2, 2), np.nan), "nan at [0, 0]"),
        (np.full((2, 2), np.inf), "inf at [0, 0]"),
        (np.array([{}]), "pickle"),
    ],
)
def test_a_bad_array(array, message, tmp_path):
    np.save(tmp_path / "a.npy", array)
    assert message in refused("render", tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no result"),
        ("hello", "isn't a whole result"),
        ('{"schema": 1}', "lacks"),
        ('{"schema": 9}', "newer"),
        ("PK", "isn't a whole"),
    ],
)
def test_a_bad_saved_file(content, message):
    assert message in refused("render", "-", stdin=content)
