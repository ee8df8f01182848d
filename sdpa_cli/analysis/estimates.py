"""Means with standard errors, overall and by group: their arithmetic, JSON and table columns."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import as_label, format_fixed
from sdpa_cli.types import Array, Mask
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, rounded

MAX_BAR_GROUPS = 3  # with more groups, their numbers get no bars
ALPHA = 0.05  # the chance of any false finding, among all heads or cells together
ROUNDING = 1e-5  # a smaller difference may be floating-point error, however consistent it is


class Estimate(NamedTuple):
    mean: Array
    error: Array  # the standard error: the standard deviation (ddof=1) / √texts. NaN for one text
    texts: int


class Estimates(NamedTuple):
    """The estimate from all texts, and that from each group, in the order of their names."""

    overall: Estimate
    groups: dict[str, Estimate]
    paired: Estimate | None = None  # of the differences within pairs; its `texts` counts pairs

    @property
    def difference(self) -> Estimate | None:
        """For two groups, the second minus the first: within pairs, or as independent samples."""
        if self.paired or len(self.groups) != 2:
            return self.paired
        first, second = self.groups.values()
        error = np.hypot(first.error, second.error)
        return Estimate(second.mean - first.mean, error, self.overall.texts)

    @property
    def sizes(self) -> Array:
        """The key for ranking: the range of the groups' means, or else the absolute mean."""
        if self.paired or len(self.groups) < 2:
            return np.abs((self.paired or self.overall).mean)
        return np.asarray(np.ptp([group.mean for group in self.groups.values()], axis=0))

    def significant(self, tested: Mask) -> Mask | None:
        """Mark the entries in which two groups differ, or without groups, the mean isn't 0.

        This is Welch's or the paired t-test, with a Bonferroni correction. Each t becomes a normal
        deviate by z² ≈ (df − ½) ln(1 + t²/df). Returns None if a sample has only one text.
        """
        samples = [self.paired or self.overall]
        if len(self.groups) > 1 and not self.paired:
            samples = list(self.groups.values())
        if min(sample.texts for sample in samples) < 2 or not tested.any():
            return None
        zero = Estimate(np.zeros(()), np.zeros(()), 2)
        pairs = list(combinations(samples, 2)) or [(zero, samples[0])]
        critical = NormalDist().inv_cdf(1 - ALPHA / 2 / (int(tested.sum()) * len(pairs)))
        significant = np.zeros(tested.shape, bool)
        for first, second in pairs:
            gap = np.abs(second.mean - first.mean)
            variance = np.maximum(first.error**2 + second.error**2, 1e-30)
            share = first.error**2 / variance
            df = 1 / (share**2 / (first.texts - 1) + (1 - share) ** 2 / (second.texts - 1))
            z_squared = (df - 0.5) * np.log1p(gap**2 / variance / df)
            significant |= (z_squared > critical**2) & (gap > ROUNDING)
        return significant & tested


class _Moments:
    """A running mean and variance by Welford's method, which is accurate even for a large mean."""

    def __init__(self) -> None:
        self._count = 0
        self._mean: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, values: Array) -> None:
        self._count += 1
        step = values - self._mean
        self._mean = self._mean + step / self._count
        self._squares = self._squares + step * (values - self._mean)

    def estimate(self) -> Estimate:
        divisor = self._count * (self._count - 1) or np.nan
        return Estimate(self._mean, np.sqrt(self._squares / divisor), self._count)


class GroupedMoments:
    def __init__(self) -> None:
        self._overall, self._groups = _Moments(), defaultdict[str, _Moments](_Moments)
        self._pairs = defaultdict[str, defaultdict[str, _Moments]](lambda: defaultdict(_Moments))

    def add(self, values: Array, group: str | None, pair: str | None = None) -> None:
        values = values.astype(float)
        if not (np.abs(values) < 1e100).all():  # or its square would overflow
            raise ValueError("a number in it is NaN or far too large")
        self._overall.add(values)
        if group is not None:
            self._groups[group].add(values)
        if group is not None and pair is not None:
            self._pairs[pair][group].add(values)

    def estimates(self) -> Estimates:
        groups = {name: self._groups[name].estimate() for name in sorted(self._groups)}
        if not self._pairs:
            return Estimates(self._overall.estimate(), groups)
        if len(groups) != 2:
            raise InputError(f"--paired compares two groups, and --group gives {len(groups):,}.")
        differences = _Moments()
        for pair in self._pairs.values():
            if len(pair) == 2:
                first, second = (pair[name].estimate().mean for name in groups)
                differences.add(second - first)
        if not (paired := differences.estimate()).texts:
            raise InputError("No value of the --paired column occurs in both groups. Name another.")
        return Estimates(self._overall.estimate(), groups, paired)


def group_label(name: str) -> str:
    return as_label(name) if name.strip() else "(empty)"


def group_ends(estimates: Estimates) -> tuple[str, str]:
    first, second = map(group_label, estimates.groups)
    return f"higher in {first}", f"higher in {second}"


def estimate_columns(
    estimates: Estimates, listed: list[Any], measure: str, medium: b.Medium, is_noise: bool
) -> list[b.Column]:
    """Return the number columns. The groups share one scale, and their difference has its own."""
    groups, difference = estimates.groups, estimates.difference
    if len(groups) < 2:
        decimals = decimals_for(estimates.overall, listed)
        column = bars(f"mean {measure}", estimates.overall, listed, decimals)
        return [column._replace(quiet=is_noise)]
    decimals = max(decimals_for(own, listed) for own in (*groups.values(), difference) if own)
    series = [bars(group_label(name), own, listed, decimals) for name, own in groups.items()]
    is_signed = any(column.extent.kind == "signed" for column in series)
    shared = b.Extent(max(c.extent.top for c in series), "signed" if is_signed else "amount")
    columns: list[b.Column] = [
        b.TextColumn(column.name, column.texts)
        if medium == "terminal" or len(series) > MAX_BAR_GROUPS
        else column._replace(extent=shared, quiet=bool(difference))
        for column in series
    ]
    if difference:
        name = " − ".join(map(group_label, reversed(groups)))
        column = bars(name, difference, listed, decimals, signed=True)
        columns.append(column._replace(quiet=is_noise))
    return columns


