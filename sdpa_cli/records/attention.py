"""The records of `show` and `diff`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.options import MAP_FORMATS
from sdpa_cli.records.base import HeadScores, Record, command_json, read_command
from sdpa_cli.records.json_form import Json, from_json, rounded, to_json
from sdpa_cli.records.maps_json import axes_record, head_link_record, map_header, read_maps
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Map, MapSet, OutputNeeds, ShellCommand

if TYPE_CHECKING:
    from sdpa_cli.records.answers import Prediction

SIDES = ("first", "second")


@dataclass(kw_only=True, eq=False, repr=False)
class Attention(Record):
    """Attention maps. `weights[i, j]` is the attention of `queries[i]` to `keys[j]`."""

    kind = "show"
    formats = MAP_FORMATS

    result: MapSet
    stacked: bool = False  # it has a map for each layer or head, even if that makes only one
    # These are only for a screen, and are computed only if `OutputNeeds` asks for them.
    lacks_head_links: bool = False  # they weren't looked for, though the map could have them
    lacks_prediction: bool = False
    suggestion: ShellCommand | None = None
    prediction: "Prediction | None" = None  # a classifier's answer

    def __post_init__(self) -> None:
        result = self.result
        self.model, self.text, self.maps = result.model, result.text, result.maps
        self.queries, self.keys = result.queries.labels, result.keys.labels

    @classmethod
    def of(cls, maps: MapSet, stacked: bool | None = None) -> Self:
        stacked = len(maps.maps) > 1 if stacked is None else stacked
        return cls(result=maps, stacked=stacked, notices=maps.notices)

    @classmethod
    def from_keys(cls, data: Json) -> Self:
        record = cls.of(read_maps(data))
        record.set_from = data.get("set_from")
        return record

    def with_maps(self, maps: MapSet) -> Self:
        """The same record with other maps, such as a selection of its own."""
        return replace(self, result=maps, stacked=len(maps.maps) > 1)

    @property
    def weights(self) -> Array:
        """[queries, keys]; or with `each`, [maps, queries, keys] in the order of `maps`."""
        if self.stacked:
            return np.stack([one.weights for one in self.maps])
        return self.maps[0].weights

    @property
    def head_links(self) -> list[Json]:
        """Each word's clearest link in one head, if `head_links` asked for them."""
        return [head_link_record(self.result, link) for link in self.result.head_links]

    def by_head(self) -> Array:
        """Return [layers, heads, queries, keys], with NaN for a head that wasn't chosen."""
        if any(len(one.every_head()) > 1 for one in self.maps):
            raise InputError('This is a mean over heads. Pass each="head" to keep them apart.')
        layers = sorted({one.layers[0] for one in self.maps})
        heads = sorted({one.heads[0] for one in self.maps})
        grid = np.full((len(layers), len(heads), *self.maps[0].weights.shape), np.nan, np.float32)
        for one in self.maps:
            grid[layers.index(one.layers[0]), heads.index(one.heads[0])] = one.weights
        return grid

    @property
    def labels(self) -> list[str]:
        titles = [captions.map_title(self.result, one) for one in self.maps]
        return titles if self.stacked else self.queries

    def as_array(self) -> Array:
        return self.weights

    def lacks(self, needs: OutputNeeds) -> bool:
        if needs.detail:
            return not self.result.detail
        lacks_prediction = needs.suggestion and self.lacks_prediction
        return lacks_prediction or (needs.head_links and self.lacks_head_links)

    def check_size(self, needs: OutputNeeds) -> None:
        maps = self.result.detail.tokens if needs.detail and self.result.detail else self.result
        needs.check(len(maps.maps), len(maps.queries), len(maps.keys))

    def keys_for_json(self, top: int) -> Json:
        """With a `top` of 0, the maps have no numbers."""
        maps = [self._map_json(one, top) if top else map_header(one) for one in self.maps]
        data = axes_record(self.result) | {"maps": maps}
        data |= {"set_from": self.set_from} if self.set_from else {}
        return data | ({"head_links": self.head_links} if self.result.stores_head_links else {})

    def _map_json(self, attention: Map, top: int) -> Json:
        record = map_header(attention) | {"weights": rounded(attention.weights)}
        if attention.masked is not None:
            record["masked"] = attention.masked.astype(int).tolist()
        record["links"] = [
            {
                "query": self.queries[query],
                "key": self.keys[key],
                "query_index": query,
                "key_index": key,
                "weight": round(weight, 6),
            }
            for query, key, weight in self.result.links(attention, top)
        ]
        return record

    def csv_rows(self) -> MapSet:
        return self.result

    def npz_arrays(self) -> dict[str, Any]:
        """Return the maps in full precision. `meta` is the JSON record without its matrices."""
        arrays = {
            "weights": np.stack([one.weights for one in self.maps]),
            "queries": np.array(self.queries, str),
            "keys": np.array(self.keys, str),
            "meta": self.to_json(top=0),
        }
        if any(one.masked is not None for one in self.maps):
            arrays["masked"] = np.stack([one.mask for one in self.maps])
        return arrays

    def mean_settings(self) -> Json:
        names = "view", "level", "special", "attention"
        return {name: getattr(self.result, name) for name in names}


