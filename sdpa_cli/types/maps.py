"""Attention as it is shown: maps between labelled rows and columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.options import LONG_LEVELS, Level, Rows, Special, View
from sdpa_cli.types.activations import Kind
from sdpa_cli.types.arrays import Array, Mask
from sdpa_cli.types.tokens import Part, Span

SPECIAL = "[special]"
VARIOUS = "(various)"  # a long unit whose words differ among the texts of a mean
REPLY = ("generated", "target")
"""The parts that a model's reply can be."""


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of a map."""

    labels: list[str]
    spans: list[Span | None]
    parts: list[Part]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Sequence[int]) -> "Axis":
        return Axis(*([column[i] for i in indices] for column in vars(self).values()))

    def place_of(self, other: "Axis", index: int) -> int:
        """Where an entry of another axis over the same text lies on this one."""
        part, span = other.parts[index], other.spans[index]
        for place, own in enumerate(self.spans):
            if self.parts[place] == part and (not span or not own or own[1] > span[0]):
                return place
        return min(index, len(self) - 1)

    @property
    def special(self) -> Mask:
        return np.array([part == "special" for part in self.parts], dtype=bool)


@dataclass(frozen=True, eq=False)
class Map:
    """`weights[i, j]` is what query i gives to key j, over these layers and heads."""

    layers: list[int]
    heads: list[int]
    weights: Array
    masked: Mask | None = None  # True where the model can't look
    signed: bool = False  # the numbers are changes, which may be negative, and not shares
    kept: Array | None = None  # each row's sum, before it was rescaled for dropped special tokens
    # Layer and head, where it isn't of each of `heads` in each of `layers`.
    pairs: list[tuple[int, int]] | None = None

    def every_head(self) -> list[tuple[int, int]]:
        return self.pairs or [(layer, head) for layer in self.layers for head in self.heads]

    def unscaled(self) -> "Map":
        """As it was before that rescaling. Only so can maps be averaged."""
        if self.kept is None:
            return self
        return replace(self, weights=self.weights * self.kept[:, None], kept=None)


class Link(NamedTuple):
    query: int
    key: int
    weight: float


class Source(NamedTuple):
    file: str
    line: int
    place: int = 1  # among the texts that start on that line
    columns: Mapping[str, str] = {}  # the cells of its row that were kept

    def as_record(self) -> dict[str, object]:
        record: dict[str, object] = {"file": self.file, "line": self.line}
        if self.place > 1:
            record["place"] = self.place
        if self.columns:
            record["columns"] = dict(self.columns)
        return record


class Other(NamedTuple):
    """The second side of a difference. The frame's own model and strings are the first's."""

    model: str
    revision: str | None
    strings: dict[Part, str]
    key_sides: list[str]  # who has each column: both, first or second


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MapAxes:
    """What the rows and columns of a text's maps stand for. It is known before the model runs."""

    model: str
    revision: str | None
    strings: dict[Part, str]
    view: View
    level: Level
    attention: Kind
    causal: bool
    queries: Axis
    keys: Axis
    special: Special = "keep"
    focus: int | None = None  # the place in the text of the only row
    rows: Rows | None = None  # the only part that has rows
    # Where the text has more rows than are shown: the place in it of each, or of the focus's words.
    places: list[int] | None = None
    query_tokens: list[int] | None = None  # how many each row has. Older files don't say
    sink: bool = False  # the first key is a decoder's first word, with no start token before it
    source: Source | None = None
    other: Other | None = None
    roles: dict[Part, str] = field(default_factory=dict)  # of a conversation's parts, in order
    notices: list[Notice] = field(default_factory=list)

    def around(self, maps: list[Map], detail: "Detail | None" = None) -> "MapSet":
        own = {entry.name: getattr(self, entry.name) for entry in fields(MapAxes)}
        return MapSet(**own, maps=maps, detail=detail)

    @property
    def text(self) -> str:
        return self.strings["text"]

    @property
    def reply(self) -> str | None:
        return next((text for part, text in self.strings.items() if part in REPLY), None)

    @property
    def has_long_units(self) -> bool:
        return self.level in LONG_LEVELS

    @property
    def is_phrase(self) -> bool:
        return self.focus is not None and len(self.places_of(0)) > 1

    @property
    def idle(self) -> Mask:
        """The columns where idle attention rests. They stay out of every colour scale."""
        idle = self.keys.special
        idle[0] |= self.sink and not idle[1:].all()
        return idle

    def own_key(self, query: int) -> int | None:
        """The column that holds a row's own word. Cross-attention has none."""
        return next(iter(self.own_keys(query)), None)

    def own_keys(self, query: int) -> list[int]:
        """The row of a phrase has several."""
        return [] if self.attention == "cross" else self.places_of(query)

    def places_of(self, query: int) -> list[int]:
        """Where a row's words lie among all the rows that the text could have."""
        if self.focus is not None:
            return self.places or [self.focus]
        return [self.places[query] if self.places else query]

    def shown_links(self, shown: Map, top: int = 1) -> list[Link]:
        """For a display: without those to a decoder's first word, which would win every row."""
        return self.links(shown, top, self.idle)

    def links(self, shown: Map, top: int = 1, aside: Mask | None = None) -> list[Link]:
        """Each word's `top` strongest other words, row by row, the strongest first.

        Among effects, a word's link to itself counts too.
        """
        sizes = np.abs(shown.weights) if shown.signed else shown.weights
        sizes = np.where(self.keys.special if aside is None else aside, -1, sizes)  # −1: no link
        if shown.masked is not None:
            sizes[shown.masked] = -1
        own = None if shown.signed else self.own_key(0)  # cutting a word from itself counts
        if own is not None and self.places:
            sizes[0 if self.focus is not None else range(len(sizes)), self.places] = -1
        elif own is not None:
            np.fill_diagonal(sizes[:, own:], -1)
        sizes[self.queries.special] = -1
        if self.other:  # a decoder's rows before the first changed word differ only by rounding
            sizes[sizes < 1e-6] = -1
        ranked = np.argsort(-sizes, kind="stable")[:, :top].tolist()
        return [
            Link(query, key, float(shown.weights[query, key]))
            for query, keys in enumerate(ranked)
            for key in keys
            if sizes[query, key] >= 0
        ]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MapSet(MapAxes):
    """One or more maps of a text, in their frame."""

    maps: list[Map]
    detail: "Detail | None" = None
    ends: tuple[str, str] = ("", "")  # what the lowest and the highest of signed numbers mean
    measure: str = "effect"  # what signed numbers are, in a word
    meaning: str = "Each cell is the effect of the link from its row to its column."
    top: float | None = None  # of the colour scale, where it is shared with other results

    def as_changes(
        self,
        meaning: str = "Each cell is the change in attention, second less first.",
        ends: tuple[str, str] = ("less", "more"),
    ) -> "MapSet":
        """The same numbers, as differences between two maps."""
        maps = [replace(shown, signed=True) for shown in self.maps]
        return replace(self, maps=maps, measure="change", meaning=meaning, ends=ends)

    @property
    def signed(self) -> bool:
        return self.maps[0].signed

    @property
    def lacks_kept(self) -> bool:
        """Its rows were rescaled, and by how much is unknown, so its maps can't be averaged."""
        has_specials = not self.sink  # a decoder with no start token has none to drop
        return self.special == "drop" and has_specials and self.maps[0].kept is None


class Detail(NamedTuple):
    """What an interactive view needs beyond a result: every head, token by token."""

    tokens: MapSet  # at token level, with special tokens kept
    queries: Axis  # the words
    keys: Axis
    query_sizes: list[int]  # the number of tokens in each word
    key_sizes: list[int]
    overall: MapSet | None = None  # all heads together, where that isn't the mean of single ones

    @classmethod
    def ungrouped(cls, result: MapSet) -> "Detail":
        """Every row and column stands alone, as in a saved result, which has just one level."""
        queries, keys = result.queries, result.keys
        return cls(result, queries, keys, [1] * len(queries), [1] * len(keys))
