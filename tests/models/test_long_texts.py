"""The pass for long texts. With its sizes turned down, transformers' values for short ones hold."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdpa_cli
from sdpa_cli.engine import run as runner
from sdpa_cli.models import attend
from tests.internals import load, passage_of
from tests.reference.recipes import GENERATED, PAIR, RECIPES, TEXT
from tests.support import BERT, SDPA, THOMAS, TINY, altered, environment, reference, refused, sdpa

SINGLE = [name for name in RECIPES if "self" in reference(name)]
DECODERS = [name for name in SINGLE if "generated" in reference(name)]
STORY = f"{THOMAS}. The fox was unbelievably quick.\n\nSo he slept in. The house is small."


@pytest.fixture
def shorten(monkeypatch):
    """From this call on, every text is long."""

    def call():
        monkeypatch.setattr(runner, "CHUNK_TOKENS", 5)
        monkeypatch.setattr(attend, "BLOCK_ROWS", 2)

    return call


@pytest.mark.parametrize("name", SINGLE)
def test_every_head(name, shorten):
    shorten()
    expected = reference(name)["self"]
    pair = {} if name in DECODERS else {"pair": PAIR}
    options = {"level": "token", "special": "keep", "each": "head", **pair}
    result = sdpa_cli.load(TINY / name).attention(TEXT, **options)
    weights = result.weights[..., :-1] if result.keys[-1] == "[sink]" else result.weights
    assert expected.shape[-1] > 2 * runner.CHUNK_TOKENS
    np.testing.assert_allclose(weights.reshape(expected.shape), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", DECODERS)
def test_generation(name, shorten):
    shorten()
    ids = passage_of(load(str(TINY / name)), TEXT, generate=GENERATED).tokens.ids
    assert ids[len(reference(name)["ids"]) :] == reference(name)["generated"].tolist()


@pytest.mark.parametrize("name", DECODERS)
def test_the_kv_cache_that_generation_leaves_changes_nothing(name, shorten):
    model = sdpa_cli.load(TINY / name)

    def results():
        rows = model.attention(TEXT, generate=GENERATED, rows="reply", each="head").weights
        why = model.why(TEXT, generate=GENERATED)
        return rows, model.predict(TEXT, generate=GENERATED).values, why.effects, why.attention

    whole = results()
    shorten()
    for expected, found in zip(whole, results(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


def test_the_kv_cache_is_not_used_for_an_answer_that_changes_the_rotation(shorten):
    """With --versus, the text passes the length at which LongRoPE switches its frequencies."""
    model = sdpa_cli.load(TINY / "phi3-128k")
    switch = model.loaded.config.get("original_max_position_embeddings")
    text = "the dog slept in the house so"
    assert 5 < len(model.loaded.tokenizer.encode(text)) < switch - 1
    options = {"generate": 1, "versus": " ".join(["so"] * switch)}
    expected = model.predict(text, **options).score
    shorten()
    assert model.predict(text, **options).score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("method", "options"), [("attention", {"rows": "reply"}), ("predict", {})])
def test_a_long_prompt_runs_once(method, options, shorten, monkeypatch):
    model, embedded = sdpa_cli.load(TINY / "mistral"), []
    embed = model.loaded.network.embed
    monkeypatch.setattr(
        model.loaded.network, "embed", lambda w, batch: embedded.append(batch) or embed(w, batch)
    )
    shorten()
    getattr(model, method)(STORY, generate=2, **options)
    assert [batch.positions[0] for batch in embedded].count(0) == 1


@pytest.mark.parametrize("name", ["modernbert", "qwen2-window", "mistral"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"special": "drop", "layer": 1},
        {"level": "sentence", "each": "layer"},
        {"focus": "unbelievably", "each": "head"},
        {"view": "contribution", "head": "0,2"},
        {"view": "rollout", "special": "drop", "each": "layer"},
    ],
    ids=str,
)
def test_pooling_block_by_block_changes_nothing(name, options, shorten):
    model = sdpa_cli.load(TINY / name)
    whole = model.attention(STORY, **options).maps
    shorten()
    for one, other in zip(whole, model.attention(STORY, **options).maps, strict=True):
        np.testing.assert_allclose(other.weights, one.weights, atol=1e-5)
        np.testing.assert_array_equal(other.masked, one.masked)
        assert (one.layers, one.heads) == (other.layers, other.heads)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen2-window", {"answer": "the small house"}),
        ("gpt2", {"by": "sentence"}),
        ("bert-classifier-f16", {}),
    ],
)
def test_why_is_the_same(name, options, shorten):
    model = sdpa_cli.load(TINY / name)
    whole = model.why(STORY, **options)
    shorten()
    long = model.why(STORY, **options)
    np.testing.assert_allclose(long.effects, whole.effects, atol=1e-3)
    shares = [{row.span: row.attention for row in one.rows} for one in (long, whole)]
    assert shares[0] == pytest.approx(shares[1], abs=1e-5)


def test_the_page_is_made_from_the_same_pass(shorten):
    model = sdpa_cli.load(BERT)
    whole = model.attention(STORY, formats=["html"]).value.result.detail.tokens.maps
    shorten()
    long = model.attention(STORY, formats=["html"]).value.result.detail.tokens.maps
    np.testing.assert_allclose([m.weights for m in long], [m.weights for m in whole], atol=1e-5)


@pytest.fixture
def roomy(tmp_path):
    return altered("qwen2-window", tmp_path, max_position_embeddings=131_072)


def test_limits(roomy):
    assert "sdpa takes 32,768" in refused("show", "-m", roomy, stdin="x" * 40_000)
    text = "x " * 5000
    assert "rollout takes 4,096" in refused("show", text, "-m", roomy, "--view", "rollout")
    assert "`why --by head` takes 4,096" in refused("why", text, "-m", roomy, "--by", "head")
    assert "takes 50,000,000" in refused("show", "x " * 8000, "-m", roomy, "--json")
    assert json.loads(sdpa("models", roomy, "--json").out)["max_tokens"] == 32_768


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_memory_grows_with_the_length(roomy):
    """One head's map of 32,768 × 32,768 would take 4,096 MiB, and its mask 1,024.

    The first layer has no window, and all its rows are needed for the second.
    """
    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024, file=sys.stderr)"
    )
    options = "-m", roomy, "--truncate", "--level", "paragraph", "--focus", "@-1", "--json"
    done = subprocess.run(
        [sys.executable, "-c", peak, *SDPA, "show", *options],
        input=(f"{THOMAS}. " * 40 + "\n\n") * 80,
        env=environment(OMP_NUM_THREADS=2),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    record = json.loads(done.stdout)
    assert "truncated to 32,7" in " ".join(record["warnings"])
    np.testing.assert_allclose(np.sum(record["maps"][0]["weights"], axis=1), 1, atol=1e-3)
    assert int(done.stderr.split()[-1]) < 600


def test_find_past_the_length_of_whole_maps(shorten, monkeypatch):
    model = sdpa_cli.load(TINY / "modernbert")
    whole = model.find(STORY, "unbelievably", "was#2", top=100)
    shorten()
    monkeypatch.setattr("sdpa_cli.analysis.find.MAX_FULL_MAP_TOKENS", 5)
    assert [row.neighbour for row in model.find(STORY, "unbelievably", "was#2", top=100).rows] == [
        row.neighbour for row in whole.rows
    ]
    monkeypatch.setattr("sdpa_cli.analysis.find.NEARBY", 3)
    long = model.find(STORY, "unbelievably", "was#2")
    np.testing.assert_allclose(long.scores, whole.scores, atol=1e-5)


def test_scores_past_the_end_of_float32(tmp_path, shorten):
    """Unscaled, and with Q and K 30 times as long, e^score would overflow."""
    folder = altered("gpt2", tmp_path, scale_attn_weights=False)
    tensors = load_file(folder / "model.safetensors")
    for name in tensors:
        if name.endswith("h.0.attn.c_attn.weight"):
            tensors[name] = tensors[name] * 30
    save_file(tensors, folder / "model.safetensors")
    model = sdpa_cli.load(folder)
    assert np.abs(model.explain(STORY, layer=0, head=0).dot).max() > 200
    whole = model.attention(STORY, layer=0).weights
    shorten()
    np.testing.assert_allclose(model.attention(STORY, layer=0).weights, whole, atol=1e-3)