class HeadDistance(NamedTuple):
    layer: int
    head: int
    distance: float  # the total variation distance between its two rows, averaged over the rows


@dataclass(frozen=True, kw_only=True)
class HeadChange:
    """A link's weight in one head, on each side."""

    layer: int
    head: int
    query_index: int
    key_index: int
    first: float
    second: float


class SideSummary(NamedTuple):
    """Which heads of one side were used, and what its model predicts."""

    layers: list[int]
    heads: list[int]
    prediction: Json | None  # `task`, `rows`, and a `summary` in words


@dataclass(kw_only=True, eq=False, repr=False)
class Difference(Attention):
    """`weights` is second − first. `rows` has each head's distance, the largest first."""

    kind = "diff"

    summaries: list[SideSummary]
    sides: Array | None = None  # with --side-by-side: [2, queries, keys]
    largest_change: HeadChange | None = None
    rows: list[HeadDistance]
    top: int = 1  # how many heads to list, if more than usual

    @classmethod
    def from_keys(cls, record: Json) -> Self:
        maps, sides = read_maps(record), []
        if not maps.other:
            raise KeyError("key_sides")
        for side in (record["compared"][name] for name in SIDES):
            layers, heads = ([int(n) for n in side[name]] for name in ("layers", "heads"))
            if not (layers and heads):
                raise ValueError("a side has no layers or no heads")
            if prediction := side["prediction"]:
                prediction = prediction | {"summary": str(prediction["summary"])}
            sides.append(SideSummary(layers, heads, prediction))
        rows = [
            HeadDistance(int(row["layer"]), int(row["head"]), float(row["distance"]))
            for row in record["rows"]
        ]
        layers, heads, _ = sides[0]
        if not all(r.layer in layers and r.head in heads and 0 <= r.distance < 1e6 for r in rows):
            raise ValueError("its rows don't match its heads")
        found = cls(result=maps, stacked=len(maps.maps) > 1, summaries=sides, rows=rows)
        shape = len(maps.queries), len(maps.keys)
        if "sides" in record:
            found.sides = np.array(record["sides"], float).reshape(2, *shape)
        if change := record.get("largest_change"):
            found.largest_change = link = from_json(HeadChange, change)
            if not (0 <= link.query_index < shape[0] and 0 <= link.key_index < shape[1]):
                raise ValueError("its largest_change lies outside its map")
        found.suggestion = record.get("suggestion") and read_command(record["suggestion"])
        return found

    def with_maps(self, maps: MapSet) -> Self:
        """What refers to the former rows and columns is dropped."""
        if (maps.queries, len(maps.maps)) == (self.result.queries, len(self.maps)):
            return super().with_maps(maps)
        return replace(super().with_maps(maps), sides=None, largest_change=None, suggestion=None)

    @property
    def first(self) -> MapSet:
        return self.result

    @property
    def second(self) -> MapSet:
        """The same maps, with the model and the strings of the second side."""
        other = self.result.other
        assert other
        return replace(
            self.result, model=other.model, revision=other.revision, strings=other.strings
        )

    @property
    def predictions(self) -> list[Json | None]:
        return [side.prediction for side in self.summaries]

    @property
    def distances(self) -> Array:
        """[layers, heads], with NaN for a head that wasn't compared."""
        layers, heads, _ = self.summaries[0]
        grid = np.full((len(layers), len(heads)), np.nan)
        for row in self.rows:
            grid[layers.index(row.layer), heads.index(row.head)] = row.distance
        return grid

    def keys_for_json(self, top: int) -> Json:
        assert self.result.other
        sides = zip(SIDES, (self.first, self.second), self.summaries, strict=True)
        compared = {
            name: {"model": side.model, "revision": side.revision, **side.strings, **own._asdict()}
            for name, side, own in sides
        }
        return super().keys_for_json(top) | {
            "key_sides": self.result.other.key_sides,
            "compared": compared,
            "rows": to_json([row._asdict() for row in self.rows]),
            **({} if self.sides is None else {"sides": rounded(self.sides)}),
            **({"largest_change": to_json(self.largest_change)} if self.largest_change else {}),
            **({"suggestion": command_json(self.suggestion)} if self.suggestion else {}),
        }

    def npz_arrays(self) -> dict[str, Any]:
        arrays = super().npz_arrays() | ({"distances": self.distances} if self.rows else {})
        return arrays | ({} if self.sides is None else {"sides": self.sides})

    def mean_settings(self) -> Json:
        return super().mean_settings() | {
            "models": [self.first.model, self.second.model],
            "revisions": [self.first.revision, self.second.revision],
        }

    def head_scores(self) -> HeadScores:
        return {(row.layer, row.head): row.distance for row in self.rows}
