"""Attention maps with labelled rows and columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.options import LONG_LEVELS, Level, Rows, Special, View
from sdpa_cli.types.activations import Array, Kind, Mask
from sdpa_cli.types.tokens import Part, Span

SPECIAL = "[special]"  # the label of the column that sums all special tokens
LEARNED_SINK = "[sink]"  # that of the weight which gpt-oss gives to no token
VARIOUS = "(various)"  # the label, in a mean, of a sentence that differs from text to text
KEY_FACTOR = 1.5  # a weight stands out once it is this many times what other words give its key
REPLY = ("generated", "target")
"""The parts that can hold a model's reply."""


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of a map: each one's label, its span, and the part that it is in."""

    labels: list[str]
    spans: list[Span | None]
    parts: list[Part]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Sequence[int]) -> "Axis":
        return Axis(*([column[i] for i in indices] for column in vars(self).values()))

    def with_special(self, label: str) -> "Axis":
        """Append an entry that is no part of the text."""
        return Axis([*self.labels, label], [*self.spans, None], [*self.parts, "special"])

    def place_of(self, other: "Axis", index: int) -> int:
        """Return the index on this axis of entry `index` of another axis over the same text."""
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
    """`weights[i, j]` is the attention of query i to key j, combined over some layers and heads."""

    layers: list[int]
    heads: list[int]
    weights: Array
    masked: Mask | None = None  # True where the attention mask hides a key
    signed: bool = False  # the numbers are changes or effects, which may be negative
    kept: Array | None = None  # with --special drop, each row's sum before it was renormalized
    # The (layer, head) pairs, if they aren't the whole product of `layers` and `heads`.
    pairs: list[tuple[int, int]] | None = None
    unshaded: Mask | None = None  # the cells that keep their number, but get the colour of 0

    @property
    def shades(self) -> Array:
        """The numbers that decide the cells' colours."""
        return self.weights if self.unshaded is None else np.where(self.unshaded, 0, self.weights)

    @property
    def mask(self) -> Mask:
        """`masked`, or all False if there is none. Don't write to it."""
        return np.broadcast_to(False, self.weights.shape) if self.masked is None else self.masked

    def every_head(self) -> list[tuple[int, int]]:
        return self.pairs or [(layer, head) for layer in self.layers for head in self.heads]

    def unscaled(self) -> "Map":
        """Undo the renormalization of --special drop. Maps must be averaged in this form."""
        if self.kept is None:
            return self
        return replace(self, weights=self.weights * self.kept[:, None], kept=None)


class Link(NamedTuple):
    """One cell of a map."""

    query: int
    key: int
    weight: float


class HeadLink(NamedTuple):
    """One cell of one head's map."""

    layer: int
    head: int
    query: int
    key: int
    weight: float


class Source(NamedTuple):
    """Where a text of a batch was read from."""

    file: str
    line: int
    place: int = 1  # among the texts that start on that line
    columns: Mapping[str, str] = {}  # the cells of its row that --keep named

    def as_record(self) -> dict[str, object]:
        record: dict[str, object] = {"file": self.file, "line": self.line}
        if self.place > 1:
            record["place"] = self.place
        if self.columns:
            record["columns"] = dict(self.columns)
        return record


