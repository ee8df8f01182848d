"""Means with standard errors, intervals and t-tests, overall and by group, and their JSON."""

from collections import defaultdict
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from sdpa_cli.errors import InputError
from sdpa_cli.types import Array, Mask
from sdpa_cli.types.result import Record, rounded

ALPHA = 0.05
ROUNDING = 1e-5  # a smaller mean may be floating-point error, however consistent it is


class Estimate(NamedTuple):
    """Arrays of one shape. With one text, all but the mean are NaN."""

    mean: Array
    error: Array  # the standard error: the standard deviation (ddof=1) / √texts
    texts: int
    margin: Array  # half the width of the 95% interval
    p_value: Array  # two-sided, against a true mean of 0

    @property
    def interval(self) -> Array:
        """[..., 2]"""
        return np.stack([self.mean - self.margin, self.mean + self.margin], axis=-1)

    def take(self, index: Any) -> "Estimate":
        mean, error, texts, margin, p_value = self
        return Estimate(mean[index], error[index], texts, margin[index], p_value[index])


def t_test(mean: Array, error: Array, texts: int, degrees: Array | int | None = None) -> Estimate:
    """Add Student's interval and p-value. The degrees of freedom default to texts − 1."""
    degrees = texts - 1 if degrees is None else degrees
    t = np.where(abs(mean) > ROUNDING, abs(mean), 0) / np.maximum(error, 1e-30)
    margin = error * stdtrit(degrees, 1 - ALPHA / 2)
    return Estimate(mean, error, texts, margin, 2 * stdtr(degrees, -t))


def welch_test(first: Estimate, second: Estimate) -> Estimate:
    """The second minus the first, as independent samples."""
    error = np.hypot(first.error, second.error)
    share = (first.error / np.maximum(error, 1e-30)) ** 2
    spread = share**2 / max(first.texts - 1, 1) + (1 - share) ** 2 / max(second.texts - 1, 1)
    return t_test(second.mean - first.mean, error, first.texts + second.texts, 1 / spread)


class Estimates(NamedTuple):
    """The estimate from all texts, and that from each group, in the order of their names."""

    overall: Estimate
    groups: dict[str, Estimate]
    difference: Estimate | None = None  # of two groups: the second minus the first
    is_paired: bool = False  # the difference is taken within pairs, which its `texts` counts

    @property
    def sizes(self) -> Array:
        """The key for ranking: the range of the groups' means, or else the absolute mean."""
        if self.difference or len(self.groups) < 2:
            return np.abs((self.difference or self.overall).mean)
        return np.asarray(np.ptp([group.mean for group in self.groups.values()], axis=0))

    def significant(self, tested: Mask) -> Mask:
        """Mark the entries in which groups differ, or without groups, the mean isn't 0.

        The level is ALPHA for all `tested` entries together, by Bonferroni's correction.
        """
        tests = [self.difference or self.overall]
        if len(self.groups) > 2:
            tests = [welch_test(*two) for two in combinations(self.groups.values(), 2)]
        level = ALPHA / max(int(tested.sum()) * len(tests), 1)
        found: Mask = np.any([test.p_value < level for test in tests], axis=0) & tested
        return found


