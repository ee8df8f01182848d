"""The errors that a user can cause. Each message gives the cause and the way out."""

from enum import IntEnum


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