class SecondSide(NamedTuple):
    """The second input of `diff`. `MapAxes.model` and `MapAxes.strings` are those of the first."""

    model: str
    revision: str | None
    strings: dict[Part, str]
    key_sides: list[str]  # which input has each column: "both", "first" or "second"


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
    focus: int | None = None  # with --focus, the position in the text of the only row
    rows: Rows | None = None  # with --rows, the only part that has rows
    # If only some rows are shown, the position of each in the text; or of each word of the focus.
    places: list[int] | None = None
    query_tokens: list[int] | None = None  # tokens in each row. Older records lack it
    sink: bool = False  # a decoder has no start token, so its first word is the attention sink
    other: SecondSide | None = None
    roles: dict[Part, str] = field(default_factory=dict)  # of a conversation's parts, in order
    notices: list[Notice] = field(default_factory=list)

    def with_maps(self, maps: list[Map], detail: "Detail | None" = None) -> "MapSet":
        values = {entry.name: getattr(self, entry.name) for entry in fields(MapAxes)}
        return MapSet(**values, maps=maps, detail=detail)

    @property
    def text(self) -> str:
        return self.strings["text"]

    @property
    def reply(self) -> str | None:
        return next((text for part, text in self.strings.items() if part in REPLY), None)

    @property
    def has_long_units(self) -> bool:
        """Whether rows and columns are sentences or longer."""
        return self.level in LONG_LEVELS

    @property
    def is_phrase(self) -> bool:
        """Whether the only row is the mean of several words."""
        return self.focus is not None and len(self.places_of(0)) > 1

    @property
    def sink_mask(self) -> Mask:
        """The columns that act as attention sinks. They are left out of every colour scale."""
        sinks = self.keys.special
        sinks[0] |= self.sink and not sinks[1:].all()
        return sinks

    @property
    def negligible(self) -> float:
        """The weight below which a link isn't worth naming: 0.01, or less among over 50 keys."""
        return min(0.01, 0.5 / len(self.keys))

    def own_key(self, query: int) -> int | None:
        """Return the column of a row's own word, or None in cross-attention."""
        return next(iter(self.own_keys(query)), None)

    def own_keys(self, query: int) -> list[int]:
        """Return the columns of a row's own words. The row of a phrase has several."""
        return [] if self.attention == "cross" else self.places_of(query)

    def places_of(self, query: int) -> list[int]:
        """Return the positions in the whole text of a row's words."""
        if self.focus is not None:
            return self.places or [self.focus]
        return [self.places[query] if self.places else query]

    def by_interest(self, links: Iterable[HeadLink]) -> list[HeadLink]:
        """Order links as examples to look at: a strong one over a long distance comes first."""

        def interest(link: HeadLink) -> float:
            distance = 1 if self.attention == "cross" else abs(link.key - link.query)
            return link.weight**2 * distance

        return sorted(links, key=interest, reverse=True)

    def shown_links(self, shown: Map, top: int = 1) -> list[Link]:
        """Return the `links` to display: none to an attention sink, and no negligible one."""
        links = self.links(shown, top, skipped=self.sink_mask)
        if shown.signed:
            return [link for link in links if abs(link.weight) >= 5e-4]  # 0.001 when rounded
        floors = self.negligible * shown.weights.sum(axis=1)  # an imported row may not sum to 1
        return [link for link in links if link.weight >= floors[link.query]]

    def links(self, shown: Map, top: int = 1, skipped: Mask | None = None) -> list[Link]:
        """Return each row's `top` strongest links to other words, the strongest first.

        A signed map is ranked by absolute value, and a word's link to itself counts too.
        `skipped` marks the columns to leave out: by default, the special tokens.
        """
        sizes = np.abs(shown.weights) if shown.signed else shown.weights
        sizes = np.where(self.keys.special if skipped is None else skipped, -1, sizes)  # −1: skip
        if shown.masked is not None:
            sizes[shown.masked] = -1
        own = None if shown.signed else self.own_key(0)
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
    """One or more maps of a text, with their axes."""

    maps: list[Map]
    detail: "Detail | None" = None
    head_links: Sequence[HeadLink] = ()  # beside a mean: each word's clearest link in one head
    stores_head_links: bool = False  # in its record, as --head-links asks
    ends: tuple[str, str] = ("", "")  # labels for the two ends of a signed colour scale
    measure: str = "effect"  # the name of signed numbers
    meaning: str = "Each cell is the effect of the link from its row to its column."
    top: float | None = None  # the end of the colour scale, if it isn't `largest`

    def example_links(self) -> Sequence[HeadLink]:
        """`head_links`, the one to suggest first. Those of a focus are in that order already."""
        return self.by_interest(self.head_links) if self.focus is None else self.head_links

    def as_changes(
        self,
        meaning: str = "Each cell is the change in attention, second minus first.",
        ends: tuple[str, str] = ("less", "more"),
    ) -> "MapSet":
        """Return the same numbers, marked as differences between two maps."""
        maps = [replace(one, signed=True) for one in self.maps]
        return replace(self, maps=maps, measure="change", meaning=meaning, ends=ends)

    def as_values(self) -> "MapSet":
        """Return the same numbers, marked as signed values of unknown meaning."""
        meaning = "Each cell is the number for its row and its column."
        return replace(self.as_changes(meaning, ("negative", "positive")), measure="value")

    def with_scale_floor(self, floor: float) -> "MapSet":
        """Extend the colour scale to at least `floor`, so that tiny numbers stay pale."""
        return replace(self, top=floor) if self.largest < floor else self

    @property
    def largest(self) -> float:
        """The largest absolute number outside the attention sinks."""
        columns = ~self.sink_mask
        return max(float(abs(one.weights).max(axis=0)[columns].max(initial=0)) for one in self.maps)

    @property
    def signed(self) -> bool:
        return self.maps[0].signed

    @property
    def lacks_kept(self) -> bool:
        """Whether rows were renormalized by unknown factors, so that maps can't be averaged."""
        has_specials = not self.sink  # a decoder with no start token has none to drop
        return self.special == "drop" and has_specials and self.maps[0].kept is None


class Detail(NamedTuple):
    """What an interactive page needs beyond a result's maps: every head, token by token."""

    tokens: MapSet  # at token level, with special tokens kept
    queries: Axis  # the words
    keys: Axis
    query_sizes: list[int]  # the number of tokens in each word
    key_sizes: list[int]
    overall: MapSet | None = None  # all heads together, where that isn't the mean of single ones

    @classmethod
    def ungrouped(cls, maps: MapSet) -> "Detail":
        """Treat each row and column as one token, for maps that exist at only one level."""
        queries, keys = maps.queries, maps.keys
        return cls(maps, queries, keys, [1] * len(queries), [1] * len(keys))
