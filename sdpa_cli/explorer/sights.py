"""Where the explorer opens, so that its first screen shows a head at work."""

from dataclasses import replace
from typing import NamedTuple

from sdpa_cli.text.words import is_punctuation
from sdpa_cli.types import Link, MapAxes, MapSet


class Sight(NamedTuple):
    """A head, and a cell of the map that is shown."""

    layer: int
    head: int
    query: int
    key: int


def sights_in(result: MapSet, links: list[Sight], words: MapAxes) -> list[Sight]:
    """Those of the links between `words` that `result` has a cell for."""
    sights = []
    for link in links:
        if words.queries.parts[link.query] in result.queries.parts:
            query = result.queries.place_of(words.queries, link.query)
            key = result.keys.place_of(words.keys, link.key)
            if key not in result.own_keys(query):
                sights.append(Sight(link.layer, link.head, query, key))
    return sights


def links_between_words(result: MapSet) -> list[Link]:
    """The strongest first. Those of punctuation come last, as they say little."""
    queries, keys = result.queries.labels, result.keys.labels

    def rank(link: Link) -> tuple[bool, float]:
        return is_punctuation(queries[link.query]) or is_punctuation(keys[link.key]), -link.weight

    return sorted(result.shown_links(result.maps[0], top=5), key=rank)


def partner_of(result: MapSet, query: int) -> int:
    """The other word that this one attends to most. Only its row is ranked, as texts get long."""
    shown, row, places = result.maps[0], slice(query, query + 1), result.places_of(query)
    masked = None if shown.masked is None else shown.masked[row]
    alone = replace(
        result,
        maps=[replace(shown, weights=shown.weights[row], masked=masked)],
        queries=result.queries.take([query]),
        focus=places[0],
        places=places,
    )
    return next((link.key for link in links_between_words(alone)), 0)
