"""The questions that need no loaded model."""

from collections.abc import Sequence
from typing import Any

from sdpa_cli.api.arguments import PathLike, as_path, deal
from sdpa_cli.api.result import Result
from sdpa_cli.messages import STDERR
from sdpa_cli.records.answer import Answer
from sdpa_cli.render.formats import needs_of
from sdpa_cli.settings import Exercise, Level, Look, Selection, View


def compute(*, formats: Sequence[str] = ("npz",), **options: Any) -> Result[Answer]:
    """The formula on matrices that are typed out or in files."""
    from sdpa_cli.questions.explain import own_matrices

    exercise, look = deal(options, Exercise, Look)
    return Result(own_matrices.compute(exercise, needs_of(formats, look), STDERR), look, STDERR)


def reopen(
    path: PathLike,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
    **options: Any,
) -> list[Result[Answer]]:
    """The results that a file holds."""
    from sdpa_cli.questions.show import reopen as saved

    selection, look = deal(options, Selection, Look)
    answers = saved.reopen(as_path(path), labels, key_labels, selection, view, level, STDERR)
    return [Result(answer, look, STDERR) for answer in answers]


def catalogue(name: str | None = None, revision: str | None = None) -> Result[Answer]:
    """Facts about one model; with no name, about all that are known."""
    from sdpa_cli.questions.catalogue import description, listing

    answer = listing() if name is None else description(name, revision, STDERR)
    return Result(answer, Look(), STDERR)
