"""The answer of `render --mean`, and its numbers in each format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sdpa_cli.analysis.mean.likeness import MEASURES
from sdpa_cli.analysis.mean.moments import Estimate, Estimates
from sdpa_cli.analysis.show.shown import frame_record
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import model_name, ranges
from sdpa_cli.options import MAP_FORMATS
from sdpa_cli.types import Array, MapSet, OutputNeeds
from sdpa_cli.types.blocks import Document, Medium
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded


class MeanHeads(NamedTuple):
    pairs: list[tuple[int, int]]  # layer and head, in order
    estimates: Estimates  # with a number for each pair

    @property
    def layers(self) -> list[int]:
        return sorted({layer for layer, _ in self.pairs})

    @property
    def heads(self) -> list[int]:
        return sorted({head for _, head in self.pairs})

    def ranked(self) -> list[int]:
        places: list[int] = np.argsort(-self.estimates.sizes.round(6), kind="stable").tolist()
        return places

    def grid(self, numbers: Array) -> Array:
        """[layers, heads], with NaN for a head that wasn't chosen."""
        layers, heads = self.layers, self.heads
        grid = np.full((len(layers), len(heads)), np.nan)
        for (layer, head), number in zip(self.pairs, numbers, strict=True):
            grid[layers.index(layer), heads.index(head)] = number
        return grid


class MeanMaps(NamedTuple):
    result: MapSet  # the mean of all texts
    estimates: Estimates  # [maps, queries, keys]


@dataclass(kw_only=True)
class Average(AnalysisResult):
    """`mean` and `error` are [layers, heads] for rankings, or else [maps, queries, keys].

    `groups` and `difference` have the same for each group. Of `diff`, these are the heads'.
    """

    formats = MAP_FORMATS

    question: str
    model: str
    revision: str | None
    settings: Record  # that all texts were asked with
    group: str | None  # the column
    by_head: MeanHeads | None
    by_cell: MeanMaps | None
    failed: int
    notices: Sequence[Notice]
    top: int | None = None  # how many rows a table lists

    def __post_init__(self) -> None:
        if self.by_cell:
            result, estimates = self.by_cell
            self.queries, self.keys = result.queries.labels, result.keys.labels
        if self.by_head:  # where there are both, the arrays are those of the heads
            self.layers, self.heads = self.by_head.layers, self.by_head.heads
            estimates = _reshaped(self.by_head.estimates, self.by_head.grid)
        self._estimates = estimates
        self.mean, self.error, self.texts = estimates.overall
        self.groups, self.difference = estimates.groups, estimates.difference

    def as_array(self) -> Array:
        return self.mean

    @property
    def measure(self) -> str:
        if self.question == "find" and self.settings.get("view") == "contribution":
            return "contribution"
        if self.question == "diff" and not self.by_head:
            return "change"
        return MEASURES.get(self.question, "weight")

    @property
    def rows(self) -> list[Record]:
        """A row for each head, in the order of the ranking."""
        if not self.by_head:
            return []
        pairs, estimates = self.by_head
        return [
            {"layer": pairs[place][0], "head": pairs[place][1], **_numbers(estimates, place)}
            for place in self.by_head.ranked()
        ]

    def for_output(self, needs: OutputNeeds) -> "Average":
        if self.by_cell:
            result, copies = self.by_cell.result, 1 + len(self.groups)
            needs.check(len(result.maps) * copies, len(result.queries), len(result.keys))
        return self

    def record(self, top: int) -> Record:
        record: Record = {"schema": SCHEMA, "model": self.model, "revision": self.revision}
        if self.by_cell:
            record |= frame_record(self.by_cell.result)
            if other := self.by_cell.result.other:
                record["key_sides"] = other.key_sides
        record |= {
            "mean_of": self.question,
            "measure": self.measure,
            "settings": self.settings,
            "texts": self.texts,
            "failed": self.failed,
            "group": self.group,
            "groups": [{"name": name, "texts": own.texts} for name, own in self.groups.items()],
        }
        if self.by_head:
            record["rows"] = self.rows
        if self.by_cell:
            record["maps"] = list(_map_records(self.by_cell))
        return record | {"warnings": self.warnings}

    def table(self) -> list[Record]:
        """Long form: a line for each head or cell, and for each group and their difference."""
        shared = {"measure": self.measure, "model": model_name(self.model)}
        series = _series(self.by_head.estimates if self.by_head else self._estimates)
        return [
            where
            | {"of": kind, "group": name, "texts": own.texts}
            | {"mean": float(own.mean[place]), "error": _plain(own.error[place])}
            | shared
            for where, place in self._places()
            for kind, name, own in series
        ]

    def _places(self) -> Iterator[tuple[Record, Any]]:
        if self.by_head:
            for place in self.by_head.ranked():
                layer, head = self.by_head.pairs[place]
                yield {"layer": layer, "head": head}, place
        elif self.by_cell:
            for index, shown in enumerate(self.by_cell.result.maps):
                scope = {
                    name: ranges(numbers, "..").replace(",", " ")
                    for name, numbers in (("layers", shown.layers), ("heads", shown.heads))
                }
                for i, j in np.ndindex(shown.weights.shape):
                    cell = {"query_index": i, "query": self.queries[i]}
                    yield scope | cell | {"key_index": j, "key": self.keys[j]}, (index, i, j)

    def arrays(self) -> dict[str, Any]:
        arrays = _arrays(self._estimates) | {"meta": self.record(top=1)}
        if self.by_head:
            arrays |= {"layers": np.array(self.layers), "heads": np.array(self.heads)}
        if self.by_cell:
            arrays |= {"queries": np.array(self.queries, str), "keys": np.array(self.keys, str)}
        if self.by_head and self.by_cell:
            arrays |= {f"map_{name}": own for name, own in _arrays(self.by_cell.estimates).items()}
        return arrays

    def describe(self, medium: Medium) -> Document:
        from sdpa_cli.analysis.mean.portrait import portrait

        return portrait(self, medium)


