"""The questions that need no loaded model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from sdpa_cli.api.arguments import PathLike, as_path, deal
from sdpa_cli.api.result import Result
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.options import Level, ModelOptions, RenderOptions, Selection, View, check_option
from sdpa_cli.render.formats import needs_of
from sdpa_cli.types.result import AnalysisResult, Record

if TYPE_CHECKING:
    from sdpa_cli.analysis.mean.average import Average


def compute(*, formats: Sequence[str] = ("npz",), **options: Any) -> Result[AnalysisResult]:
    """The formula on matrices that are typed out or in files."""
    from sdpa_cli.analysis.explain import own_matrices
    from sdpa_cli.options import ComputeOptions

    exercise, render_options = deal(options, ComputeOptions, RenderOptions)
    return Result(
        own_matrices.compute(exercise, needs_of(formats, render_options), STDERR),
        render_options,
        STDERR,
    )


def reopen(
    path: PathLike,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    **options: Any,
) -> list[Result[AnalysisResult]]:
    """The results that a file holds."""
    from sdpa_cli.analysis.show import reopen as saved

    selection, render_options = deal(options | {"top": top or 1}, Selection, RenderOptions)
    wanted = saved.Redrawing(selection, view, level)
    answers = saved.reopen(as_path(path), labels, key_labels, wanted, top, STDERR)
    return [Result(answer, render_options, STDERR) for answer in answers]


def mean(
    records: PathLike | Iterable[Result[AnalysisResult] | Record],
    group: str | Iterable[object] | None = None,
    *,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    **options: Any,
) -> "Result[Average]":
    """The mean and standard error of many head rankings, or of maps of one shape.

    `records` is a file, a folder of `batch`, or results. `group` is a column that `batch` kept,
    or the name of each result's group.
    """
    from sdpa_cli.analysis.mean.gathering import average
    from sdpa_cli.analysis.show.reopen import Redrawing
    from sdpa_cli.readers.stored import read_records
    from sdpa_cli.readers.streams import display_name

    check_option("top", top, int | None)
    check_option("view", view, View | None)
    check_option("level", level, Level | None)
    selection, render_options = deal(options, Selection, RenderOptions)
    if isinstance(records, str | os.PathLike):
        path = os.path.expanduser(as_path(records))
        name, located = display_name(path), read_records(path, STDERR.note)
    else:
        name, located = "The list", _numbered(records)
    if group is not None and not isinstance(group, str):
        located, group = _in_groups(located, group), "group"
    answer = average(name, located, group, Redrawing(selection, view, level), top, STDERR)
    return Result(answer, render_options, STDERR)


def _numbered(results: object) -> Iterator[tuple[str, Record]]:
    if isinstance(results, Result | dict) or not isinstance(results, Iterable):
        raise InputError("mean() takes a path, or a list of results or of their records.")
    for number, result in enumerate(results):
        yield f"result {number}", result.to_dict() if isinstance(result, Result) else result


def _in_groups(
    located: Iterable[tuple[str, Record]], names: object
) -> Iterator[tuple[str, Record]]:
    advice = "group is a kept column, or a list with one name for each result."
    if not isinstance(names, Iterable):
        raise InputError(advice)
    missing: Any = object()
    for entry, name in zip_longest(located, names, fillvalue=missing):
        if entry is missing or name is missing:
            raise InputError(advice)
        where, record = entry
        if isinstance(record, dict) and "error" not in record:
            record = record | {"source": {"file": "", "line": 0, "columns": {"group": name}}}
        yield where, record


def catalogue(
    name: str | None = None,
    revision: str | None = None,
    *,
    tokenizer: str | None = None,
    base: str | None = None,
) -> Result[AnalysisResult]:
    """Facts about one model; with no name, about all that are known."""
    from sdpa_cli.analysis.catalogue import description, listing

    choice = ModelOptions(name, revision, tokenizer, base)
    answer = listing() if name is None else description(choice, STDERR)
    return Result(answer, RenderOptions(), STDERR)
