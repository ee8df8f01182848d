"""The result of `render --mean`: means with standard errors, for heads or for the cells of maps."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sdpa_cli import commands
from sdpa_cli.analysis.estimates import (
    ALPHA,
    Estimate,
    Estimates,
    entry_record,
    estimate_columns,
    group_ends,
    group_label,
    read_estimates,
    to_json,
    two_way_table,
)
from sdpa_cli.analysis.show import with_weight_floor
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import as_label, model_name, plural, printable, ranges
from sdpa_cli.options import MAP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet, Mask, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, map_header, read_maps
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Arrays, Record, read_notices

LISTED = 10
NOISE_SCALE = 4  # noise takes up at most 1/4 of a colour scale


class MeanHeads(NamedTuple):
    pairs: list[tuple[int, int]]  # layer and head, in order
    estimates: Estimates  # [pairs]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for layer, _ in self.pairs})

    @property
    def heads(self) -> list[int]:
        return sorted({head for _, head in self.pairs})

    @property
    def fills_grid(self) -> bool:
        return len(self.pairs) >= max(len(self.layers) * len(self.heads), 2)

    def ranked(self) -> list[int]:
        order: list[int] = np.argsort(-self.estimates.sizes.round(6), kind="stable").tolist()
        return order

    def grid(self, numbers: Array) -> Array:
        """Arrange a number for each pair as [layers, heads], with NaN for the other heads."""
        layers, heads = self.layers, self.heads
        grid = np.full((len(layers), len(heads)), np.nan)
        for (layer, head), number in zip(self.pairs, numbers, strict=True):
            grid[layers.index(layer), heads.index(head)] = number
        return grid

    def as_grids(self) -> Estimates:
        overall, *groups = (
            Estimate(self.grid(own.mean), self.grid(own.error), own.texts)
            for own in (self.estimates.overall, *self.estimates.groups.values())
        )
        paired = self.estimates.paired
        paired = paired and Estimate(self.grid(paired.mean), self.grid(paired.error), paired.texts)
        return Estimates(overall, dict(zip(self.estimates.groups, groups, strict=True)), paired)


class MeanMaps(NamedTuple):
    result: MapSet  # the mean of all texts
    estimates: Estimates  # [maps, queries, keys]

    @property
    def links(self) -> Mask:
        """[maps, queries, keys]: the cells that are neither masked nor of an attention sink."""
        masked: Mask = np.stack([one.mask for one in self.result.maps])
        return ~masked & ~self.result.sink_mask


@dataclass(kw_only=True)
class Average(AnalysisResult):
    """`mean` and `error` are [layers, heads] for head scores, or else [maps, queries, keys].

    `groups` and `difference` hold the same for groups. For `diff`, all of these are of the heads.
    """

    formats = MAP_FORMATS

    question: str  # the command whose results were averaged
    model: str
    revision: str | None
    settings: Record  # those that all results share
    group: str | None  # the column of --group
    by_head: MeanHeads | None
    by_cell: MeanMaps | None
    failed: int
    notices: list[Notice]
    top: int | None = None  # how many rows a table lists
    group_values: dict[str, list[str]] = field(default_factory=dict)  # for --group a,b

    def __post_init__(self) -> None:
        if self.by_cell:
            result, self._estimates = self.by_cell
            self.queries, self.keys = result.queries.labels, result.keys.labels
        if self.by_head:
            self.layers, self.heads = self.by_head.layers, self.by_head.heads
            self._estimates = self.by_head.as_grids()
        self.mean, self.error, self.texts = self._estimates.overall
        self.groups, self.difference = self._estimates.groups, self._estimates.difference
        averaged = commands.result_class(next(iter(commands.BY_NAME[self.question].results)))
        self.caption = averaged.mean_caption(self.settings)
        self.measure = self.caption.measure
        if not self.by_head and self.by_cell and self.by_cell.result.other:
            self.measure = self.by_cell.result.measure

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Average":
        heads = maps = None
        if record.get("rows"):
            cells = {
                (int(r["layer"]), int(r.get("head", r.get("index", 0)))): r for r in record["rows"]
            }
            pairs = sorted(cells)
            rows = [cells[pair] for pair in pairs]
            heads = MeanHeads(pairs, read_estimates(record, rows))
        if record.get("maps") or not heads:
            means = [entry | {"weights": entry["mean"]} for entry in record["maps"]]
            result = read_maps(record | {"maps": means, "warnings": []}, {})
            maps = MeanMaps(result, read_estimates(record, means))
        if not commands.BY_NAME[record["mean_of"]].results:
            raise ValueError(f"its mean_of is {record['mean_of']!r}")
        return cls(
            question=record["mean_of"],
            model=str(record["model"]),
            revision=record["revision"],
            settings=dict(record["settings"]),
            group=record["group"] and str(record["group"]),
            by_head=heads,
            by_cell=maps,
            failed=int(record["failed"]),
            group_values={
                one["name"]: one["values"] for one in record["groups"] if "values" in one
            },
            notices=read_notices(record),
        )

    def with_top(self, top: int) -> "Average":
        return replace(self, top=top)

    def mean_settings(self) -> Record:
        raise InputError("It is a mean already. Leave out --mean to draw it.")

    @property
    def labels(self) -> list[str]:
        if self.by_cell and not self.by_head:
            maps = self.by_cell.result
            titles = [captions.map_title(maps, one) for one in maps.maps]
            return titles if self.mean.ndim == 3 else self.queries
        return [f"layer {layer}" for layer in self.layers]

    def as_array(self) -> Array:
        return self.mean

    @property
    def rows(self) -> list[Record]:
        """A row for each head, in ranked order."""
        if not self.by_head:
            return []
        pairs, estimates = self.by_head
        return [
            self._keys_of(pairs[index]) | entry_record(estimates, index)
            for index in self.by_head.ranked()
        ]

    @property
    def _unit(self) -> str:
        """What `by_head` has a number for: a head, an MLP, or a word's position at a layer."""
        return captions.component_noun(self.settings.get("by"))

    def _keys_of(self, pair: tuple[int, int]) -> Record:
        second = {"head": "head", "position": "index"}.get(self._unit)
        return {"layer": pair[0]} | ({second: pair[1]} if second else {})

    def _name_of(self, pair: tuple[int, int]) -> str:
        if self.settings.get("together"):
            return "all chosen"
        names = {"MLP": str(pair[0]), "position": f"@{pair[1]} at layer {pair[0]}"}
        return names.get(self._unit, captions.head_name(*pair))

    def for_output(self, needs: OutputNeeds) -> "Average":
        if self.by_cell:
            result, copies = self.by_cell.result, 1 + len(self.groups)
            needs.check(len(result.maps) * copies, len(result.queries), len(result.keys))
        return self

    def record(self, top: int) -> Record:
        record: Record = {"schema": SCHEMA, "model": self.model, "revision": self.revision}
        if self.by_cell:
            record |= axes_record(self.by_cell.result)
            if other := self.by_cell.result.other:
                record["key_sides"] = other.key_sides
        record |= {
            "mean_of": self.question,
            "measure": self.measure,
            "settings": self.settings,
            "texts": self.texts,
            "failed": self.failed,
            "group": self.group,
            "groups": [
                {"name": name, "texts": own.texts}
                | ({"values": self.group_values[name]} if self.group_values else {})
                for name, own in self.groups.items()
            ],
        }
        if self._estimates.paired:
            record["pairs"] = self._estimates.paired.texts
        if self.by_head:
            record["rows"] = self.rows
        if self.by_cell:
            record["maps"] = []
            for index, one in enumerate(self.by_cell.result.maps):
                masked = {} if one.masked is None else {"masked": one.masked.astype(int).tolist()}
                numbers = entry_record(self.by_cell.estimates, index)
                record["maps"].append(map_header(one) | masked | numbers)
        return record | {"warnings": self.warnings}

    def table(self) -> list[Record]:
        """Return a line for each head or cell: of all texts, each group, and their difference."""
        estimates = self.by_head.estimates if self.by_head else self._estimates
        series = [("all", "", estimates.overall)]
        series += [("group", name, own) for name, own in estimates.groups.items()]
        if difference := estimates.difference:
            series.append(("difference", " − ".join(reversed(estimates.groups)), difference))
        shared = {"measure": self.measure, "model": model_name(self.model)}
        return [
            names
            | {"of": kind, "group": group, "texts": own.texts}
            | {"mean": to_json(own.mean[index]), "error": to_json(own.error[index])}
            | shared
            for names, index in self._table_keys()
            for kind, group, own in series
        ]

    def _table_keys(self) -> Iterator[tuple[Record, Any]]:
        """Yield the columns that name each head or cell, and its index in the estimates."""
        if self.by_head:
            for index in self.by_head.ranked():
                yield self._keys_of(self.by_head.pairs[index]), index
        elif self.by_cell:
            for index, one in enumerate(self.by_cell.result.maps):
                scope = {
                    name: ranges(numbers, "..").replace(",", " ")
                    for name, numbers in (("layers", one.layers), ("heads", one.heads))
                }
                for i, j in np.ndindex(one.weights.shape):
                    query = {"query_index": i, "query": self.queries[i]}
                    yield scope | query | {"key_index": j, "key": self.keys[j]}, (index, i, j)

    def arrays(self) -> dict[str, Any]:
        arrays = _arrays(self._estimates) | {"meta": self.record(top=1)}
        if self.by_head:
            arrays |= {"layers": np.array(self.layers), "heads": np.array(self.heads)}
        if self.by_cell:
            arrays |= {"queries": np.array(self.queries, str), "keys": np.array(self.keys, str)}
        if self.by_head and self.by_cell:
            arrays |= {f"map_{name}": own for name, own in _arrays(self.by_cell.estimates).items()}
        return arrays

    def _describe_two_way(self) -> b.Document:
        """The table of one head or link: the one whose groups differ most."""
        if self.by_head:
            estimates, index = self.by_head.estimates, self.by_head.ranked()[0]
            name = f"{self._unit} {self._name_of(self.by_head.pairs[index])}"
            count = len(estimates.sizes)
            cell: Any = index
        else:
            assert self.by_cell
            estimates, links = self.by_cell.estimates, self.by_cell.links
            cell = np.unravel_index(np.where(links, estimates.sizes, -1).argmax(), links.shape)
            name = printable(f"{self.queries[cell[1]]} → {self.keys[cell[2]]}")
            count = int(links.sum())
        notes = [printable(self.caption.meaning)] if self.by_head else []
        if count > 1:
            notes.append(
                f"Of {count:,}, this is the one whose groups differ most. -H names a head."
            )
        title = (
            f"The {self.measure} of {name}, by {printable(self.group or '').replace(',', ' and ')}"
        )
        table = two_way_table(estimates, cell, self.group_values, self.group or "")
        return b.Document(title, [table], model_name(self.model), [], notes, self.notices)

    def describe(self, medium: b.Medium) -> b.Document:
        if self.group_values:
            return self._describe_two_way()
        blocks = self._map_blocks(self.by_cell) if self.by_cell else []
        notes = []
        if self.by_head:
            unit, tested = self._unit, np.ones(len(self.by_head.pairs), bool)
            found = _findings(self.by_head.estimates, tested, signed=bool(self.caption.ends))
            blocks += self._head_blocks(self.by_head, medium, _is_noise(found))
            notes.append(
                f"{printable(self.caption.meaning)} {captions.HEAD_NAMES * (unit == 'head')}"
            )
            if medium != "terminal" and self.by_head.fills_grid and unit != "MLP":
                notes[0] += f" The listed {unit}s are outlined."
        else:
            assert self.by_cell
            unit, tested = "link", self.by_cell.links
            found = _findings(self.by_cell.estimates, tested, self.by_cell.result.signed)
            blocks.append(self._link_table(self.by_cell, medium, _is_noise(found)))

        count = int(tested.sum())
        lead = [] if found is None else [b.Paragraph(self._conclusion(found, count, unit))]
        if self.texts > 1:
            errors = "± is" if medium == "terminal" else "± and the whiskers are"
            notes.append(f"{errors} one standard error of the mean over texts.")
            if paired := self._estimates.paired:
                notes[-1] += (
                    f" The difference is taken within each of {plural(paired.texts, 'pair')}."
                )
            elif self.difference:
                notes[-1] += " The groups count as independent. For matched texts, add --paired."
        if count > (self.top or LISTED) or count >= LISTED:
            notes.append(
                f"These are the largest of {plural(count, unit)}, chosen and measured on the same "
                "texts, which overstates them. Check them on other texts."
            )
        elif count > 1:
            notes.append(f"If these {unit}s were chosen on these same texts, that overstates them.")
        title = f"{self.caption.title}, over {plural(self.texts, 'text')}?"
        if len(self.groups) > 1:
            title = f"Which {unit}s differ most by {as_label(self.group or '')}?"
        return b.Document(title, blocks, self._subject(), lead, notes, self.notices)

    def _conclusion(self, significant: Mask, count: int, unit: str) -> str:
        found, names = int(significant.sum()), ""
        if found and self.by_head:
            heads = [self.by_head.pairs[i] for i in self.by_head.ranked() if significant[i]]
            names = ": " + ", ".join(map(self._name_of, heads[:LISTED]))
            names += " and others" if found > LISTED else ""
        what = "between the groups" if len(self.groups) > 1 else "from 0"
        subject = f"{found:,} of {plural(count, unit)}" if found else f"No {unit}"
        test = f"{ALPHA:.0%} level" + (f", corrected for {count:,} tests" if count > 1 else "")
        verb = "differ" if found > 1 else "differs"
        return f"{subject} {verb} {what} by more than chance would explain ({test}){names}."

    def _subject(self) -> str:
        models = dict.fromkeys(map(str, self.settings.get("models") or [self.model]))
        parts = [" → ".join(map(model_name, models))]
        if self.by_cell and len(models) == 1:
            parts = [captions.result_title(self.by_cell.result)]
        for name, own in self.groups.items():
            parts.append(f"{group_label(name)}: {plural(own.texts, 'text')}")
        return " · ".join(parts)

    def _head_blocks(self, heads: MeanHeads, medium: b.Medium, is_noise: bool) -> list[b.Block]:
        estimates, listed = heads.estimates, heads.ranked()[: self.top or LISTED]
        marked = [heads.pairs[index] for index in listed]
        names = b.TextColumn(self._unit, list(map(self._name_of, marked)), tone="strong")
        table = b.Table(
            [names, *estimate_columns(estimates, listed, self.measure, medium, is_noise)]
        )
        if not heads.fills_grid or self._unit == "MLP":
            return [table]

        numbers, measure, ends = estimates.overall.mean, f"mean {self.measure}", self.caption.ends
        if difference := estimates.difference:
            numbers, measure, ends = difference.mean, "difference", group_ends(estimates)
        elif len(estimates.groups) > 2:
            numbers, measure, ends = estimates.sizes, "highest group minus lowest", None
        largest = float(np.abs(numbers).max()) * (NOISE_SCALE if is_noise else 1)
        extent = b.Extent(max(largest, 0.01), "signed" if ends else "amount")
        grid = b.HeadGrid(heads.grid(numbers), heads.layers, heads.heads, extent, measure)
        grid = grid._replace(marked=marked, ends=ends or ("", ""))
        if self._unit == "position":
            grid = grid._replace(columns=[f"@{index}" for index in heads.heads])
        if medium == "terminal":
            return [grid._replace(title=measure.capitalize()), table]
        return [grid, table] if len(estimates.groups) > 1 else [b.Panels([grid, table])]

    def _map_blocks(self, maps: MeanMaps) -> list[b.Block]:
        result, estimates = maps
        if result.other:
            result = result.as_changes("Each cell is the mean change, second minus first.")
        is_noise = _is_noise(_findings(estimates, maps.links, result.signed))

        def map_of(estimate: Estimate) -> MapSet:
            pairs = zip(result.maps, estimate.mean, strict=True)
            return replace(result, maps=[replace(one, weights=mean) for one, mean in pairs])

        def pale_if_noise(changes: MapSet) -> MapSet:
            floor = NOISE_SCALE * changes.largest if is_noise else 0
            return changes.with_scale_floor(max(floor, changes.negligible))

        if len(estimates.groups) < 2:
            return [pale_if_noise(result) if result.signed else with_weight_floor(result)]
        groups = {group_label(name): map_of(own) for name, own in estimates.groups.items()}
        top = max(result.negligible, *(own.largest for own in groups.values()))
        panels: list[b.Block] = [
            b.Section([replace(own, top=top)], name) for name, own in groups.items()
        ]
        if not (difference := estimates.difference):
            return [b.Panels(panels, 3)]
        first, second = map(group_label, estimates.groups)
        meaning = f"In the difference, each cell is the mean of {second} minus that of {first}."
        changes = map_of(difference).as_changes(meaning, group_ends(estimates))
        return [b.Panels(panels), b.Section([pale_if_noise(changes)], f"{second} − {first}")]

    def _link_table(self, maps: MeanMaps, medium: b.Medium, is_noise: bool) -> b.Block:
        """List the highest-ranked cells, with their standard errors."""
        result, estimates = maps
        sizes = np.where(maps.links, estimates.sizes, -1)
        best = np.argsort(-sizes, axis=None, kind="stable")[: self.top or LISTED]
        cells = [np.unravel_index(n, sizes.shape) for n in best if sizes.flat[n] >= 0]
        if not cells:
            return b.Paragraph("No word can attend to a word here.")
        queries, keys = (
            captions.labels(result, own, True) for own in (result.queries, result.keys)
        )
        links = [f"{queries[query]} → {keys[key]}" for _, query, key in cells]
        columns: list[b.Column] = [b.TextColumn("link", links, "<", "strong")]
        if len(result.maps) > 1:
            scopes = [captions.short_title(result, result.maps[cell[0]]) for cell in cells]
            columns.append(b.TextColumn("in", scopes, "<"))
        return b.Table(
            [*columns, *estimate_columns(estimates, cells, self.measure, medium, is_noise)]
        )


def _findings(estimates: Estimates, tested: Mask, signed: bool) -> Mask | None:
    """Test for significance. Weights are always above 0, so they are tested only between groups."""
    return estimates.significant(tested) if signed or len(estimates.groups) > 1 else None


def _is_noise(findings: Mask | None) -> bool:
    return findings is not None and not findings.any()


def _arrays(estimates: Estimates) -> dict[str, Any]:
    arrays: dict[str, Any] = {"mean": estimates.overall.mean, "error": estimates.overall.error}
    if groups := estimates.groups:
        arrays["groups"] = np.array(list(groups), str)
        arrays["group_means"] = np.stack([own.mean for own in groups.values()])
        arrays["group_errors"] = np.stack([own.error for own in groups.values()])
    if difference := estimates.difference:
        arrays |= {"difference": difference.mean, "difference_error": difference.error}
    return arrays
