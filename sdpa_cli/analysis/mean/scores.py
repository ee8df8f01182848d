"""`render --mean` of `predict`: the mean score, and the accuracy."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from sdpa_cli.analysis.accuracy import accuracy_blocks
from sdpa_cli.analysis.mean.columns import (
    decimals_for,
    difference_name,
    estimate_columns,
    grey_note,
    group_label,
    stack,
    texts_caption,
    two_way_table,
)
from sdpa_cli.analysis.mean.estimates import ALPHA, Estimates, read_estimates
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import as_label, format_fixed, model_name, plural, printable
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Arrays, Record, read_notices


def csv_numbers(entry: Record) -> Record:
    """The columns of CSV for the numbers of `estimate_record`."""
    low, high = entry.get("interval") or (None, None)
    numbers = {"mean": entry.get("mean"), "error": entry.get("error")}
    return numbers | {"interval_low": low, "interval_high": high, "p_value": entry.get("p_value")}


class AnswerMean(AnalysisResult):
    """It is built from its record, whether live or saved."""

    def __init__(self, record: Record, notices: Sequence[Notice], top: int | None = None) -> None:
        self._record, self.notices, self.top = record, notices, top
        self.model, self.texts = str(record["model"]), int(record["texts"])
        self.failed = int(record["failed"])
        self.accuracy: float | None = record.get("accuracy")
        self.confusion: Record | None = record.get("confusion")

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> Self:
        return cls(record, read_notices(record))

    def with_top(self, top: int) -> Self:
        return type(self)(self._record, self.notices, top)

    def record(self, top: int) -> Record:
        return self._record | {"warnings": self.warnings}

    def mean_settings(self) -> Record:
        raise InputError("It is a mean already. Leave out --mean to draw it.")


class ScoreMean(AnswerMean):
    """The `mean` of the texts' scores, its `interval` and `p_value`, and the `share` above 0."""

    def __init__(self, record: Record, notices: Sequence[Notice], top: int | None = None) -> None:
        super().__init__(record, notices, top)
        self.mean, self.error, self.share = (record[key] for key in ("mean", "error", "share"))
        self.interval, self.p_value = record.get("interval"), record.get("p_value")
        self._estimates = None if self.mean is None else read_estimates(record, [record])
        self.groups = {group["name"]: group for group in record["groups"]}
        self.difference: Record | None = record.get("difference")

    @property
    def labels(self) -> list[str]:
        return list(self.groups) or ["all"]

    def as_array(self) -> Array:
        return np.array([group["mean"] for group in self.groups.values()] or [self.mean], float)

    def table(self) -> list[Record]:
        series = [("all", self._record), *(("group", group) for group in self.groups.values())]
        series += [("difference", self.difference)] if self.difference else []
        return [
            {"of": kind, "group": own.get("name", ""), "texts": own.get("texts")}
            | csv_numbers(own)
            | {key: own.get(key) for key in ("share", "accuracy")}
            | {"model": model_name(self.model)}
            for kind, own in series
        ]

    def describe(self, medium: b.Medium) -> b.Document:
        blocks, notes, lead = accuracy_blocks(self._record), [], []
        values = {name: one["values"] for name, one in self.groups.items() if "values" in one}
        estimates = self._estimates
        if estimates and values:
            table = two_way_table(estimates, 0, values, self._record["group"])
            blocks.append(table)
            notes += [grey_note(len(table.columns[0].texts))] if table.faint else []
        elif estimates or self.groups:
            table = self._groups_table()
            if estimates and "pair_means" in self._record:
                blocks.append(self._pairs_plot(estimates))
            blocks.append(table)
            notes += [grey_note(1)] if table.faint else []
            lead += (
                [b.Paragraph(self._comparison(estimates))]
                if estimates and estimates.difference
                else []
            )
        title = self._measure() if estimates else "How often is the model right?"
        subject = f"{model_name(self.model)} · {texts_caption(self._record)}"
        return b.Document(title, blocks, subject, lead, notes, self.notices)

    def _measure(self) -> str:
        settings = self._record["settings"]
        names = {option: printable(name) for option, name in settings.get("names", {}).items()}
        if settings["task"] == "likelihood":
            versus = f", minus that of {names['versus']}" if settings["versus"] else ""
            return f"The text's log-probability{versus}"
        if settings["task"] == "similarity":
            return "The similarity"
        if "answer" not in names or settings["task"] == "score":
            return "The model's score"
        versus = f" against {names['versus']}" if settings["versus"] else ""
        return f"The log-odds of {names['answer']}{versus}"

    def _groups_table(self) -> b.Table:
        """A row for each group, and one for their difference or else for all texts."""
        rows, estimates = [*self.groups.values()], self._estimates
        names, counts = list(map(group_label, self.groups)), [f"{r['texts']:,}" for r in rows]
        if estimates and estimates.difference:
            names.append(difference_name([*self.groups]))
            counts.append(plural(estimates.difference.texts, "pair") * estimates.is_paired)
            rows.append({})
        else:
            names, counts, rows = (
                [*names, "all"],
                [*counts, f"{self.texts:,}"],
                [*rows, self._record],
            )

        def shares(heading: str, key: str) -> b.TextColumn:
            return b.TextColumn(heading, [f"{row[key]:.1%}" if key in row else "" for row in rows])

        columns: list[b.Column] = [
            b.TextColumn(as_label(self._record["group"] or ""), names),
            b.TextColumn("texts", counts, tone="faint"),
        ]
        grey = []
        if estimates:
            listed = [*estimates.groups.values(), estimates.difference or estimates.overall]
            estimate = stack([own.take(0) for own in listed])
            mean, *others = estimate_columns("mean", estimate, signed=True)
            columns += [b.TextColumn(mean.name, mean.texts, tone="strong"), *others]
            columns.append(shares("above 0", "share"))
            grey = np.flatnonzero(~(estimate.p_value < ALPHA)).tolist()
        if self.groups and "accuracy" in self._record:
            columns.append(shares("accuracy", "accuracy"))
        return b.Table(columns, grey)

    def _pairs_plot(self, estimates: Estimates) -> b.PairedDots:
        assert estimates.difference
        difference = estimates.difference.take(0)
        first, second = map(group_label, self.groups)
        return b.PairedDots(
            (first, second),
            np.array([*self._record["pair_means"].values()], float).reshape(-1, 2),
            self._measure(),
            float(difference.margin),
            is_significant=bool(difference.p_value < ALPHA),
        )

    def _comparison(self, estimates: Estimates) -> str:
        assert estimates.difference
        difference = estimates.difference.take(0)
        first, second = map(group_label, self.groups)
        if not difference.p_value < ALPHA:
            return f"These texts show no difference between {first} and {second}."
        gap = format_fixed(abs(float(difference.mean)), decimals_for(difference))
        direction = "higher" if difference.mean > 0 else "lower"
        return f"It is {gap} {direction} for {second} than for {first}."
