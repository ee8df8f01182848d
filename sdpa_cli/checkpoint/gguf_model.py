"""A model in a GGUF file, the format of llama.cpp, with transformers' names for its contents.

The file is a header of typed key-value pairs, a list of tensors, and their aligned data. The `gguf`
package dequantises the tensors. Its reader isn't used: it makes an array for each string of the
vocabulary, and so takes 3 s for SmolLM2's header, where `_Parser` takes 0.07 s.
"""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from sdpa_cli.checkpoint import cache
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.tensors import DTYPES, Stored, truncation_error
from sdpa_cli.checkpoint.weights import Weights, upcast
from sdpa_cli.errors import FetchError, Listener, ModelError

MODEL_TYPES = {
    **{name: name for name in "llama qwen2 qwen3 phi3 gemma2 gpt2 smollm3 granite olmo2".split()},
    "mistral3": "ministral3",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "gptneox": "gpt_neox",
    "gpt-oss": "gpt_oss",
}
"""transformers' `model_type` for each architecture of llama.cpp."""

# For these, llama.cpp reorders the rows of W_Q and W_K, so that RoPE rotates adjacent pairs.
_INTERLEAVED = ("llama", "mistral3", "smollm3", "granite")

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
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "attention.temperature_scale": "llama_4_scaling_beta",
}
_OTHER_KEYS = """
    attention.value_length attention.sliding_window_pattern rope.dimension_count
    rope.scaling.finetuned rope.scaling.attn_factor
""".split()
_ROPE_TENSORS = ("rope_freqs", "rope_factors_short", "rope_factors_long")

_LLAMA = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "blk": "layers",
    "attn_norm": "input_layernorm",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "qkv")},
    **{f"attn_{name}": f"self_attn.{name}" for name in ("q_norm", "k_norm", "sinks")},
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

QUANTISED = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4".split()
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class Gguf(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Stored]


