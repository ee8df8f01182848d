"""Write a checkpoint as a GGUF file, as llama.cpp's converter does.

The tensors' names come from the `gguf` package. `tests.reference.check_gguf` runs these files in
llama.cpp, to check that they hold the same models.
"""

import json
import math

import gguf
import numpy as np

from sdpa_cli.checkpoint.weights import Weights, upcast

ARCHITECTURES = {
    "mistral": "llama",
    "ministral3": "mistral3",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "gpt_neox": "gptneox",
    "gpt_oss": "gpt-oss",
    "olmo3": "olmo2",
}
TINY_MODELS = """
    llama-bf16 llama-3 llama-linear ministral3 qwen2-yarn qwen3 qwen3-moe phi4-mini gemma2
    gemma3-text gpt2 neox smollm3 granite olmo2 olmo3 gpt-oss
""".split()
KEYS = {
    "num_hidden_layers n_layer": "block_count",
    "max_position_embeddings n_positions": "context_length",
    "hidden_size n_embd": "embedding_length",
    "intermediate_size n_inner": "feed_forward_length",
    "num_attention_heads n_head": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_eps layer_norm_epsilon": "attention.layer_norm_epsilon",
    "sliding_window": "attention.sliding_window",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "use_parallel_residual": "use_parallel_residual",
    "num_experts num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
}


def write(folder, path, pre="gpt-2", store=None, changes=None, split=0):
    """`store(name, tensor)` may give a quantised type. `changes` overrides metadata."""
    config, changes = json.loads((folder / "config.json").read_text()), changes or {}
    name = ARCHITECTURES.get(config["model_type"], config["model_type"])
    saved = Weights.open("", sorted(folder.glob("*.safetensors"))).tensors
    tensors = {key: upcast(tensor).copy() for key, tensor in saved.items()}
    metadata = {ours: config[k] for keys, ours in KEYS.items() for k in keys.split() if k in config}
    heads = metadata["attention.head_count"]
    size = config.get("head_dim") or metadata["embedding_length"] // heads
    metadata |= {"attention.key_length": size, "attention.value_length": size}
    if name == "gpt-oss":
        metadata["expert_feed_forward_length"] = config["intermediate_size"]
    if name == "gemma3":
        metadata["attention.sliding_window_pattern"] = config["_sliding_window_pattern"]
    tensors = rearranged(name, config, tensors, heads, size)
    names = gguf.get_tensor_name_map(
        next(key for key, own in gguf.MODEL_ARCH_NAMES.items() if own == name), 100
    )
    tensors = {names.get_name(key, (".weight", ".bias")): one for key, one in tensors.items()}
    if name != "gpt2":
        add_rope(name, config, size, metadata, tensors)

    writer = gguf.GGUFWriter(
        path, changes.get("general.architecture", name), split_max_tensors=split
    )
    metadata = {f"{name}.{key}": value for key, value in metadata.items()}
    for key, value in (metadata | vocabulary(folder, config, pre) | changes).items():
        if value is not None and key != "general.architecture":
            add_value(writer, key, value)
    for key, tensor in tensors.items():
        kind = (store and store(key, tensor)) or gguf.GGMLQuantizationType.F32
        writer.add_tensor(key, gguf.quantize(np.ascontiguousarray(tensor), kind), raw_dtype=kind)
    finish(writer)
    return path


def add_value(writer, key, value):
    adders = {bool: "bool", int: "uint32", float: "float32", str: "string", list: "array"}
    getattr(writer, f"add_{adders[type(value)]}")(key, value)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rearranged(name, config, tensors, heads, size):
    done = {}
    for key, tensor in tensors.items():
        if name in ("llama", "mistral3", "smollm3", "granite") and key.split(".")[-2] in QK:
            tensor = tensor.reshape(-1, 2, size // 2, *tensor.shape[1:]).swapaxes(1, 2)
            tensor = tensor.reshape(tensors[key].shape)
        if name.startswith("gemma"):
            tensor = tensor + 1 if "norm" in key else tensor
            # llama.cpp has no query_pre_attn_scalar, so the tiny models' own goes into Q.
            if ("q_proj" if name == "gemma2" else "q_norm") in key:
                tensor = tensor * math.sqrt(size / config["query_pre_attn_scalar"])
        if name == "gpt2" and ".c_" in key:
            tensor = tensor.T
        if "query_key_value" in key:
            tensor = tensor.reshape(heads, 3, -1).swapaxes(0, 1).reshape(tensor.shape)
        if name == "gpt-oss" and ".experts." in key:
            prefix, suffix = key.rpartition(".")[0], "bias" if key.endswith("bias") else "weight"
            parts = {"gate": tensor[..., ::2], "up": tensor[..., 1::2]}
            for part, own in (parts if "gate_up" in key else {"down": tensor}).items():
                done[f"{prefix}.{part}_proj.{suffix}"] = own.mT if suffix == "weight" else own
        elif ".experts.0." in key:
            count = config.get("num_experts") or config["num_local_experts"]
            each = [tensors[key.replace("experts.0", f"experts.{n}")] for n in range(count)]
            done[key.replace("experts.0", "experts")] = np.stack(each)
        elif ".experts." not in key:
            done[key.replace("sinks", "sinks.weight")] = tensor
    if name in ("gpt2", "gptneox") and not any("embed_out" in key for key in done):
        done["lm_head.weight"] = next(one for key, one in done.items() if "wte" in key)
    return done


QK = "q_proj", "k_proj"


def add_rope(name, config, size, metadata, tensors):
    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"]}
    if "full_attention" in rope:
        metadata["rope.freq_base_swa"] = float(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    rotated, kind = int(size * rope.get("partial_rotary_factor", 1)), rope.get("rope_type")
    metadata |= {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": rotated}
    trained = rope.get("original_max_position_embeddings")
    metadata["rope.scaling.original_context_length"] = trained
    if kind in ("linear", "yarn"):
        metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
    if name == "mistral3":
        metadata["attention.temperature_scale"] = rope["llama_4_scaling_beta"]
        metadata["rope.scaling.yarn_log_multiplier"] = rope.get("mscale_all_dim")
    if kind == "llama3":
        turns = trained / math.tau / rope["rope_theta"] ** (np.arange(0, size, 2) / size)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        tensors["rope_freqs.weight"] = np.float32(1 / (kept + (1 - kept) / rope["factor"]))
    if kind == "longrope":
        ratio = config["max_position_embeddings"] / trained
        metadata["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(ratio, trained))
        for length in ("short", "long"):
            tensors[f"rope_factors_{length}.weight"] = np.float32(rope[f"{length}_factor"])


def vocabulary(folder, config, pre):
    saved = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    added = {token["content"]: token["id"] for token in saved["added_tokens"]}
    ids = saved["model"]["vocab"] | added
    tokens, merges = sorted(ids, key=ids.get), saved["model"]["merges"]
    values = {
        "model": "gpt2",
        "pre": pre,
        "tokens": tokens,
        "token_type": [3 if token in added else 1 for token in tokens],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": False,
    }
    template = None
    if (file := folder / "chat_template.jinja").exists():
        template = file.read_text("utf-8")
    elif (file := folder / "tokenizer_config.json").exists():
        template = json.loads(file.read_text("utf-8")).get("chat_template")
    values = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return values | {"tokenizer.chat_template": template}
