"""The tiny checkpoints: a class of transformers, a tokenizer and a config for each."""

from typing import NamedTuple

TEXT = "Thomas thought the appointment was tomorrow, so he slept in"
PAIR = "Who slept?"
TARGET = "so the quick brown fox slept in the house"
GENERATED = 8
SOME_HEADS = slice(1, 3)  # of four heads in two groups, one from each; of two heads, the second


class Recipe(NamedTuple):
    model: str
    tokenizer: str
    config: dict
    older: dict | None = None  # how transformers 4 wrote the rotary and window settings
    dtype: str = "float32"
    shard: str = "1GB"


SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
}
ENCODER = SIZES | {"max_position_embeddings": 66}
NARROW = ENCODER | {"embedding_size": 8}
DEBERTA = SIZES | {  # what microsoft/deberta-v2-xlarge and deberta-v3-base have in common
    "max_position_embeddings": 512,
    "relative_attention": True,
    "position_buckets": 256,
    "max_relative_positions": -1,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_biased_input": False,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-7,
}
LLAMA = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 128}
EXPERTS = {"num_experts_per_tok": 2}
OLMO = {"num_key_value_heads": 2, "max_position_embeddings": 128}
GRANITE = {
    "attention_multiplier": 0.3,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
}
GEMMA = LLAMA | {"num_hidden_layers": 3, "sliding_window": 5, "query_pre_attn_scalar": 12}
GPT2 = {"n_embd": 16, "n_layer": 2, "n_head": 4, "n_inner": 24, "n_positions": 64}
T5 = {
    "d_model": 16,
    "d_kv": 6,
    "d_ff": 24,
    "num_layers": 2,
    "num_heads": 3,
    "decoder_start_token_id": 1,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
}
BART = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "max_position_embeddings": 64,
    "scale_embedding": True,
}
# The settings of google/mt5-small and of Helsinki-NLP/opus-mt-en-de, at a smaller size.
MT5 = T5 | {
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "tokenizer_class": "T5Tokenizer",
}
MARIAN = BART | {
    "decoder_layers": 2,
    "max_position_embeddings": 128,
    "activation_function": "swish",
    "static_position_embeddings": True,
    "normalize_embedding": False,
    "normalize_before": False,
    "add_final_layer_norm": False,
}

LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
GEMMA3 = {
    "rope_theta": 500.0,
    "rope_local_base_freq": 20.0,
    "rope_scaling": LINEAR,
    "sliding_window_pattern": 3,
}


# These follow the published configs, with lengths and widths scaled down.
MINISTRAL = {"rope_theta": 1e8, "layer_types": ["full_attention", *["sliding_attention"] * 2]}
MINISTRAL3 = LLAMA | {
    "rope_parameters": YARN
    | {"rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 8}
    | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
}
PHI3 = SIZES | {
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
    "auto_map": {
        "AutoConfig": "configuration_phi3.Phi3Config",
        "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM",
    },
}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1.1, 1.3, 2.0, 2.8],
    "long_factor": [1.07, 4.5, 30.0, 64.0],
}
PHI4_LONGROPE = {"type": "longrope", "short_factor": [1.0] * 3, "long_factor": [1, 3.5, 40.0]}
VISION = {
    "hidden_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 4,
    "image_size": 2,
    "patch_size": 2,
}


MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
QWEN35 = LLAMA | {
    "num_hidden_layers": 4,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "rope_parameters": MROPE | {"partial_rotary_factor": 0.5, "mrope_interleaved": True},
}
QWEN_VISION = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1}
QWEN_VISION |= {"patch_size": 2, "out_hidden_size": 16}
QWEN3_VISION = QWEN_VISION | {"num_position_embeddings": 4, "deepstack_visual_indexes": []}
GEMMA4 = LLAMA | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 5,
    "global_head_dim": 16,
    "final_logit_softcapping": 8.0,
    "vocab_size_per_layer_input": 304,
}
GEMMA4_SMALL = GEMMA4 | {"hidden_size_per_layer_input": 4, "num_kv_shared_layers": 2}
GEMMA4_LARGE = GEMMA4 | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 8,
}


def with_images(model, text, vision, **more):
    config = {"text_config": text, "vision_config": vision} | more
    return Recipe(f"{model}ForConditionalGeneration", "bytes", config)


def rotary(model, config, older, **more):
    """transformers 5 still takes the older settings, and saves them in its own form."""
    return Recipe(model, "bytes", config | older, older, **more)


