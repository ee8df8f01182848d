"""LoRA adapters. The references are PEFT's, from tests/reference/make_adapters.py."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdpa_cli
from tests.support import BERT, FOX, GPT2, ROOT, TINY, manifest, refused, sdpa

ADAPTERS = ROOT / "tests" / "adapters"
NAMES = sorted(path.name for path in ADAPTERS.iterdir())
TEXT, TARGET = "Thomas thought the dog saw a quick brown fox", "so he slept"
BARE = {"each": "head", "level": "token", "special": "keep"}
FILE = "adapter_model.safetensors"


@pytest.fixture(autouse=True)
def _where_the_adapters_were_made(monkeypatch):
    monkeypatch.chdir(ROOT)  # each names its base by a relative path


def copied(name, place, **settings):
    folder = shutil.copytree(ADAPTERS / name, place / name)
    config = folder / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def theirs(name):
    return dict(np.load(ADAPTERS / name / "reference.npz"))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def problem_of(folder, **how):
    with pytest.raises(sdpa_cli.SdpaError) as caught:
        sdpa_cli.load(folder, **how)
    assert caught.value.exit_code == 3
    return str(caught.value)


@pytest.mark.parametrize("name", NAMES)
def test_attention_is_pefts(name):
    model, wanted = sdpa_cli.load(ADAPTERS / name), theirs(name)
    text = f"{TEXT} [MASK]" if name == "bert-mask" else TEXT
    for kind in wanted.keys() - {"logits", "contribution"}:
        how = {} if kind == "self" else {"attention": kind, "target": TARGET}
        found = model.attention(text, **BARE, **how).weights
        np.testing.assert_allclose(found.reshape(wanted[kind].shape), wanted[kind], atol=1e-4)
    if "contribution" in wanted:
        found = model.attention(text, **BARE | {"each": "layer"}, view="contribution").weights
        np.testing.assert_allclose(np.squeeze(found), wanted["contribution"], atol=1e-4)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"bert-no-pooler", "bert-tagger", "t5"}))
def test_answers_are_pefts(name):
    text = f"{TEXT} [MASK]" if name == "bert-mask" else TEXT
    rows = sdpa_cli.load(ADAPTERS / name).predict(text, top=3).to_dict()["rows"]
    wanted = np.sort(softmax(theirs(name)["logits"]))[::-1][:3]
    np.testing.assert_allclose([row["probability"] for row in rows], wanted, atol=1e-4)


def test_a_tagger_has_only_its_own_task():
    model = sdpa_cli.load(ADAPTERS / "bert-tagger")
    first = model.predict(TEXT).to_dict()["rows"][0]
    wanted = softmax(theirs("bert-tagger")["logits"])[1].max()
    assert first["probability"] == pytest.approx(wanted, abs=1e-4)
    with pytest.raises(sdpa_cli.SdpaError, match="wasn't saved to fill"):
        model.predict("a [MASK]", task="mask")


def test_a_pooler_that_was_never_saved_is_not_invented():
    message = refused("predict", FOX, "-m", ADAPTERS / "bert-no-pooler")
    assert "pooler" in message and "modules_to_save" in message


def test_nor_is_a_pre_classifier(tmp_path):
    file = copied("distilbert-classifier", tmp_path) / FILE
    save_file({k: v for k, v in load_file(file).items() if "pre_classifier" not in k}, file)
    assert "pre_classifier" in refused("why", FOX, "-m", file.parent)


def test_labels_come_from_a_config_beside_the_adapter(tmp_path):
    folder = copied("bert-classifier", tmp_path)
    assert "only one of them" in sdpa("predict", TEXT, "-m", folder, "--json").json["warnings"][0]
    shutil.copytree(folder, tmp_path / "checkpoint-5")
    for place, model in ((folder, folder), (tmp_path, tmp_path / "checkpoint-5")):
        (place / "config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c"}}')
        record = sdpa("predict", TEXT, "-m", model, "--json").json
        assert record["rows"][0]["answer"] == "abc"[theirs("bert-classifier")["logits"].argmax()]
        assert record["warnings"] == []


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"peft_type": "PROMPT_TUNING"}, "PROMPT_TUNING"),
        ({"use_dora": True}, "DoRA"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"init_lora_weights": "olora"}, "olora"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"invented_next_year": 1}, "invented_next_year"),
        ({"task_type": ["SEQ_CLS"]}, "task_type"),
        ({"r": 4}, "rank 4"),
        ({"lora_alpha": "8"}, "adapter_config.json"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern"),
        ({"base_model_name_or_path": None}, "--base"),
        ({"base_model_name_or_path": "bert"}, "--base"),
        ({"base_model_name_or_path": BERT}, "doesn't fit"),
        ({"base_model_name_or_path": str(ADAPTERS / "t5")}, "whole model"),
    ],
)
def test_what_would_come_out_wrong_is_refused_by_name(settings, said, tmp_path):
    assert said in problem_of(copied("gpt2", tmp_path, **settings))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("transformer.h.0.attn.c_attn.lora_magnitude_vector", (48,)),
        ("transformer.h.7.attn.c_attn.lora_A.weight", (2, 16)),
        ("transformer.h.0.attn.c_attn.lora_B.weight", (5, 2)),
        ("transformer.ln_f.bias", (1,)),
        ("value_head.weight", (1, 16)),
    ],
)
def test_no_tensor_is_ignored(name, shape, tmp_path):
    file = copied("gpt2", tmp_path) / FILE
    save_file(load_file(file) | {f"base_model.model.{name}": np.ones(shape, "f")}, file)
    assert name.partition(".lora_")[0] in problem_of(file.parent)


def test_added_tokens_that_the_bases_tokenizer_lacks():
    warnings = sdpa_cli.load(ADAPTERS / "gemma-longer").predict(FOX).to_dict()["warnings"]
    assert "has 304 tokens" in str(warnings) and "embeddings for 312" in str(warnings)


def test_a_base_that_has_moved(tmp_path):
    folder = copied("bert-classifier", tmp_path, base_model_name_or_path="/cluster/bert")
    message = refused("show", FOX, "-m", folder, code=3)
    assert "/cluster/bert" in message and "--base" in message
    run = sdpa("predict", FOX, "-m", folder, "--base", BERT)
    assert f"--base {BERT}" in run.prose and "was trained on /cluster/bert" in run.err
    assert "whole model" in refused("show", FOX, "-m", BERT, "--base", BERT)


def test_diff_shows_what_the_tuning_did(tmp_path):
    folder = copied("gpt2", tmp_path, base_model_name_or_path="/cluster/gpt2")
    how = TEXT, "--level", "token", "--special", "keep", "--json", "-m", GPT2
    found = sdpa("diff", *how, "-m", folder, "--base", GPT2).weights
    wanted = theirs("gpt2")["self"].mean(axis=(0, 1)) - sdpa("show", *how).weights
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert abs(found).max() > 0.01


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_apply_the_adapter(method):
    how = "--level", "token", "--special", "keep", "--json", "-j", 2, "-m", ADAPTERS / "gpt2"
    run = sdpa("batch", "-", *how, stdin=f"{TEXT}\n" * 3, SDPA_START_METHOD=method)
    found = run.records[-1]["maps"][0]["weights"]
    np.testing.assert_allclose(found, theirs("gpt2")["self"].mean(axis=(0, 1)), atol=1e-4)


def test_a_batch_follows_adapter_base_and_tokenizer(tmp_path):
    base = shutil.copytree(TINY / "gpt2", tmp_path / "base")
    folder = copied("gpt2", tmp_path, base_model_name_or_path=str(base))
    (tmp_path / "texts.txt").write_text(FOX)
    out = tmp_path / "out"

    def written(*more):
        sdpa("batch", tmp_path / "texts.txt", "-m", folder, "-o", out, "-f", "json", *more)
        assert len(manifest(out)) == 1
        return [path.stat().st_mtime_ns for path in out.glob("*.json")]

    last = written()
    assert written() == last
    for changed in (folder / FILE, folder / "adapter_config.json", base / "model.safetensors"):
        changed.touch()
        assert last != (last := written())
    assert written("--tokenizer", GPT2) != last


def test_models_describes_an_adapter():
    facts = sdpa("models", ADAPTERS / "distilbert-classifier", "--json").json
    wanted = {"adapter": "LoRA", "rank": 2, "base": "tests/tiny/distilbert", "runs": True}
    assert (wanted | {"tasks": ["classification"], "on_disk": True}).items() <= facts.items()
