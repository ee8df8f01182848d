"""What a checkpoint says about its tokenizer outside tokenizer.json, and what goes without saying.

transformers has a class for each kind of tokenizer, and the class supplies what the files omit.
"""

from typing import Any, NamedTuple

PLAIN = "TokenizersBackend"  # the class that adds nothing to tokenizer.json

_END = "<|endoftext|>"
_ANGLED = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_FRAMING = _ANGLED | {"cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
_BRACKETED = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_ENDED = {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}

CLASSES: dict[str, dict[str, str]] = {
    PLAIN: {},
    "Bert": _BRACKETED,
    "Albert": _BRACKETED | {"bos": "[CLS]", "eos": "[SEP]", "unk": "<unk>", "pad": "<pad>"},
    "DebertaV2": _BRACKETED | {"bos": "[CLS]", "eos": "[SEP]"},
    "MPNet": _FRAMING | {"unk": "[UNK]"},
    "Roberta": _FRAMING,
    "XLMRoberta": _FRAMING,
    "Camembert": _FRAMING,
    "GPT2": {"bos": _END, "eos": _END, "unk": _END},
    "GPTNeoX": {"bos": _END, "eos": _END, "unk": _END},
    "Qwen2": {"eos": _END, "unk": _END, "pad": _END},
    "Llama": _ANGLED,
    "Gemma": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    "T5": _ENDED,
    "Marian": _ENDED,
}
"""The classes that sdpa knows, each with its usual token for every role."""

_SAME_AS = {
    **dict.fromkeys("DistilBert Electra MobileBert SqueezeBert ConvBert LayoutLM".split(), "Bert"),
    "Bart": "Roberta",
    "Longformer": "Roberta",
    "MT5": "T5",
    "PreTrained": PLAIN,
}

_OF_FAMILY = {
    "bert": "Bert",
    "distilbert": "Bert",
    "electra": "Bert",
    "albert": "Albert",
    "deberta-v2": "DebertaV2",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "bart": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "camembert": "Camembert",
    "gpt2": "GPT2",
    "gpt_neox": "GPTNeoX",
    "llama": "Llama",
    "mistral": "Llama",
    "ministral": "Llama",
    "ministral3": "Llama",
    "mistral3": "Llama",
    "phi3": "Llama",
    "qwen2": "Qwen2",
    "qwen3": "Qwen2",
    "gemma2": "Gemma",
    "gemma3": "Gemma",
    "gemma3_text": "Gemma",
    "t5": "T5",
    "mt5": "T5",
    "marian": "Marian",
}

# These cut a text with Python code of their own, so a tokenizer.json beside them isn't the truth.
OWN_CODE = """
    BertJapanese Bertweet Phobert Bartpho RoFormer RoCBert ByT5 Canine Esm XLM Flaubert GPTSw3
    GPTNeoXJapanese Cpm CpmAnt
""".split()


def content(token: Any) -> str | None:
    """A token is written as a string, or as an object with its options."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) and text else None


class Conventions(NamedTuple):
    family: str  # the model_type
    settings: dict[str, Any]  # those of tokenizer_config.json
    additions: dict[str, Any]  # added_tokens.json: token → id

    @property
    def kind(self) -> str:
        """The class, by its short name."""
        given = str(self.settings.get("tokenizer_class") or _OF_FAMILY.get(self.family, PLAIN))
        name = given.removesuffix("Fast").removesuffix("Tokenizer")
        return _SAME_AS.get(name, name)

    @property
    def newer_kind(self) -> str:
        """transformers 5 overrules the class for some families."""
        unnamed_llama = self.family == "llama" and not self.settings.get("tokenizer_class")
        mistrals = "mistral", "ministral", "ministral3", "mistral3"
        if unnamed_llama or self.family in (*mistrals, "modernbert", "phi3"):
            return PLAIN
        return "Qwen2" if self.family == "qwen2" else self.kind

    @property
    def stated_roles(self) -> dict[str, Any]:
        """The tokens that the files give for roles such as "bos_token"."""
        extra = self.settings.get("extra_special_tokens")
        given = self.settings | (extra if isinstance(extra, dict) else {})
        return {role: t for role, t in given.items() if role.endswith("_token") and content(t)}

    @property
    def usual_roles(self) -> dict[str, str]:
        """The class's tokens for the roles that the files don't mention, not even as null."""
        usual = {f"{role}_token": token for role, token in CLASSES.get(self.kind, {}).items()}
        return {role: token for role, token in usual.items() if role not in self.settings}

    @property
    def other_specials(self) -> list[Any]:
        """Special tokens with no role."""
        lists = map(self.settings.get, ("extra_special_tokens", "additional_special_tokens"))
        return [token for tokens in lists if isinstance(tokens, list) for token in tokens]

    @property
    def has_segments(self) -> bool:
        """Whether the model is told which text of a pair each token is from."""
        if (inputs := self.settings.get("model_input_names")) is not None:
            return "token_type_ids" in inputs
        is_distilled = str(self.settings.get("tokenizer_class")).startswith("DistilBert")
        marks = self.kind in ("Bert", "Albert", "DebertaV2", PLAIN) or self.kind not in CLASSES
        return marks and not is_distilled

    @property
    def segments_are_disputed(self) -> bool:
        """With the plain class or ALBERT's, transformers 4 passes them on and 5 doesn't."""
        unsaid = "model_input_names" not in self.settings
        is_plain = self.family in ("bert", "electra", "albert") and self.kind == PLAIN
        return unsaid and (is_plain or self.kind == "Albert")

    def token(self, role: str) -> str | None:
        return content((self.usual_roles | self.stated_roles).get(role))