RECIPES = {
    "bert": Recipe("BertModel", "pieces", ENCODER),
    "bert-masked-lm-sharded": Recipe(
        "BertForMaskedLM", "pieces", ENCODER | {"hidden_act": "gelu_new"}, shard="12KB"
    ),
    "bert-classifier-f16": Recipe(
        "BertForSequenceClassification", "pieces", ENCODER | {"hidden_act": "relu"}, dtype="float16"
    ),
    "distilbert": Recipe(
        "DistilBertForQuestionAnswering",
        "pieces",
        {"dim": 16, "n_layers": 2, "n_heads": 4, "hidden_dim": 24, "max_position_embeddings": 64},
    ),
    "roberta-bf16": Recipe(
        "RobertaForTokenClassification",
        "framed",
        ENCODER | {"type_vocab_size": 1},
        dtype="bfloat16",
    ),
    "xlm-roberta": Recipe("XLMRobertaModel", "framed", ENCODER | {"type_vocab_size": 1}),
    "mpnet": Recipe("MPNetForMaskedLM", "framed", ENCODER),
    "camembert": Recipe(
        "CamembertModel", "framed", ENCODER | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    ),
    "electra": Recipe("ElectraForPreTraining", "pieces", NARROW),
    "albert": Recipe("AlbertModel", "pieces", NARROW | {"hidden_act": "gelu_new"}),
    "albert-groups": Recipe(
        "AlbertModel",
        "pieces",
        NARROW | {"num_hidden_layers": 3, "num_hidden_groups": 2, "inner_group_num": 2},
    ),
    "deberta-v2": Recipe(
        "DebertaV2Model",
        "pieces",
        DEBERTA | {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 4},
        {"pos_att_type": "p2c|c2p"},
    ),
    "deberta-v3": Recipe(
        "DebertaV2Model", "pieces", DEBERTA | {"position_buckets": 8, "max_position_embeddings": 64}
    ),
    "deberta-unshared": Recipe(
        "DebertaV2Model",
        "pieces",
        NARROW
        | {
            "relative_attention": True,
            "max_relative_positions": 6,
            "pos_att_type": ["c2p", "p2c"],
            "type_vocab_size": 2,
            "conv_kernel_size": 5,
            "conv_groups": 2,
        },
    ),
    "modernbert": Recipe(
        "ModernBertForMaskedLM",
        "pieces",
        ENCODER
        | {
            "num_hidden_layers": 4,
            "local_attention": 6,
            "cls_token_id": 2,
            "sep_token_id": 3,
            "global_rope_theta": 900.0,
            "local_rope_theta": 30.0,
        },
        {"global_rope_theta": 900.0, "local_rope_theta": 30.0, "global_attn_every_n_layers": 3},
    ),
    "gpt2": Recipe("GPT2LMHeadModel", "bytes", GPT2),
    "gpt2-scaled-by-depth": Recipe(
        "GPT2LMHeadModel", "bytes", GPT2 | {"scale_attn_by_inverse_layer_idx": True}
    ),
    "neox": rotary(
        "GPTNeoXForCausalLM",
        SIZES | {"num_attention_heads": 2},
        {"rotary_pct": 0.5, "rotary_emb_base": 50},
    ),
    "neox-in-series": rotary(
        "GPTNeoXForCausalLM", SIZES | {"use_parallel_residual": False}, {"rotary_pct": 1.0}
    ),
    "llama-bf16": rotary(
        "LlamaForCausalLM",
        LLAMA | {"tie_word_embeddings": True},
        {"rope_theta": 100.0},
        dtype="bfloat16",
    ),
    "llama-linear": rotary(
        "LlamaForCausalLM",
        LLAMA | {"attention_bias": True, "mlp_bias": True},
        {"rope_scaling": {"type": "linear", "factor": 4.0}},
    ),
    "llama-3": rotary("LlamaForCausalLM", LLAMA, {"rope_theta": 100.0, "rope_scaling": LLAMA3}),
    "mistral": rotary("MistralForCausalLM", LLAMA | {"sliding_window": 5}, {"rope_theta": 200.0}),
    "ministral": Recipe(
        "MinistralForCausalLM",
        "bytes",
        LLAMA | MINISTRAL | {"num_hidden_layers": 3, "sliding_window": 5, "rms_norm_eps": 1e-5},
        MINISTRAL | {"model_type": "mistral"},
        dtype="bfloat16",
    ),
    "ministral3": Recipe("Ministral3ForCausalLM", "bytes", MINISTRAL3, dtype="bfloat16"),
    "mistral3": Recipe(
        "Mistral3ForConditionalGeneration",
        "bytes",
        {
            "text_config": MINISTRAL3 | {"model_type": "ministral3", "tie_word_embeddings": True},
            "vision_config": VISION | {"model_type": "pixtral"},
            "image_token_index": 999,
        },
        dtype="bfloat16",
    ),
    "phi3-4k": rotary(
        "Phi3ForCausalLM",
        PHI3 | {"sliding_window": 7, "original_max_position_embeddings": 128},
        {"rope_theta": 1e4, "rope_scaling": None},
        dtype="bfloat16",
    ),
    "phi3-128k": rotary(  # TEXT is short for it, and grows long as it generates
        "Phi3ForCausalLM",
        PHI3 | {"sliding_window": 256, "original_max_position_embeddings": 24},
        {"rope_theta": 1e4, "rope_scaling": LONGROPE},
        dtype="bfloat16",
    ),
    "phi4-mini": rotary(  # TEXT is long for it
        "Phi3ForCausalLM",
        PHI3
        | {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
        | {"sliding_window": 256, "original_max_position_embeddings": 8}
        | {"tie_word_embeddings": True},
        {"rope_theta": 1e4, "partial_rotary_factor": 0.75, "rope_scaling": PHI4_LONGROPE},
        dtype="bfloat16",
    ),
    "qwen2-window": rotary(
        "Qwen2ForCausalLM",
        LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
        {"rope_theta": 300.0},
    ),
    "qwen2-yarn": rotary("Qwen2ForCausalLM", LLAMA, {"rope_theta": 20.0, "rope_scaling": YARN}),
    "qwen3": rotary("Qwen3ForCausalLM", LLAMA, {"rope_theta": 1000.0}),
    "qwen3-moe": rotary(
        "Qwen3MoeForCausalLM",
        LLAMA | EXPERTS | {"num_experts": 4, "moe_intermediate_size": 8, "norm_topk_prob": True},
        {"rope_theta": 1000.0},
    ),
    "gpt-oss": rotary(
        "GptOssForCausalLM",
        LLAMA | EXPERTS | {"num_local_experts": 4, "sliding_window": 5, "intermediate_size": 8},
        {"rope_theta": 100.0, "rope_scaling": YARN | {"truncate": False}},
    ),
    "smollm3": rotary(
        "SmolLM3ForCausalLM", LLAMA | {"num_hidden_layers": 4}, {"rope_theta": 100.0}
    ),
    "granite": rotary("GraniteForCausalLM", LLAMA | GRANITE, {"rope_theta": 100.0}),
    "olmo2": rotary("Olmo2ForCausalLM", SIZES | OLMO, {"rope_theta": 100.0}),
    "olmo3": rotary(
        "Olmo3ForCausalLM",
        SIZES | OLMO | {"num_hidden_layers": 4, "sliding_window": 5},
        {"rope_theta": 500_000.0, "rope_scaling": YARN},
    ),
    "gemma2": rotary(
        "Gemma2ForCausalLM", GEMMA | {"attn_logit_softcapping": 4.0}, {"rope_theta": 100.0}
    ),
    "gemma3-text": rotary("Gemma3ForCausalLM", GEMMA, GEMMA3),
    "gemma3": Recipe(
        "Gemma3ForConditionalGeneration",
        "bytes",
        {
            "text_config": GEMMA | GEMMA3,
            "mm_tokens_per_image": 1,
            "image_token_index": 999,
            "vision_config": VISION,
        },
    ),
    "gemma4": with_images("Gemma4", GEMMA4_SMALL | {"use_double_wide_mlp": True}, None),
    "gemma4-experts": Recipe("Gemma4ForCausalLM", "bytes", GEMMA4_LARGE),
    "qwen3.5": with_images("Qwen3_5", QWEN35, QWEN3_VISION),
    "qwen3.5-text": Recipe("Qwen3_5ForCausalLM", "bytes", QWEN35 | {"tie_word_embeddings": True}),
    "qwen3-vl": with_images("Qwen3VL", LLAMA | {"rope_parameters": MROPE}, QWEN3_VISION),
    "qwen2.5-vl": with_images(
        "Qwen2_5_VL",
        SIZES
        | OLMO
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "rope_parameters": MROPE},
        QWEN_VISION,
    ),
    "mistral-small": with_images(
        "Mistral3",
        LLAMA | {"model_type": "mistral", "sliding_window": None, "rope_theta": 1e3},
        VISION | {"model_type": "pixtral"},
        tie_word_embeddings=False,
    ),
    "nomic": Recipe("NomicBertForMaskedLM", "pieces", ENCODER | {"num_attention_heads": 2}),
    "t5": Recipe("T5ForConditionalGeneration", "ended", T5),
    "flan-t5": Recipe(
        "T5ForConditionalGeneration",
        "ended",
        T5
        | {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_decoder_layers": 3,
        },
    ),
    "mt5": Recipe("MT5ForConditionalGeneration", "mt5", MT5),
    "bart": Recipe("BartForConditionalGeneration", "framed", BART),
    "marian": Recipe("MarianMTModel", "marian", MARIAN),
}
