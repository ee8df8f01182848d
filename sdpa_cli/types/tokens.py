"""A text as a model sees it."""

from dataclasses import dataclass, field

from sdpa_cli.errors import Notice

Span = tuple[int, int]
Part = str
"""Which string a token was cut from: `text`, `pair`, `target` or `generated`, and in a conversation
also `system`, `turn1`, `turn2` … A template's own tokens come from none: they are `special`.
"""


@dataclass(frozen=True)
class Tokens:
    """One sequence of tokens. Every list has an entry per token."""

    ids: list[int]
    segments: list[int]
    parts: list[Part]
    spans: list[Span | None]  # into the string of the token's part; None for a special token
    names: list[str]  # of special tokens; empty for the others

    def __len__(self) -> int:
        return len(self.ids)

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.ids + other.ids,
            self.segments + other.segments,
            self.parts + other.parts,
            self.spans + other.spans,
            self.names + other.names,
        )

    def __getitem__(self, which: slice) -> "Tokens":
        return Tokens(*(column[which] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class TokenizedInput:
    """One text, ready for a forward pass."""

    strings: dict[Part, str]
    tokens: Tokens  # what the encoder reads, or the whole sequence of a decoder-only model
    fed: Tokens | None = None  # what the decoder of an encoder-decoder reads
    produced: Tokens | None = None  # what that decoder writes, one step ahead of `fed`
    notices: list[Notice] = field(default_factory=list)
    roles: dict[Part, str] = field(default_factory=dict)  # of a conversation's parts, in order
