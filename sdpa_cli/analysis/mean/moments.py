"""Means and standard errors of arrays that arrive one at a time."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sdpa_cli.types import Array

FEW_TEXTS = 30  # with fewer, a standard error is rough


class Estimate(NamedTuple):
    mean: Array
    error: Array  # the standard deviation (ddof=1) over √texts. NaN for one text
    texts: int


class Estimates(NamedTuple):
    """Of all texts, and of each group, in the order of their names."""

    overall: Estimate
    groups: dict[str, Estimate]

    @property
    def difference(self) -> Estimate | None:
        """Of two groups, the second less the first. They count as independent samples."""
        if len(self.groups) != 2:
            return None
        first, second = self.groups.values()
        error = np.hypot(first.error, second.error)
        return Estimate(second.mean - first.mean, error, self.overall.texts)

    @property
    def sizes(self) -> Array:
        """What is ranked by: how far the groups lie apart, or else how far the mean is from 0."""
        if len(self.groups) < 2:
            return np.abs(self.overall.mean)
        return np.asarray(np.ptp([group.mean for group in self.groups.values()], axis=0))


class _Running:
    """Welford's method, which loses no digits where the mean is large beside the spread."""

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
        pairs = self._count * (self._count - 1) or np.nan
        return Estimate(self._mean, np.sqrt(self._squares / pairs), self._count)


class Moments:
    def __init__(self) -> None:
        self._overall, self._groups = _Running(), defaultdict[str, _Running](_Running)

    def add(self, values: Array, group: str | None) -> None:
        exact = values.astype(float)
        if not (np.abs(exact) < 1e100).all():  # or its square would overflow
            raise ValueError("a number in it is NaN or far too large")
        self._overall.add(exact)
        if group is not None:
            self._groups[group].add(exact)

    def estimates(self) -> Estimates:
        groups = {name: self._groups[name].estimate() for name in sorted(self._groups)}
        return Estimates(self._overall.estimate(), groups)
