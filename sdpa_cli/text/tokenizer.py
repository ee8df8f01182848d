"""The only module that imports the tokenizers library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from sdpa_cli.errors import ModelError
from sdpa_cli.records import Part, Span, Tokens

_PARTS: dict[int | None, Part] = {0: "text", 1: "pair", None: "special"}


def finder(pattern: str) -> Callable[[str], list[Span]]:
    """Finds a pattern's matches. Unlike `re`, this engine knows scripts and graphemes."""
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
    return lambda text: [span for _, span in split.pre_tokenize_str(text)]


class Tokenizer:
    """A model's tokenizer, with the settings of its tokenizer_config.json."""

    def __init__(self, inner: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        inner.no_truncation()  # some files cut and pad every text to 128 tokens
        inner.no_padding()
        self._inner, self.settings = inner, settings
        self.unknown = self.id_of(getattr(inner.model, "unk_token", None) or "<unk>")
        self._space = self.id_of("▁")

    @classmethod
    def load(cls, file: Path, settings: dict[str, Any], family: str) -> "Tokenizer":
        """`file` is tokenizer.json, or a bare vocabulary for the class that the settings name."""
        name = str(settings.get("tokenizer_class") or _USUAL.get(family)).removesuffix("Fast")
        build = _BUILDERS.get((file.name, name.removesuffix("Tokenizer")))
        if file.name != "tokenizer.json" and not build:
            raise ModelError(
                f"{file.parent} has no tokenizer.json, and sdpa can't rebuild this tokenizer from "
                f"{file.name}. Add one: AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
            )
        try:
            inner = build(file, settings) if build else tokenizers.Tokenizer.from_file(str(file))
        except Exception as problem:  # the library raises nothing narrower
            raise ModelError(f"{file} can't be read ({problem}). Fetch or save it again.") from None
        return cls(inner, settings)

    def id_of(self, token: str) -> int | None:
        found: int | None = self._inner.token_to_id(token)
        return found

    def named(self, role: str) -> str | None:
        """The token that the settings give for a role such as "bos_token"."""
        return _content(self.settings.get(role))

    def encode(self, text: str, pair: str | None = None, template: bool = True) -> Tokens:
        encoding = self._inner.encode(text, pair, add_special_tokens=template)
        ids, parts = encoding.ids, [_PARTS[sequence] for sequence in encoding.sequence_ids]
        spans = [
            None if part == "special" else span
            for part, span in zip(parts, encoding.offsets, strict=True)
        ]
        for place, (token, span) in enumerate(zip(ids, spans, strict=True)):
            # SentencePiece gives its lone space marker the span of the letter after it.
            if token == self._space and span:
                spans[place] = (span[0], span[0])
        names = ["" if span else self.name(token) for token, span in zip(ids, spans, strict=True)]
        return Tokens(ids, encoding.type_ids, parts, spans, names)

    def special(self, *ids: int) -> Tokens:
        """These tokens, as tokens of a template."""
        n = len(ids)
        return Tokens(list(ids), [0] * n, ["special"] * n, [None] * n, [self.name(i) for i in ids])

    def name(self, token: int) -> str:
        text: str = self._inner.decode([token], skip_special_tokens=False)
        return text.strip(" ") or text or f"<{token}>"

    def ordinary_ids(self) -> list[int]:
        added = self._inner.get_added_tokens_decoder()
        return [i for i in range(self._inner.get_vocab_size(False)) if i not in added]

    def continuation(self, before: list[int], ids: list[int]) -> tuple[str, Tokens]:
        """The text that generated tokens add after `before`, and each one's span in it."""
        special = {i for i, t in self._inner.get_added_tokens_decoder().items() if t.special}
        stream = decoders.DecodeStream(skip_special_tokens=True)
        for token in before:
            stream.step(self._inner, token)
        tokens, text = self.special(*ids), ""
        waiting: list[int] = []  # tokens that hold only the first bytes of a character
        for place, token in enumerate(ids):
            if token in special or self._inner.id_to_token(token) is None:
                continue
            waiting.append(place)
            tokens.parts[place], tokens.names[place] = "generated", ""
            if (piece := stream.step(self._inner, token)) is not None:
                while waiting:
                    tokens.spans[waiting.pop()] = (len(text), len(text) + len(piece))
                text += piece
        if waiting:
            text += self._inner.decode([ids[place] for place in waiting]) or " "
            start = max((span[1] for span in tokens.spans if span), default=0)
            for place in waiting:
                tokens.spans[place] = (start, len(text))
        return text, tokens


def _content(token: Any) -> str | None:
    """Older files write a token as an object."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def _add_specials(inner: tokenizers.Tokenizer, settings: dict[str, Any], *usual: str) -> None:
    inner.add_special_tokens([token for token in usual if inner.token_to_id(token) is not None])
    added = settings.get("added_tokens_decoder") or {}
    for number in sorted(added, key=int):
        inner.add_tokens([tokenizers.AddedToken(**added[number])])


def _word_pieces(file: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    inner = tokenizers.Tokenizer(models.WordPiece.from_file(str(file), unk_token="[UNK]"))
    inner.normalizer = normalizers.BertNormalizer(
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    _add_specials(inner, settings, "[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "<mask>")
    if inner.token_to_id("<s>") == 0:  # MPNet frames a text as RoBERTa does
        inner.post_processor = _roberta_template(inner)
    else:
        inner.post_processor = processors.BertProcessing(*_with_ids(inner, "[SEP]", "[CLS]"))
    return inner


def _byte_pairs(file: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    merges = file.with_name("merges.txt")
    inner = tokenizers.Tokenizer(models.BPE.from_file(str(file), str(merges)))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    inner.decoder = decoders.ByteLevel()
    _add_specials(inner, settings, "<|endoftext|>")
    return inner


def _framed_byte_pairs(file: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    inner = _byte_pairs(file, settings)
    mask = tokenizers.AddedToken("<mask>", lstrip=True)
    inner.add_special_tokens(["<s>", "</s>", "<pad>", "<unk>", mask])
    inner.post_processor = _roberta_template(inner)
    return inner


def _roberta_template(inner: tokenizers.Tokenizer) -> processors.PostProcessor:
    end, start = _with_ids(inner, "</s>", "<s>")
    return processors.RobertaProcessing(end, start, trim_offsets=False)


def _with_ids(inner: tokenizers.Tokenizer, *tokens: str) -> list[tuple[str, int]]:
    vocabulary = inner.get_vocab()
    return [(token, vocabulary[token]) for token in tokens]


_USUAL = {"bert": "Bert", "distilbert": "Bert", "mpnet": "MPNet", "gpt2": "GPT2"}
_USUAL |= {"roberta": "Roberta", "bart": "Bart"}
_BUILDERS = {
    ("vocab.txt", "Bert"): _word_pieces,
    ("vocab.txt", "DistilBert"): _word_pieces,
    ("vocab.txt", "MPNet"): _word_pieces,
    ("vocab.json", "GPT2"): _byte_pairs,
    ("vocab.json", "Roberta"): _framed_byte_pairs,
    ("vocab.json", "Bart"): _framed_byte_pairs,
}
