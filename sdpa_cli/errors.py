"""The errors that a user can cause. Each message gives the cause and the way out."""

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
    """A base was given for a model that needs none."""


class OutputError(SdpaError):
    """The result can't be written where it was asked for."""


class ModelError(SdpaError):
    """The model can't be used."""

    exit_code = Exit.BAD_MODEL


class FetchError(ModelError):
    """The model isn't on this disk and the Hub didn't deliver it."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause = cause


class Notice(NamedTuple):
    """A warning that comes with an answer. Code knows it by its `code`, never by its wording."""

    code: str
    text: str
    general: bool = False  # it is about the model or the machine, so many texts need it only once


class Listener:
    """Is told what happens while the work goes on. This one keeps it all to itself."""

    def note(self, text: str) -> None:
        """Something was guessed, or will take a while."""

    def warn(self, text: str) -> None:
        """The work goes on, but may not be what was meant."""

    def error(self, text: str) -> None:
        """One text of many has failed."""

    @contextmanager
    def progress(
        self, label: str, total: Callable[[], int | None], unit: str = "texts"
    ) -> Iterator[Callable[[int], None]]:
        """Around long work. Gives the function to call with how much is done.

        `total` is called only if someone is watching, since counting can take time.
        """
        yield lambda done: None
