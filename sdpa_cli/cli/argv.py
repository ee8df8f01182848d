"""The command line as the shell hands it over, made ready for Typer."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

_SHIELD = "\0"  # can't occur in an argument

_SEVERAL = {
    "model": "`sdpa diff` compares two models.",
    "pair": "For several, use `sdpa batch --set pair=COLUMN`.",
    "layer": "For several, write -l 0,2.",
    "head": "For several, write -H 0,2.",
}


def shielded(arguments: list[str]) -> list[str]:
    """Keep a text such as "-5 degrees outside" from being read as options."""
    return [_SHIELD + argument if _is_text(argument) else argument for argument in arguments]


def _is_text(argument: str) -> bool:
    if not re.match(r"(-|--[^=]*)\s|-[^-].*\s", argument):
        return False
    # A path with a space in it may follow its flag directly: -o"my file.json".
    is_output = re.fullmatch(r"-o\S.*\.[A-Za-z]{3,6}", argument)
    is_model = argument.startswith("-m") and os.path.isdir(argument[2:])
    return not (is_output or is_model)


def unshielded(value: Any) -> Any:
    if isinstance(value, list):
        return [unshielded(item) for item in value]
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value


def expanded(arguments: list[str]) -> list[str]:
    """Paths for patterns such as *.txt, which Windows leaves to the program."""
    paths = []
    for argument in arguments:
        is_pattern = not argument.startswith("-") and not os.path.exists(argument)
        paths += sorted(glob.glob(argument) if is_pattern else []) or [argument]
    return paths


def repeats(arguments: list[str], names: Mapping[str, str]) -> Iterator[str]:
    """A warning for each option that is given two values. `names` has the option of each flag."""
    given = defaultdict[str, list[tuple[str, str]]](list)
    rest = iter(arguments)
    for argument in rest:
        flag, equals, value = argument.partition("=")
        if flag in names:
            given[names[flag]].append((flag, value if equals else next(rest, "")))
    for name, uses in given.items():
        if len({value for _, value in uses}) > 1:
            flag, last = uses[-1]
            last = last.removesuffix(".")
            warning = f"{flag} is given more than once, and only the last counts: {last}."
            yield f"{warning} {_SEVERAL.get(name, '')}".strip()
