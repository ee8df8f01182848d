"""gpt-oss gives some of each row's weight to no token. It is shown as a last column."""

import numpy as np
import pytest

import sdpa_cli
from tests.reference.recipes import TEXT
from tests.support import FOX, SCHEMA, TINY, altered, reference, sdpa

MODEL = TINY / "gpt-oss"
SHORT = "so the dog slept"


@pytest.mark.parametrize("options", [[], ["--bos"], ["--view", "rollout"], ["--focus", "fox"]])
def test_the_sink_is_the_last_column(options):
    run = sdpa("show", FOX, "-m", MODEL, "--json", *options)
    SCHEMA.validate(run.json)
    weights = np.array(run.json["maps"][0]["weights"])
    assert run.json["keys"][-1] == "[sink]" and weights[:, -1].max() > 0.01
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert "[sink] is the weight" in sdpa("render", "-", stdin=run.raw).prose


def test_explain_has_the_sink_in_its_softmax():
    record = sdpa("explain", TEXT, "-m", MODEL, "-H", "1.2", "--json").json
    odds = np.exp(np.nan_to_num(np.array(record["scores"], float), nan=-np.inf))
    weights = odds / odds.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(weights[:, :-1], reference("gpt-oss")["self"][1, 2], atol=1e-4)


def test_a_long_text_starts_as_a_short_one_does(tmp_path):
    model = sdpa_cli.load(altered("gpt-oss", tmp_path, max_position_embeddings=2048))
    long, expected = (
        model.attention(TEXT + " so" * 600, level="token"),
        reference("gpt-oss")["self"],
    )
    mean = expected.mean(axis=(0, 1))
    np.testing.assert_allclose(long.weights[: len(mean), : len(mean)], mean, atol=1e-4)
    np.testing.assert_allclose(long.weights[: len(mean), -1], 1 - mean.sum(axis=1), atol=1e-4)


def test_the_odds_of_a_link_count_the_sink():
    why = sdpa_cli.load(MODEL).why(SHORT, from_="slept", to="dog", at="1.1")
    assert why.score == pytest.approx(np.log(why.probability / (1 - why.probability)), abs=1e-4)


@pytest.mark.parametrize(
    "command",
    [
        ["show", "--each", "head"],
        ["show", "--level", "sentence"],
        ["show", "--special", "drop", "--style", "arcs"],
        ["show", "--view", "contribution", "--style", "text"],
        ["explain"],
        ["explain", "--all-heads"],
        ["find", "--from", "slept"],
        ["diff", "so the fox slept in"],
        ["why", "--by", "link"],
        ["why", "--by", "head"],
    ],
)
def test_every_command_draws_it(command):
    for name in ("table", "png", "html"):
        assert sdpa(command[0], SHORT, *command[1:], "-m", MODEL, "-f", name).raw


def test_rollout_of_a_saved_map():
    tokens = "--level", "token", "--special", "keep", "--json"
    saved = sdpa("show", SHORT, "-m", MODEL, "--each", "layer", *tokens).raw
    live = sdpa("show", SHORT, "-m", MODEL, "--view", "rollout", *tokens).weights
    again = sdpa("render", "-", "--view", "rollout", "--json", stdin=saved).weights
    np.testing.assert_allclose(again, live, atol=1e-5)


def test_the_page_keeps_it_apart_from_special_tokens(visit, tmp_path):
    sdpa("show", SHORT, "--bos", "-m", MODEL, "-o", tmp_path / "a.html")
    text = visit(tmp_path / "a.html").inner_text("body")
    assert "[sink] is the weight" in text and "[special] sums" in text
