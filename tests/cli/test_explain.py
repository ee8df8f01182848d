"""`explain` for one head, and what it shares with `compute`."""

import io
import re

import numpy as np
import pytest
from PIL import Image

import sdpa_cli
from tests.reference.recipes import RECIPES
from tests.support import BERT, FOX, GPT2, LLAMA, SCHEMA, T5, THOMAS, TINY, refused, sdpa


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in [*RECIPES, "textbook"]),
        ("t5", {"target": "so he"}),
        ("t5", {"target": "so he", "attention": "decoder"}),
        ("bart", {"generate": 3}),
    ],
)
def test_each_step_follows_from_the_last_and_the_weights_equal_show(name, options):
    model = sdpa_cli.load(name if name == "textbook" else TINY / name)
    record = model.explain(THOMAS, layer=-1, head=-1, **options).to_dict()
    SCHEMA.validate(record)
    q, k, v, dot, weights = (np.array(record[name]) for name in ("q", "k", "v", "dot", "weights"))
    np.testing.assert_allclose(q @ k.T, dot, atol=1e-4)

    scores = dot * record["scale"] + np.array(record.get("bias", 0))
    if cap := record.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    scores = np.where(record.get("mask", True), scores, np.nan)
    np.testing.assert_allclose(np.array(record["scores"], float), scores, atol=1e-4)
    powers = np.nan_to_num(np.exp(scores))
    np.testing.assert_allclose(powers / powers.sum(axis=1, keepdims=True), weights, atol=1e-4)
    np.testing.assert_allclose(weights @ v, record["output"], atol=1e-4)

    shown = model.attention(THOMAS, layer=-1, head=-1, level="token", special="keep", **options)
    np.testing.assert_allclose(weights, shown.weights, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "present", "absent"),
    [
        (BERT, ["Divide by √dₖ = √4 = 2"], ["rotated", "decoder", "share", "distance"]),
        (GPT2, ["can't see later tokens"], ["rotated"]),
        (T5, ["doesn't scale", "for each distance"], ["Divide by"]),
        (LLAMA, ["rotated", "4 query heads share 2 key heads", "uses number 1"], ["tanh"]),
        (TINY / "neox", ["rotated in its first 4 numbers"], ["share"]),
        (TINY / "qwen3", ["normalised, then rotated"], []),
        (
            TINY / "gemma2",
            ["4 · tanh(s / 4)", "multiplies by 0.288675", "more than 4 places"],
            ["Divide by"],
        ),
    ],
)
def test_describes_each_architecture(model, present, absent):
    for focus in (None, "fox"):
        explanation = sdpa_cli.load(model).explain(FOX, layer=0, head=-1, focus=focus)
        prose = " ".join(str(explanation).split()).replace("shared", "")
        assert [words for words in present if words not in prose] == []
        assert [words for words in absent if words in prose] == []


def test_picks_the_head_that_show_names():
    links = sdpa("show", THOMAS, "-m", BERT, "--head-links", "--json").json["head_links"]
    link = next(link for link in links if link["query"] == "he")
    record = sdpa("explain", THOMAS, "-m", BERT, "--focus", "he", "--json").json
    assert (record["layer"], record["head"]) == (link["layer"], link["head"])
    record = sdpa("explain", THOMAS, "-m", BERT, "--json").json
    assert sdpa("show", THOMAS, "-m", BERT).out.endswith(f"-H {record['layer']}.{record['head']}\n")


def test_a_word_of_several_tokens():
    run = sdpa("explain", THOMAS, "-m", BERT, "--focus", "appointment", "--json")
    assert run.json["focus"] == 4 and "is 2 tokens" in run.err
    for level, token in (("word", 3), ("token", 2)):
        assert (
            sdpa("explain", THOMAS, "-m", BERT, "--focus", "@2", "--level", level, "--json").json[
                "focus"
            ]
            == token
        )


def test_focus_skips_a_lone_space_token(real):
    record = sdpa("explain", "the cat sat", "-m", real("t5"), "--focus", "sat", "--json").json
    assert record["queries"][2:5] == [" ", "s", "at"] and record["focus"] == 3


@pytest.mark.parametrize("text", ["a", "a b " * 30])
def test_fits_the_terminal_and_draws_a_figure(text):
    assert max(map(len, sdpa("explain", text, "-m", BERT, COLUMNS=80).out.splitlines())) <= 80
    picture = Image.open(io.BytesIO(sdpa("explain", text, "-m", BERT, "-f", "png").raw))
    assert picture.width > picture.height


def test_csv_is_refused():
    assert "png, svg, pdf" in refused("explain", FOX, "-m", BERT, "-f", "csv")


@pytest.mark.parametrize(
    "command",
    [
        ["explain", FOX, "-m", TINY / "gemma2", "-l", 0],
        ["explain", FOX, "-m", TINY / "deberta-v3", "--focus", "fox"],
        ["explain", FOX, "-m", T5, "--target", "so he"],
        ["explain", FOX, "-m", LLAMA, "--all-heads"],
        ["compute", "--q", "1 0; 0 1; 1 1", "--causal", "--scale", 2],
    ],
    ids=["gemma2", "deberta", "cross", "all-heads", "compute"],
)
def test_a_saved_result_is_drawn_like_the_live_one(command):
    """JSON has six decimals, so a number's last digit may round differently."""
    saved = sdpa(*command, "--json").out
    live, drawn = sdpa(*command).prose, sdpa("render", "-", stdin=saved).prose
    number = r"-?\d+(?:\.\d+)?"
    assert re.split(number, drawn) == re.split(number, live)
    numbers = [list(map(float, re.findall(number, text))) for text in (drawn, live)]
    np.testing.assert_allclose(*numbers, atol=0.0101)


def test_the_diagram_of_a_large_matrix_is_cropped(tmp_path):
    sizes = []
    for rows in (100, 400):
        np.save(tmp_path / "q.npy", np.random.default_rng(0).normal(size=(rows, 16)))
        png = sdpa("compute", "--q", tmp_path / "q.npy", "-f", "png", "--dpi", 40).raw
        sizes.append(Image.open(io.BytesIO(png)).size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)
    svg = sdpa("compute", "--q", tmp_path / "q.npy", "-f", "svg").out
    assert "Only queries 0 to 63 of 400" in " ".join(re.findall("<!-- ?(.*?) ?-->", svg))