@dataclass(frozen=True)
class GgufModel(Folder):
    """A GGUF file, in place of a model's folder. `path` is the file, or its first part."""

    @cached_property
    def content(self) -> Gguf:
        """The metadata of the first part, and the tensors of all parts as mapped views."""
        parts = [_read_part(Path(name)) for name in self.weight_files()]
        if (count := parts[0].metadata.get("split.count") or 1) != len(parts):
            raise ModelError(
                f"{self.weight_files()[0]} is one of {count} parts. Put them in one folder, under "
                "their own names, which end as in -00001-of-00002.gguf."
            )
        tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
        return Gguf(parts[0].metadata, tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return GgufModel, (self.model, self.revision, self.path)  # without the mapped tensors

    @property
    def local(self) -> Folder:
        return self

    def parent(self) -> None:
        return None

    def has_weights(self) -> bool:
        return True

    has_tokenizer = has_full_model = has_weights

    def weight_files(self) -> list[str]:
        return [str(self.path.with_name(name)) for name in _parts_of(self.path.name)]

    def tokenizer_files(self) -> tuple[str, ...]:
        return (str(self.path),)

    @property
    def architecture(self) -> str:
        metadata = self.content.metadata
        if metadata.get("general.type") == "adapter":
            raise ModelError(f"{self.model} is a GGUF adapter. Merge it with llama-export-lora.")
        if (name := str(metadata.get("general.architecture"))) not in MODEL_TYPES:
            raise ModelError(
                f"{self.model} has the architecture {name}, which sdpa doesn't run from GGUF. It "
                f"runs {', '.join(MODEL_TYPES)}."
            )
        return name

    def config(self) -> Config:
        name, (metadata, tensors) = self.architecture, self.content
        prefix = f"{name}."
        own = {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}
        given = Config(self.model, own, file="metadata")
        for key in own.keys() - {*_SETTINGS, *_ROPE_SCALING, *_OTHER_KEYS}:
            if key.startswith(("attention.", "rope.")):
                given.refuse(prefix + key)
        if name not in ("qwen3moe", "gpt-oss"):
            given.expect("expert_count", 0)
        settings = {ours: own[key] for key, ours in _SETTINGS.items() if key in own}
        heads = given.count("attention.head_count")
        head_size = given.count("attention.key_length", given.count("embedding_length") // heads)
        ends = (metadata.get(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot", "eom"))
        settings = {"num_key_value_heads": heads, "sliding_window": None} | settings
        settings |= {
            "model_type": MODEL_TYPES[name],
            "architectures": ["ForCausalLM"],
            "gguf": f"GGUF {_quantisation(metadata)}".strip(),
            "gguf_interleaved": name in _INTERLEAVED,
            "head_dim": head_size,
            "tie_word_embeddings": "output.weight" not in tensors,
            "attention_bias": any(f"blk.0.attn_{one}.bias" in tensors for one in ("q", "qkv")),
            "mlp_bias": "blk.0.ffn_up.bias" in tensors,
            "rope_scaling": self._rope_scaling(given),
            "eos_token_id": [end for end in ends if end is not None],
        }
        settings |= _implied_settings(name, given, head_size)
        return Config(self.model, settings, file="metadata")

    def _rope_scaling(self, given: Config) -> dict[str, Any]:
        scaling = {ours: given.get(key) for key, ours in _ROPE_SCALING.items() if given.get(key)}
        if "rope_type" in scaling or "factor" in scaling:
            kind = scaling.get("rope_type", "linear")
            scaling["rope_type"] = "default" if kind == "none" else kind
        if "mscale_all_dim" in scaling:
            scaling["mscale"] = 1
        # Llama 3's scaling and LongRoPE are both stored as a divisor for each frequency.
        fixed, short, long = (self.content.tensors.get(f"{n}.weight") for n in _ROPE_TENSORS)
        if fixed is not None:
            short = long = fixed
        if short is None or long is None:
            given.expect("rope.scaling.attn_factor", 1)
        else:
            scaling["rope_type"] = "longrope"
            scaling["attention_factor"] = given.get("rope.scaling.attn_factor", 1)
            scaling |= {"short_factor": short.tolist(), "long_factor": long.tolist()}
        return scaling | ({"truncate": False} if self.architecture == "gpt-oss" else {})

    def weights(self) -> Weights:
        names, tensors = _LLAMA | _RENAMED.get(self.architecture, {}), dict[str, Stored | str]()
        for full, tensor in self.content.tensors.items():
            if full.startswith((*_ROPE_TENSORS, "v.", "mm.")):  # the last two are for images
                continue
            found = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)", full)
            if not found or found[2] not in names:
                self.config().refuse(f"the tensor {full}")
            layer, kind, suffix = found.groups()
            name = (f"{names['blk']}.{layer}." if layer else "") + f"{names[kind]}.{suffix}"
            if "*" in name:
                tensors |= {name.replace("*", str(n)): one for n, one in enumerate(tensor)}
            elif self.architecture.startswith("gemma") and kind.endswith("norm"):
                tensors[name] = upcast(tensor) - 1  # as transformers stores it
            else:
                tensors[name.replace("sinks.weight", "sinks")] = tensor
        return Weights(self.model, tensors)


def _quantisation(metadata: dict[str, Any]) -> str:
    """The name of the file's mix of types, such as Q4_K_M, if it gives one."""
    known = {int(one): one.name.partition("_")[2] for one in LlamaFileType}
    return known.get(metadata.get("general.file_type", -1), "")


def _implied_settings(name: str, given: Config, head_size: int) -> dict[str, Any]:
    """The settings that llama.cpp infers from the architecture and its sizes."""
    layers, rotated = given.count("block_count"), given.count("rope.dimension_count", head_size)
    settings: dict[str, Any] = {"partial_rotary_factor": rotated / head_size}
    if name not in ("phi3", "gptneox"):
        given.expect("rope.dimension_count", head_size)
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


# Finding the file


def from_file(name: str, path: Path) -> GgufModel:
    return GgufModel(name, None, path.absolute().with_name(_parts_of(path.name)[0]))


def from_hub(name: str, revision: str | None, listener: Listener, download: bool) -> GgufModel:
    """`name` is owner/repo:TAG, where TAG is how the file's name ends, such as Q4_K_M."""
    repo_id, _, tag = name.partition(":")
    if snapshot := cache.snapshot(repo_id, revision or "main"):
        cached = [str(file.relative_to(snapshot.path)) for file in snapshot.path.rglob("*.gguf")]
        if (parts := _tagged(name, cached, tag)) and all(map(snapshot.has, parts)):
            return GgufModel(name, snapshot.revision, snapshot.path / parts[0])
    if not download:
        raise ModelError(
            f"{name} isn't downloaded, and a GGUF file holds its own settings. "
            f"To fetch it, run: sdpa show hello -m {name}"
        )

    from sdpa_cli.checkpoint import hub

    listed = [
        file for file in hub.list_files(repo_id, revision, listener) if file.endswith(".gguf")
    ]
    parts = _tagged(name, listed, tag)
    remote = parts and hub.open_folder(repo_id, "", revision or "main", parts[:1], listener)
    if not remote:
        tags = sorted({re.split(r"[-./]", _stem(file))[-1] for file in listed})
        advice = f"It has {', '.join(tags)}." if tags else "It has no GGUF file at all."
        raise FetchError(f"{repo_id} has no GGUF file for {tag}.", advice)
    remote.download(parts, name)
    return GgufModel(name, remote.revision, remote.path / parts[0])


def _parts_of(name: str) -> list[str]:
    """The names of all parts of a split file, given any one. An ordinary file is its only part."""
    if not (split := _SPLIT.fullmatch(name)):
        return [name]
    count = max(int(split[2]), 1)
    return [f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in range(1, count + 1)]


def _stem(file: str) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file)


def _tagged(name: str, files: list[str], tag: str) -> list[str]:
    """The parts of the one model among `files` whose name ends in `tag`."""
    ending = re.compile(rf"(^|[-./]){re.escape(_stem(tag))}$", re.IGNORECASE)
    models = (file for file in files if "mmproj" not in file and ".." not in file)
    found = {_stem(file): file for file in models if ending.search(_stem(file))}
    if len(found) > 1:
        raise ModelError(f"{name} could be {' or '.join(found)}. Put one of those after the colon.")
    return [part for file in found.values() for part in _parts_of(file)]


# Reading the file


def _read_part(path: Path) -> Gguf:
    try:
        with path.open("rb") as file:
            return _Parser(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).parse()
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}.") from error
    except (struct.error, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"{path} is cut off or isn't a GGUF file. Delete it, and fetch or copy it again."
        ) from error


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at = path, data, 0

    def parse(self) -> Gguf:
        magic, version, tensor_count, key_count = self._unpack("4sIQQ")
        if magic != b"GGUF":
            raise ValueError("another format")
        if version not in (2, 3):
            raise ModelError(
                f"{self._path} is a GGUF file of version {version}. sdpa reads little-endian files "
                "of versions 2 and 3. Convert the model again with llama.cpp."
            )
        metadata = {self._string(): self._value(*self._unpack("I")) for _ in range(key_count)}
        listed = {self._string(): self._tensor_entry() for _ in range(tensor_count)}
        alignment = max(metadata.get("general.alignment", 32), 1)
        start = math.ceil(self._at / alignment) * alignment
        tensors = {
            name: self._view(name, shape, kind, start + offset)
            # From the file's end, so that an error gives the whole size of one that is cut off.
            for name, (shape, kind, offset) in reversed(listed.items())
        }
        return Gguf(metadata, tensors)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        start = self._at + 8
        self._at = start + struct.unpack_from("<Q", self._data, self._at)[0]
        return self._data[start : self._at].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_NUMBERS[kind])[0]
        kind, count = self._unpack("IQ")
        if kind in _NUMBERS:
            return list(self._unpack(f"{count}{_NUMBERS[kind]}"))
        return [self._value(kind) for _ in range(count)]

    def _tensor_entry(self) -> tuple[list[int], int, int]:
        """A tensor's shape, type and offset. The file lists its fastest axis first."""
        *sizes, kind, offset = self._unpack(f"{self._unpack('I')[0]}QIQ")
        return sizes[::-1], kind, offset

    def _view(self, name: str, shape: list[int], kind: int, start: int) -> Stored:
        known = {int(one): one.name for one in GGMLQuantizationType}
        dtype: np.dtype[Any]
        if (type_name := known.get(kind, f"type {kind}")) in DTYPES:
            dtype = np.dtype(DTYPES[type_name])
        elif type_name in QUANTISED:
            numbers, size = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
            if not shape or shape[-1] % numbers:
                raise ValueError("a row isn't whole blocks")
            dtype, shape = np.dtype([(type_name, "u1", size)]), [*shape[:-1], shape[-1] // numbers]
        else:
            raise ModelError(
                f"{self._path} stores {name} as {type_name}, which sdpa doesn't read. It reads "
                f"{', '.join([*DTYPES, *QUANTISED])}. Use another quantisation, such as Q4_K_M."
            )
        if (end := start + math.prod(shape) * dtype.itemsize) > len(self._data):
            raise truncation_error(self._path, len(self._data), end)
        return np.ndarray(shape, dtype, self._data, start)
