"""A tokenizer's settings: tokenizer_config.json, and the defaults of its class in transformers."""

from typing import Any, NamedTuple

GENERIC = "TokenizersBackend"  # the class that takes tokenizer.json as it is

_END = "<|endoftext|>"
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
_BERT = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_T5 = {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}

CLASSES: dict[str, dict[str, str]] = {
    GENERIC: {},
    "Bert": _BERT,
    "Albert": _BERT | {"bos": "[CLS]", "eos": "[SEP]", "unk": "<unk>", "pad": "<pad>"},
    "DebertaV2": _BERT | {"bos": "[CLS]", "eos": "[SEP]"},
    "MPNet": _ROBERTA | {"unk": "[UNK]"},
    "Roberta": _ROBERTA,
    "XLMRoberta": _ROBERTA,
    "Camembert": _ROBERTA,
    "GPT2": {"bos": _END, "eos": _END, "unk": _END},
    "GPTNeoX": {"bos": _END, "eos": _END, "unk": _END},
    "Qwen2": {"eos": _END, "unk": _END, "pad": _END},
    "Llama": _LLAMA,
    "Gemma": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    "T5": _T5,
    "Marian": _T5,
}
"""The supported tokenizer classes, each with its default special tokens."""

UNIGRAM_CLASSES = ("T5", "XLMRoberta", "Camembert", "Albert", "DebertaV2")

# These tokenize with Python code of their own, which a tokenizer.json can't reproduce.
UNSUPPORTED_CLASSES = """
    BertJapanese Bertweet Phobert Bartpho RoFormer RoCBert ByT5 Canine Esm XLM Flaubert GPTSw3
    GPTNeoXJapanese Cpm CpmAnt
""".split()

_ALIASES = {
    **dict.fromkeys("DistilBert Electra MobileBert SqueezeBert ConvBert LayoutLM".split(), "Bert"),
    "Bart": "Roberta",
    "Longformer": "Roberta",
    "MT5": "T5",
    "Qwen3_5": "Qwen2",  # its own pattern for splitting is in tokenizer.json
    "PreTrained": GENERIC,
}

_MISTRALS = ("mistral", "ministral", "ministral3", "mistral3")
_MODEL_TYPES = {
    "Bert": ("bert", "distilbert", "electra", "nomic_bert"),
    "Albert": ("albert",),
    "DebertaV2": ("deberta-v2",),
    "MPNet": ("mpnet",),
    "Roberta": ("roberta", "bart"),
    "XLMRoberta": ("xlm-roberta",),
    "Camembert": ("camembert",),
    "GPT2": ("gpt2",),
    "GPTNeoX": ("gpt_neox",),
    "Llama": ("llama", "phi3", *_MISTRALS),
    "Qwen2": ("qwen2", "qwen3", "qwen3_moe", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "qwen3_5_text"),
    "Gemma": ("gemma2", "gemma3", "gemma3_text", "gemma4", "gemma4_text"),
    "T5": ("t5", "mt5"),
    "Marian": ("marian",),
}
"""The model types that get each class when their files name none."""


def token_text(token: Any) -> str | None:
    """The text of a token, which the files give as a string or as an object with options."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) and text else None


class TokenizerConfig(NamedTuple):
    model_type: str
    settings: dict[str, Any]  # tokenizer_config.json
    added_tokens: dict[str, Any]  # added_tokens.json: token → id

    @property
    def kind(self) -> str:
        """The tokenizer class without its suffix: "Bert" for BertTokenizerFast."""
        default = next(
            (c for c, types in _MODEL_TYPES.items() if self.model_type in types), GENERIC
        )
        name = str(self.settings.get("tokenizer_class") or default)
        name = name.removesuffix("Fast").removesuffix("Tokenizer")
        return _ALIASES.get(name, name)

    @property
    def auto_class(self) -> str:
        """The class that AutoTokenizer uses. For some model types it ignores the named one."""
        is_unnamed_llama = self.model_type == "llama" and not self.settings.get("tokenizer_class")
        generic_types = *_MISTRALS, "modernbert", "phi3", "granite", "olmo2", "olmo3"
        if is_unnamed_llama or self.model_type in generic_types:
            return GENERIC
        return "Qwen2" if self.model_type == "qwen2" else self.kind

    @property
    def named_tokens(self) -> dict[str, Any]:
        """The special tokens that the files name, by role: {"bos_token": "<s>", …}."""
        extra = self.settings.get("extra_special_tokens")
        given = self.settings | (extra if isinstance(extra, dict) else {})
        return {role: t for role, t in given.items() if role.endswith("_token") and token_text(t)}

    @property
    def default_tokens(self) -> dict[str, str]:
        """The class's special tokens for roles that the files neither name nor set to null."""
        defaults = {f"{role}_token": token for role, token in CLASSES.get(self.kind, {}).items()}
        return {role: token for role, token in defaults.items() if role not in self.settings}

    @property
    def extra_token_lists(self) -> list[list[Any]]:
        """Special tokens that have no role. The files may list them under two keys."""
        lists = map(self.settings.get, ("extra_special_tokens", "additional_special_tokens"))
        return [tokens for tokens in lists if isinstance(tokens, list)]

    @property
    def has_segments(self) -> bool:
        """Whether the model gets token_type_ids, which tell the two texts of a pair apart."""
        if (inputs := self.settings.get("model_input_names")) is not None:
            return "token_type_ids" in inputs
        if str(self.settings.get("tokenizer_class")).startswith("DistilBert"):
            return False
        return self.kind in ("Bert", "Albert", "DebertaV2", GENERIC) or self.kind not in CLASSES

    def token(self, role: str) -> str | None:
        """The special token for a role such as "bos_token"."""
        return token_text((self.default_tokens | self.named_tokens).get(role))
