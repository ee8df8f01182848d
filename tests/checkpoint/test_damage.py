"""Weights that end in zeros, and configs with fewer layers than their weights."""

import json
import shutil

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file, save_file

from tests import gguf_writer
from tests.checkpoint.test_torch_bin import CASES, with_pickles
from tests.support import FOX, ROOT, TINY, altered, refused, sdpa

ZEROED, UNUSED = "end in zeros", "so the rest don't run"


def zero(file, start, end=1.0):
    """Overwrite a part of a file, given in shares of its size."""
    data = np.fromfile(file, np.uint8)
    data[int(start * len(data)) : int(end * len(data))] = 0
    data.tofile(file)


def edit(file, change):
    tensors = {name: change(name, tensor) for name, tensor in load_file(file).items()}
    file.unlink()
    save_file(tensors, file)
    return file.parent


def warnings(model, *options):
    found = sdpa("show", FOX, "-m", model, *options, "--json").json["warnings"]
    return [text for text in map(json.dumps, found) if ZEROED in text or UNUSED in text]


def show_error(model):
    return " ".join(refused("show", FOX, "-m", model, code=3).split())


@pytest.mark.parametrize("name", sorted(f.parent.name for f in TINY.glob("*/config.json")))
def test_a_healthy_checkpoint_has_no_warning(name):
    assert warnings(TINY / name) == []


@pytest.mark.parametrize("start", [0.6, 0.85])
@pytest.mark.parametrize("name", "bert gpt2 llama-bf16 gemma3-text t5 bart gpt-oss".split())
def test_a_file_that_ends_in_zeros(name, start, tmp_path):
    file = altered(name, tmp_path) / "model.safetensors"
    zero(file, start)
    said = show_error(file.parent)
    assert "model.safetensors is damaged" in said and "zeros" in said and "again" in said


@pytest.mark.parametrize(
    "shard", sorted(TINY.glob("bert-masked-lm-sharded/model-*")), ids=lambda f: f.name
)
def test_any_shard_that_ends_in_zeros(shard, tmp_path):
    folder = altered(shard.parent.name, tmp_path)
    zero(folder / shard.name, 0.6)
    assert f"{shard.name} is damaged" in show_error(folder)


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_that_ends_in_zeros(case, tmp_path):
    folder = with_pickles(case, tmp_path)
    assert warnings(folder) == []
    zero(file := max(folder.glob("*.bin")), 0.6)
    assert file.name in show_error(folder)


@pytest.mark.parametrize("kind", [None, Type.Q8_0])
def test_a_gguf_file_that_ends_in_zeros(kind, tmp_path):
    def store(name, tensor):
        return kind if tensor.ndim > 1 and tensor.shape[-1] % 32 == 0 else None

    file = gguf_writer.write(TINY / "qwen3", tmp_path / "a.gguf", store=store)
    assert warnings(file) == []
    zero(file, 0.6)
    assert "a.gguf is damaged" in show_error(file)


def test_a_hole_in_the_middle(tmp_path):
    folder = altered("gpt2", tmp_path)
    zero(folder / "model.safetensors", 0.3, 0.5)
    (said,) = warnings(folder)
    assert ZEROED in said


def test_a_matrix_zeroed_on_purpose_is_named_and_runs(tmp_path):
    ablated = "model.layers.1.self_attn.o_proj.weight"
    file = altered("qwen3", tmp_path) / "model.safetensors"
    (said,) = warnings(edit(file, lambda name, t: np.zeros_like(t) if name == ablated else t))
    assert f"{ablated}." in said


@pytest.mark.parametrize(
    ("model", "endings"),
    [("bert", ("bias", "token_type_embeddings.weight")), ("gemma2", ("norm.weight",))],
)
def test_tensors_that_are_often_zero(model, endings, tmp_path):
    file = altered(model, tmp_path) / "model.safetensors"
    assert warnings(edit(file, lambda n, t: np.zeros_like(t) if n.endswith(endings) else t)) == []


def test_padding_rows_at_the_end_of_the_file(tmp_path):
    def pad(name, tensor):
        return np.vstack([tensor, np.zeros_like(tensor)]) if "wte" in name else tensor

    assert warnings(edit(altered("gpt2", tmp_path) / "model.safetensors", pad)) == []


def test_a_pruned_model(tmp_path):
    def prune(name, tensor):
        return np.where(abs(tensor) < np.median(abs(tensor)), 0, tensor)

    file = altered("qwen3", tmp_path) / "model.safetensors"
    assert warnings(edit(file, lambda n, t: prune(n, t) if t.ndim > 1 else t)) == []


@pytest.mark.parametrize(("factor", "count"), [("lora_B", 0), ("lora_A", 1)])
def test_only_one_factor_of_an_adapter_starts_at_zero(factor, count, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "adapters" / "gpt2", tmp_path / "adapter")
    edit(folder / "adapter_model.safetensors", lambda n, t: np.zeros_like(t) if factor in n else t)
    assert len(warnings(folder, "--base", TINY / "gpt2")) == count


@pytest.mark.parametrize(
    ("name", "key", "stack"),
    [
        ("bert", "num_hidden_layers", "encoder.layer"),
        ("bert-masked-lm-sharded", "num_hidden_layers", "encoder.layer"),
        ("distilbert", "n_layers", "transformer.layer"),
        ("deberta-v3", "num_hidden_layers", "encoder.layer"),
        ("albert-groups", "num_hidden_groups", "encoder.albert_layer_groups"),
        ("albert-groups", "inner_group_num", "encoder.albert_layer_groups.0.albert_layers"),
        ("modernbert", "num_hidden_layers", "layers"),
        ("gpt2", "n_layer", "h"),
        ("neox", "num_hidden_layers", "layers"),
        ("qwen3", "num_hidden_layers", "layers"),
        ("t5", "num_layers", "encoder.block"),
        ("t5", "num_decoder_layers", "decoder.block"),
        ("bart", "encoder_layers", "encoder.layers"),
        ("marian", "decoder_layers", "decoder.layers"),
    ],
)
def test_a_config_with_fewer_layers(name, key, stack, tmp_path):
    held = json.loads((TINY / name / "config.json").read_text("utf-8"))[key]
    (said,) = warnings(altered(name, tmp_path, **{key: held - 1}))
    assert f"hold {held} layers in {stack}, and its config.json calls for {held - 1}," in said


def test_gguf_metadata_with_fewer_layers(tmp_path):
    folder = altered("qwen3", tmp_path, num_hidden_layers=1)
    (said,) = warnings(gguf_writer.write(folder, tmp_path / "a.gguf"))
    assert "hold 2 layers" in said and "metadata calls for 1" in said


def test_layers_for_multi_token_prediction(tmp_path):
    folder = altered("qwen3", tmp_path, num_hidden_layers=1, num_nextn_predict_layers=1)
    assert warnings(folder) == []
