"""Forward passes: one short file per lineage, found by the config's `model_type`."""

from importlib import import_module

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.errors import ModelError
from sdpa_cli.models.network import Network

FAMILIES = {
    "bert": "bert.Bert",
    "distilbert": "bert.DistilBert",
    "roberta": "bert.Roberta",
    "xlm-roberta": "bert.Roberta",
    "mpnet": "bert.MpNet",
    "modernbert": "modernbert.ModernBert",
    "gpt2": "gpt2.Gpt2",
    "gpt_neox": "neox.NeoX",
    "llama": "llama.Llama",
    "mistral": "llama.Mistral",
    "qwen2": "llama.Qwen2",
    "qwen3": "llama.Qwen3",
    "gemma2": "gemma.Gemma2",
    "gemma3_text": "gemma.Gemma3",
    "gemma3": "gemma.Gemma3",
    "t5": "t5.T5",
    "bart": "bart.Bart",
}


def build(config: Config) -> Network:
    """The network that a config describes. It reads no weights, so a refusal costs no download."""
    family = str(config.get("model_type", "unnamed"))
    own_code = config.get("auto_map")
    if isinstance(own_code, dict) and any(name.startswith("AutoModel") for name in own_code):
        raise ModelError(
            f"{config.model} ({family}) is defined by its repository's own code (auto_map), which "
            "sdpa never runs. Save its attention as .npy and draw that with `sdpa render`; or, if "
            "it is a standard architecture, remove auto_map from config.json in a local copy."
        )
    if family not in FAMILIES:
        raise ModelError(
            f"{config.model} is of type {family}, which sdpa doesn't support. It runs "
            f"{', '.join(FAMILIES)}. `sdpa render` draws attention saved from any other model."
        )
    if quantised := config.get("quantization_config") or config.get("quantization"):
        method = quantised.get("quant_method") if isinstance(quantised, dict) else None
        config.refuse(f"{method or 'some form of'} quantisation (quantization_config)")
    for key in ("pruned_heads", "per_layer_config"):
        if config.get(key) or config.section("text_config").get(key):
            config.refuse(key)
    config.expect("add_cross_attention", False)
    module, name = FAMILIES[family].split(".")
    network: Network = getattr(import_module(f"{__name__}.{module}"), name)(config)
    return network