class _Moments:
    """A running mean and variance by Welford's method, which is accurate even for a large mean."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, values: Array) -> None:
        self.count += 1
        step = values - self.mean
        self.mean = self.mean + step / self.count
        self._squares = self._squares + step * (values - self.mean)

    def estimate(self) -> Estimate:
        divisor = self.count * (self.count - 1) or np.nan
        return t_test(self.mean, np.sqrt(self._squares / divisor), self.count)


class GroupedMoments:
    def __init__(self) -> None:
        self._overall, self._groups = _Moments(), defaultdict[str, _Moments](_Moments)
        self._pairs = defaultdict[str, defaultdict[str, _Moments]](lambda: defaultdict(_Moments))

    def add(self, values: Array, group: str | None, pair: str | None = None) -> None:
        """`pair` is the text's cell in the column of --paired. An empty one matches no other."""
        values = values.astype(float)
        if not (np.abs(values) < 1e100).all():  # or its square would overflow
            raise ValueError("a number in it is NaN or far too large")
        self._overall.add(values)
        if group is not None:
            self._groups[group].add(values)
        if group is not None and pair is not None:
            self._pairs[pair.strip()][group].add(values)

    @property
    def count(self) -> int:
        return self._overall.count

    def _whole_pairs(self) -> dict[str, list[_Moments]]:
        return {
            name: [pair[group] for group in sorted(pair)]
            for name, pair in self._pairs.items()
            if name and len(pair) == 2
        }

    def pair_means(self) -> dict[str, list[Array]]:
        """For each pair, the mean of its texts in each group."""
        return {name: [side.mean for side in pair] for name, pair in self._whole_pairs().items()}

    def paired_texts(self) -> int:
        return sum(side.count for pair in self._whole_pairs().values() for side in pair)

    def estimates(self) -> Estimates:
        overall = self._overall.estimate()
        groups = {name: self._groups[name].estimate() for name in sorted(self._groups)}
        if not self._pairs:
            difference = welch_test(*groups.values()) if len(groups) == 2 else None
            return Estimates(overall, groups, difference)
        if len(groups) != 2:
            raise InputError(f"--paired compares two groups, and --group gives {len(groups):,}.")
        differences = _Moments()
        for first, second in self.pair_means().values():
            differences.add(second - first)
        if not differences.count:
            raise InputError("No value of the --paired column occurs in both groups. Name another.")
        return Estimates(overall, groups, differences.estimate(), is_paired=True)


def estimate_record(estimate: Estimate) -> Record:
    """The numbers of one head, word or map. Those that one text doesn't have are None."""
    if np.isnan(estimate.error).any():
        unknown = dict.fromkeys(("error", "interval", "p_value"))
        return {"mean": rounded(np.asarray(estimate.mean))} | unknown
    digits = np.vectorize(lambda p: float(f"{p:.6g}"))  # a p-value can be tiny
    return {
        "mean": rounded(np.asarray(estimate.mean)),
        "error": rounded(np.asarray(estimate.error)),
        "interval": rounded(estimate.interval),
        "p_value": digits(estimate.p_value).tolist(),
    }


def entry_record(estimates: Estimates, index: int) -> Record:
    """`estimate_record` of all texts, of each group and of their difference."""
    entry = estimate_record(estimates.overall.take(index))
    if estimates.groups:
        entry["groups"] = [
            {"name": name} | estimate_record(own.take(index))
            for name, own in estimates.groups.items()
        ]
    if estimates.difference:
        entry["difference"] = estimate_record(estimates.difference.take(index))
    return entry


def read_estimate(entries: list[Record], texts: int) -> Estimate:
    """Reverse `estimate_record`. Older records have no interval, which follows from the error."""
    mean = np.array([entry["mean"] for entry in entries], float)

    def column(name: str, *more: int) -> Array:
        unknown = np.full((*mean.shape[1:], *more), np.nan)
        cells = [unknown if entry[name] is None else entry[name] for entry in entries]
        return np.array(cells, float).reshape(*mean.shape, *more)

    error = column("error")
    if not np.isfinite(mean).all() or np.isinf(error).any():
        raise ValueError("a mean or an error isn't a number")
    if not entries or "interval" not in entries[0]:
        return t_test(mean, error, int(texts))
    margin = np.diff(column("interval", 2))[..., 0] / 2
    return Estimate(mean, error, int(texts), margin, column("p_value"))


def read_estimates(record: Record, entries: list[Record]) -> Estimates:
    """Reverse `entry_record`, for all heads or all maps."""
    groups = {
        str(group["name"]): read_estimate([one["groups"][n] for one in entries], group["texts"])
        for n, group in enumerate(record["groups"])
    }
    overall, pairs = read_estimate(entries, record["texts"]), record.get("pairs")
    if len(groups) != 2:
        return Estimates(overall, groups)
    differences = [entry["difference"] for entry in entries]
    if not pairs and "interval" not in differences[0]:
        return Estimates(overall, groups, welch_test(*groups.values()))
    difference = read_estimate(differences, pairs or record["texts"])
    return Estimates(overall, groups, difference, is_paired=bool(pairs))
