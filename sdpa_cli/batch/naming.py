"""File names that are stable, sort in input order, and never collide.

01-notes-txt_3fa2c1_0000012_a-quick-brown-fox.png
│  │         │      │       └ the text's first words
│  │         │      └ its position: the line, and z002, z003… for later sentences of that line
│  │         └ the tag of its origin
│  └ the file, below the path that was given
└ which of the given paths that was
"""

import hashlib
import os

from sdpa_cli.readers.corpus import Entry
from sdpa_cli.readers.paths import File, slug

WHOLE_FILE = "0000000"  # the position of a failure that is no one text's


def tag_of(label: str) -> str:
    return hashlib.sha256(os.fsencode(label)).hexdigest()[:6]


def opening_of(file: File, label: str) -> str:
    """The part of a name that all texts of a file share."""
    return f"{_ordinal(file.argument + 1, 2)}-{file.slug}_{tag_of(label)}_"


def ending_of(text: Entry) -> str:
    return f"{position_of(text)}_{slug(text.text, 40) or 'text'}"


def position_of(text: Entry) -> str:
    # "z" sorts after the first text of the line, which has no such mark.
    return _ordinal(text.line, 7) + (f"z{_ordinal(text.place, 3)}" if text.place > 1 else "")


def tag_in(name: str) -> str:
    return name.split("_")[1]


def position_in(name: str) -> str:
    return name.split("_")[2]


def spare_name(name: str, text_digest: str) -> str:
    """For a text whose name another has: one on the same line, with the same first words."""
    return f"{name}--{text_digest[:12]}"


def _ordinal(number: int, digits: int) -> str:
    """Padded. A number with more digits gets a z for each, so that it still sorts last."""
    return "z" * (len(str(number)) - digits) + str(number).zfill(digits)
