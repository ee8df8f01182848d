"""Check what a caller passed, and sort it into the records of `settings`."""

import os
from dataclasses import fields
from typing import Any

from sdpa_cli.errors import InputError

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
