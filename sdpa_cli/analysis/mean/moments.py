"""Running means and variances, overall, by group and by pair."""

from collections import defaultdict

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.statistics import Estimate, Estimates, t_test, welch_test
from sdpa_cli.types import Array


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
