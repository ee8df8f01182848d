"""File names that are stable, sort in input order, and never collide.

01-notes-txt_3fa2c1_0000012_a-quick-brown-fox.png
│  │         │      │       └ the text's first words
│  │         │      └ its line; later sentences of one line add z002, z003…
│  │         └ a hash of the file's path
│  └ the file, below the path that was given
└ which of the given paths that was
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from sdpa_cli.reading.corpus import File, Text, slug


@lru_cache(maxsize=16)
def origin(file: File) -> str:
    """The same for `notes.txt`, `./notes.txt` and its absolute path."""
    try:
        return os.path.relpath(file.path).replace(os.sep, "/")
    except ValueError:  # on another drive
        return os.path.abspath(file.path)


def named(texts: Iterable[Text]) -> Iterator[tuple[Text, str]]:
    for file, own in groupby(texts, lambda text: text.file):
        digest = hashlib.sha256(os.fsencode(origin(file))).hexdigest()[:6]
        start = f"{_ordinal(file.argument + 1, 2)}-{file.slug}_{digest}"
        for line, on_line in groupby(own, lambda text: text.line):
            for index, text in enumerate(on_line):
                # "z" sorts after the first text of the line, which has no such mark.
                place = _ordinal(line, 7) + (f"z{_ordinal(index + 1, 3)}" if index else "")
                yield text, f"{start}_{place}_{slug(text.text, 40) or 'text'}"


def _ordinal(number: int, digits: int) -> str:
    """Padded. A number with more digits gets a z for each, so that it still sorts last."""
    return "z" * (len(str(number)) - digits) + str(number).zfill(digits)
