"""Check what a caller passed, and sort it into the records of `settings`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import shorten

PathLike = str | os.PathLike[str]


def as_path(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A name or a path is wanted here, not {given!r}.")
    return os.fsdecode(given)


def as_text(given: object, method: str) -> str:
    if not isinstance(given, str):
        raise InputError(
            f"{method}() takes one string, not {type(given).__name__}. Call it for each text."
        )
    return given


def as_texts(given: object) -> list[str] | None:
    """The strings of a list, an array or a table's column. None for anything that isn't many."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return None
    if getattr(given, "ndim", 1) != 1:  # a DataFrame would give the names of its columns
        raise InputError('Give one column of texts, such as table["text"].')
    texts = list(given)
    for place, text in enumerate(texts):
        if isinstance(text, Mapping):
            raise InputError("Give a conversation to attention() as messages=.")
        if not isinstance(text, str):
            raise InputError(f"texts[{place}] is {shorten(repr(text))}, and not a string.")
    return [str(text) for text in texts]


def deal(options: dict[str, Any], *records: Any, without: tuple[str, ...] = ()) -> list[Any]:
    """Deal keywords out to the records that have such fields."""
    groups = [[field.name for field in fields(record)] for record in records]
    known = {name: None for group in groups for name in group if name not in without}
    for name in options:
        if name not in known:
            raise InputError(f"There is no option {name!r}. There are: {', '.join(known)}.")
    return [
        record(**{name: options[name] for name in group if name in options})
        for record, group in zip(records, groups, strict=True)
    ]
