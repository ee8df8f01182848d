"""The mean of each head's score, and of maps of one shape."""

from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.mean.accumulator import Accumulator, Key
from sdpa_cli.analysis.mean.moments import GroupedMoments
from sdpa_cli.analysis.saved import MapOptions
from sdpa_cli.engine.reduce import has_head_pairs, select_heads
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import shorten
from sdpa_cli.options import Selection
from sdpa_cli.records import Json, Record
from sdpa_cli.records.attention import Attention
from sdpa_cli.records.base import HeadScores
from sdpa_cli.records.effects import ComponentEffects
from sdpa_cli.records.json_form import rounded
from sdpa_cli.records.means import HeadMean, MeanHeads, MeanMaps
from sdpa_cli.types import Axis, MapSet, Part, Span
from sdpa_cli.types.maps import VARIOUS

MAX_NAMED = 2  # a position with more different words than this is labelled by its number


class HeadAccumulator(Accumulator):
    """Adds up the score of each head, and any maps."""

    def _start(self, first: Record) -> None:
        where, map_options = self._first_where, self._map_options
        self._saved_heads = first.head_scores().keys()
        self._has_maps = isinstance(first, Attention)
        if any(min(head) < 0 for head in self._saved_heads):
            raise ValueError("a layer or a head is negative")
        if not (self._saved_heads or self._has_maps):
            raise ValueError("it names no heads")
        selection = replace(map_options.selection, layer="all", head="all")
        if not self._has_maps and replace(map_options, selection=selection) != MapOptions(
            Selection()
        ):
            raise InputError(
                f"{where} is a ranking of heads, so only -l and -H can narrow it. Give --each, "
                "--focus, --rows, --view and --level to the command that makes the ranking."
            )
        self._heads, self._head_moments = self._choose_heads(), GroupedMoments()
        self._maps: _MapAccumulator | None = None
        self._both_scores = GroupedMoments()  # of patching: on each text, and on the other
        self._notices: list[Notice] = []

    def _choose_heads(self) -> list[tuple[int, int]]:
        saved_heads, selection = sorted(self._saved_heads), self._map_options.selection
        if not saved_heads or (selection.layer, selection.head) == ("all", "all"):
            return saved_heads
        layers, heads = zip(*saved_heads, strict=True)
        grid = max(layers) + 1, max(heads) + 1
        chosen = select_heads(selection.layer, selection.head, grid, self._first_where)
        pairs = {(layer, head) for layer, own in chosen.items() for head in own}
        found = [pair for pair in saved_heads if pair in pairs]
        if not found or (has_head_pairs(selection.head) and len(found) < len(pairs)):
            layer, head = min(pairs - set(found))
            raise InputError(
                f"{self._first_where} has no number for head {layer}.{head}. "
                "Run its command again with that head."
            )
        return found

    def _add(self, where: str, record: Record, key: Key) -> None:
        self._add_heads(where, record.head_scores(), key)
        if isinstance(record, ComponentEffects) and record.against_score is not None:
            self._both_scores.add(np.array([record.score, record.against_score]), None)
        if self._has_maps and isinstance(record, Attention):
            self._add_maps(where, record.result, key)

    def _add_heads(self, where: str, scores: HeadScores, key: Key) -> None:
        if scores.keys() != self._saved_heads:
            layer, head = min(scores.keys() ^ self._saved_heads)
            raise InputError(
                f"Only one of {where} and {self._first_where} has head {layer}.{head}, and a "
                "missing head isn't 0. Keep all rows of each record, and use the same -l and -H."
            )
        if scores:
            self._head_moments.add(np.array([scores[head] for head in self._heads]), *key)

    def _add_maps(self, where: str, maps: MapSet, key: Key) -> None:
        try:
            maps = self._map_options.apply(where, maps)
            self._maps = self._maps or _MapAccumulator(where, maps)
            self._maps.add(where, maps, key)
        except InputError as error:
            if not self._heads:
                raise
            self._has_maps, self._maps = False, None
            text = f"Only the heads are averaged, and not the maps: {error}"
            self._notices.append(Notice("maps-unlike", text))

    def _result(self, header: Json, notices: list[Notice]) -> HeadMean:
        notices += [*self._estimate_notices(), *self._sample_notices(), *self._notices]
        heads = MeanHeads(self._heads, self._head_moments.estimates()) if self._heads else None
        maps = self._maps.finish() if self._maps else None
        if maps and self._maps and self._maps.words_differ:
            text = "The texts differ, so a row or a column stands for a position."
            if not maps.result.has_long_units:
                text += " a/b has two words across the texts, and @3 has more."
            notices.append(Notice("positions", text))
        moments = self._maps.moments if self._maps and not heads else self._head_moments
        notices += self._pairing_notices(moments)
        if self._both_scores.count == header["texts"]:
            score, against = rounded(self._both_scores.estimates().overall.mean)
            header |= {"score": score, "against_score": against}
        return HeadMean(
            **header,
            by_head=heads,
            by_cell=maps,
            notices=[*notices, *self._repeated_warnings()],
            group_values=self._group_values,
        )


