"""Mend what publishers' GGUF files lack or spell in their own way, chiefly Ollama's library."""

import re
from typing import Any

from sdpa_cli.checkpoint.gguf_file import Gguf

ARCHITECTURE_NAMES = {"gptoss": "gpt-oss", "olmo3": "olmo2", "qwen25vl": "qwen2vl"}
_KEY_NAMES = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
    "attention.head_dim": "attention.key_length",
}
_TENSOR_NAMES = {
    r"\.attn_out\.": ".attn_output.",
    r"\.attn_sinks$": ".attn_sinks.weight",
    r"\.ssm_dt$": ".ssm_dt.bias",
    r"\.ffn_gate_inp\.per_expert_scale$": ".ffn_down_exps.scale",
}

# Gemma has no system role: such a message opens the turn after it.
_GEMMA_CHAT = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if loop.first or loop.previtem.role != 'system' %}"
    "<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}{{ '\\n' }}{% endif %}"
    "{{ m.content | trim }}{{ '\\n\\n' if m.role == 'system' else '<end_of_turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model{{ '\\n' }}{% endif %}"
)


def repaired(file: Gguf) -> Gguf:
    """The file's content, as llama.cpp's own converter would write it."""
    written = str(file.metadata.get("general.architecture"))
    name, prefix = ARCHITECTURE_NAMES.get(written, written), f"{written}."
    given = {k.removeprefix(prefix): v for k, v in file.metadata.items() if k.startswith(prefix)}
    own = {_KEY_NAMES.get(key, key): value for key, value in given.items()}
    if name == "gemma3" and ("rope.freq_base" not in given or "rope.local.freq_base" in given):
        own = _gemma3_defaults(own) | own
        if "rope.freq_base" not in given:  # these carry a cap from Gemma 2, which Gemma 3 has not
            own.pop("final_logit_softcapping", None)
    if written == "gptoss":
        own.setdefault("rope.scaling.type", "yarn")

    metadata = {k: v for k, v in file.metadata.items() if not k.startswith(prefix)}
    metadata |= {f"{name}.{key}": value for key, value in own.items()}
    metadata["general.architecture"] = name
    _repair_tokenizer(metadata, written)
    tensors = file.tensors
    for pattern, spelling in _TENSOR_NAMES.items():
        tensors = {re.sub(pattern, spelling, key): one for key, one in tensors.items()}
    return Gguf(metadata, tensors)


def _gemma3_defaults(own: dict[str, Any]) -> dict[str, Any]:
    defaults = {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}
    length = own.get("context_length")
    if isinstance(length, int) and length >= 131_072:  # all sizes from 4B up
        return defaults | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    return defaults


def _repair_tokenizer(metadata: dict[str, Any], architecture: str) -> None:
    tokens, pre = metadata.get("tokenizer.ggml.tokens"), "tokenizer.ggml.pre"
    tokens = tokens if isinstance(tokens, list) else []
    if metadata.get(pre, "") in ("", "default"):
        metadata[pre] = {"mistral3": "tekken", "gptoss": "gpt-4o"}.get(architecture, "default")
        if tokens[128_009:128_010] == ["<|eot_id|>"]:
            metadata[pre] = "llama-bpe"
    if architecture.startswith("gemma"):
        metadata.setdefault("tokenizer.ggml.add_space_prefix", False)
        if "<start_of_turn>" in tokens:
            metadata.setdefault("tokenizer.chat_template", _GEMMA_CHAT)
    if architecture == "gemma4" and metadata.get("tokenizer.ggml.model") == "llama":
        metadata["tokenizer.ggml.model"] = "gemma4"
