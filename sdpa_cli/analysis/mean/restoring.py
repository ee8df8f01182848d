"""A mean that was saved, as the answer that it was."""

import json
from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.mean.average import Average, MeanHeads, MeanMaps
from sdpa_cli.analysis.mean.moments import Estimate, Estimates
from sdpa_cli.errors import Notice
from sdpa_cli.readers import saved
from sdpa_cli.types.maps import Other
from sdpa_cli.types.result import Record


def restored(record: Record, top: int | None) -> Average:
    json.dumps(record, allow_nan=False)  # so that it can be written again
    heads = maps = None
    if record.get("rows"):
        rows = sorted(record["rows"], key=lambda row: (row["layer"], row["head"]))
        pairs = [(int(row["layer"]), int(row["head"])) for row in rows]
        heads = MeanHeads(pairs, _estimates(record, rows))
    if record.get("maps") or not heads:
        means = [shown | {"weights": shown["mean"]} for shown in record["maps"]]
        result = saved.as_result(record | {"maps": means, "warnings": []})
        if "key_sides" in record:
            sides = saved.key_sides(record, result)
            result = replace(result, other=Other(result.model, result.revision, {}, sides))
        maps = MeanMaps(result, _estimates(record, means))
    settings = dict(record["settings"])
    if "models" in settings:
        settings["models"] = [str(model) for model in settings["models"]]
    return Average(
        question=str(record["mean_of"]),
        model=str(record["model"]),
        revision=record["revision"],
        settings=settings,
        group=record["group"] and str(record["group"]),
        by_head=heads,
        by_cell=maps,
        failed=int(record["failed"]),
        notices=[Notice("saved", str(warning)) for warning in record["warnings"]],
        top=top,
    )


def _estimates(record: Record, entries: list[Record]) -> Estimates:
    groups = {
        str(group["name"]): _estimate([entry["groups"][n] for entry in entries], group["texts"])
        for n, group in enumerate(record["groups"])
    }
    return Estimates(_estimate(entries, record["texts"]), groups)


def _estimate(entries: list[Record], texts: int) -> Estimate:
    mean = np.array([entry["mean"] for entry in entries], float)
    if not np.isfinite(mean).all():
        raise ValueError("a mean isn't a number")
    if texts == 1:
        return Estimate(mean, np.full(mean.shape, np.nan), 1)
    error = np.array([entry["error"] for entry in entries], float).reshape(mean.shape)
    if not np.isfinite(error).all():
        raise ValueError("an error isn't a number")
    return Estimate(mean, error, int(texts))