class _MapAccumulator:
    """Averages the maps of many texts position by position, and tracks the words at each."""

    def __init__(self, where: str, first: MapSet) -> None:
        self._first_where, self._first, self.moments = where, first, GroupedMoments()
        self._masks, self._signed = [one.masked for one in first.maps], first.signed
        self._row_words: list[set[str]] = [set() for _ in first.queries.labels]
        self._column_words: list[set[str]] = [set() for _ in first.keys.labels]

    def add(self, where: str, maps: MapSet, key: Key) -> None:
        self._check_layout(where, maps)
        self.moments.add(np.stack([one.weights for one in maps.maps]), *key)
        self._signed |= maps.signed
        self._masks = [
            None if mask is None or one.masked is None else mask & one.masked
            for mask, one in zip(self._masks, maps.maps, strict=True)
        ]
        for seen, axis in ((self._row_words, maps.queries), (self._column_words, maps.keys)):
            for words, label in zip(seen, axis.labels, strict=True):
                if len(words) <= MAX_NAMED:
                    words.add(label)

    def _check_layout(self, where: str, maps: MapSet) -> None:
        def layout(own: MapSet) -> tuple[object, ...]:
            sides = own.other and own.other.key_sides
            return own.queries.parts, own.keys.parts, own.focus, own.places, own.sink, sides

        first, first_where = self._first, self._first_where
        if [m.every_head() for m in maps.maps] != [m.every_head() for m in first.maps]:
            raise InputError(
                f"{where} has maps of other layers or heads than {first_where}. "
                "Save all with the same -l, -H and --each."
            )
        if layout(maps) == layout(first):
            return
        shape, expected = (f"{len(own.queries)} × {len(own.keys)}" for own in (maps, first))
        cause = f"{where} has its focus, parts or special tokens at other places than {first_where}"
        if shape != expected:
            cause = f"{where} has a map of {shape}, and {first_where} one of {expected}"
        raise InputError(
            f"{cause}. Maps are averaged position by position. Give texts of one pattern, with as "
            f"many {first.level}s; or average a link between two named words, with "
            "`sdpa batch --ask find`."
        )

    @property
    def words_differ(self) -> bool:
        return any(len(words) > 1 for words in (*self._row_words, *self._column_words))

    def finish(self) -> MeanMaps:
        """Return the mean maps, with labels that hold for every text."""
        first, estimates = self._first, self.moments.estimates()
        strings: dict[Part, str] = dict.fromkeys(first.strings, "")
        column_labels = [self._label(words, i) for i, words in enumerate(self._column_words)]
        keys = _template_axis(first.keys, column_labels, strings)
        places = [first.places_of(row)[0] for row in range(len(first.queries))]
        row_labels = list(map(self._label, self._row_words, places))
        if first.attention == "cross" or first.is_phrase or max(places) >= len(keys):
            queries = _template_axis(first.queries, row_labels, strings)
        else:
            queries = replace(keys.take(places), labels=row_labels)
        means = zip(first.maps, estimates.overall.mean, self._masks, strict=True)
        maps = [
            replace(one, weights=weights, masked=mask, kept=None, signed=self._signed)
            for one, weights, mask in means
        ]
        result = replace(first, strings=strings, queries=queries, keys=keys, maps=maps, notices=[])
        result = replace(result, detail=None, query_tokens=None, head_links=())
        return MeanMaps(result, estimates)

    def _label(self, words: set[str], place: int) -> str:
        if len(words) == 1:
            return next(iter(words))
        if self._first.has_long_units:
            return VARIOUS
        if len(words) > MAX_NAMED:
            return f"@{place}"
        return "/".join(shorten(word, 11) for word in sorted(words))


def _template_axis(axis: Axis, labels: list[str], strings: dict[Part, str]) -> Axis:
    """Relabel an axis, and append the labels to `strings`, which become the texts' template."""
    spans: list[Span | None] = []
    for label, part, span in zip(labels, axis.parts, axis.spans, strict=True):
        if span:
            before = strings[part] and f"{strings[part]} "
            strings[part] = before + label
            span = len(before), len(strings[part])
        spans.append(span)
    return Axis(labels, spans, axis.parts)
