"""Rotation that depends on a text's length, Phi-3's auto_map, and a decoder that embeds texts."""

import json

import numpy as np
import pytest

import sdpa_cli
from sdpa_cli.engine import run as runner
from tests.internals import load, passage_of
from tests.reference import decoder_cases as cases
from tests.reference.recipes import GENERATED, LONGROPE, TEXT
from tests.support import FOX, TINY, altered, refused, sdpa

ANSWERS = json.loads(cases.ANSWERS.read_text("utf-8"))
MAPS = dict(np.load(cases.ATTENTIONS))
EMBEDDER = TINY / cases.EMBEDDER
TOKENS = {"level": "token", "special": "keep"}


@pytest.fixture(params=["whole", "in chunks"])
def either_pass(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr(runner, "CHUNK_TOKENS", 5)


def assert_close(found, expected, within=1e-4):
    np.testing.assert_allclose(found, expected, atol=within, rtol=0)


def assert_answer(why, expected):
    assert_close(np.reshape(why.effects, np.shape(expected["effects"])), expected["effects"], 3e-4)


@pytest.mark.parametrize("name", cases.SETTINGS)
def test_below_at_and_past_the_threshold(name, either_pass, tmp_path):
    model = sdpa_cli.load(cases.folder_for(name, tmp_path))
    for length, text in cases.TEXTS.items():
        weights = model.attention(text, layer=-1, head=1, **TOKENS).weights
        assert_close(weights.reshape(length, length)[-4:], MAPS[f"{name} {length}"])


@pytest.mark.parametrize("name", cases.ASKED)
def test_each_text_of_a_batch_has_its_own_rotation(name, tmp_path):
    model = load(cases.folder_for(name, tmp_path))
    passages = [passage_of(model, text) for text in cases.TEXTS.values()]
    found = {
        layer.weights.shape[-1]: layer.weights[0, 1, -4:]  # a later layer replaces an earlier
        for _, layer in runner.attention_layers(model, passages, "self", model.sizes.layers - 1)
    }
    for length in cases.TEXTS:
        assert_close(found[length], MAPS[f"{name} {length}"])


@pytest.mark.parametrize("name", cases.ASKED)
def test_generation_across_the_threshold(name, either_pass, tmp_path):
    model = load(cases.folder_for(name, tmp_path))
    assert passage_of(model, TEXT, generate=2 * GENERATED).tokens.ids == ANSWERS[f"{name} ids"]


@pytest.mark.parametrize("name", cases.ASKED)
@pytest.mark.parametrize("question", cases.QUESTIONS)
def test_why_reuses_only_the_keys_that_still_hold(name, question, either_pass, tmp_path):
    options = dict(cases.QUESTIONS[question])
    why = sdpa_cli.load(cases.folder_for(name, tmp_path)).why(options.pop("text"), **options)
    assert_answer(why, ANSWERS[f"{name} {question}"])


def test_a_chunk_is_rotated_for_the_whole_text(monkeypatch, tmp_path):
    model = sdpa_cli.load(cases.folder_for("dynamic", tmp_path))
    text = " ".join([TEXT] * 8)  # several chunks
    whole = model.attention(text, **TOKENS).weights
    monkeypatch.setattr(runner, "CHUNK_TOKENS", 5)
    assert_close(model.attention(text, **TOKENS).weights, whole, 1e-5)


def test_dynamic_scaling_reads_past_the_trained_length(tmp_path):
    options = "-m", cases.folder_for("dynamic", tmp_path), "--level", "token", "--json"
    whole = sdpa("show", cases.TEXTS[31], *options)
    assert len(whole.json["keys"]) == 31 and "trained on 24" in " ".join(whole.err.split())
    assert len(sdpa("show", cases.TEXTS[31], *options, "--truncate").json["keys"]) <= 24


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("phi3-128k", {"rope_scaling": LONGROPE | {"long_factor": [1.0]}}, "4 numbers"),
        ("phi3-128k", {"rope_scaling": LONGROPE | {"short_factor": [1, 1, 0, 1]}}, "short_factor"),
        ("phi3-4k", {"rope_scaling": {"type": "linear", "factor": 2}}, "linear"),
        ("phi3-4k", {"auto_map": {"AutoModel": "modeling_own.Phi3Model"}}, "own code"),
        ("mistral", {"auto_map": {"AutoModel": "modeling_phi3.Phi3Model"}}, "own code"),
        ("mistral", {"rope_scaling": {"type": "dynamic"}}, "factor"),
        ("mistral3", {"text_config": {"model_type": "qwen2"}}, "qwen2"),
    ],
)
def test_what_is_refused(name, settings, said, tmp_path):
    assert said in refused("show", FOX, "-m", altered(name, tmp_path, **settings), code=3)


