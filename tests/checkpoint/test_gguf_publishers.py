"""GGUF files with the metadata that publishers really write, against the same model's folder."""

import math

import numpy as np
import pytest

import sdpa_cli
from tests import gguf_writer
from tests.checkpoint.test_gguf import every_head
from tests.reference.check_gguf import sentencepiece_metadata
from tests.reference.recipes import TEXT
from tests.support import TINY, altered

SCALING = dict.fromkeys(("rope.scaling.type", "rope.scaling.factor"))
NO_ROPE = SCALING | dict.fromkeys(("rope.freq_base", "rope.freq_base_swa", "rope.dimension_count"))


def gemma_rope(**full):
    local = {"rope_type": "default", "rope_theta": 1e4}
    full = {"rope_type": "default", "rope_theta": 1e6} | full
    return {"rope_parameters": {"full_attention": full, "sliding_attention": local}}


# A tiny model, the settings that the file stands for, its architecture, and its odd keys.
CASES = {
    "Ollama's gemma3:4b": (
        "gemma3-text",
        gemma_rope(rope_type="linear", factor=8.0),
        "gemma3",
        NO_ROPE | {"context_length": 131_072, "attention.layer_norm_rms_epsilon": None},
    ),
    "Ollama's gemma3:1b": (
        "gemma3-text",
        gemma_rope(),
        "gemma3",
        NO_ROPE
        | {"rope.global.freq_base": 1e6, "rope.local.freq_base": 1e4}
        | {"final_logit_softcapping": 3.0},
    ),
    "gemma3 with no window": (
        "gemma3-text",
        {"layer_types": ["full_attention"] * 3},
        "gemma3",
        {"attention.sliding_window": None},
    ),
    "yarn_attn_factor": ("qwen2-yarn", {}, "qwen2", {"rope.scaling.yarn_attn_factor": 0.878}),
    "Ollama's gpt-oss": ("gpt-oss", {}, "gptoss", {"rope.scaling.type": None}),
    "Ollama's olmo3": ("olmo3", {}, "olmo3", {"rope.scaling.attn_factor": 1 + 0.1 * math.log(4)}),
    "Ollama's ministral-3": (
        "ministral3",
        {},
        "mistral3",
        {"attention.temperature_scale": None, "rope.scaling.yarn_log_multiplier": None}
        | {"rope.scaling_beta": 0.1, "rope.scaling.mscale_all_dim": 1.0, "rope.scaling.mscale": 1.0}
        | {"rope.scaling.beta_fast": 32.0, "rope.scaling.beta_slow": 1.0},
    ),
    "ollama create": ("llama-3", {}, "llama", {"attention.head_dim": 8}),
    "Ollama's qwen2.5vl": ("qwen2.5-vl", {}, "qwen25vl", {"rope.mrope_section": [2, 1, 1]}),
    "Ollama's qwen3.5": (
        "qwen3.5",
        {},
        "qwen35",
        {"attention.head_count_kv": [0, 2, 0, 2], "rope.mrope_interleaved": True},
    ),
}


def as_ollama_names(tensor):
    return (
        tensor.replace("attn_sinks.weight", "attn_sinks")
        .replace("ssm_dt.bias", "ssm_dt")
        .replace("attn_output.bias", "attn_out.bias")
    )


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_the_model_that_it_was_made_from(case, tmp_path):
    name, settings, architecture, keys = CASES[case]
    folder = altered(name, tmp_path, **settings)
    changes = {f"{architecture}.{key}": value for key, value in keys.items()}
    changes["general.architecture"] = architecture
    file = gguf_writer.write(folder, tmp_path / "a.gguf", changes=changes, rename=as_ollama_names)
    found, expected = sdpa_cli.load(file), sdpa_cli.load(folder)
    np.testing.assert_allclose(every_head(found), every_head(expected), atol=1e-4)
    np.testing.assert_allclose(found.predict(TEXT).values, expected.predict(TEXT).values, atol=1e-4)


def with_pieces(name, special, tmp_path):
    """A file whose tokenizer is SentencePiece, with `special` as its last tokens."""
    changes = sentencepiece_metadata() | {"tokenizer.chat_template": None}
    changes["tokenizer.ggml.tokens"][-len(special) :] = special
    changes["tokenizer.ggml.token_type"][-len(special) :] = [3] * len(special)
    file = gguf_writer.write(TINY / name, tmp_path / "a.gguf", changes=changes)
    model, tokens = sdpa_cli.load(file).loaded, changes["tokenizer.ggml.tokens"]
    return model, tokens, lambda text: "".join(tokens[n] for n in model.tokenizer.encode(text).ids)


def test_gemma_has_no_space_before_a_text_and_ends_its_turns(tmp_path):
    model, tokens, spelt = with_pieces(
        "gemma3-text", ["<start_of_turn>", "<end_of_turn>"], tmp_path
    )
    assert spelt("so<end_of_turn>he") == "<s>so<end_of_turn>he"
    assert tokens.index("<end_of_turn>") in model.end_tokens

    import jinja2

    roles = {"system": "Be kind.", "user": "Hi", "assistant": "Yes"}
    messages = [{"role": role, "content": text} for role, text in roles.items()]
    template = jinja2.Template(model.tokenizer.config.settings["chat_template"], trim_blocks=True)
    assert template.render(messages=messages, bos_token="<s>", add_generation_prompt=True) == (
        "<s><start_of_turn>user\nBe kind.\n\nHi<end_of_turn>\n"
        "<start_of_turn>model\nYes<end_of_turn>\n<start_of_turn>model\n"
    )


def test_phi3_strips_the_space_after_its_special_tokens(tmp_path):
    model, tokens, spelt = with_pieces("phi4-mini", ["<|user|>", "<|end|>"], tmp_path)
    assert spelt("<|user|>\nso<|end|>\n") == "<s><|user|>▁so<|end|>"
    assert tokens.index("<|end|>") in model.end_tokens


def test_a_missing_base_of_the_rotary_embeddings_is_refused(tmp_path):
    changes = {"qwen3.rope.freq_base": None}
    with pytest.raises(sdpa_cli.SdpaError, match=r"rope\.freq_base"):
        sdpa_cli.load(gguf_writer.write(TINY / "qwen3", tmp_path / "a.gguf", changes=changes))
