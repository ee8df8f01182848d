"""Translate a GGUF file's metadata and tensors into the config and the weights of transformers."""

import math
import re
from typing import Any

import numpy as np
from gguf.constants import LlamaFileType

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.gguf_file import Gguf
from sdpa_cli.checkpoint.tensors import Stored
from sdpa_cli.checkpoint.weights import Weights, upcast
from sdpa_cli.errors import ModelError

MODEL_TYPES = {
    **{name: name for name in "llama qwen2 qwen3 phi3 gemma2 gpt2 smollm3 granite olmo2".split()},
    "mistral3": "ministral3",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "gptneox": "gpt_neox",
    "gpt-oss": "gpt_oss",
    "gemma4": "gemma4_text",
    "qwen35": "qwen3_5_text",
    "qwen2vl": "qwen2_5_vl",
    "qwen3vl": "qwen3_vl",
    "nomic-bert": "nomic_bert",
}
"""transformers' `model_type` for each architecture of llama.cpp."""

# For these, llama.cpp reorders the rows of W_Q and W_K, so that RoPE rotates adjacent pairs.
_INTERLEAVED = ("llama", "mistral3", "smollm3", "granite")
_GAINS_FROM_ONE = ("gemma2", "gemma3", "qwen35")  # transformers stores their norms' gains less 1

_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.causal": "is_causal",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "use_parallel_residual": "use_parallel_residual",
    "expert_used_count": "num_experts_per_tok",
    "rope.freq_base": "rope_theta",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_ROPE_SCALING = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "attention.temperature_scale": "llama_4_scaling_beta",
}
_OTHER_KEYS = """
    attention.value_length attention.sliding_window_pattern rope.dimension_count
    rope.scaling.finetuned rope.scaling.attn_factor rope.scaling.yarn_attn_factor
    rope.scaling.extrapolation_factor rope.scaling.mscale rope.dimension_sections rope.mrope_section
    rope.mrope_interleaved rope.dimension_count_swa attention.key_length_swa
    attention.value_length_swa attention.shared_kv_layers attention.recurrent_layers
""".split()
_ROPE_TENSORS = ("rope_freqs", "rope_factors_short", "rope_factors_long")

