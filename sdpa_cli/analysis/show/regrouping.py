"""Saved maps with other rows and columns: longer units, one part's rows, or one row."""

from dataclasses import replace

import numpy as np

from sdpa_cli.engine.grouping import Grouping, by_level
from sdpa_cli.engine.narrowing import narrowed, rows_in
from sdpa_cli.engine.pooling import rescaled
from sdpa_cli.errors import InputError
from sdpa_cli.options import Level, Rows
from sdpa_cli.types import Axis, Map, MapSet, Tokens


def at_level(name: str, result: MapSet, level: Level) -> MapSet:
    if level == result.level:
        return result
    if result.other:
        raise InputError(f"{name} is a difference. Run `sdpa diff` again with --level {level}.")
    if not any(result.keys.spans):
        raise InputError(f"{name} has no text, so its {level}s are unknown. Leave out --level.")
    if result.level != "token" or result.focus is not None:
        held = "one row" if result.focus is not None else f"{result.level}s"
        raise InputError(
            f"{name} holds {held}, from which {level}s can't be had. "
            f"Save it with --level {level}, or with --level token and no --focus."
        )
    queries, keys = (_grouped(result, axis, level) for axis in (result.queries, result.keys))
    counts = _counts(name, result)
    part = None if result.attention == "cross" else result.rows
    return replace(
        result,
        level=level,
        queries=queries.axis,
        keys=keys.axis,
        maps=[_pooled(shown, counts, queries.starts, keys.starts) for shown in result.maps],
        query_tokens=np.add.reduceat(counts, queries.starts).tolist(),
        places=rows_in(keys.axis, part) if part else None,
        detail=None,
    )


def with_rows(name: str, result: MapSet, rows: Rows | None, focus: str | None) -> MapSet:
    fewer = narrowed(result, rows, focus)
    if result.focus is not None or fewer.places is None:
        return fewer
    wanted = set(fewer.places)
    kept = [row for row in range(len(result.queries)) if result.places_of(row)[0] in wanted]
    maps = [_rows_of(shown, kept) for shown in result.maps]
    if fewer.is_phrase:
        counts = [_counts(name, result)[row] for row in kept]
        maps = [_pooled(shown, counts, [0], list(range(len(result.keys)))) for shown in maps]
    return replace(fewer, maps=maps, detail=None if rows or fewer.is_phrase else fewer.detail)


def _counts(name: str, result: MapSet) -> list[int]:
    """The tokens of each row, by which rows are averaged."""
    if result.level == "token" and not result.query_tokens:
        return [1] * len(result.queries)
    if not result.query_tokens or result.lacks_kept:
        raise InputError(
            f"{name} doesn't say how many tokens each row has, so rows can't be joined. "
            "Save it again."
        )
    return result.query_tokens


def _grouped(result: MapSet, axis: Axis, level: Level) -> Grouping:
    """The axis has all that is needed of its tokens."""
    ids = [0] * len(axis)
    return by_level(result.strings, Tokens(ids, ids, axis.parts, axis.spans, axis.labels), level)


def _rows_of(shown: Map, rows: list[int]) -> Map:
    masked = None if shown.masked is None else shown.masked[rows]
    return replace(
        shown,
        weights=shown.weights[rows],
        masked=masked if masked is not None and masked.any() else None,
        kept=None if shown.kept is None else shown.kept[rows],
    )


def _pooled(shown: Map, counts: list[int], rows: list[int], columns: list[int]) -> Map:
    """Runs that start at these rows are averaged, and those at these columns summed."""
    sizes = np.array(counts, shown.weights.dtype)[:, None]
    weights = np.add.reduceat(shown.unscaled().weights * sizes, rows) / np.add.reduceat(sizes, rows)
    masked = shown.masked
    if masked is not None:
        masked = np.logical_and.reduceat(np.logical_and.reduceat(masked, rows), columns, axis=1)
    pooled = replace(
        shown,
        weights=np.add.reduceat(weights, columns, axis=1),
        masked=masked if masked is not None and masked.any() else None,
        kept=None,
    )
    return pooled if shown.kept is None else rescaled(pooled)
