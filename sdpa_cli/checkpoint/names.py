"""Short names for models, and the files that a model is made of."""

DEFAULT = "minilm"
TEXTBOOK = "textbook"

ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "modernbert": "answerdotai/ModernBERT-base",
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google-t5/t5-small",
}

# The Hub's oldest models also answer to a name with no owner, and are cached apart under each.
_OWNERS = {
    "bert-": "google-bert",
    "distilbert-": "distilbert",
    "distilgpt2": "distilbert",
    "distilroberta-": "distilbert",
    "gpt2-": "openai-community",
    "roberta-": "FacebookAI",
    "xlm-roberta-": "FacebookAI",
    "t5-": "google-t5",
}

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
ADAPTER = "adapter_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZERS = (("tokenizer.json",), ("vocab.txt",), ("vocab.json", "merges.txt"))
GENERATION_CONFIG = "generation_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
EXTRAS = (TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE)
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
# A first download takes all of these. Only the EXTRAS count in a folder's fingerprint.
OPTIONAL = (*EXTRAS, SPECIAL_TOKENS, ADDED_TOKENS, MODULES, POOLING)


def hub_id(name: str) -> str:
    if name.lower() in ALIASES:
        return ALIASES[name.lower()]
    if "/" not in name:
        for start, owner in _OWNERS.items():
            if name.startswith(start):
                return f"{owner}/{name}"
    return name
