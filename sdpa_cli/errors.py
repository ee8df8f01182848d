"""Exit codes, the errors that a user can cause, and the interface for warnings and progress.

Each error's message gives the cause and what to do about it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple


class Exit(IntEnum):
    DONE = 0
    SOME_FAILED = 1
    BAD_INPUT = 2
    BAD_MODEL = 3
    FAULT = 70  # a bug in sdpa itself
    INTERRUPTED = 130


class SdpaError(Exception):
    """The base of every error that a user can cause."""

    exit_code = Exit.BAD_INPUT


class InputError(SdpaError):
    """A text, an option or an input file is wrong."""


class NoAdapterError(InputError):
    """--base was given for a model that isn't a LoRA adapter."""


class OutputError(SdpaError):
    """The result can't be written where it was asked for."""


class ModelError(SdpaError):
    """The model can't be used."""

    exit_code = Exit.BAD_MODEL


class FetchError(ModelError):
    """The model isn't cached, and downloading it from the Hub failed."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause = cause


class Notice(NamedTuple):
    """A warning attached to a result. Match it by `code`, since its wording may change."""

    code: str
    text: str
    general: bool = False  # about the model or the machine, so a batch prints it only once


class Listener:
    """Receives notes, warnings and progress during a run. This base class ignores them."""

    def note(self, text: str) -> None:
        """Report a guess, or a step that will take a while."""

    def warn(self, text: str) -> None:
        """Report that the result may not be what the user meant."""

    def error(self, text: str) -> None:
        """Report that one text of many has failed."""

    @contextmanager
    def progress(
        self, label: str, total: Callable[[], int | None], unit: str = "texts"
    ) -> Iterator[Callable[[int], None]]:
        """Track long work. Yields a function to call with the amount done so far.

        `total` is called only if a bar is shown, since counting can take time.
        """
        yield lambda done: None