_LLAMA = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "blk": "layers",
    "attn_norm": "input_layernorm",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "qkv")},
    **{f"attn_{name}": f"self_attn.{name}" for name in ("q_norm", "k_norm")},
    "attn_sinks.weight": "self_attn.sinks",
    "attn_output": "self_attn.o_proj",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
    **{f"ffn_{name}_exps": f"mlp.experts.*.{name}_proj" for name in ("gate", "up", "down")},
}
_RENAMED = {
    "gemma2": {"ffn_norm": "pre_feedforward_layernorm"},
    "gemma3": {"ffn_norm": "pre_feedforward_layernorm"},
    "gemma4": {
        "ffn_norm": "pre_feedforward_layernorm",
        "per_layer_token_embd": "embed_tokens_per_layer",
        "per_layer_model_proj": "per_layer_model_projection",
        "per_layer_proj_norm": "per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        **{f"post_ffw_norm_{n}": f"post_feedforward_layernorm_{n}" for n in (1, 2)},
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "ffn_gate_up_exps.weight": "experts.gate_up_proj",
        **{f"ffn_{name}_exps": f"experts.*.{name}_proj" for name in ("gate", "up", "down")},
    },
    "qwen35": {
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_a": "linear_attn.A_log",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    },
    "nomic-bert": {
        "token_embd": "embeddings.word_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "token_embd_norm": "emb_ln",
        "blk": "encoder.layers",
        "attn_qkv": "attn.Wqkv",
        "attn_output": "attn.out_proj",
        "attn_output_norm": "norm1",
        "layer_output_norm": "norm2",
        "ffn_up": "mlp.fc11",
        "ffn_gate": "mlp.fc12",
        "ffn_down": "mlp.fc2",
    },
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gpt-oss": {"ffn_gate_inp": "mlp.router"},
    "gpt2": {
        "token_embd": "wte",
        "position_embd": "wpe",
        "output_norm": "ln_f",
        "blk": "h",
        "attn_norm": "ln_1",
        "attn_qkv": "attn.c_attn",
        "attn_output": "attn.c_proj",
        "ffn_norm": "ln_2",
        "ffn_up": "mlp.c_fc",
        "ffn_down": "mlp.c_proj",
    },
    "gptneox": {
        "token_embd": "embed_in",
        "output_norm": "final_layer_norm",
        "attn_qkv": "attention.query_key_value",
        "attn_output": "attention.dense",
        "ffn_up": "mlp.dense_h_to_4h",
        "ffn_down": "mlp.dense_4h_to_h",
    },
}
"""The tensors of each architecture whose names differ from Llama's."""

_OTHER_PARTS = ("v.", "a.", "mm.", "mtp.", "model.vision_tower.")  # for images, sound and drafts
_END_TOKENS = """
    <|eot_id|> <|eom_id|> <|eot|> <|im_end|> <|end|> <|return|> <|call|> <|endoftext|>
    <|end_of_text|> <end_of_turn> <end_of_utterance> <eos> <turn|> <|tool_response> <EOT> [EOT]
    [EOS] <｜end▁of▁sentence｜>
""".split()


def check_architecture(model: str, name: str) -> None:
    if name not in MODEL_TYPES:
        raise ModelError(
            f"{model} has the architecture {name}, which sdpa doesn't run from GGUF. It runs "
            f"{', '.join(MODEL_TYPES)}."
        )


def config_of(model: str, file: Gguf) -> Config:
    metadata, tensors = file
    if metadata.get("general.type") == "adapter":
        raise ModelError(f"{model} is a GGUF adapter. Merge it with llama-export-lora.")
    check_architecture(model, name := metadata["general.architecture"])
    prefix = f"{name}."
    own = {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}
    given = Config(model, own, file="metadata")
    _check_keys(name, given)
    settings = {ours: own[key] for key, ours in _SETTINGS.items() if key in own}
    heads = given.count("attention.head_count")
    head_size = given.count("attention.key_length", given.count("embedding_length") // heads)
    settings = {"num_key_value_heads": heads, "sliding_window": None} | settings
    settings |= {
        "model_type": MODEL_TYPES[name],
        "architectures": ["ForCausalLM"],
        "gguf": f"GGUF {_quantisation(metadata)}".strip(),
        "gguf_interleaved": name in _INTERLEAVED,
        "pooling_mode": {1: "mean", 2: "cls", 3: "lasttoken"}.get(
            given.count("pooling_type", 0, 0)
        ),
        "head_dim": head_size,
        "tie_word_embeddings": "output.weight" not in tensors,
        "attention_bias": any(f"blk.0.attn_{one}.bias" in tensors for one in ("q", "qkv")),
        "mlp_bias": "blk.0.ffn_up.bias" in tensors,
        "rope_scaling": _rope_scaling(name, given, tensors),
        "eos_token_id": _end_tokens(metadata),
    }
    settings |= _implied_settings(name, given, head_size)
    if name == "gemma4":
        settings |= _gemma4_settings(given, tensors)
    config = Config(model, settings, file="metadata")
    if [metadata.get(f"tokenizer.ggml.{key}") for key in ("model", "pre")] == ["gpt2", "default"]:
        config.caution(
            "no pre-tokenizer is named. As in llama.cpp, a general one is used, so the tokens may "
            "differ from the original model's. Name that with --tokenizer."
        )
    return config


def _check_keys(name: str, given: Config) -> None:
    """Refuse a setting that isn't understood, and the lack of one that has no sure default."""
    for key in given.values.keys() - {*_SETTINGS, *_ROPE_SCALING, *_OTHER_KEYS}:
        if key.startswith(("attention.", "rope.")):
            given.refuse(f"{name}.{key}")
    if name not in ("qwen3moe", "gpt-oss", "gemma4"):
        given.expect("expert_count", 0)
    given.expect("rope.scaling.extrapolation_factor", 1)
    has_layer_norm = name in ("gpt2", "gptneox", "nomic-bert")
    given.number(f"attention.layer_norm_{'' if has_layer_norm else 'rms_'}epsilon")
    if name not in ("llama", "gemma2", "gpt2", "gptneox", "phi3"):  # whose first ones had 10,000
        given.number("rope.freq_base")
    if name in ("gpt-oss", "gemma4"):
        given.count("attention.sliding_window")


def _end_tokens(metadata: dict[str, Any]) -> list[int]:
    """Many files name only the end of a text, not of a turn, so those are also known by name."""
    keys = "eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids"
    ids = [n for key in keys for n in np.ravel(metadata.get(f"tokenizer.ggml.{key}", [])).tolist()]
    tokens = metadata.get("tokenizer.ggml.tokens")
    tokens = tokens if isinstance(tokens, list) else []
    names = set(_END_TOKENS).intersection(tokens)
    if "<|return|>" in names:  # gpt-oss goes on after <|end|>, which only closes its reasoning
        names.discard("<|end|>")
    return sorted({*ids, *map(tokens.index, names)})


def _rope_scaling(name: str, given: Config, tensors: dict[str, Stored]) -> dict[str, Any]:
    scaling = {ours: given.get(key) for key, ours in _ROPE_SCALING.items() if given.get(key)}
    if "rope_type" in scaling or "factor" in scaling:
        kind = scaling.get("rope_type", "linear")
        scaling["rope_type"] = "default" if kind == "none" else kind
    if "mscale_all_dim" in scaling:
        scaling["mscale"] = 1
    # Llama 3's scaling and LongRoPE are both stored as a divisor for each frequency.
    fixed, short, long = (tensors.get(f"{n}.weight") for n in _ROPE_TENSORS)
    if fixed is not None:
        short = long = fixed
    gain = given.number("rope.scaling.attn_factor", 1)
    yarn_gain = 1 + 0.1 * math.log(max(given.number("rope.scaling.factor", 1), 1))
    if short is not None and long is not None:
        scaling |= {"rope_type": "longrope", "attention_factor": gain}
        scaling |= {"short_factor": short.tolist(), "long_factor": long.tolist()}
    elif scaling.get("rope_type") != "yarn" or not math.isclose(gain, yarn_gain, rel_tol=1e-3):
        given.expect("rope.scaling.attn_factor", 1)  # Olmo 3 only restates YaRN's own gain there
    return scaling | ({"truncate": False} if name == "gpt-oss" else {})


def weights_of(config: Config, file: Gguf) -> Weights:
    architecture = file.metadata["general.architecture"]
    names, tensors = _LLAMA | _RENAMED.get(architecture, {}), dict[str, Stored | str]()
    for full, tensor in file.tensors.items():
        found = re.fullmatch(r"(?:blk\.(\d+)\.)?((.*?)(\.weight|\.bias)?)", full, re.DOTALL)
        assert found
        layer, whole, kind, suffix = found.groups()
        if full.startswith((*_ROPE_TENSORS, *_OTHER_PARTS)) or kind.startswith("nextn."):
            continue
        if whole not in names and kind not in names:
            config.refuse(f"the tensor {full}")
        name = names.get(whole) or names[kind] + (suffix or "")
        name = f"{names['blk']}.{layer}.{name}" if layer else name
        if "*" in name:
            tensors |= {name.replace("*", str(n)): one for n, one in enumerate(tensor)}
        elif architecture in _GAINS_FROM_ONE and kind.endswith("norm") and kind != "ssm_norm":
            tensors[name] = upcast(tensor) - 1
        else:
            tensors[name] = np.log(-upcast(tensor)) if kind == "ssm_a" else tensor
    return Weights(config.model, tensors)


def _quantisation(metadata: dict[str, Any]) -> str:
    """The name of the file's mix of types, such as Q4_K_M, if it gives one."""
    known = {int(one): one.name.partition("_")[2] for one in LlamaFileType}
    return known.get(metadata.get("general.file_type", -1), "")


def _implied_settings(name: str, given: Config, head_size: int) -> dict[str, Any]:
    """The settings that llama.cpp infers from the architecture and its sizes."""
    layers, rotated = given.count("block_count"), given.count("rope.dimension_count", head_size)
    settings: dict[str, Any] = {"partial_rotary_factor": rotated / head_size}
    if name not in ("phi3", "gptneox", "qwen35"):
        given.expect("rope.dimension_count", head_size)
    if isinstance(counts := given.get("attention.head_count_kv"), list):  # one for each layer
        settings["num_key_value_heads"] = max(counts, default=0)
    if isinstance(pattern := given.get("attention.sliding_window_pattern"), list):
        kinds = ("full_attention", "sliding_attention")
        settings["layer_types"] = [kinds[bool(slides)] for slides in pattern]
    elif pattern:
        settings["sliding_window_pattern"] = pattern
    match name:
        case "gemma2" | "gemma3":
            is_27b = layers == (46 if name == "gemma2" else 62)
            by_width = given.count("embedding_length") // given.count("attention.head_count")
            settings["query_pre_attn_scalar"] = by_width if is_27b else head_size
            if name == "gemma2":
                settings["sliding_window"] = given.get("attention.sliding_window", 4096)
            elif not given.get("attention.sliding_window"):
                settings["layer_types"] = ["full_attention"] * layers
        case "qwen35":
            drafting = given.count("nextn_predict_layers", 0, least=0)
            settings |= {
                "num_hidden_layers": layers - drafting,
                "num_nextn_predict_layers": drafting,
                "full_attention_interval": given.get("full_attention_interval"),
                "linear_num_key_heads": given.count("ssm.group_count"),
                "linear_num_value_heads": given.count("ssm.time_step_rank"),
                "linear_key_head_dim": given.count("ssm.state_size"),
            }
            if isinstance(recurrent := given.get("attention.recurrent_layers"), list):
                kinds = ("full_attention", "linear_attention")
                settings["layer_types"] = [kinds[bool(one)] for one in recurrent]
        case "gpt2":
            settings["layer_norm_epsilon"] = given.get("attention.layer_norm_epsilon")
        case "gptneox":
            settings["rotary_pct"] = rotated / head_size
            settings["rotary_emb_base"] = given.get("rope.freq_base", 10_000)
        case "olmo2" if given.get("attention.sliding_window"):
            settings["model_type"] = "olmo3"
        case "mistral3" if not given.get("attention.temperature_scale"):
            settings["model_type"] = "llama"
        case "qwen3moe":
            settings["norm_topk_prob"] = True
    return settings


def _gemma4_settings(given: Config, tensors: dict[str, Stored]) -> dict[str, Any]:
    """A divisor of 10³⁰ marks each pair of dimensions that the global layers don't rotate."""
    divisors = tensors.get("rope_freqs.weight")
    if divisors is None or not ((divisors == 1) | (divisors > 1e20)).all():
        given.refuse("rotary embeddings that its rope_freqs.weight doesn't describe")
    rope = {"rope_type": "proportional", "partial_rotary_factor": float(np.mean(divisors == 1))}
    return {
        "head_dim": given.count("attention.key_length_swa"),
        "global_head_dim": given.count("attention.key_length"),
        "hidden_size_per_layer_input": given.get("embedding_length_per_layer_input", 0),
        "num_kv_shared_layers": given.get("attention.shared_kv_layers"),
        "enable_moe_block": bool(given.get("expert_count")),
        "top_k_experts": given.get("expert_used_count"),
        "rope_parameters": {
            "full_attention": rope | {"rope_theta": given.get("rope.freq_base")},
            "sliding_attention": {"rope_theta": given.get("rope.freq_base_swa", 10_000)},
        },
    }
