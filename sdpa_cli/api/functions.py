"""The functions of the API that need no loaded model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from sdpa_cli.api.arguments import as_path, takes
from sdpa_cli.api.result import Result
from sdpa_cli.describe import document
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.options import (
    ComputeOptions,
    MeanOptions,
    ModelOptions,
    RenderOptions,
    Selection,
    StepOptions,
)
from sdpa_cli.options.base import non_defaults
from sdpa_cli.options.calls import ComputeCall, MeanCall, ReopenCall
from sdpa_cli.records import Json, Record
from sdpa_cli.render.formats import output_needs


@takes(ComputeCall)
def compute(call: ComputeCall) -> Result[Record]:
    """Work through the attention formula on given matrices, as `sdpa compute` does.

    For arrays, use `scaled_dot_product_attention`.
    """
    from sdpa_cli.analysis.compute import compute as compute_formula

    render_options = call.subset(RenderOptions)
    needs = output_needs(call.formats, render_options)
    record = compute_formula(call.subset(ComputeOptions), needs, STDERR)
    return Result(record.with_steps(call.given(StepOptions)), render_options, STDERR)


@takes(ReopenCall)
def reopen(call: ReopenCall) -> list[Result[Record]]:
    """Open the saved results in a file, or a plain array, as `sdpa render` does."""
    from sdpa_cli.analysis import saved
    from sdpa_cli.readers.lines import display_name
    from sdpa_cli.readers.saved import report_damage

    path = os.path.expanduser(as_path(call.path))
    render_options = replace(call.subset(RenderOptions), top=call.top or 1)
    map_options = saved.MapOptions(call.subset(Selection), call.view, call.level)
    records = saved.reopen(path, call.labels, call.key_labels, map_options, call.top, STDERR)
    with report_damage(display_name(path)):  # some damage only shows in describing a record
        for record in records:
            document(record, "terminal")
    steps = non_defaults(call.subset(StepOptions))
    return [Result(record.with_steps(steps), render_options, STDERR) for record in records]


@takes(MeanCall)
def mean(call: MeanCall) -> Result[Any]:
    """Average heads, words, scores or maps of one shape, as `sdpa render --mean` does.

    `records` is a file of saved results, a folder written by `sdpa batch`, or a list of results.
    `group` may also be a list with the name of each result's group. The result has the mean, its
    interval and its p-value, for each group.
    """
    from sdpa_cli.analysis.mean import average
    from sdpa_cli.analysis.saved import MapOptions
    from sdpa_cli.readers.lines import display_name
    from sdpa_cli.readers.saved import read_records

    records, group = call.records, call.group
    if isinstance(records, str | os.PathLike):
        path = os.path.expanduser(as_path(records))
        name, located = display_name(path), read_records(path, STDERR.note)
    else:
        name, located = "The list", _number_records(records)
    if group is not None and not isinstance(group, str):
        located, group = _add_group_column(located, group), "group"
    map_options = MapOptions(call.subset(Selection), call.view, call.level)
    record = average(name, located, group, call.subset(MeanOptions), map_options, STDERR)
    return Result(record, call.subset(RenderOptions), STDERR)


def _number_records(results: object) -> Iterator[tuple[str, Json]]:
    """Yield each result's position, for messages, and its record."""
    if isinstance(results, Result | dict) or not isinstance(results, Iterable):
        raise InputError("mean() takes a path, or a list of results or of their records.")
    for number, result in enumerate(results):
        yield f"result {number}", result.to_dict() if isinstance(result, Result) else result


def _add_group_column(
    located: Iterable[tuple[str, Json]], names: object
) -> Iterator[tuple[str, Json]]:
    """Give each record its name from `names`, as if `batch` had kept a column called group."""
    advice = "group is a kept column, or a list with one name for each result."
    if not isinstance(names, Iterable):
        raise InputError(advice)
    missing: Any = object()
    for entry, name in zip_longest(located, names, fillvalue=missing):
        if entry is missing or name is missing:
            raise InputError(advice)
        where, record = entry
        if isinstance(record, dict) and "error" not in record:
            source = record.get("source") or {"file": "", "line": 0}
            columns = source.get("columns", {}) | {"group": name}
            record = record | {"source": source | {"columns": columns}}
        yield where, record


def catalogue(
    name: str | None = None,
    revision: str | None = None,
    *,
    tokenizer: str | None = None,
    base: str | None = None,
) -> Result[Record]:
    """Describe one model, or with no name list the known ones, as `sdpa models` does."""
    from sdpa_cli.analysis.model_info import describe_model, list_models

    options = ModelOptions(model=name, revision=revision, tokenizer=tokenizer, base=base)
    result = list_models() if name is None else describe_model(options, STDERR)
    return Result(result, RenderOptions(), STDERR)
