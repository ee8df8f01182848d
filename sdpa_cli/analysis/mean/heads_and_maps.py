"""The result of `render --mean`: means with standard errors, for heads or for the cells of maps."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sdpa_cli import commands
from sdpa_cli.analysis.mean.columns import (
    difference_name,
    grey_note,
    group_label,
    ranking_columns,
    texts_caption,
    two_way_table,
)
from sdpa_cli.analysis.mean.estimates import (
    Estimate,
    Estimates,
    entry_record,
    estimate_record,
    read_estimates,
)
from sdpa_cli.analysis.mean.scores import csv_numbers
from sdpa_cli.analysis.show import with_weight_floor
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import (
    as_label,
    format_fixed,
    model_name,
    one_line,
    plural,
    printable,
    ranges,
)
from sdpa_cli.options import MAP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet, Mask, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, map_header, read_maps
from sdpa_cli.types.result import AnalysisResult, Arrays, Record, read_notices

LISTED = 10
MIN_GAP = 0.01  # between the scores of two texts, for an effect to be given as a share of it
_HEADER = (
    *("schema", "model", "revision", "mean_of", "settings", "texts", "failed", "files", "group"),
    *("score", "against_score"),
)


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
        def arrange(own: Estimate) -> Estimate:
            mean, error, margin, p_value = map(
                self.grid, (own.mean, own.error, own.margin, own.p_value)
            )
            return Estimate(mean, error, own.texts, margin, p_value)

        overall, groups, difference, is_paired = self.estimates
        grids = {name: arrange(own) for name, own in groups.items()}
        return Estimates(arrange(overall), grids, difference and arrange(difference), is_paired)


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
    """`mean`, `error` and `p_value` are [layers, heads], or for maps [maps, queries, keys].

    `groups` and `difference` hold the same for groups. For `diff`, all of these are of the heads.
    """

    formats = MAP_FORMATS

    header: Record  # the keys of the record that say what was averaged
    by_head: MeanHeads | None
    by_cell: MeanMaps | None
    notices: list[Notice]
    top: int | None = None  # how many rows a table lists
    group_values: dict[str, list[str]] = field(default_factory=dict)  # for --group a,b

    def __post_init__(self) -> None:
        self.model, self.settings = str(self.header["model"]), dict(self.header["settings"])
        self.failed, self.group = int(self.header["failed"]), self.header["group"]
        self._gap = self.header.get("score", 0) - self.header.get("against_score", 0)
        if self.by_cell:
            result, self._estimates = self.by_cell
            self.queries, self.keys = result.queries.labels, result.keys.labels
        if self.by_head:
            self.layers, self.heads = self.by_head.layers, self.by_head.heads
            self._estimates = self.by_head.as_grids()
        self.mean, self.error, self.texts, _, self.p_value = self._estimates.overall
        self.interval = self._estimates.overall.interval
        self.groups, self.difference = self._estimates.groups, self._estimates.difference
        averaged = commands.result_class(
            next(iter(commands.BY_NAME[self.header["mean_of"]].results))
        )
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
            header={key: record[key] for key in _HEADER if key in record},
            by_head=heads,
            by_cell=maps,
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
            self._keys_of(pairs[index])
            | entry_record(estimates, index)
            | self._share_of_gap(estimates.overall.mean[index])
            for index in self.by_head.ranked()
        ]

    def _share_of_gap(self, effect: float) -> Record:
        is_wide = abs(self._gap) >= MIN_GAP
        return {"share_of_gap": round(float(effect) / self._gap, 6)} if is_wide else {}

    @property
    def _unit(self) -> str:
        """What `by_head` has a number for: a head, an MLP, or a word's position at a layer."""
        return captions.component_noun(self.settings.get("by"))

    def _keys_of(self, pair: tuple[int, int]) -> Record:
        second = {"head": "head", "position": "index"}.get(self._unit)
        return {"layer": pair[0]} | ({second: pair[1]} if second else {})

    def _name_of(self, pair: tuple[int, int]) -> str:
        if self.settings.get("together"):
            return one_line(str(self.settings.get("members", "all chosen")), 24)
        names = {"MLP": str(pair[0]), "position": f"@{pair[1]} at layer {pair[0]}"}
        return names.get(self._unit, captions.head_name(*pair))

    def for_output(self, needs: OutputNeeds) -> "Average":
        if self.by_cell:
            result, copies = self.by_cell.result, 1 + len(self.groups)
            needs.check(len(result.maps) * copies, len(result.queries), len(result.keys))
        return self

    def record(self, top: int) -> Record:
        record = dict(self.header)
        if self.by_cell:
            record = axes_record(self.by_cell.result) | record
            if other := self.by_cell.result.other:
                record["key_sides"] = other.key_sides
        record |= {
            "measure": self.measure,
            "groups": [
                {"name": name, "texts": own.texts}
                | ({"values": self.group_values[name]} if self.group_values else {})
                for name, own in self.groups.items()
            ],
        }
        if self.difference and self._estimates.is_paired:
            record["pairs"] = self.difference.texts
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
            | csv_numbers(estimate_record(own.take(index)))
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
        group = printable(self.group or "")
        table = two_way_table(estimates, cell, self.group_values, group)
        notes = [printable(self.caption.meaning)] if self.by_head else []
        if count > 1:
            notes.append(
                f"Of {count:,}, this is the one whose groups differ most, so its differences are "
                "overstated. -H names a head."
            )
        notes += [grey_note(len(table.columns[0].texts))] if table.faint else []
        title = f"The {self.measure} of {name}, by {group.replace(',', ' and ')}"
        return b.Document(title, [table], self._subject(), [], notes, self.notices)

    def describe(self, medium: b.Medium) -> b.Document:
        if self.group_values:
            return self._describe_two_way()
        blocks = self._map_blocks(self.by_cell) if self.by_cell else []
        notes = []
        if self.by_head:
            unit, tested = self._unit, np.ones(len(self.by_head.pairs), bool)
            found = _findings(self.by_head.estimates, tested, signed=bool(self.caption.ends))
            blocks += self._head_blocks(self.by_head, medium, found)
            notes.append(
                f"{printable(self.caption.meaning)} {captions.HEAD_NAMES * (unit == 'head')}"
            )
        else:
            assert self.by_cell
            unit, tested = "link", self.by_cell.links
            found = _findings(self.by_cell.estimates, tested, self.by_cell.result.signed)
            blocks.append(self._link_table(self.by_cell, found))

        count, lead = int(tested.sum()), self._both_scores()
        if (
            found is not None
            and not np.isnan((self.difference or self._estimates.overall).error).all()
        ):
            lead.insert(0, b.Paragraph(self._conclusion(found, count, unit)))
            notes.append(grey_note(count))
        if self.difference and self._estimates.is_paired:
            pairs = plural(self.difference.texts, "pair")
            notes.append(f"The difference is taken within each of {pairs}.")
        elif self.difference:
            notes.append("The groups count as independent. For matched texts, add --paired.")
        if count > (self.top or LISTED):
            notes.append(
                f"The largest of {plural(count, unit)} are overstated, since they were chosen on "
                "these same texts."
            )
        title = f"{self.caption.title}?"
        if len(self.groups) > 1:
            title = f"Which {unit}s differ most by {as_label(self.group or '')}?"
        return b.Document(title, blocks, self._subject(), lead, notes, self.notices)

    def _both_scores(self) -> list[b.Paragraph]:
        if "against_score" not in self.header:
            return []
        own, other = (format_fixed(self.header[key], 2) for key in ("score", "against_score"))
        gap = format_fixed(self._gap, 2)
        return [
            b.Paragraph(f"The mean score is {own}, and {other} on the other texts: a gap of {gap}.")
        ]

    def _conclusion(self, significant: Mask, count: int, unit: str) -> str:
        found = int(significant.sum())
        what = "between the groups" if len(self.groups) > 1 else "from 0"
        if count == 1:
            more = "more" if found else "no more"
            return f"The {self.measure} differs {what} by {more} than chance would explain."
        names = ""
        if found and self.by_head:
            heads = [self.by_head.pairs[i] for i in self.by_head.ranked() if significant[i]]
            names = ": " + ", ".join(map(self._name_of, heads[:LISTED]))
            names += " and others" if found > LISTED else ""
        subject = f"{found:,} of {plural(count, unit)}" if found else f"No {unit}"
        verb = "differ" if found > 1 else "differs"
        return f"{subject} {verb} {what} by more than chance would explain{names}."

    def _subject(self) -> str:
        models = dict.fromkeys(map(str, self.settings.get("models") or [self.model]))
        parts = [" → ".join(map(model_name, models))]
        if self.by_cell and len(models) == 1:
            parts = [captions.result_title(self.by_cell.result)]
        parts.append(texts_caption(self.header))
        for name, own in () if self.group_values else self.groups.items():
            parts.append(f"{group_label(name)}: {own.texts:,}")
        return " · ".join(parts)

    def _head_blocks(self, heads: MeanHeads, medium: b.Medium, found: Mask | None) -> list[b.Block]:
        """`found` marks the significant heads, if there is anything to test."""
        estimates, listed = heads.estimates, heads.ranked()[: self.top or LISTED]
        names = [self._name_of(heads.pairs[index]) for index in listed]
        columns = [
            b.TextColumn(
                self._unit + "s" * bool(self.settings.get("together")), names, tone="strong"
            ),
            *ranking_columns(estimates, listed, self.measure, signed=bool(self.caption.ends)),
        ]
        if abs(self._gap) >= MIN_GAP and len(self.groups) < 2:
            shares = 100 * estimates.overall.mean[listed] / self._gap
            columns.append(b.TextColumn("of gap", [f"{format_fixed(n, 0)}%" for n in shares]))
        grey = [] if found is None else np.flatnonzero(~found[listed]).tolist()
        table = b.Table(columns, grey)
        if not heads.fills_grid or self._unit == "MLP":
            return [table]

        numbers, measure, ends = estimates.overall.mean, f"mean {self.measure}", self.caption.ends
        if difference := estimates.difference:
            numbers, measure, ends = difference.mean, "difference", _group_ends(estimates)
        elif len(estimates.groups) > 2:
            numbers, measure, ends = estimates.sizes, "highest group minus lowest", None
        extent = b.Extent(max(float(np.abs(numbers).max()), 0.01), "signed" if ends else "amount")
        grid = b.HeadGrid(
            heads.grid(numbers),
            heads.layers,
            heads.heads,
            extent,
            measure,
            marked=[heads.pairs[index] for index in listed if found is None or found[index]],
            ends=ends or ("", ""),
            columns=[f"@{index}" for index in heads.heads] if self._unit == "position" else (),
            unshaded=None if found is None else heads.grid(found.astype(float)) == 0,
        )
        if medium == "terminal":
            return [grid._replace(title=measure.capitalize()), table]
        return [grid, table] if len(estimates.groups) > 1 else [b.Panels([grid, table])]

    def _map_blocks(self, maps: MeanMaps) -> list[b.Block]:
        result, estimates = maps
        if result.other:
            result = result.as_changes("Each cell is the mean change, second minus first.")

        def map_of(estimate: Estimate, tests: Estimates | None = None) -> MapSet:
            """With `tests`, only the significant cells are shaded."""
            found = tests and tests.significant(maps.links)
            own = [
                replace(
                    one, weights=estimate.mean[n], unshaded=None if found is None else ~found[n]
                )
                for n, one in enumerate(result.maps)
            ]
            return replace(result, maps=own)

        def mean_of(estimate: Estimate) -> MapSet:
            return map_of(estimate, Estimates(estimate, {}) if result.signed else None)

        if len(estimates.groups) < 2:
            mean = mean_of(estimates.overall)
            return [
                mean.with_scale_floor(mean.negligible) if mean.signed else with_weight_floor(mean)
            ]
        groups = {group_label(name): mean_of(own) for name, own in estimates.groups.items()}
        top = max(result.negligible, *(own.largest for own in groups.values()))
        panels: list[b.Block] = [
            b.Section([replace(own, top=top)], name) for name, own in groups.items()
        ]
        if not estimates.difference:
            return [b.Panels(panels, 3)]
        first, second = groups
        meaning = f"In the difference, each cell is the mean of {second} minus that of {first}."
        changes = map_of(estimates.difference, estimates).as_changes(
            meaning, _group_ends(estimates)
        )
        changes = changes.with_scale_floor(changes.negligible)
        return [b.Panels(panels), b.Section([changes], difference_name([*estimates.groups]))]

    def _link_table(self, maps: MeanMaps, found: Mask | None) -> b.Block:
        """List the highest-ranked cells."""
        result, estimates = maps
        sizes = np.where(maps.links, estimates.sizes, -1)
        best = np.argsort(-sizes, axis=None, kind="stable")[: self.top or LISTED]
        cells = np.unravel_index(best[sizes.flat[best] >= 0], sizes.shape)
        if not cells[0].size:
            return b.Paragraph("No word can attend to a word here.")
        queries, keys = (
            captions.labels(result, own, True) for own in (result.queries, result.keys)
        )
        links = [f"{queries[query]} → {keys[key]}" for query, key in zip(*cells[1:], strict=True)]
        columns: list[b.Column] = [b.TextColumn("link", links, "<", "strong")]
        if len(result.maps) > 1:
            scopes = [captions.short_title(result, result.maps[index]) for index in cells[0]]
            columns.append(b.TextColumn("in", scopes, "<"))
        columns += ranking_columns(estimates, cells, self.measure, result.signed)
        return b.Table(columns, [] if found is None else np.flatnonzero(~found[cells]).tolist())


def _findings(estimates: Estimates, tested: Mask, signed: bool) -> Mask | None:
    """Test for significance. Weights are always above 0, so they are tested only between groups."""
    return estimates.significant(tested) if signed or len(estimates.groups) > 1 else None


def _group_ends(estimates: Estimates) -> tuple[str, str]:
    first, second = map(group_label, estimates.groups)
    return f"higher in {first}", f"higher in {second}"


def _arrays(estimates: Estimates) -> dict[str, Any]:
    names = "mean", "error", "interval", "p_value"
    arrays = {name: getattr(estimates.overall, name) for name in names}
    if groups := estimates.groups:
        arrays["groups"] = np.array(list(groups), str)
        for name in names:
            arrays[f"group_{name}s"] = np.stack([getattr(own, name) for own in groups.values()])
    if difference := estimates.difference:
        arrays["difference"] = difference.mean
        arrays |= {f"difference_{name}": getattr(difference, name) for name in names[1:]}
    return arrays
