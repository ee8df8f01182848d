"""Local folders that are odd, damaged or unsupported."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.reference.tokenizer_cases import make_bare
from tests.support import BERT, FOX, THOMAS, TINY, altered, refused, sdpa


def broken(folder):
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
def test_what_is_not_implemented_is_refused_by_name(name, settings, said, tmp_path):
    assert said in broken(altered(name, tmp_path, **settings))


@pytest.mark.parametrize("kept", [0, 5, 200, -100])
def test_cut_off_weights(kept, tmp_path):
    file = altered("bert", tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:kept])
    assert "cut off" in broken(file.parent)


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
    path.unlink() if content is None else path.write_text(content)
    assert said in broken(path.parent)


def test_a_missing_shard(tmp_path):
    shard = min(altered("bert-masked-lm-sharded", tmp_path).glob("model-*"))
    shard.unlink()
    assert shard.name in broken(shard.parent)


@pytest.mark.parametrize(
    ("change", "said"), [(lambda t: t * np.nan, "NaN"), (lambda t: t.astype("i1"), "I8")]
)
def test_unusable_numbers(change, said, tmp_path):
    file = altered("bert", tmp_path) / "model.safetensors"
    tensors, name = load_file(file), "encoder.layer.1.attention.self.key.weight"
    save_file(tensors | {name: change(tensors[name])}, file)
    assert said in broken(file.parent)


def test_a_mistyped_path():
    assert "no folder" in broken("./no/such/place")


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


def test_models_describes_a_folder():
    facts = sdpa("models", TINY / "bart", "--json").json
    wanted = {"type": "bart", "layers": 2, "heads": 4, "decoder_layers": 3, "on_disk": True}
    assert wanted.items() <= facts.items()
    assert "encoder-decoder" in sdpa("models", TINY / "bart").out
