"""A model's tokenizer. Nothing outside `text/` meets the tokenizers library."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import tokenizers
from tokenizers import decoders, pre_tokenizers

from sdpa_cli.errors import ModelError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.text.assembly import BARE, add_tokens, from_vocabulary, kept_whole_by_4_alone
from sdpa_cli.text.conventions import CLASSES, OWN_CODE, Conventions, content
from sdpa_cli.text.overrides import (
    SPACE,
    UNIGRAM_CLASSES,
    Rival,
    is_plain_in_5,
    overrule,
    pieces_of,
)
from sdpa_cli.types import Part, Span, Tokens

if TYPE_CHECKING:
    from sdpa_cli.text.bilingual import Bilingual

_PARTS: dict[int | None, Part] = {0: "text", 1: "pair", None: "special"}
_REBUILT = {".model": (*UNIGRAM_CLASSES, "Llama", "Gemma"), ".spm": ("Marian",)}
"""The classes that can be rebuilt from a SentencePiece model, by the end of its name."""


def finder(pattern: str) -> Callable[[str], list[Span]]:
    """Finds a pattern's matches. Unlike `re`, this engine knows scripts and graphemes."""
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
    return lambda text: [span for _, span in split.pre_tokenize_str(text)]


def disputed(how: str) -> Notice:
    text = f"This model's tokenizer files can be read in two ways. {how}, so the attention differs."
    return Notice("tokens-disputed", text)


class Tokenizer:
    """Gives the tokens that transformers' AutoTokenizer gives."""

    _bilingual: "Bilingual | None" = None

    def __init__(self, file: Path, conventions: Conventions) -> None:
        """`file` is tokenizer.json, a bare vocabulary or a SentencePiece model."""
        _check_class(file, conventions)
        self.conventions = conventions
        try:
            self._read(file)
            self._has_segments = conventions.has_segments
        except Exception as problem:  # the library raises nothing narrower
            raise ModelError(
                f"{file} can't be read with the files beside it ({problem}). "
                "Fetch or save the tokenizer again."
            ) from None
        self.size: int = self._inner.get_vocab_size(False)  # without the added tokens
        self.entries: int = self._inner.get_vocab_size(True)
        usual = {r: t for r, t in conventions.usual_roles.items() if self.id_of(t) is not None}
        self.roles = usual | {r: str(content(t)) for r, t in conventions.stated_roles.items()}
        unknown = getattr(self._inner.model, "unk_token", None)
        if conventions.kind == "DebertaV2":  # a unigram model doesn't tell its own
            unknown = self.roles.get("unk_token")
        self.unknown = self.id_of(unknown or "<unk>")
        self._space = self.id_of(SPACE)

    def _read(self, file: Path) -> None:
        conventions = self.conventions
        self._rivals: list[Rival] = []
        self._contested: list[str] = []
        if conventions.kind == "Marian":
            from sdpa_cli.text.bilingual import Bilingual

            self._bilingual = Bilingual(file.parent, conventions)
            self._inner = self._bilingual.vocabulary
        elif file.suffix == ".model":
            from sdpa_cli.text.spm_classes import from_pieces

            self._inner, self._rivals = from_pieces(file, conventions)
        else:
            self._inner, self._rivals = _assemble(file, conventions)
            bare = file.name in BARE
            self._contested = sorted(kept_whole_by_4_alone(self._inner, conventions, bare))

    @property
    def is_plain_in_5(self) -> bool:
        return is_plain_in_5(self._inner, self.conventions)

    def id_of(self, token: str) -> int | None:
        found: int | None = self._inner.token_to_id(token)
        return found

    def id_for(self, role: str) -> int | None:
        """The token that has a role such as "bos_token"."""
        return self.id_of(self.roles[role]) if role in self.roles else None

    def doubts(self, text: str, template: bool = True) -> list[Notice]:
        """A warning if this text's tokens depend on the version of transformers."""
        for token in self._contested:
            if token in text:
                return [disputed(f"sdpa keeps {quote(token)} whole, and transformers 5 has pieces")]
        if not self._rivals:
            return []
        ours = pieces_of(self._inner, text, template)
        for rival in self._rivals:
            for place, pieces in enumerate(zip_longest(ours, rival.pieces(text, template))):
                if pieces[0] != pieces[1]:
                    here, there = (quote(piece) if piece else "none" for piece in pieces)
                    return [
                        disputed(f"At token {place} sdpa has {here} and {rival.who} has {there}")
                    ]
        return []

    def encode(self, text: str, pair: str | None = None, template: bool = True) -> Tokens:
        if self._bilingual:
            return self._one_side(self._bilingual, text, template, is_target=False)
        encoding = self._inner.encode(text, pair, add_special_tokens=template)
        ids, parts = encoding.ids, [_PARTS[sequence] for sequence in encoding.sequence_ids]
        spans = [
            None if part == "special" else span
            for part, span in zip(parts, encoding.offsets, strict=True)
        ]
        segments = encoding.type_ids if self._has_segments else [0] * len(ids)
        return self._tokens(ids, segments, parts, spans)

    def encode_reply(self, text: str, template: bool = True) -> Tokens:
        """A text as the model would write it. A translator cuts its two languages differently."""
        if self._bilingual:
            return self._one_side(self._bilingual, text, template, is_target=True)
        return self.encode(text, template=template)

    def _one_side(self, sides: "Bilingual", text: str, template: bool, is_target: bool) -> Tokens:
        found = sides.cut(text, is_target)
        ids, parts = [number for number, _ in found], [_PARTS[0]] * len(found)
        tokens = self._tokens(ids, [0] * len(ids), parts, [span for _, span in found])
        return tokens + self.special(sides.end) if template else tokens

    def _tokens(
        self, ids: list[int], segments: list[int], parts: list[Part], spans: list[Span | None]
    ) -> Tokens:
        for place, (token, span) in enumerate(zip(ids, spans, strict=True)):
            # SentencePiece gives its lone space marker the span of the letter after it.
            if token == self._space and span:
                spans[place] = (span[0], span[0])
        names = ["" if span else self.name(token) for token, span in zip(ids, spans, strict=True)]
        return Tokens(ids, segments, parts, spans, names)

    @cached_property
    def markup(self) -> dict[int, str]:
        """The special tokens that give a text its structure. A mask or an unknown is a word."""
        words = {self.roles.get("mask_token"), "[MASK]", "<mask>", "[UNK]", "<unk>"}
        added = self._inner.get_added_tokens_decoder().items()
        return {
            i: token.content for i, token in added if token.special and token.content not in words
        }

    def with_markup(self, text: str, tokens: Tokens) -> Tokens:
        """Markup that was typed into `text` becomes special, with any blank between two pieces."""
        pieces = [text[slice(*span)] if span else "" for span in tokens.spans]
        solid = [place for place, piece in enumerate(pieces) if piece.strip()]
        typed = {n for n in solid if self.markup.get(tokens.ids[n]) == pieces[n].strip()}
        if len(typed) in (0, len(solid)):  # where there is nothing else, it is what was asked about
            return tokens
        blanks = [range(a + 1, b) for a, b in pairwise(solid) if a in typed and b in typed]
        marked = tokens[:]
        for place in typed.union(*blanks):
            marked.parts[place], marked.spans[place] = "special", None
            marked.names[place] = self.name(tokens.ids[place])
        return marked

    def special(self, *ids: int) -> Tokens:
        """These tokens, as tokens of a template."""
        n = len(ids)
        return Tokens(list(ids), [0] * n, ["special"] * n, [None] * n, [self.name(i) for i in ids])

    def name(self, token: int) -> str:
        text: str = self._inner.decode([token], skip_special_tokens=False)
        return text.strip(" ") or text or (" " if token == self._space else f"<{token}>")

    def ordinary_ids(self) -> list[int]:
        added = self._inner.get_added_tokens_decoder()
        return [i for i in range(self.size) if i not in added]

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