def _reshaped(estimates: Estimates, shape: Callable[[Array], Array]) -> Estimates:
    def one(own: Estimate) -> Estimate:
        return Estimate(shape(own.mean), shape(own.error), own.texts)

    return Estimates(one(estimates.overall), {n: one(own) for n, own in estimates.groups.items()})


def _plain(numbers: Any) -> Any:
    """For JSON. An error that isn't known is None."""
    return None if np.isnan(numbers).any() else rounded(np.asarray(numbers))


def _numbers(estimates: Estimates, place: int) -> Record:
    def pair(own: Estimate) -> Record:
        return {"mean": _plain(own.mean[place]), "error": _plain(own.error[place])}

    record = pair(estimates.overall)
    if estimates.groups:
        record["groups"] = [{"name": name, **pair(own)} for name, own in estimates.groups.items()]
    if difference := estimates.difference:
        record["difference"] = pair(difference)
    return record


def _map_records(maps: MeanMaps) -> Iterator[Record]:
    for place, shown in enumerate(maps.result.maps):
        record: Record = {"layers": shown.layers, "heads": shown.heads}
        if shown.pairs:
            record["pairs"] = [list(pair) for pair in shown.pairs]
        if shown.masked is not None:
            record["masked"] = shown.masked.astype(int).tolist()
        yield record | _numbers(maps.estimates, place)


def _series(estimates: Estimates) -> list[tuple[str, str, Estimate]]:
    series = [("all", "", estimates.overall)]
    series += [("group", name, own) for name, own in estimates.groups.items()]
    if difference := estimates.difference:
        series.append(("difference", " − ".join(reversed(estimates.groups)), difference))
    return series


def _arrays(estimates: Estimates) -> dict[str, Any]:
    arrays: dict[str, Any] = {"mean": estimates.overall.mean, "error": estimates.overall.error}
    if groups := estimates.groups:
        arrays["groups"] = np.array(list(groups), str)
        arrays["group_means"] = np.stack([own.mean for own in groups.values()])
        arrays["group_errors"] = np.stack([own.error for own in groups.values()])
    if difference := estimates.difference:
        arrays |= {"difference": difference.mean, "difference_error": difference.error}
    return arrays
