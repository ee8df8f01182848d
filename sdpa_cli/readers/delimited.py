"""The rows of a CSV or TSV file."""

import csv
from collections.abc import Callable, Iterator

from sdpa_cli.readers.header import TableLayout, is_number
from sdpa_cli.readers.lines import LONGEST_ROW, ROW_TOO_LONG, Lookahead, TextLine
from sdpa_cli.readers.wanted import TableRow, cells_at

MOST_LINES = 1000  # of one row. A quote that is still open by then was never meant as one.


def csv_rows(
    lines: Lookahead, layout: TableLayout, on_guess: Callable[[str], None]
) -> Iterator[TableRow]:
    """The rows below the header. Of the guesses about quotes, only the first is told."""
    columns = cells_at(layout.names, layout.places)
    delimiter, width = layout.delimiter, len(layout.names)
    has_guessed = False
    while first := lines.skip_while(lambda line: line.number <= layout.header_line):
        if first.cut:
            yield TableRow(next(lines).number, [], ROW_TOO_LONG, columns)
            continue
        cells, guess = _take_row(lines, delimiter, width)
        if guess and not has_guessed:
            on_guess(f"the quote on line {first.number} {guess}")
            has_guessed = True
        if _any_filled(cells[width:]):
            problem = (
                f"This row has {len(cells)} cells and the header has {width}. "
                f"Put quotes around a text with {delimiter!r} in it."
            )
            yield TableRow(first.number, [], problem, columns)
        elif _any_filled(cells):
            yield TableRow(first.number, cells_at(cells, layout.places), columns=columns)


def _any_filled(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _take_row(lines: Lookahead, delimiter: str, width: int) -> tuple[list[str], str]:
    """A row's cells, and what was guessed about its quotes, if anything."""
    taken = [next(lines)]
    cells = _unquoted(taken, lines, delimiter) if '"' in taken[0].text else None
    guess = ""
    if len(taken) > 1:
        rows = [line.text.split(delimiter) for line in taken if line.text.strip()]
        if cells is None or _are_rows(rows, delimiter, width, len(cells)):
            cells, guess = None, "is read as part of its text, so the lines below it stay rows"
        elif _may_be_rows(rows, delimiter, width):
            guess = f"makes one row of {len(taken)} lines. If it is stray, remove it"
    if cells is None:  # a quote that doesn't enclose a whole cell is only a character
        lines.put_back(taken[1:])
        taken = taken[:1]
        cells = taken[0].text.split(delimiter)
    if width == 1 and _any_filled(cells[1:]):  # with one column, a comma is part of the text
        cells = ["\n".join(line.text for line in taken).rstrip(delimiter)]
    return cells, guess


def _unquoted(taken: list[TextLine], lines: Lookahead, delimiter: str) -> list[str] | None:
    """The cells, or None if the quotes are wrong. While one is open, lines move into `taken`."""

    def feed() -> Iterator[str]:
        size = 0
        while size <= LONGEST_ROW and not taken[-1].cut:
            yield taken[-1].text.rstrip(" ") + "\n"
            size += len(taken[-1].text)
            if len(taken) == MOST_LINES or (line := next(lines, None)) is None:
                return
            taken.append(line)

    is_padded = delimiter != "\t"
    try:
        return next(
            csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=is_padded)
        )
    except csv.Error:
        return None


def _are_rows(rows: list[list[str]], delimiter: str, width: int, joined_width: int) -> bool:
    """Whether lines between two quotes are rows of their own. Many TSV files never quote."""
    if width == 1 or any(len(row) != width for row in rows):
        return False
    return joined_width != width or (delimiter == "\t" and all(row[0] for row in rows))


def _may_be_rows(rows: list[list[str]], delimiter: str, width: int) -> bool:
    """Whether they could be: they fit the header, and tabs or a column of numbers suggest it."""
    if any(len(row) != width for row in rows):
        return False
    has_numbers = any(all(map(is_number, column)) for column in zip(*rows, strict=True))
    return delimiter == "\t" or has_numbers
