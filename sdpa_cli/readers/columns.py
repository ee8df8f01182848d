"""The columns that are wanted of a table, and the rows that its reader gives."""

from collections.abc import Sequence
from typing import NamedTuple

from sdpa_cli.formatting import quote
from sdpa_cli.readers.conversations import CONVERSATION_KEYS

HEADER_WITHIN = 12  # lines: a title or notes may come before the header

Positions = list[int | None]
"""The index of each wanted column in a row, or None for an optional one that is absent."""


class Column(NamedTuple):
    """A column to read."""

    names: Sequence[str]  # the first of these that the table has; "2" may mean the second column
    required: bool = True
    or_only: bool = False  # if it has none of them, take the one column that is left over


class Row(NamedTuple):
    line: int
    cells: list[str]  # one for each wanted column, or none if the row couldn't be read
    problem: str | None = None
    columns: Sequence[str] = ()  # their names as the file spells them, or else their numbers


class MissingColumn(Exception):
    """A table lacks a required column. The caller, who knows the option, words the message."""

    def __init__(self, names: Sequence[str], hint: str = "") -> None:
        self.names, self.hint = names, hint


def text_column(given: str | None, or_only: bool = False) -> Column:
    if given:
        return Column([given])
    return Column(["text", "sentence", *CONVERSATION_KEYS], or_only=or_only)


def quote_names(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:30])) + (" …" if len(names) > 30 else "")


def find_name(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    """The index in `names` of the first wanted name: as typed if possible, else in any case."""
    for name in wanted:
        if name in names:
            return names.index(name)
    folded = [name.strip().casefold() for name in names]
    for name in wanted:
        if name.strip().casefold() in folded:
            return folded.index(name.strip().casefold())
    return None


def find_columns(
    names: Sequence[str], wanted: Sequence[Column], allow_only: bool = False
) -> Positions | None:
    """The positions of the wanted columns, or None if a required one is missing."""
    positions = [find_name(names, column.names) for column in wanted]
    if positions[0] is None and wanted[0].or_only and allow_only:
        rest = [index for index, name in enumerate(names) if name and index not in positions]
        positions[0] = rest[0] if len(rest) == 1 else None
    pairs = zip(positions, wanted, strict=True)
    return None if any(at is None and column.required for at, column in pairs) else positions


def select(cells: Sequence[str], positions: Positions) -> list[str]:
    return ["" if at is None or at >= len(cells) else cells[at] for at in positions]
