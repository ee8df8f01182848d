"""The JSON and CSV form of means with their intervals."""

import numpy as np

from sdpa_cli.records.json_form import Json, rounded
from sdpa_cli.statistics import Estimate, Estimates, t_test, welch_test
from sdpa_cli.types import Array


def estimate_record(estimate: Estimate) -> Json:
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


def entry_record(estimates: Estimates, index: int) -> Json:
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


def read_estimate(entries: list[Json], texts: int) -> Estimate:
    """Reverse `estimate_record`. Older records have no interval, which follows from the error."""
    mean = np.array([entry["mean"] for entry in entries], float)

    def column(name: str, *more: int) -> Array:
        unknown = np.full((*mean.shape[1:], *more), np.nan)
        cells = [unknown if entry[name] is None else entry[name] for entry in entries]
        return np.array(cells, float).reshape(*mean.shape, *more)

    error = column("error")
    if not np.isfinite(mean).all() or np.isinf(error).any():
        raise ValueError("a mean or an error isn't a number")
    if not entries or entries[0].get("interval") is None:
        return t_test(mean, error, int(texts))
    margin = np.diff(column("interval", 2))[..., 0] / 2
    return Estimate(mean, error, int(texts), margin, column("p_value"))


def read_estimates(record: Json, entries: list[Json]) -> Estimates:
    """Reverse `entry_record`, for all heads or all maps."""
    groups = {
        str(group["name"]): read_estimate([one["groups"][n] for one in entries], group["texts"])
        for n, group in enumerate(record["groups"])
    }
    overall, pairs = read_estimate(entries, record["texts"]), record.get("pairs")
    if len(groups) != 2:
        return Estimates(overall, groups)
    differences = [entry["difference"] for entry in entries]
    if not pairs and differences[0].get("interval") is None:
        return Estimates(overall, groups, welch_test(*groups.values()))
    difference = read_estimate(differences, pairs or record["texts"])
    return Estimates(overall, groups, difference, is_paired=bool(pairs))


def csv_numbers(entry: Json) -> Json:
    """The columns of CSV for the numbers of `estimate_record`."""
    low, high = entry.get("interval") or (None, None)
    numbers = {"mean": entry.get("mean"), "error": entry.get("error")}
    return numbers | {"interval_low": low, "interval_high": high, "p_value": entry.get("p_value")}
