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
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ner": "dslim/bert-base-NER",
    "squad": "distilbert/distilbert-base-cased-distilled-squad",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}

# The Hub's oldest models also answer to a name with no owner. Knowing the owner lets both names
# share one copy in the cache. Any other such name is left to the Hub, which redirects it.
_OLDEST = {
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
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
ADAPTER = "adapter_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
BILINGUAL = ("source.spm", "target.spm", "vocab.json")
TOKENIZERS = (
    ("tokenizer.json",),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    BILINGUAL,
    ("spiece.model",),
    ("sentencepiece.bpe.model",),
    ("spm.model",),
    ("tokenizer.model",),
)
GENERATION_CONFIG = "generation_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
EXTRAS = (TOKENIZER_CONFIG, GENERATION_CONFIG, CHAT_TEMPLATE)
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
EMBEDDER = "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
# A first download takes all of these. Only the EXTRAS count in a folder's fingerprint.
OPTIONAL = (*EXTRAS, SPECIAL_TOKENS, ADDED_TOKENS, MODULES, POOLING, EMBEDDER, PROMPTS)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


def hub_id(name: str) -> str:
    if name.lower() in ALIASES:
        return ALIASES[name.lower()]
    for owner, models in _OLDEST.items():
        if name in models.split():
            return f"{owner}/{name}"
    return name
