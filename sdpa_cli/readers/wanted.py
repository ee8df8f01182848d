"""What is asked of a table, and what its readers give back."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sdpa_cli.formatting import quote

HEADER_WITHIN = 12  # lines; a title or notes may come before the first that names the columns

Places = list[int | None]
"""Where each wanted column is in a row; None for an optional one that is absent."""


class WantedColumn(NamedTuple):
    names: Sequence[str]  # the first of these that the table has; "2" may be the second column
    required: bool = True
    or_only: bool = False  # a table's only column will do, whatever it is called
    or_rest: bool = False  # so will the only one that the other wanted columns leave


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # the wanted ones, untouched; empty where an optional column is absent
    problem: str | None = None
    columns: Sequence[str] = ()  # their names as the file spells them, or else their numbers


class NoSuchColumn(Exception):
    """A table lacks a required column. Who asked for it words the message."""

    def __init__(self, names: Sequence[str], hint: str = "") -> None:
        self.names, self.columns, self.hint = names, listed(names), hint


class Extras(NamedTuple):
    """The columns that are read beside the text."""

    kept: Sequence[str] = ()  # to be copied into the output
    options: Mapping[str, str] = {}  # the column of each option that differs from row to row

    @property
    def names(self) -> list[str]:
        return [*self.kept, *self.options.values()]


NO_EXTRAS = Extras()


def flag_of(option: str) -> str:
    return f"--{option.removesuffix('_')}"


def text_column(given: str | None) -> WantedColumn:
    return WantedColumn([given]) if given else WantedColumn(["text", "sentence"], or_only=True)


def accepts_only_column(wanted: Sequence[WantedColumn]) -> bool:
    return wanted[0].or_only and not any(column.required for column in wanted[1:])


def only_place(wanted: Sequence[WantedColumn]) -> Places:
    """The places in a table of one column."""
    return [0 if column.or_only else None for column in wanted]


def places_in(names: Sequence[str], wanted: Sequence[WantedColumn]) -> Places | None:
    """None if a required column isn't among the names."""
    places = [_place_of(names, column) for column in wanted]
    if wanted[0].or_rest and places[0] is None:
        rest = [place for place, name in enumerate(names) if name and place not in places]
        places[0] = rest[0] if len(rest) == 1 else None
    pairs = zip(places, wanted, strict=True)
    return None if any(place is None and column.required for place, column in pairs) else places


def _place_of(names: Sequence[str], column: WantedColumn) -> int | None:
    """A name counts as typed if it is there, or else in any case."""
    for name in column.names:
        if name in names:
            return names.index(name)
    folded = [name.strip().casefold() for name in names]
    for name in column.names:
        if name.strip().casefold() in folded:
            return folded.index(name.strip().casefold())
    return None


def cells_at(cells: Sequence[str], places: Places) -> list[str]:
    return ["" if place is None or place >= len(cells) else cells[place] for place in places]


def listed(names: Sequence[str]) -> str:
    first = ", ".join(map(quote, names[:30]))
    return f"{first} …" if len(names) > 30 else first