def two_way_table(
    estimates: Estimates, index: Any, values: Mapping[str, Sequence[str]], group: str
) -> b.Table:
    """One entry's mean for each value of two columns. `values` has the two of each group.

    If the second column has two values, their difference is added, and sorts the rows.
    """
    rows, columns = (sorted(set(own)) for own in zip(*values.values(), strict=True))
    means, errors = np.full((2, len(rows), len(columns)), np.nan)
    for name, (row, column) in values.items():
        cell, found = (rows.index(row), columns.index(column)), estimates.groups[name]
        means[cell], errors[cell] = found.mean[index], found.error[index]
    order = list(range(len(rows)))
    if len(columns) == 2:
        order.sort(key=lambda row: -np.nan_to_num(means[row, 1] - means[row, 0]))
    decimals = 3 if np.nanmax(abs(means)) < 1 else 2

    def column_of(name: str, mean: Array, error: Array, signed: bool = False) -> b.BarColumn:
        column = bars(name, Estimate(np.nan_to_num(mean), error, 0), order, decimals, signed)
        texts = [
            "" if np.isnan(mean[n]) else text for n, text in zip(order, column.texts, strict=True)
        ]
        return column._replace(texts=texts)

    labels = [group_label(rows[row]) for row in order]
    table: list[b.Column] = [b.TextColumn(as_label(group.partition(",")[0]), labels, tone="strong")]
    extent = b.Extent(
        float(np.nanmax(abs(means))) or 1, "signed" if np.nanmin(means) < 0 else "amount"
    )
    for n, name in enumerate(columns):
        own = column_of(group_label(name), means[:, n], errors[:, n], extent.kind == "signed")
        table.append(b.ShadedColumn(own.name, own.texts, own.values, extent))
    if len(columns) == 2:
        name = " − ".join(map(group_label, reversed(columns)))
        table.append(column_of(name, means[:, 1] - means[:, 0], np.hypot(*errors.T), signed=True))
    return b.Table(table)


def _take(estimate: Estimate, listed: list[Any]) -> tuple[Array, Array]:
    means, errors = (np.array([own[index] for index in listed]) for own in estimate[:2])
    return means, errors


def decimals_for(estimate: Estimate, listed: list[Any]) -> int:
    """Return enough for two digits of the largest mean, and one more if an error would be 0."""
    means, errors = _take(estimate, listed)
    largest = np.abs(means).max() or 1
    decimals = max(1 - math.floor(math.log10(largest)), 3 if largest < 1 else 2)
    return min(decimals + bool((errors < 0.5 / 10**decimals).any()), 6)


def bars(
    name: str, estimate: Estimate, listed: list[Any], decimals: int, signed: bool = False
) -> b.BarColumn:
    means, errors = _take(estimate, listed)
    has_errors, whiskers = not np.isnan(errors).all(), np.nan_to_num(errors)
    signed = signed or bool(estimate.mean.min() < 0)
    texts = [format_fixed(mean, decimals, plus=signed) for mean in means]
    if has_errors:
        texts = [
            text if np.isnan(error) else f"{text} ± {error:.{decimals}f}"
            for text, error in zip(texts, errors, strict=True)
        ]
    crosses_zero = signed and (means - whiskers).min() < 0
    top = float((np.abs(means) + whiskers).max()) or 1
    extent = b.Extent(top, "signed" if crosses_zero else "amount")
    column = b.BarColumn(name, texts, means.tolist(), extent)
    return column._replace(errors=whiskers.tolist()) if has_errors else column


def to_json(numbers: Any) -> Any:
    """Round numbers for JSON, where an unknown standard error is None."""
    return None if np.isnan(numbers).any() else rounded(np.asarray(numbers))


def entry_record(estimates: Estimates, index: int) -> Record:
    """Return the JSON numbers of one head or one map."""

    def pair(own: Estimate) -> Record:
        return {"mean": to_json(own.mean[index]), "error": to_json(own.error[index])}

    entry = pair(estimates.overall)
    if estimates.groups:
        entry["groups"] = [{"name": name, **pair(own)} for name, own in estimates.groups.items()]
    if difference := estimates.difference:
        entry["difference"] = pair(difference)
    return entry


def read_estimates(record: Record, entries: list[Record]) -> Estimates:
    """Reverse `entry_record`, for all heads or all maps."""

    def read(pairs: list[Record], texts: int) -> Estimate:
        mean = np.array([pair["mean"] for pair in pairs], float)
        error = np.full(mean.shape, np.nan)
        if texts != 1:
            error = np.array([pair["error"] for pair in pairs], float).reshape(mean.shape)
        if not np.isfinite(mean if texts == 1 else mean + error).all():
            raise ValueError("a mean or an error isn't a number")
        return Estimate(mean, error, int(texts))

    groups = {
        str(group["name"]): read([entry["groups"][index] for entry in entries], group["texts"])
        for index, group in enumerate(record["groups"])
    }
    paired = None
    if pairs := record.get("pairs"):
        paired = read([entry["difference"] for entry in entries], pairs)
    return Estimates(read(entries, record["texts"]), groups, paired)
