"""Write a checkpoint as a GGUF file, as llama.cpp's converter does.

The tensors' names come from the `gguf` package. `tests.reference.check_gguf` runs these files in
llama.cpp, to check that they hold the same models.
"""

import json
import math
import re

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
    "gemma4_text": "gemma4",
    "qwen3_5_text": "qwen35",
    "qwen3_vl_text": "qwen3vl",
    "qwen2_5_vl_text": "qwen2vl",
    "nomic_bert": "nomic-bert",
}
TINY_MODELS = """
    llama-bf16 llama-3 llama-linear ministral3 qwen2-yarn qwen3 qwen3-moe phi4-mini gemma2
    gemma3-text gpt2 neox smollm3 granite olmo2 olmo3 gpt-oss gemma4 gemma4-experts qwen3.5
    qwen3-vl qwen2.5-vl mistral-small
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
    "num_experts_per_tok top_k_experts": "expert_used_count",
    "num_kv_shared_layers": "attention.shared_kv_layers",
    "hidden_size_per_layer_input": "embedding_length_per_layer_input",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
    "moe_intermediate_size": "expert_feed_forward_length",
}


def write(folder, path, pre="gpt-2", store=None, changes=None, split=0, rename=None):
    """`store(name, tensor)` may give a quantised type. `changes` overrides metadata."""
    config, changes = json.loads((folder / "config.json").read_text("utf-8")), changes or {}
    config = config.get("text_config", config)
    name = ARCHITECTURES.get(config["model_type"], config["model_type"])
    saved = Weights.open("", sorted(folder.glob("*.safetensors"))).tensors
    tensors = {
        re.sub(r"language_model\.|^nomic_bert\.", "", key): upcast(tensor).copy()
        for key, tensor in saved.items()
        if not re.search(r"vis(ual|ion)|multi_modal|^cls\.", key)
    }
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
    tensors = {
        key if key.startswith("blk.") else names.get_name(key, (".weight", ".bias")): one
        for key, one in tensors.items()
    }
    if name != "gpt2":
        add_rope(name, config, size, metadata, tensors)

    if name == "gemma4":
        add_gemma4(config, metadata, tensors)
    if name == "qwen35":
        metadata["full_attention_interval"] = config["layer_types"].index("full_attention") + 1
        metadata["ssm.inner_size"] = metadata["ssm.time_step_rank"] * metadata["ssm.state_size"]
    if name == "nomic-bert":
        metadata |= {"attention.causal": False, "pooling_type": 1}
    if rename:
        tensors = {rename(key): one for key, one in tensors.items()}
    name = changes.get("general.architecture", name)

    writer = gguf.GGUFWriter(path, name, split_max_tensors=split)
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
        if name == "qwen35":
            key, tensor = for_qwen35(config, key, tensor)
        if name == "gemma4":
            key = re.sub(r"model.layers(.\d+).router.scale", r"blk\1.ffn_gate_inp.scale", key)
            key = re.sub(r"model.layers(.\d+).router.per_exp.*", r"blk\1.ffn_down_exps.scale", key)
            done[key + ".weight" * key.endswith(("_proj", "scalar"))] = tensor
            continue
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


def for_qwen35(config, key, tensor):
    """The heads that share a key take turns, where transformers has them side by side."""
    keys, size = config["linear_num_key_heads"], config["linear_key_head_dim"]

    def in_turns(rows):
        groups = rows.reshape(keys, config["linear_num_value_heads"] // keys, -1)
        return groups.swapaxes(0, 1).reshape(rows.shape)

    if "in_proj_qkv" in key or "conv1d" in key:
        q_and_k, v = np.split(tensor.squeeze(), [2 * keys * size])
        tensor = np.concatenate([q_and_k, in_turns(v)])
    elif "out_proj" in key:
        tensor = in_turns(tensor.T).T
    elif "linear_attn" in key and "norm" not in key:
        tensor = in_turns(tensor)
    elif "norm" in key and "linear_attn" not in key:
        tensor = tensor + 1
    return key.replace("dt_bias", "dt_proj.bias"), -np.exp(tensor) if "A_log" in key else tensor


def add_gemma4(config, metadata, tensors):
    slides = [kind == "sliding_attention" for kind in config["layer_types"]]
    own = config | next(iter(config["per_layer_config"].values()))
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        metadata |= {key: own["head_dim"], f"{key}_swa": config["head_dim"]}
    metadata["attention.sliding_window_pattern"] = slides
    metadata["attention.head_count_kv"] = [
        (config if one else own)["num_key_value_heads"] for one in slides
    ]
    metadata["feed_forward_length"] = [
        len(tensors[f"blk.{n}.ffn_up.weight"]) for n in range(len(slides))
    ]
    pairs = np.arange(own["head_dim"] // 2)
    tensors["rope_freqs.weight"] = np.float32(np.where(pairs < len(pairs) / 4, 1, 1e30))


def add_rope(name, config, size, metadata, tensors):
    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"]}
    if "full_attention" in rope:
        metadata["rope.freq_base_swa"] = float(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    rotated, kind = int(size * rope.get("partial_rotary_factor", 1)), rope.get("rope_type")
    metadata |= {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": rotated}
    if "mrope_section" in rope:
        metadata["rope.dimension_sections"] = [*rope["mrope_section"], 0]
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
    if saved["model"]["type"] == "WordPiece":
        pieces = sorted(saved["model"]["vocab"], key=saved["model"]["vocab"].get)
        special = [len(one) > 1 and one[0] == "[" for one in pieces]
        tokens = [
            one if is_special else one[2:] if one.startswith("##") else f"▁{one}"
            for one, is_special in zip(pieces, special, strict=True)
        ]
        values = {"model": "bert", "tokens": tokens, "token_type": [1 + 2 * n for n in special]}
        values |= {"token_type_count": 2, "bos_token_id": 2, "seperator_token_id": 3}
        values |= {"unknown_token_id": 1, "padding_token_id": 0, "mask_token_id": 4}
        return {f"tokenizer.ggml.{key}": value for key, value in values.items()}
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
