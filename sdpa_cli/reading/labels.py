"""Names for rows or columns, typed or in a file."""

import json
import os
from collections.abc import Callable

from sdpa_cli.errors import InputError
from sdpa_cli.printable import plural
from sdpa_cli.reading.lines import read_text


def read_labels(
    given: str, count: int, option: str, shape: str, announce: Callable[[str], None]
) -> list[str]:
    """`count` labels. `shape` says, for the message, why there must be that many."""
    text = read_text(given, None, announce) if os.path.isfile(given) else given.strip()
    lines = [line for line in text.split("\n") if line.strip()]
    if text.startswith(('["', "[\n")):
        try:
            readings = [[str(label) for label in json.loads(text)]]
        except ValueError as problem:
            raise InputError(f"{option} isn't a valid JSON list ({problem}).") from problem
    elif lines[1:]:
        readings = [lines]
    else:  # "a, b" is two labels, and "a , b" is three
        at_commas = [label.strip() for label in text.split(",")]
        commas_first = "," in text and " ," not in text
        readings = [at_commas, text.split()] if commas_first else [text.split()]
    for labels in readings:
        if len(labels) == count:
            return labels
    raise InputError(
        f"{option} gives {plural(len(readings[0]), 'label')}, and {shape}. Give {count}."
    )
