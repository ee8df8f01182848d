"""The maps of many texts, laid over one another position by position."""

from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.mean.moments import Estimates, Moments
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import shorten
from sdpa_cli.types import Axis, MapSet, Part, Span
from sdpa_cli.types.maps import VARIOUS

NAMED = 2  # different words at one position, beyond which it goes by its number


class MapStack:
    def __init__(self, where: str, first: MapSet) -> None:
        self._where, self._first, self._moments = where, first, Moments()
        self._masks = [shown.masked for shown in first.maps]
        self._signed = first.signed
        self._rows: list[set[str]] = [set() for _ in first.queries.labels]
        self._columns: list[set[str]] = [set() for _ in first.keys.labels]

    def add(self, where: str, result: MapSet, group: str | None) -> None:
        self._check(where, result)
        self._moments.add(np.stack([shown.weights for shown in result.maps]), group)
        self._signed |= result.signed
        self._masks = [
            None if mask is None or shown.masked is None else mask & shown.masked
            for mask, shown in zip(self._masks, result.maps, strict=True)
        ]
        for seen, axis in ((self._rows, result.queries), (self._columns, result.keys)):
            for words, label in zip(seen, axis.labels, strict=True):
                if len(words) <= NAMED:
                    words.add(label)

    def _check(self, where: str, result: MapSet) -> None:
        first = self._first
        if [m.every_head() for m in result.maps] != [m.every_head() for m in first.maps]:
            raise InputError(
                f"{where} has maps of other layers or heads than {self._where}. "
                "Save all with the same -l, -H and --each."
            )
        own, expected = (f"{len(one.queries)} × {len(one.keys)}" for one in (result, first))
        if own != expected:
            cause = f"{where} has a map of {own}, and {self._where} one of {expected}"
        elif _layout(result) != _layout(first):
            cause = (
                f"{where} has its focus, parts or special tokens at other places than {self._where}"
            )
        else:
            return
        raise InputError(
            f"{cause}. Maps are averaged position by position. Give texts of one pattern, with as "
            f"many {first.level}s; or average a link between two named words, with "
            "`sdpa batch --ask find`."
        )

    @property
    def is_mixed(self) -> bool:
        """Whether the texts have different words at some position."""
        return any(len(words) > 1 for words in (*self._rows, *self._columns))

    def finished(self) -> tuple[MapSet, Estimates]:
        """The mean maps, under labels that hold for every text."""
        first, estimates = self._first, self._moments.estimates()
        strings: dict[Part, str] = dict.fromkeys(first.strings, "")
        keys = self._axis(first.keys, self._columns, list(range(len(first.keys))), strings)
        places = [first.places_of(row)[0] for row in range(len(first.queries))]
        if first.attention == "cross" or first.is_phrase or max(places) >= len(keys):
            queries = self._axis(first.queries, self._rows, places, strings)
        else:
            labels = [self._label(*pair) for pair in zip(self._rows, places, strict=True)]
            queries = replace(keys.take(places), labels=labels)
        maps = [
            replace(shown, weights=weights, masked=mask, kept=None, signed=self._signed)
            for shown, weights, mask in zip(
                first.maps, estimates.overall.mean, self._masks, strict=True
            )
        ]
        own = replace(first, strings=strings, queries=queries, keys=keys, maps=maps, notices=[])
        return replace(own, source=None, detail=None, query_tokens=None), estimates

    def _axis(
        self, axis: Axis, seen: list[set[str]], places: list[int], strings: dict[Part, str]
    ) -> Axis:
        """Its labels are also written into `strings`, as the pattern that the texts share."""
        labels = [self._label(*pair) for pair in zip(seen, places, strict=True)]
        spans: list[Span | None] = []
        for label, part, span in zip(labels, axis.parts, axis.spans, strict=True):
            if span:
                before = strings[part] and f"{strings[part]} "
                strings[part] = before + label
            spans.append(span and (len(before), len(strings[part])))
        return Axis(labels, spans, axis.parts)

    def _label(self, words: set[str], place: int) -> str:
        if len(words) == 1:
            return next(iter(words))
        if self._first.has_long_units:
            return VARIOUS
        if len(words) > NAMED:
            return f"@{place}"
        return "/".join(shorten(word, 11) for word in sorted(words))


def _layout(result: MapSet) -> tuple[object, ...]:
    sides = result.other and result.other.key_sides
    return result.queries.parts, result.keys.parts, result.focus, result.places, result.sink, sides
