"""Forward passes: one short file for each architecture, found by the config's `model_type`."""

import re
from importlib import import_module
from typing import Any

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.tensors import FP8_BLOCK
from sdpa_cli.errors import ModelError
from sdpa_cli.models.network import Network

ARCHITECTURES = {
    "bert": "bert.Bert",
    "distilbert": "bert.DistilBert",
    "roberta": "bert.Roberta",
    "xlm-roberta": "bert.Roberta",
    "camembert": "bert.Roberta",
    "mpnet": "bert.MpNet",
    "electra": "bert.Electra",
    "albert": "bert.Albert",
    "deberta-v2": "deberta.Deberta",
    "modernbert": "modernbert.ModernBert",
    "nomic_bert": "nomic.NomicBert",
    "gpt2": "gpt2.Gpt2",
    "gpt_neox": "neox.NeoX",
    "llama": "llama.Llama",
    "mistral": "llama.Mistral",
    "ministral": "llama.Mistral",
    "ministral3": "llama.Ministral3",
    "mistral3": "llama.inside_mistral3",
    "phi3": "phi.Phi3",
    "qwen2": "llama.Qwen2",
    "qwen3": "llama.Qwen3",
    "qwen2_5_vl": "llama.Qwen2Vl",
    "qwen3_vl": "llama.Qwen3Vl",
    "qwen3_5": "qwen3_5.Qwen35",
    "qwen3_5_text": "qwen3_5.Qwen35",
    "qwen3_moe": "experts.Qwen3Moe",
    "gpt_oss": "experts.GptOss",
    "smollm3": "llama.SmolLM3",
    "granite": "llama.Granite",
    "olmo2": "olmo.Olmo2",
    "olmo3": "olmo.Olmo3",
    "gemma2": "gemma.Gemma2",
    "gemma3_text": "gemma.Gemma3",
    "gemma3": "gemma.Gemma3",
    "gemma4_text": "gemma4.Gemma4",
    "gemma4": "gemma4.Gemma4",
    "t5": "t5.T5",
    "mt5": "t5.MT5",
    "bart": "bart.Bart",
    "marian": "bart.Marian",
}

_PHI3_CLASS = r"modeling_phi3\.Phi3(Model|ForCausalLM|For(Sequence|Token)Classification)"


def build(config: Config) -> Network:
    """Build the network for a config. It reads no weights, so a refusal costs no download."""
    model_type = str(config.get("model_type", "unnamed"))
    _check_remote_code(config, model_type)
    if model_type not in ARCHITECTURES:
        raise ModelError(
            f"{config.model} is of type {model_type}, which sdpa doesn't support. It runs "
            f"{', '.join(ARCHITECTURES)}. `sdpa render` draws attention saved from any other model."
        )
    if quantised := config.get("quantization_config") or config.get("quantization"):
        _check_quantisation(config, quantised if isinstance(quantised, dict) else {})
    for key in ("pruned_heads", *["per_layer_config"] * ("gemma4" not in model_type)):
        if config.get(key) or config.section("text_config").get(key):
            config.refuse(key)
    config.expect("add_cross_attention", False)
    module, name = ARCHITECTURES[model_type].split(".")
    network: Network = getattr(import_module(f"{__name__}.{module}"), name)(config)
    return network


def _check_quantisation(config: Config, settings: dict[str, Any]) -> None:
    """Only FP8 weights are read, and activations stay in float32."""
    method, blocks = settings.get("quant_method"), [settings.get("weight_block_size")]
    if method == "compressed-tensors" and settings.get("format") == "float-quantized":
        groups = Config(config.model, settings).section("config_groups")
        schemes = [groups.section(name).section("weights") for name in groups.values]
        blocks = [scheme.get("block_structure") or scheme.get("group_size") for scheme in schemes]
        method = method if settings.get("transform_config") else "fp8"
    if method != "fp8":
        config.refuse(f"{method or 'some form of'} quantisation (quantization_config)")
    for block in blocks:
        if block not in (None, [FP8_BLOCK] * 2):
            config.refuse(f"FP8 with a scale for each {block} weights")


def _check_remote_code(config: Config, model_type: str) -> None:
    """Refuse a model whose `auto_map` points to custom code, except for Phi-3 and Nomic.

    Phi-3's repositories name a copy of the standard code there. A copy may have been edited, so
    any but Microsoft's own gets a warning.
    """
    named = config.get("auto_map")
    if not isinstance(named, dict):
        return
    classes = [str(path) for auto, path in named.items() if auto.startswith("AutoModel")]
    owners = []
    for path in classes:
        repository, _, name = path.rpartition("--")
        if (model_type, repository) == ("nomic_bert", "nomic-ai/nomic-bert-2048"):
            continue  # transformers has since taken that code in
        if model_type != "phi3" or not re.fullmatch(_PHI3_CLASS, name):
            raise ModelError(
                f"{config.model} ({model_type}) is defined by its own code (auto_map), "
                "which sdpa never runs. Save its attention as .npy and draw that with `sdpa "
                "render`; or, if it is a standard architecture, remove auto_map from config.json "
                "in a local copy."
            )
        owners.append((repository or config.model).partition("/")[0].lower())
    if set(owners) - {"microsoft"}:
        config.caution(
            "auto_map names a modeling_phi3.py, which sdpa never runs. This is the standard Phi-3, "
            "as in transformers without trust_remote_code. If that file was changed, the model's "
            "own attention may differ; if not, remove auto_map."
        )
