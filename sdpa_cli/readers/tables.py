"""Read named columns from a table of any format, a row at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice

from sdpa_cli.readers.columns import HEADER_WITHIN, Column, Row
from sdpa_cli.readers.csv_header import TSV_SUFFIXES, HeaderSearch
from sdpa_cli.readers.csv_rows import csv_rows
from sdpa_cli.readers.json_rows import JSON_START, LINES_SUFFIXES, json_rows
from sdpa_cli.readers.lines import (
    FENCE,
    MAX_ROW,
    Line,
    Lookahead,
    Note,
    display_name,
    join_pieces,
    suffix_of,
)

JSON_SUFFIXES = (*LINES_SUFFIXES, ".json", ".parquet")  # see binary_tables.py for the last
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", *TSV_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)


def read_rows(
    pieces: Iterable[Line], path: str, wanted: Sequence[Column], note: Note
) -> Iterator[Row]:
    """Yield the wanted cells of each row. The first wanted column is the text.

    Raises MissingColumn if the table lacks a required one.
    """
    name, suffix = display_name(path), suffix_of(path)

    def note_guess(guess: str) -> None:
        note(f"In {name}, {guess}.")

    pieces = _skip_fence(pieces)
    if (first := next(pieces.peek(1), None)) is None:
        return
    if suffix in JSON_SUFFIXES or (suffix not in TABLE_SUFFIXES and JSON_START.match(first.text)):
        yield from json_rows(name, pieces, suffix, wanted, note_guess)
        return
    lines = Lookahead(join_pieces(pieces, MAX_ROW))
    search = HeaderSearch(lines, suffix, wanted)
    header = search.by_name() or search.by_number() or search.by_only_column()
    for guess in header.guesses:
        note_guess(guess)
    yield from csv_rows(lines, header, note_guess)


def is_table(pieces: Lookahead, wanted: Sequence[Column]) -> bool:
    """Whether a file that could be prose has the wanted columns, and rows that fit them."""
    lines = _skip_fence(piece._replace(partial=False) for piece in pieces.peek(HEADER_WITHIN))
    if (first := next(lines.peek(1), None)) is None:
        return False
    if JSON_START.match(first.text):
        text = "".join(line.text for line in lines).casefold()
        return any(f'"{name.casefold()}":' in text for name in wanted[0].names)
    search = HeaderSearch(lines, "", wanted)
    if (header := search.by_name() or search.by_number()) is None:
        return False
    if len(header.names) == 1:
        return bool(header.line) and not header.guesses
    rows = list(search.rows_below(header.line, header.delimiter))
    return sum(len(row) == len(header.names) for row in rows) > len(rows) / 2


def _skip_fence(pieces: Iterable[Line]) -> Lookahead:
    """Drop blank lines at the start, and a Markdown code fence around the table."""

    def is_blank(line: Line) -> bool:
        return not line.text.strip()

    lines = Lookahead(dropwhile(is_blank, pieces))
    if not any(line.text.startswith(FENCE) for line in lines.peek(1)):
        return lines
    inside = (line for line in islice(lines, 1, None) if line.partial or line.text.strip() != FENCE)
    return Lookahead(dropwhile(is_blank, inside))
