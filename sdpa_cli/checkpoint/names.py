"""Aliases of models, and the standard names of a checkpoint's files."""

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
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ner": "dslim/bert-base-NER",
    "squad": "distilbert/distilbert-base-cased-distilled-squad",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "nli": "cross-encoder/nli-MiniLM2-L6-H768",
}

# The Hub's oldest models also have an id without an owner. Adding the owner lets both ids share one
# copy in the cache. The Hub redirects any other id of this kind.
_LEGACY_IDS = {
    "google-bert": """
        bert-base-cased bert-base-uncased bert-base-chinese bert-base-cased-finetuned-mrpc
        bert-base-multilingual-cased bert-base-multilingual-uncased bert-base-german-cased
        bert-base-german-dbmdz-cased bert-base-german-dbmdz-uncased
        bert-large-cased bert-large-cased-whole-word-masking
        bert-large-uncased bert-large-uncased-whole-word-masking
        bert-large-cased-whole-word-masking-finetuned-squad
        bert-large-uncased-whole-word-masking-finetuned-squad""",
    "distilbert": """
        distilbert-base-cased distilbert-base-cased-distilled-squad
        distilbert-base-uncased distilbert-base-uncased-distilled-squad
        distilbert-base-uncased-finetuned-sst-2-english distilbert-base-german-cased
        distilbert-base-multilingual-cased distilgpt2 distilroberta-base""",
    "FacebookAI": """
        roberta-base roberta-large roberta-large-mnli xlm-roberta-base xlm-roberta-large
        xlm-roberta-large-finetuned-conll02-dutch xlm-roberta-large-finetuned-conll02-spanish
        xlm-roberta-large-finetuned-conll03-english xlm-roberta-large-finetuned-conll03-german""",
    "openai-community": "gpt2-medium gpt2-large gpt2-xl",
    "google-t5": "t5-small t5-base t5-large t5-3b t5-11b",
}

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
WEIGHTS = "model.safetensors"
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
WEIGHT_FILES = (WEIGHTS, "model.safetensors.index.json", *PICKLES)  # in order of preference
ADAPTER = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")

MARIAN_TOKENIZER = ("source.spm", "target.spm", "vocab.json")
TOKENIZERS = (  # each set of files is enough for a tokenizer; in order of preference
    ("tokenizer.json",),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    MARIAN_TOKENIZER,
    ("spiece.model",),
    ("sentencepiece.bpe.model",),
    ("spm.model",),
    ("tokenizer.model",),
)
TOKENIZER_CONFIG = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
# Older tokenizers keep in these two what newer ones list in tokenizer_config.json.
TOKEN_LISTS = SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"

# The files of sentence-transformers.
MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
EMBEDDER = "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"

SETTINGS = (TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE)
OPTIONAL = (*SETTINGS, *TOKEN_LISTS, MODULES, POOLING, EMBEDDER, PROMPTS)  # in a first download


def hub_id(name: str) -> str:
    """Expand an alias or an id without an owner. Any other name is returned unchanged."""
    if name.lower() in ALIASES:
        return ALIASES[name.lower()]
    for owner, models in _LEGACY_IDS.items():
        if name in models.split():
            return f"{owner}/{name}"
    return name


IN_MEMORY = "SAVED_MODEL"
"""Stands in a command for a model that was loaded from memory, which no command can name."""
