"""Keep users' text as text: nothing in it may steer a terminal or break a figure."""

import re

# Controls, the marks that reorder or break a line, lone surrogates, and XML's two non-characters.
_UNSAFE = (
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)
_SIGNS = {"\n": "↵", "\r": "↵", "\t": "⇥"}


def code_point(character: str) -> str:
    return f"U+{ord(character):04X}"


def printable(text: str) -> str:
    """`text` on one line, with a visible sign for each character that isn't safe to print."""
    if text.isprintable():  # most often, and then the pattern needn't even be compiled
        return text
    return re.sub(_UNSAFE, lambda found: _SIGNS.get(found[0], f"‹{code_point(found[0])}›"), text)


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def on_a_line(text: str, length: int) -> str:
    """A user's text as it appears in a heading, with each run of white space as one space."""
    return printable(shorten(" ".join(text.split()), length))


def as_label(text: str) -> str:
    """A user's word as it appears beside a row or a column."""
    return printable(shorten(text, 24))


def quote(text: str) -> str:
    """A user's text as it appears inside a message."""
    return f'"{printable(shorten(text))}"'


def model_name(model: str) -> str:
    return "textbook (untrained)" if model == "textbook" else printable(model)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def file_size(size: float) -> str:
    for unit, step in (("GB", 1e9), ("MB", 1e6)):
        if size >= step:
            return f"{size / step:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"
