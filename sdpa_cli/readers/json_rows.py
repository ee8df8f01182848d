"""The rows of JSON Lines, or of a JSON array of any size."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.readers.lines import ROW_TOO_LONG, TextLine
from sdpa_cli.readers.wanted import (
    HEADER_WITHIN,
    NoSuchColumn,
    Places,
    TableRow,
    WantedColumn,
    accepts_only_column,
    cells_at,
    listed,
    only_place,
    places_in,
)

_MARK = re.compile(r'\\.?|["\[\]{},]')


class _Numeral(str):
    """A number as the file spells it, so that 1.50 and a long id stay as they are."""


_DECODER = json.JSONDecoder(parse_int=_Numeral, parse_float=_Numeral, parse_constant=_Numeral)


def json_rows(
    values: Iterable[TextLine], wanted: Sequence[WantedColumn], on_guess: Callable[[str], None]
) -> Iterator[TableRow]:
    """A record without the wanted keys fails alone, unless none of the first has them."""
    held: list[TableRow] = []  # failures, until it is known that the keys are right
    other_keys: list[str] | None = None
    found = False
    for value in values:
        if not value.text.strip() and not value.cut:
            continue
        try:
            record = _record(value)
        except InputError as problem:
            row = TableRow(value.number, [], str(problem))
        else:
            places = places_in(list(record), wanted)
            if places is None and _is_lone_text(record) and accepts_only_column(wanted):
                places = only_place(wanted)
                if not found:
                    on_guess(
                        f"{quote(next(iter(record)))} is taken as the text: it is the only key"
                    )
            if places is not None:
                found = True
            elif not found:
                other_keys = list(dict.fromkeys([*(other_keys or []), *record]))
            row = _row(value.number, record, places, wanted)
        held.append(row)
        if found or other_keys is None:
            yield from held
            held.clear()
        elif len(held) == HEADER_WITHIN:
            break
    if held:
        raise NoSuchColumn(other_keys or [])


def _record(value: TextLine) -> dict[str, Any]:
    if value.cut:
        raise InputError(ROW_TOO_LONG)
    try:
        record = _DECODER.decode(value.text)
    except json.JSONDecodeError as problem:
        raise InputError(f"This line isn't valid JSON ({problem.msg}).") from problem
    except RecursionError as problem:
        raise InputError("This line isn't valid JSON (it is nested too deeply).") from problem
    if type(record) is str:
        return {"text": record}
    if not isinstance(record, dict):
        raise InputError("This line isn't a JSON object.")
    return record


def _is_lone_text(record: dict[str, Any]) -> bool:
    return [type(value) for value in record.values()] == [str]


def _row(
    line: int, record: dict[str, Any], places: Places | None, wanted: Sequence[WantedColumn]
) -> TableRow:
    keys = list(record)
    if places is None:
        lacking = [column.names[0] for column in wanted if places_in(keys, [column]) is None]
        return TableRow(line, [], f"This line lacks a key that others have: {listed(lacking)}.")
    columns = cells_at(keys, places)
    values = [None if place is None else record[keys[place]] for place in places]
    if any(isinstance(value, list | dict) for value in values):
        problem = "This line has a list or an object where text is wanted."
        return TableRow(line, [], problem, columns)
    return TableRow(line, [_as_text(value) for value in values], columns=columns)


def _as_text(value: str | bool | None) -> str:
    if value is None:
        return ""
    return json.dumps(value) if isinstance(value, bool) else str(value)


def value_pieces(name: str, pieces: Iterable[TextLine]) -> Iterator[TextLine]:
    """Recut a document so that each value in its array is a line, numbered by where it starts.

    Values that follow one another with no array around them, as jq prints them, count too.
    """
    scanner = _Scanner()
    first_line = 0  # of the value that is under way
    for piece in pieces:
        for text, is_complete in scanner.parts(piece):
            if not first_line and not text.strip():
                continue
            first_line = first_line or piece.number
            yield TextLine(first_line, text, cut=not is_complete)
            if is_complete:
                first_line = 0
    if first_line:
        yield TextLine(first_line, "")
    if scanner.in_array:
        raise InputError(f"{name} ends inside its JSON array. Check that the file is whole.")


class _Scanner:
    """Follows quotes and brackets just far enough to tell where each value ends."""

    def __init__(self) -> None:
        self.in_array = False
        self._depth = 0  # of brackets within the value
        self._in_string = self._escaped = False

    def parts(self, piece: TextLine) -> Iterator[tuple[str, bool]]:
        """The parts of a piece that belong to values, and whether each completes its value."""
        text, start = piece.text, 0
        marks = _MARK.finditer(text, 1 if self._escaped else 0)
        self._escaped = False
        for found in marks:
            mark = found[0]
            if mark == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = mark == "\\"  # the piece ends in the middle of an escape
            elif self._depth == 0 and mark in (",]" if self.in_array else ",["):
                yield text[start : found.start()], True
                start = found.end()
                if mark != ",":
                    self.in_array = mark == "["
            elif mark in "[{":
                self._depth += 1
            elif mark in "]}" and self._depth:
                self._depth -= 1
                if self._depth == 0:
                    yield text[start : found.end()], True
                    start = found.end()
        if piece.cut:
            yield text[start:], False
        else:  # no string spans lines, and only brackets carry a value over to the next
            self._in_string = self._escaped = False
            yield text[start:] + "\n", self._depth == 0
