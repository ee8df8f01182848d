"""Names for rows or columns, typed or in a file."""

import ast
import json
import os
import re
from collections.abc import Callable

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural
from sdpa_cli.readers.lines import FENCE, LONGEST_TEXT, decode
from sdpa_cli.readers.streams import read_all

_LIST = re.compile(r"""\[(\s*"|\n|'.*',)""")  # as JSON has it, or as Python prints it
_FENCED = re.compile(rf"{FENCE}\w*\n(.*)\n{FENCE}", re.DOTALL)


def read_labels(
    given: str, count: int, option: str, shape: str, announce: Callable[[str], None]
) -> list[str]:
    """`count` labels. `shape` says, for the message, why there must be that many."""
    text = given
    if os.path.isfile(given):
        advice = f"{option} takes a file with one short label on each line."
        text = decode(given, read_all(given, lambda head: LONGEST_TEXT, advice), announce)
    readings = _readings(text.strip(), option)
    for labels in readings:
        if len(labels) == count:
            return labels
    raise InputError(
        f"{option} gives {plural(len(readings[0]), 'label')}, and {shape}. Give {count}."
    )


def _readings(text: str, option: str) -> list[list[str]]:
    """The lists that the text may mean, with the likeliest first."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if _LIST.match(text):
        return [_from_list(text, option)]
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    if len(lines) > 1:
        return [lines]
    if "," in text and " ," not in text:  # "a, b" is two labels, and "a , b" is three
        return [[label.strip() for label in text.split(",")], text.split()]
    return [text.split()]


def _from_list(text: str, option: str) -> list[str]:
    advice = 'Write it like ["the", "cat"], or put one label on each line.'
    try:
        labels = ast.literal_eval(text) if text.startswith("['") else json.loads(text)
    except (ValueError, TypeError, SyntaxError) as problem:
        raise InputError(f"{option} isn't a valid JSON list ({problem}). {advice}") from problem
    except (RecursionError, MemoryError) as problem:
        raise InputError(f"{option} is nested too deeply. {advice}") from problem
    if any(isinstance(label, list | dict) for label in labels):
        raise InputError(f"{option} has a list or an object where a label is wanted. {advice}")
    return [str(label) for label in labels]
