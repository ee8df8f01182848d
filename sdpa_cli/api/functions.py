"""The functions of the API that need no loaded model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from sdpa_cli.api.arguments import PathLike, as_path, check_type, checked, collect
from sdpa_cli.api.result import Result
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.options import (
    ComputeOptions,
    Each,
    Indices,
    Level,
    ModelOptions,
    RenderOptions,
    Rows,
    Selection,
    Style,
    Theme,
    View,
)
from sdpa_cli.render.formats import output_needs
from sdpa_cli.types.result import AnalysisResult, Record


@checked(ignore="style top")
def compute(
    *,
    q: str | None = None,
    k: str | None = None,
    v: str | None = None,
    causal: bool = False,
    mask: str | None = None,
    scale: str | None = None,
    labels: str | None = None,
    key_labels: str | None = None,
    focus: str | None = None,
    why_scale: bool = False,
    all: bool = False,
    cmap: str | None = None,
    vmax: float | None = None,
    theme: Theme | None = None,
    title: str | None = None,
    dpi: int = 144,
    no_notes: bool = False,
    formats: Sequence[str] = ("npz",),
) -> Result[AnalysisResult]:
    """Work through the attention formula on given matrices, as `sdpa compute` does.

    Each matrix is typed out, as in "1 0; 0 1", or is the name of a file. K defaults to Q, V to K,
    and `scale` to 1/√dₖ. `mask` has 1 where a query may see a key. For arrays, use
    `scaled_dot_product_attention`.
    """
    keywords = locals()
    from sdpa_cli.analysis.compute import compute as compute_formula

    render_options = collect(RenderOptions, keywords)
    needs = output_needs(formats, render_options)
    result = compute_formula(collect(ComputeOptions, keywords), needs, STDERR)
    return Result(result, render_options, STDERR)


@checked(ignore="special")
def reopen(
    path: PathLike,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    *,
    layer: Indices = "all",
    head: Indices = "all",
    each: Each | None = None,
    focus: str | None = None,
    rows: Rows | None = None,
    style: Style = "heatmap",
    cmap: str | None = None,
    vmax: float | None = None,
    theme: Theme | None = None,
    title: str | None = None,
    dpi: int = 144,
    no_notes: bool = False,
    all: bool = False,
) -> list[Result[AnalysisResult]]:
    """Open the saved results in a file, or a plain array, as `sdpa render` does.

    `labels` and `key_labels` name the rows and columns of a plain array. `view` and `level` default
    to what was saved. The other keywords are those of `Model.attention`.
    """
    keywords = locals()
    from sdpa_cli.analysis import saved

    check_type("view", view, View | None)  # `checked` leaves out positional arguments
    check_type("level", level, Level | None)
    check_type("top", top, int | None)
    render_options = collect(RenderOptions, keywords | {"top": top or 1})
    selection = Selection(layer, head, each, focus=focus, rows=rows)
    map_options = saved.MapOptions(selection, view, level)
    results = saved.reopen(
        os.path.expanduser(as_path(path)), labels, key_labels, map_options, top, STDERR
    )
    return [Result(result, render_options, STDERR) for result in results]


@checked(ignore="special")
def mean(
    records: PathLike | Iterable[Result[AnalysisResult] | Record],
    group: str | Iterable[object] | None = None,
    *,
    paired: str | None = None,
    answer: str | None = None,
    min_count: int | None = None,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    layer: Indices = "all",
    head: Indices = "all",
    each: Each | None = None,
    focus: str | None = None,
    rows: Rows | None = None,
    style: Style = "heatmap",
    cmap: str | None = None,
    vmax: float | None = None,
    theme: Theme | None = None,
    title: str | None = None,
    dpi: int = 144,
    no_notes: bool = False,
    all: bool = False,
) -> Result[Any]:
    """Average heads, words, scores or maps of one shape, as `sdpa render --mean` does.

    The result has the mean and its standard error, for each group.

    Args:
        records: A file of saved results, a folder written by `sdpa batch`, or a list of results.
        group: A column that `batch` kept, or a list with the name of each result's group.
            Two columns, as in "job,pronoun", give a two-way table.
        paired: With two groups, take their difference within each value of this column.
        answer, min_count: For words: the label that effects are signed toward, and how often a
            word must occur. Default: twice.
        view, level: Default to what was saved.
        top: How many rows to list.

    The other keywords are those of `Model.attention`.
    """
    keywords = locals()
    from sdpa_cli.analysis.mean import MeanOptions, average
    from sdpa_cli.analysis.saved import MapOptions
    from sdpa_cli.readers.lines import display_name
    from sdpa_cli.readers.saved import read_records

    render_options = collect(RenderOptions, keywords | {"top": 1})
    selection = Selection(layer, head, each, focus=focus, rows=rows)
    if isinstance(records, str | os.PathLike):
        path = os.path.expanduser(as_path(records))
        name, located = display_name(path), read_records(path, STDERR.note)
    else:
        name, located = "The list", _number_records(records)
    if group is not None and not isinstance(group, str):
        located, group = _add_group_column(located, group), "group"
    options = MeanOptions(group, paired, answer, min_count, top)
    result = average(name, located, options, MapOptions(selection, view, level), STDERR)
    return Result(result, render_options, STDERR)


def _number_records(results: object) -> Iterator[tuple[str, Record]]:
    """Yield each result's position, for messages, and its record."""
    if isinstance(results, Result | dict) or not isinstance(results, Iterable):
        raise InputError("mean() takes a path, or a list of results or of their records.")
    for number, result in enumerate(results):
        yield f"result {number}", result.to_dict() if isinstance(result, Result) else result


def _add_group_column(
    located: Iterable[tuple[str, Record]], names: object
) -> Iterator[tuple[str, Record]]:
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
) -> Result[AnalysisResult]:
    """Describe one model, or with no name list the known ones, as `sdpa models` does."""
    from sdpa_cli.analysis.model_info import describe_model, list_models

    options = ModelOptions(name, revision, tokenizer, base)
    result = list_models() if name is None else describe_model(options, STDERR)
    return Result(result, RenderOptions(), STDERR)
