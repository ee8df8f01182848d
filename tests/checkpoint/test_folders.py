"""Local folders that are unusual, damaged or unsupported."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.reference.tokenizer_cases import make_bare
from tests.support import BERT, FOX, THOMAS, TINY, altered, refused, sdpa


def show_error(folder):
    return refused("show", FOX, "-m", folder, code=3)


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("bert", {"model_type": "deberta"}, "of type deberta,"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"hidden_act": "mish"}, "mish"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "own code"),
        ("bert", {"num_attention_heads": "four"}, "num_attention_heads"),
        ("bert", {"num_attention_heads": 5}, "shapes"),
        ("bert", {"num_hidden_layers": 3}, "lack encoder.layer.2"),
        ("gpt2", {"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ("qwen3", {"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ("qwen3", {"rope_parameters": ..., "rope_scaling": {"type": "axial"}}, "axial"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "linear_attention"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
    ],
)
def test_unsupported_settings_are_refused_by_name(name, settings, said, tmp_path):
    assert said in show_error(altered(name, tmp_path, **settings))


@pytest.mark.parametrize("kept", [0, 200, -100])
def test_truncated_weights(kept, tmp_path):
    file = altered("bert", tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:kept])
    assert "cut off" in show_error(file.parent)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "can't be read"),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("tokenizer.json", "{}", "can't be read"),
        ("model.safetensors", None, "no model.safetensors"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_missing_and_damaged_files(file, content, said, tmp_path):
    path = altered("bert", tmp_path) / file
    path.unlink() if content is None else path.write_text(content, "utf-8")
    assert said in show_error(path.parent)


def test_a_missing_shard(tmp_path):
    shard = min(altered("bert-masked-lm-sharded", tmp_path).glob("model-*"))
    shard.unlink()
    assert shard.name in show_error(shard.parent)


@pytest.mark.parametrize(
    ("change", "said"), [(lambda t: t * np.nan, "NaN"), (lambda t: t.astype("i1"), "I8")]
)
def test_unusable_numbers(change, said, tmp_path):
    file = altered("bert", tmp_path) / "model.safetensors"
    tensors, name = load_file(file), "encoder.layer.1.attention.self.key.weight"
    save_file(tensors | {name: change(tensors[name])}, file)
    assert said in show_error(file.parent)


def test_a_mistyped_path():
    assert "no folder" in show_error("./no/such/place")


def test_a_bare_word_piece_vocabulary(tmp_path):
    folder = altered("bert", tmp_path)
    make_bare(folder)
    options = "show", THOMAS, "--pair", "the [MASK] saw", "--json", "-m"
    np.testing.assert_array_equal(sdpa(*options, folder).weights, sdpa(*options, BERT).weights)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert 'lacks "Thomas"' in sdpa(*options, folder).err


@pytest.mark.parametrize("name", ["gpt2", "roberta-bf16"])
def test_a_bare_byte_pair_vocabulary(name, tmp_path):
    folder = altered(name, tmp_path)
    make_bare(folder)
    options = "show", THOMAS, "--json", "-m"
    np.testing.assert_array_equal(
        sdpa(*options, folder).weights, sdpa(*options, TINY / name).weights
    )


@pytest.mark.parametrize(
    ("file", "content"),
    [("added_tokens.json", "{}"), ("special_tokens_map.json", '{"mask_token": "[MASK]"}')],
)
def test_a_batch_is_redone_when_a_token_list_that_is_read_changes(file, content, tmp_path):
    folder = altered("bert", tmp_path)
    (tmp_path / "texts.txt").write_text(FOX, "utf-8")

    def redone_after_change():
        command = "batch", "texts.txt", "-m", folder, "-o", "out", "-f", "json"
        sdpa(*command, cwd=tmp_path)
        (output,) = (tmp_path / "out").glob("*.json")
        before = output.stat().st_mtime_ns
        with (folder / file).open("a") as tokens:
            tokens.write(" ")
        sdpa(*command, cwd=tmp_path)
        return output.stat().st_mtime_ns != before

    (folder / file).write_text(content, "utf-8")
    assert redone_after_change()
    (folder / "tokenizer_config.json").write_text('{"added_tokens_decoder": {}}')  # supersedes it
    assert not redone_after_change()


def test_models_describes_a_folder():
    facts = sdpa("models", TINY / "bart", "--json").json
    wanted = {"type": "bart", "layers": 2, "heads": 4, "decoder_layers": 3, "on_disk": True}
    assert wanted.items() <= facts.items()
    assert "encoder-decoder" in sdpa("models", TINY / "bart").out


@pytest.mark.parametrize("name", [[], ["textbook"], [BERT]])
def test_a_saved_models_result_renders_as_it_did_live(name, tmp_path):
    saved, cache = tmp_path / "models.json", {"HF_HUB_CACHE": tmp_path / "cache"}
    saved.write_bytes(sdpa("models", *name, "--json", **cache).raw)
    assert sdpa("render", saved).out == sdpa("models", *name, **cache).out
