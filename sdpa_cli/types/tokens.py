"""Tokens, and where in the input each one came from."""

from dataclasses import dataclass, field
from typing import Any

from sdpa_cli.errors import Notice
from sdpa_cli.types.activations import Array, Kind

Span = tuple[int, int]
Part = str
"""The input string that a token came from: `text`, `pair`, `target` or `generated`, and in a
conversation also `system`, `turn1` … and `document1` … Tokens that a template adds are `special`.
"""


@dataclass(frozen=True)
class Tokens:
    """One sequence of tokens. Every list has an entry per token."""

    ids: list[int]
    segments: list[int]  # token_type_ids
    parts: list[Part]
    spans: list[Span | None]  # character offsets in the part's string; None for a special token
    names: list[str]  # the text of a special token; empty for the others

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
    """One input, ready for a forward pass."""

    strings: dict[Part, str]
    tokens: Tokens  # the encoder's input, or the whole sequence of a decoder-only model
    decoder_input: Tokens | None = None  # the decoder's input, in an encoder-decoder
    produced: Tokens | None = None  # that decoder's output, one step ahead of its input
    notices: list[Notice] = field(default_factory=list)
    roles: dict[Part, str] = field(default_factory=dict)  # of a conversation's parts, in order
    kv_cache: dict[Any, Array] | None = None  # left by --generate, so a long prompt runs only once

    def sides(self, kind: Kind) -> tuple[Tokens, Tokens]:
        """The tokens that label the rows and the columns of this kind of attention.

        A cross-attention row is labelled with the token being produced, not the one fed in.
        """
        if kind == "cross" and self.produced:
            return self.produced, self.tokens
        if kind == "decoder" and self.decoder_input:
            return self.decoder_input, self.decoder_input
        return self.tokens, self.tokens
