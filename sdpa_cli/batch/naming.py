"""File names that are stable, sort in input order, and never collide.

01-notes-txt_3fa2c1_0000012_a-quick-brown-fox.png
│  │         │      │       └ the text's first words
│  │         │      └ its line; later sentences of one line add z002, z003…
│  │         └ a hash of the file's path and column
│  └ the file, below the path that was given
└ which of the given paths that was
"""

import hashlib
import os
from functools import lru_cache

from sdpa_cli.reading.corpus import Entry
from sdpa_cli.reading.paths import File, slug


@lru_cache(maxsize=16)
def origin(file: File) -> str:
    """The same for `notes.txt`, `./notes.txt` and its absolute path. Each column has its own."""
    try:
        path = os.path.relpath(file.path).replace(os.sep, "/")
    except ValueError:  # on another drive
        path = os.path.abspath(file.path)
    return f"{path}\0{file.column.casefold()}" if file.column else path


def name_of(text: Entry) -> str:
    file = text.file
    digest = hashlib.sha256(os.fsencode(origin(file))).hexdigest()[:6]
    # "z" sorts after the first text of the line, which has no such mark.
    place = _ordinal(text.line, 7) + (f"z{_ordinal(text.place, 3)}" if text.place > 1 else "")
    words = slug(text.text, 40) or "text"
    return f"{_ordinal(file.argument + 1, 2)}-{file.slug}_{digest}_{place}_{words}"


def identity(name: str) -> str:
    """The part of a name that stays when the same file is given in another way or order."""
    return name.partition("_")[2]


def _ordinal(number: int, digits: int) -> str:
    """Padded. A number with more digits gets a z for each, so that it still sorts last."""
    return "z" * (len(str(number)) - digits) + str(number).zfill(digits)
