"""Named columns out of CSV, TSV and JSON Lines, a row at a time."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.printable import quote
from sdpa_cli.reading.lines import display_name

CSV, JSON_LINES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
DELIMITERS = ",\t;|"
FENCE = "```"
HEADER_WITHIN = 12  # lines; a title or notes may come before the header

Choose = Callable[[Sequence[str]], list[int | None] | None]
"""Given a header's names, the places of the wanted columns; None if it isn't the right header."""

Lone = Callable[[str], None] | None
"""If given, a lone column is accepted whatever its name, and this is told the name."""


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # the wanted ones; empty where an optional column is absent
    problem: str | None = None
    columns: Sequence[str] = ()  # the names of the wanted cells, as the file spells them


def place_of(names: Sequence[str], *wanted: str) -> int | None:
    """Where the first of the wanted names is: as typed if it is there, or else in any case."""
    for spell in (str, lambda name: name.strip().casefold()):
        spelt = [spell(name) for name in names]
        for name in map(spell, wanted):
            if name in spelt:
                return spelt.index(name)
    return None


def read_rows(
    lines: Iterable[str],
    path: str,
    choose: Choose,
    complain: Callable[[str], str],
    lone: Lone = None,
) -> Iterator[TableRow]:
    """`complain` words the error from a list of the columns."""
    suffix = Path(path).suffix.lower()
    numbered: Iterator[tuple[int, str]] = enumerate(lines, 1)
    first = next((pair for pair in numbered if pair[1].strip()), None)
    if first and first[1].startswith(FENCE):  # pasted from a chat or a page
        numbered = (pair for pair in numbered if pair[1].strip() != FENCE)
        first = next(numbered, None)
    if first is None:
        return
    rest = chain([first], numbered)
    try:
        if suffix in JSON_LINES or (suffix not in CSV and first[1].lstrip().startswith("{")):
            yield from _json_rows(rest, choose, lone)
        else:
            yield from _csv_rows(rest, "\t" if suffix in CSV[1:] else ",", choose, lone)
    except _NoColumn as missing:
        raise InputError(f"{display_name(path)} {complain(_listed(missing.args[0]))}") from None
    except _OneDocument:
        raise InputError(
            f"{display_name(path)} is one JSON document, not JSON Lines. "
            "Convert it: jq -c '.[]' FILE > FILE.jsonl"
        ) from None


class _NoColumn(Exception):
    """Holds the names that there are."""


class _OneDocument(Exception):
    pass


def _json_rows(lines: Iterator[tuple[int, str]], choose: Choose, lone: Lone) -> Iterator[TableRow]:
    earlier: list[str] = []  # the wanted keys, once a line has had them
    for number, line in lines:
        if not line.strip():
            continue
        if not earlier and (line.strip()[0] == "[" or line.strip() == "{"):
            raise _OneDocument
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as problem:
            yield TableRow(
                number, [], f"This line isn't valid JSON ({getattr(problem, 'msg', 'too deep')})."
            )
            continue
        record = {"text": record} if isinstance(record, str) else record
        if not isinstance(record, dict):
            yield TableRow(number, [], "This line isn't a JSON object.")
            continue
        names, values = list(record), list(record.values())
        is_lone_text = lone and not earlier and [type(value) for value in values] == [str]
        places = choose(names) or ([0] if is_lone_text else None)
        if places is None:
            if not earlier:
                raise _NoColumn(names)
            yield TableRow(
                number,
                [],
                "This line lacks a key that earlier ones have: "
                f"{_listed([n for n in earlier if n not in names])}.",
            )
            continue
        if choose(names):
            earlier = [names[place] for place in places if place is not None]
        cells = [None if place is None else values[place] for place in places]
        if any(isinstance(cell, list | dict) for cell in cells):
            yield TableRow(number, [], "This line has a list or an object where text is wanted.")
        else:
            texts = ["" if cell is None else str(cell).strip() for cell in cells]
            yield TableRow(number, texts, columns=_names_at(names, places))


def _csv_rows(
    lines: Iterator[tuple[int, str]], usual: str, choose: Choose, lone: Lone
) -> Iterator[TableRow]:
    delimiters = usual + DELIMITERS.replace(usual, "")
    opening: list[tuple[int, str]] = []
    for number, line in islice(lines, HEADER_WITHIN):
        if line.lower().startswith("sep=") and len(line.strip(" ")) == 5:  # Excel's hint
            delimiters = line[4]
            continue
        opening.append((number, line))
        for delimiter in sorted(delimiters, key=lambda d: -len(cells_of(line, d))):
            names = cells_of(line, delimiter)
            if (places := choose(names)) is not None:
                rows = _body(lines, delimiter, places, len(names))
                return (row._replace(columns=_names_at(names, places)) for row in rows)

    # No line names the column. The likeliest header is the first line as wide as most are.
    filled = [(number, line) for number, line in opening if line.strip(DELIMITERS + " ")]
    if not filled:
        return iter(())
    widths = {d: [len(cells_of(line, d)) for _, line in filled] for d in delimiters}
    usual_width = {d: max(sorted(set(w)), key=w.count) for d, w in widths.items()}
    delimiter = max(delimiters, key=lambda d: usual_width[d])
    start, header = filled[widths[delimiter].index(usual_width[delimiter])]
    names = cells_of(header, delimiter)
    if not (lone and len(names) == 1):
        raise _NoColumn(names)
    if len(names[0].split()) > 2 or names[0].endswith((".", "!", "?")):  # a text, not a name
        start, names = start - 1, ["1"]
    else:
        lone(names[0])
    rows = _body(chain((pair for pair in opening if pair[0] > start), lines), delimiter, [0], 1)
    return (row._replace(columns=names) for row in rows)


def _names_at(names: Sequence[str], places: list[int | None]) -> list[str]:
    return ["" if place is None else names[place] for place in places]


def cells_of(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(2**31 - 1)
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]


def _body(
    lines: Iterator[tuple[int, str]], delimiter: str, places: list[int | None], width: int
) -> Iterator[TableRow]:
    for number, cells in _records(lines, delimiter):
        if not any(cell.strip() for cell in cells):
            continue
        if width == 1:  # with one column, a comma can only be part of the text
            cells = [
                delimiter.join(cells).rstrip(delimiter)
                if cells[1:] and not cells[-1]
                else delimiter.join(cells)
            ]
        if any(cell.strip() for cell in cells[width:]):
            problem = f"This row has {len(cells)} cells and the header has {width}."
            yield TableRow(
                number, [], f"{problem} Put quotes around a text with {delimiter!r} in it."
            )
        else:
            cells += [""] * width
            yield TableRow(
                number, ["" if place is None else cells[place].strip() for place in places]
            )


def _records(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows, which may span lines. A quote that doesn't enclose a whole cell is only a character."""
    taken: list[tuple[int, str]] = []
    again: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while len(taken) < 1000 and (pair := again.pop(0) if again else next(lines, None)):
            taken.append(pair)
            yield pair[1].rstrip(" ") + "\n"

    while True:
        taken.clear()
        padded = delimiter != "\t"
        try:
            cells = next(
                csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded), None
            )
        except csv.Error:
            again[:0] = taken[1:]
            cells = taken[0][1].split(delimiter)
        if cells is None:
            return
        whole = len(taken) == 1 and '"' not in taken[0][1]
        yield taken[0][0], taken[0][1].split(delimiter) if whole else cells


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(map(quote, names[:30]))
    return f"{listed} …" if len(names) > 30 else listed