def _check_class(file: Path, conventions: Conventions) -> None:
    kind = conventions.kind
    name = conventions.settings.get("tokenizer_class") or "this tokenizer"
    if kind in OWN_CODE:
        raise ModelError(
            f"{file.parent} needs {name}, which sdpa doesn't implement, so its tokens would come "
            "out wrong. Save its attention from transformers as .npy, and use `sdpa render`."
        )
    if conventions.settings.get("fix_mistral_regex"):
        raise ModelError(
            f"{file.parent} needs fix_mistral_regex, which sdpa doesn't implement. If its "
            "tokenizer.json has the mended pattern, remove the key from tokenizer_config.json."
        )
    if kind == "Marian" and conventions.settings.get("separate_vocabs"):
        raise ModelError(
            f"{file.parent} needs separate_vocabs, which sdpa doesn't implement. Save its "
            "attention from transformers as .npy, and use `sdpa render`."
        )
    classes = BARE.get(file.name) or _REBUILT.get(file.suffix)
    if classes and kind not in classes:
        raise ModelError(
            f"{file.parent} has no tokenizer.json, and sdpa can't rebuild {name} from "
            f"{file.name}. Add one: AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
        )


def _assemble(file: Path, conventions: Conventions) -> tuple[tokenizers.Tokenizer, list[Rival]]:
    bare = file.name in BARE
    if bare:
        inner = from_vocabulary(file, conventions)
    else:
        inner = tokenizers.Tokenizer.from_file(str(file))
        inner.no_truncation()  # some files cut and pad every text to 128 tokens
        inner.no_padding()
        add_tokens(inner, conventions)
    inner.encode_special_tokens = bool(conventions.settings.get("split_special_tokens"))
    return inner, [] if bare or conventions.kind not in CLASSES else overrule(inner, conventions)
