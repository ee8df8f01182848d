"""What the displays of all means share: columns of estimates, the texts, and the accuracy."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from sdpa_cli.formatting import (
    as_label,
    format_fixed,
    percent,
    plural,
    printable,
    shorten,
)
from sdpa_cli.records.means import (
    Accuracy,
    Mean,
)
from sdpa_cli.statistics import ALPHA, Estimate, Estimates, welch_test
from sdpa_cli.text.labels import unknown_labels_message
from sdpa_cli.types import blocks as b

INTERVAL = "95% interval"


def group_label(name: str) -> str:
    return as_label(name) if name.strip() else "(empty)"


def difference_name(groups: Sequence[str]) -> str:
    return " − ".join(map(group_label, reversed(groups)))


def texts_caption(record: Mean) -> str:
    """Such as "64 texts from jobs.csv"."""
    text = plural(record.texts, "text")
    if record.settings.get("only"):
        text += " that were answered wrongly (--only)"
    names = [printable(shorten(PurePath(file).name, 30)) for file in record.files]
    names = ["standard input" if name == "-" else name for name in names]
    if names[2:]:
        return f"{text} from {names[0]} and {len(names) - 1:,} other files"
    return f"{text} from {' and '.join(names)}" if names else text


def stack(estimates: Sequence[Estimate]) -> Estimate:
    """Single numbers as the rows of one table."""
    mean, error, _, margin, p_value = map(np.array, zip(*estimates, strict=True))
    return Estimate(mean, error, 0, margin, p_value)


def decimals_for(estimate: Estimate) -> int:
    """Enough for two digits of the largest mean."""
    largest = np.abs(estimate.mean).max() or 1
    return min(max(1 - math.floor(math.log10(largest)), 3 if largest < 1 else 2), 6)


def format_p(p_value: float) -> str:
    return "" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_interval(low: float, high: float, decimals: int, signed: bool) -> str:
    if math.isnan(low):
        return ""
    return " to ".join(format_fixed(end, decimals, plus=signed) for end in (low, high))


def estimate_columns(
    name: str, estimate: Estimate, signed: bool, min_scale: float = 0
) -> list[b.Column]:
    """The means with their bars, then their intervals, and if they are `signed`, their p-values."""
    decimals, margins = decimals_for(estimate), np.nan_to_num(estimate.margin)
    texts = [format_fixed(mean, decimals, plus=signed) for mean in estimate.mean]
    # An interval from two or three texts can be so wide that it would leave no room for the bars.
    largest = np.abs(estimate.mean).max()
    top = max(min((np.abs(estimate.mean) + margins).max(), 2 * largest), min_scale) or 1
    crosses_zero = signed and (estimate.mean - margins).min() < 0
    extent = b.Extent(float(top), "signed" if crosses_zero else "amount")
    bars = b.BarColumn(name, texts, estimate.mean.tolist(), extent)
    if np.isnan(estimate.margin).all():
        return [bars]
    intervals = [format_interval(low, high, decimals, signed) for low, high in estimate.interval]
    columns: list[b.Column] = [
        bars._replace(errors=margins.tolist()),
        b.TextColumn(INTERVAL, intervals),
    ]
    return (
        [*columns, b.TextColumn("p", list(map(format_p, estimate.p_value)))] if signed else columns
    )


def ranking_columns(
    estimates: Estimates, listed: Any, measure: str, signed: bool
) -> list[b.Column]:
    """The numbers of the `listed` heads or cells: each group's, and any difference."""
    if len(estimates.groups) < 2:
        return estimate_columns(f"mean {measure}", estimates.overall.take(listed), signed)
    groups = {name: own.take(listed) for name, own in estimates.groups.items()}
    decimals, columns = max(map(decimals_for, groups.values())), list[b.Column]()
    for name, own in groups.items():
        texts = [format_fixed(mean, decimals, plus=signed) for mean in own.mean]
        columns.append(b.TextColumn(group_label(name), texts))
    if estimates.difference:
        name = difference_name([*groups])
        columns += estimate_columns(name, estimates.difference.take(listed), signed=True)
    return columns


def two_way_table(
    estimates: Estimates, index: Any, values: Mapping[str, Sequence[str]], group: str
) -> b.Table:
    """One entry's mean for each value of two columns. `values` has the two of each group.

    If the second column has two values, their difference is added, and sorts the rows.
    """
    rows, columns = (sorted(set(own)) for own in zip(*values.values(), strict=True))
    cells = {tuple(values[name]): own.take(index) for name, own in estimates.groups.items()}
    decimals, differences = decimals_for(stack([*cells.values()])), {}
    if len(columns) == 2:
        for row in rows:
            if all((row, column) in cells for column in columns):
                differences[row] = welch_test(*(cells[row, column] for column in columns))
        rows.sort(key=lambda row: -differences[row].mean if row in differences else math.inf)

    labels = list(map(group_label, rows))
    table: list[b.Column] = [b.TextColumn(as_label(group.partition(",")[0]), labels)]
    for column in columns:
        found = (cells.get((row, column)) for row in rows)
        texts = [format_fixed(float(cell.mean), decimals) if cell else "" for cell in found]
        table.append(b.TextColumn(group_label(column), texts))
    if not differences:
        return b.Table(table)
    tests = stack([differences[row] for row in rows[: len(differences)]])
    for added in estimate_columns(difference_name(columns), tests, signed=True):
        table.append(added._replace(texts=[*added.texts, *[""] * (len(rows) - len(differences))]))
    return b.Table(table, np.flatnonzero(~(tests.p_value < ALPHA / len(differences))).tolist())


def grey_note(tests: int) -> str:
    """What grey means, where that many tests are corrected for."""
    corrected = f", corrected for {tests:,} tests" if tests > 1 else ""
    return f"Grey: chance could explain it (t-test at the {ALPHA:.0%} level{corrected})."


def accuracy_blocks(record: Accuracy, texts: int) -> list[b.Block]:
    unknown = record.unknown_labels or {}
    remarks = [unknown_labels_message(unknown)] if unknown else []
    if record.accuracy is None:
        return list(map(b.Paragraph, remarks))
    accuracy, total = record.accuracy, record.labelled or 0
    if unlabelled := texts - total - sum(unknown.values()):
        remarks.append(f"Not compared: {plural(unlabelled, 'text')} with no label.")
    wrong = total - round(accuracy * total)
    share = f"{accuracy:.0%}" if accuracy in (0, 1) else percent(accuracy)
    title = f"Accuracy: {share}. The answer is wrong in {wrong:,} of {plural(total, 'text')}."
    main: b.Block = b.Paragraph(title, "strong")
    if record.confusion:
        labels = [
            as_label(label) if label.strip() else "(blank)" for label in record.confusion["labels"]
        ]
        counts = record.confusion["counts"]
        extent = b.Extent(float(max(map(max, counts))), "amount")
        columns: list[b.Column] = [b.TextColumn("true ↓  answer →", labels, tone="strong")]
        for label, own in zip(labels, zip(*counts, strict=True), strict=True):
            columns.append(b.ShadedColumn(label, [f"{count:,}" for count in own], own, extent))
        main = b.Table(columns, title=title)
    return [b.Section([main, *map(b.Paragraph, remarks)])]
