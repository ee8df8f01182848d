import io
import math

import numpy as np
import pytest
from PIL import Image

from tests.reference.recipes import RECIPES
from tests.support import BERT, FOX, GPT2, LLAMA, SCHEMA, T5, THOMAS, TINY, refused, sdpa


@pytest.mark.parametrize(
    "options",
    [
        *(["-m", TINY / name] for name in RECIPES),
        ["-m", "textbook"],
        ["-m", T5, "--target", "so he"],
        ["-m", T5, "--target", "so he", "--attention", "decoder"],
        ["-m", TINY / "bart", "--generate", 3],
    ],
    ids=lambda options: " ".join(str(word).rpartition("/")[2] for word in options[1:]),
)
def test_the_numbers_follow_from_one_another_and_equal_show(options):
    head = "-l", -1, "-H", -1, "--json"
    record = sdpa("explain", THOMAS, *options, *head).json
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

    shown = sdpa("show", THOMAS, *options, *head, "--level", "token", "--special", "keep")
    np.testing.assert_allclose(weights, shown.weights, atol=1e-6)


@pytest.mark.parametrize("focus", [[], ["--focus", "fox"]])
@pytest.mark.parametrize(
    ("model", "said", "unsaid"),
    [
        (BERT, ["Divide by √dₖ = √4 = 2"], ["rotated", "decoder", "share", "distance"]),
        (GPT2, ["can't see later tokens"], ["rotated"]),
        (T5, ["doesn't scale", "for each distance"], ["Divide by"]),
        (LLAMA, ["rotated", "4 query heads share 2 key heads", "uses number 1"], ["tanh"]),
        (TINY / "neox", ["rotated in its first 4 numbers"], ["share"]),
        (TINY / "qwen3", ["normalised, then rotated"], []),
        (
            TINY / "gemma2",
            ["4 · tanh(s / 4)", "multiplies by 0.28868", "more than 4 places"],
            ["Divide by"],
        ),
    ],
)
def test_tells_the_truth_about_each_model(model, said, unsaid, focus):
    prose = sdpa("explain", FOX, "-m", model, "-l", 0, "-H", -1, *focus).prose.replace("shared", "")
    assert [words for words in said if words not in prose] == []
    assert [words for words in unsaid if words in prose] == []


def test_follows_one_word():
    record = sdpa("explain", FOX, "-m", "textbook", "--json").json
    lines = [
        line.replace("▇", "").split()
        for line in sdpa("explain", FOX, "-m", "textbook", "--focus", "fox").out.splitlines()
    ]
    for key, dot, weight in zip(FOX.split(), record["dot"][3], record["weights"][3], strict=True):
        assert [
            key,
            f"{dot:.2f}",
            f"{dot / 2:.3f}",
            f"{math.exp(dot / 2):.4f}",
            f"{weight:.4f}",
        ] in lines
    rows = [np.exp(np.array(record["dot"][3]) / by) for by in (2, 1)]
    entropies = [-(p * np.log(p)).sum() for p in (row / row.sum() for row in rows)]
    assert ["entropy", *(f"{value:.4f}" for value in entropies)] in lines
    assert ["sum", *(f"{value:.4f}" for value in record["output"][3])] in lines


def test_picks_the_head_with_the_strongest_far_link():
    maps = sdpa("show", FOX, "-m", BERT, "--each", "head", "--json").json["maps"]
    best = max(maps, key=lambda m: max(m["weights"][0][2:4]))
    record = sdpa("explain", FOX, "-m", BERT, "--focus", "a", "--json").json
    assert [record["layer"], record["head"]] == best["layers"] + best["heads"]
    assert "Of 8 heads, this one has the strongest link" in sdpa("explain", FOX, "-m", BERT).prose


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


def test_a_lone_space_marker_is_no_letter(real):
    record = sdpa("explain", "the cat sat", "-m", real("t5"), "--focus", "sat", "--json").json
    assert record["queries"][2:5] == [" ", "s", "at"] and record["focus"] == 3


@pytest.mark.parametrize("text", ["a", "a b", "a b " * 30])
def test_fits_the_terminal_and_draws_a_figure(text):
    assert max(map(len, sdpa("explain", text, "-m", BERT, COLUMNS=80).out.splitlines())) <= 80
    picture = Image.open(io.BytesIO(sdpa("explain", text, "-m", BERT, "-f", "png").raw))
    assert picture.width > picture.height


def test_formats_that_it_lacks():
    assert "png, svg, pdf" in refused("explain", FOX, "-m", BERT, "-f", "csv")
