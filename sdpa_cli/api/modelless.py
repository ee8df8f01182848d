"""The questions that need no loaded model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from sdpa_cli.api.arguments import PathLike, as_path, deal
from sdpa_cli.api.result import Result
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.records.answer import Answer, Record
from sdpa_cli.render.formats import needs_of
from sdpa_cli.settings import Level, Look, ModelChoice, Selection, View, check_option

if TYPE_CHECKING:
    from sdpa_cli.questions.mean.average import Average


def compute(*, formats: Sequence[str] = ("npz",), **options: Any) -> Result[Answer]:
    """The formula on matrices that are typed out or in files."""
    from sdpa_cli.inquiries import Exercise
    from sdpa_cli.questions.explain import own_matrices

    exercise, look = deal(options, Exercise, Look)
    return Result(own_matrices.compute(exercise, needs_of(formats, look), STDERR), look, STDERR)


def reopen(
    path: PathLike,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    **options: Any,
) -> list[Result[Answer]]:
    """The results that a file holds."""
    from sdpa_cli.questions.show import reopen as saved

    selection, look = deal(options | {"top": top or 1}, Selection, Look)
    wanted = saved.Redrawing(selection, view, level)
    answers = saved.reopen(as_path(path), labels, key_labels, wanted, top, STDERR)
    return [Result(answer, look, STDERR) for answer in answers]


def mean(
    records: PathLike | Iterable[Result[Answer] | Record],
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
    from sdpa_cli.questions.mean.gathering import average
    from sdpa_cli.questions.show.reopen import Redrawing
    from sdpa_cli.reading.stored import read_records
    from sdpa_cli.reading.streams import display_name

    check_option("top", top, int | None)
    check_option("view", view, View | None)
    check_option("level", level, Level | None)
    selection, look = deal(options, Selection, Look)
    if isinstance(records, str | os.PathLike):
        path = os.path.expanduser(as_path(records))
        name, located = display_name(path), read_records(path, STDERR.note)
    else:
        name, located = "The list", _numbered(records)
    if group is not None and not isinstance(group, str):
        located, group = _in_groups(located, group), "group"
    answer = average(name, located, group, Redrawing(selection, view, level), top, STDERR)
    return Result(answer, look, STDERR)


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
) -> Result[Answer]:
    """Facts about one model; with no name, about all that are known."""
    from sdpa_cli.questions.catalogue import description, listing

    choice = ModelChoice(name, revision, tokenizer, base)
    answer = listing() if name is None else description(choice, STDERR)
    return Result(answer, Look(), STDERR)
