"""Tiny checkpoints with other settings in config.json. `...` removes a setting."""

from tests.reference.recipes import LINEAR, LLAMA3, YARN

BOTH_WAYS = {"is_causal": False}
PLAIN = {"rope_type": "default", "rope_theta": 100.0}
SLIDING_FIRST = ["sliding_attention", "full_attention"]

VARIANTS = {
    "gpt2-both-ways": ("gpt2", BOTH_WAYS),
    "neox-both-ways": ("neox", BOTH_WAYS),
    "llama-both-ways": ("llama-3", BOTH_WAYS),
    "mistral-both-ways": ("mistral", BOTH_WAYS),
    "qwen2-both-ways": ("qwen2-window", BOTH_WAYS),
    "qwen3-both-ways": ("qwen3", BOTH_WAYS),
    "gemma2-both-ways": ("gemma2", BOTH_WAYS),
    "gemma3-both-ways": ("gemma3-text", BOTH_WAYS),
    "yarn-added": ("qwen3", {"rope_scaling": YARN}),
    "yarn-added-with-its-base": ("qwen3", {"rope_scaling": YARN, "rope_theta": 1000.0}),
    "yarn-with-default-length": (
        "qwen3",
        {"rope_parameters": PLAIN | {"rope_type": "yarn", "factor": 4.0}}
        | {"max_position_embeddings": ...},
    ),
    "yarn-trained-length-on-top": ("qwen2-yarn", {"original_max_position_embeddings": 100}),
    "llama3-trained-length-on-top": ("llama-3", {"original_max_position_embeddings": 8}),
    "llama3-added-to-neox": ("neox", {"rope_scaling": LLAMA3, "rotary_pct": 0.5}),
    "scaling-added-to-gemma3": ("gemma3-text", {"rope_scaling": LINEAR | {"factor": 2.0}}),
    "scaling-added-to-modernbert": ("modernbert", {"rope_scaling": LINEAR}),
    "llama-partly-rotary": ("llama-3", {"rope_parameters": PLAIN | {"partial_rotary_factor": 0.5}}),
    "neox-odd-share": ("neox", {"rope_parameters": PLAIN | {"partial_rotary_factor": 0.4}}),
    "neox-foreign-base": ("neox", {"rope_parameters": ..., "rope_theta": 20.0, "rotary_pct": 0.5}),
    "llama-has-no-window": ("llama-3", {"sliding_window": 3, "layer_types": SLIDING_FIRST}),
    "mistral-with-layer-types": ("mistral", {"layer_types": SLIDING_FIRST}),
    "modernbert-window": ("modernbert", {"sliding_window": 5}),
    "llama-attention-bias-off": ("llama-linear", {"attention_bias": False}),
    "llama-mlp-bias-off": ("llama-linear", {"mlp_bias": False}),
    "neox-bias-off": ("neox", {"attention_bias": False}),
    "qwen2-as-llama": ("qwen2-yarn", {"model_type": "llama"}),
    "qwen3-as-llama": ("qwen3", {"model_type": "llama"}),
    "gemma3-has-no-cap": ("gemma3-text", {"attn_logit_softcapping": 1.0}),
    "gpt2-heads-by-alias": ("gpt2", {"num_attention_heads": 2}),
    "distilbert-heads-by-alias": ("distilbert", {"num_attention_heads": 2}),
    "distilbert-fixed-eps": ("distilbert", {"layer_norm_eps": 0.5}),
    "mpnet-fixed-padding": ("mpnet", {"pad_token_id": 0}),
    "roberta-padding": ("xlm-roberta", {"pad_token_id": 0}),
}