@pytest.mark.parametrize(
    ("repository", "warns"),
    [("", True), ("someone/tuned--", True), ("microsoft/Phi-3-mini-4k-instruct--", False)],
)
def test_only_microsofts_own_phi3_code_passes_in_silence(repository, warns, tmp_path):
    named = {"AutoModelForCausalLM": f"{repository}modeling_phi3.Phi3ForCausalLM"}
    record = sdpa("show", FOX, "-m", altered("phi3-4k", tmp_path, auto_map=named), "--json").json
    assert any("modeling_phi3.py" in warning for warning in record["warnings"]) == warns


def test_every_head_of_the_embedder(either_pass):
    weights = sdpa_cli.load(EMBEDDER).attention(TEXT, each="head", **TOKENS).weights
    expected = MAPS[cases.EMBEDDER]
    assert_close(weights.reshape(expected.shape), expected)


@pytest.mark.parametrize("by", ["word", "head"])
def test_why_two_texts_are_alike(by):
    why = sdpa_cli.load(EMBEDDER).why(TEXT, like=cases.LIKE, by=by)
    assert_answer(why, ANSWERS[f"embedder {by}"])


def test_the_embedders_prompts_are_named_and_can_be_typed():
    query, document = cases.PROMPTS.values()
    run = sdpa("predict", query + TEXT, "--like", document + cases.LIKE, "-m", EMBEDDER, "--json")
    assert_close(run.json["rows"][0]["score"], ANSWERS["embedder prompted"])
    assert run.json["warnings"] == []
    (warning,) = sdpa("predict", TEXT, "--like", TEXT, "-m", EMBEDDER, "--json").json["warnings"]
    assert query in warning and document in warning


def test_a_prompt_that_is_not_pooled(tmp_path):
    folder = altered(cases.EMBEDDER, tmp_path)
    pooling = {"pooling_mode": "mean", "include_prompt": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    settings = folder / "tokenizer_config.json"  # as a real one does, it names its end token
    settings.write_text(json.dumps(json.loads(settings.read_text("utf-8")) | {"eos_token": "</s>"}))
    query, document = cases.PROMPTS.values()
    run = sdpa("predict", query + TEXT, "--like", document + cases.LIKE, "-m", folder, "--json")
    assert_close(run.json["rows"][0]["score"], -0.392369)  # from sentence-transformers


def test_a_default_prompt_is_added_once_and_never_deleted(tmp_path):
    folder, (name, prompt) = altered(cases.EMBEDDER, tmp_path), next(iter(cases.PROMPTS.items()))
    path = folder / "config_sentence_transformers.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | {"default_prompt_name": name}))
    like = cases.PROMPTS["document"] + cases.LIKE
    for text in (TEXT, prompt + TEXT):
        why = sdpa_cli.load(folder).why(text, like=like)
        assert_close(why.score, ANSWERS["embedder prompted"])
        assert all((row.effect is None) == (row.span[0] < len(prompt)) for row in why.rows)


def test_the_embedder_is_bidirectional(tmp_path):
    lesson = sdpa("explain", TEXT, "-m", EMBEDDER, "-l", 0).prose
    assert "more than 3 places away" in lesson and "later tokens" not in lesson
    assert "bidirectional" in refused("show", FOX, "-m", EMBEDDER, "--generate", 2)
    halved = altered(cases.EMBEDDER, tmp_path, sliding_window=257)
    assert "512 in training" in " ".join(sdpa("show", FOX, "-m", halved).err.split())


def test_explain_says_that_longrope_lengthens_q_and_k():
    assert "multiplied by 1.24" in sdpa("explain", FOX, "-m", TINY / "phi3-128k").prose
