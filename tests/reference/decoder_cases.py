"""Decoders whose rotation depends on a text's length, and one that embeds texts."""

import json

from tests.reference.recipes import GEMMA, LONGROPE, TEXT, YARN, Recipe
from tests.support import TINY, altered

ATTENTIONS, ANSWERS = TINY / "decoders.npz", TINY / "decoders.json"

THRESHOLD = 24
TEXTS = {length: TEXT + ".!?,;:.!?,"[: length - 21] for length in (23, 24, 25, 31)}  # by tokens
DYNAMIC = {
    "max_position_embeddings": THRESHOLD,
    "rope_scaling": {"rope_type": "dynamic", "factor": 4.0},
    "rope_parameters": ...,
    "rope_theta": 100.0,
}
OWN_THRESHOLD = {"original_max_position_embeddings": THRESHOLD, "rope_theta": 100.0}
SETTINGS = {
    "longrope": ("phi3-128k", {}),
    "longrope-as-su": ("phi3-128k", {"rope_scaling": LONGROPE | {"type": "su"}}),
    "longrope-with-factor": ("phi3-128k", {"rope_scaling": LONGROPE | {"factor": 32.0}}),
    "dynamic": ("llama-3", DYNAMIC),
    "dynamic-neox": ("neox", DYNAMIC | {"rope_theta": ..., "rotary_pct": 0.5}),
    "dynamic-gemma3": ("gemma3-text", DYNAMIC | {"rope_theta": 500.0}),
    "longrope-in-llama": ("llama-3", {"rope_scaling": LONGROPE | OWN_THRESHOLD}),
    "phi3-partly-rotary": ("phi4-mini", {"rope_parameters": ..., "partial_rotary_factor": 0.5}),
    "yarn-mscale": ("qwen3", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
}
ASKED = ("longrope", "dynamic")

# Deleting a word from the text of 25 tokens takes it back under the threshold.
QUESTIONS = {
    "word": {"text": TEXT + " so he so", "by": "word"},
    "word-far": {"text": TEXT + " so he slept in the quick brown fox house", "by": "word"},
    "generated": {"text": TEXT, "by": "word", "generate": 6},
    "head": {"text": TEXT + " so he so", "by": "head"},
}

EMBEDDER = "embeddinggemma"
EMBEDDER_RECIPE = Recipe(
    "Gemma3TextModel",
    "framed",
    GEMMA
    | {"use_bidirectional_attention": True, "sliding_window": 6, "num_key_value_heads": 1}
    | {"layer_types": [*["sliding_attention"] * 2, "full_attention"], "query_pre_attn_scalar": 8}
    | {"rope_theta": 1e6, "rope_local_base_freq": 1e4},
)
PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}
LIKE = "so the quick brown fox slept"
TOKENIZER = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "model_input_names": ["input_ids", "attention_mask"],
    "pad_token": "<pad>",
}


def folder_for(name, scratch):
    base, settings = SETTINGS[name]
    folder = altered(base, scratch, **settings)
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENIZER))
    return folder
