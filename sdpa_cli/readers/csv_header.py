"""Find the delimiter and the header of a CSV or TSV file. Each guess is worded for a notice."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sdpa_cli.formatting import plural, quote
from sdpa_cli.readers.columns import (
    HEADER_WITHIN,
    Column,
    MissingColumn,
    Positions,
    find_columns,
    select,
)
from sdpa_cli.readers.lines import MAX_ROW, MAX_TEXT, Line, Lookahead

TSV_SUFFIXES = (".tsv", ".tab")
NUMBER = re.compile(r"[-+]?\d[\d.,]*")

_DELIMITERS = ",\t;|"


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # "1", "2" and so on, if the file has no header
    positions: Positions
    line: int = 0  # 0 if the file has no header
    guesses: Sequence[str] = ()


class HeaderSearch:
    """Finds the delimiter and the header. It peeks at as few lines as it can, for pipes' sake."""

    def __init__(self, lines: Lookahead, suffix: str, wanted: Sequence[Column]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        self._lines, self._wanted = lines, wanted
        usual = "\t" if suffix in TSV_SUFFIXES else ","
        self._delimiters = usual + _DELIMITERS.replace(usual, "")
        if excel_hint := re.fullmatch(r"(?i)sep=([^\"\s]|\t) *", next(lines.peek(1)).text):
            self._delimiters = excel_hint[1]
            next(lines)

    def by_name(self) -> Header | None:
        """The first line that names the wanted columns. Lines above it are a title or notes."""
        above: list[Line] = []  # since the last blank line
        for skipped, line in enumerate(self._opening()):
            if above and above[-1].number < line.number - 1:
                above = []
            for delimiter, names in self._splits(line):
                # A title also looks like a lone column, so a lone column isn't taken as the text
                # unless other wanted columns match.
                positions = find_columns(names, self._wanted, allow_only=len(self._wanted) > 1)
                if positions is None:
                    continue
                header = Header(delimiter, names, positions, line.number)
                if self._is_data_row(line, header, above):
                    break
                guess = f"line {line.number} is taken as the header"
                if skipped:
                    guess += f", which skips {plural(skipped, 'line')} above it"
                if skipped or any(map(NUMBER.fullmatch, names)):
                    header = header._replace(guesses=[guess])
                return self._with_row_names(line, header) or header
            if (numbered := self._numbered(line)) and len(numbered.names) > 1:
                return None  # this is a row, so a matching number further down is a value
            if not line.text.startswith("# "):
                above.append(line)
        return None

    def by_number(self) -> Header | None:
        """For columns given by number, in a file with no header."""
        return next(filter(None, map(self._numbered, self._opening())), None)

    def by_only_column(self) -> Header:
        """For a table with a single named column. Raises MissingColumn for any other."""
        lines = list(self._opening())
        lines = [line for line in lines if not line.text.startswith("# ")] or lines
        if not lines:
            return Header(self._delimiters[0], ["1"], [0] * len(self._wanted))
        delimiter, line = self._first_full_line(lines)
        names = _cells(line.text, delimiter)
        if all(width_of(_cells(other.text, delimiter)) == 1 for other in lines):
            names = names[:1]  # a spreadsheet's padding
        lone = Header(delimiter, _cells(lines[0].text, delimiter), [0], lines[0].number)
        from_r = self._with_row_names(lines[0], lone) if len(lone.names) == 1 else None
        if from_r:
            delimiter, names, line = from_r.delimiter, from_r.names, lines[0]
        elif len(names) == 1 and _is_title(lines):
            line, names = lines[1], _cells(lines[1].text, delimiter)[:1]

        positions = find_columns(names, self._wanted, allow_only=True)
        name = select(names, positions)[0] if positions else ""
        if positions and _is_name(name):
            guess = (
                f"{quote(name)} is taken as the name of the only column, so the texts start below "
                f"line {line.number}. If it has no header, add --column {names.index(name) + 1}"
            )
            return Header(delimiter, names, positions, line.number, [guess])
        if positions and len(names) == 1:
            return Header(delimiter, ["1"], positions)
        hint = ""
        if line != lines[0] and f"{delimiter} " in line.text:
            hint = f" If each line is one text, put quotes around those with {delimiter!r}."
        elif _looks_like_data(names):
            hint = " If it has no header, give the column's number, counting from 1."
        raise MissingColumn(names, hint)

    def rows_below(self, number: int, delimiter: str) -> Iterator[list[str]]:
        return (_cells(line.text, delimiter) for line in self._opening() if line.number > number)

    def _opening(self) -> Iterator[Line]:
        """The lines that aren't empty, among the first HEADER_WITHIN."""
        for line in self._lines.peek(HEADER_WITHIN):
            if line.text[:MAX_TEXT].strip(_DELIMITERS + ' "') and not line.partial:
                yield line

    def _splits(self, line: Line) -> list[tuple[str, list[str]]]:
        """Each delimiter with the line's cells under it, with the most cells first."""
        splits = [(delimiter, _cells(line.text, delimiter)) for delimiter in self._delimiters]
        return sorted(splits, key=lambda split: -len(split[1]))

    def _is_data_row(self, line: Line, header: Header, above: list[Line]) -> bool:
        """Whether a line has the wanted name only by chance, as a value or a word of a sentence."""
        names, delimiter, at = header.names, header.delimiter, header.positions[0] or 0
        below = self.rows_below(line.number, delimiter)
        if names[at] in _numbers(len(names)):  # `--column 1` has found a cell that says 1
            (beneath,) = select(next(below, []), [at])
            if NUMBER.fullmatch(beneath) if beneath else not all(map(_is_name, names)):
                return True
        width = _filled(names)
        if width == 1 and self._is_title_of_header(line):
            return True
        if not above:
            return False
        if width_of(names) == 1:  # an item in a list, if the list has a header of its own
            return len(above) > 1 and " " not in above[0].text.strip()
        if f"{delimiter} " in line.text and len(next(below, [])) != len(names):
            return True
        as_wide = sum(_filled(_cells(other.text, delimiter)) >= width for other in above)
        # Notes above a header may be pairs, such as Author,Ann. Wider lines are a table's rows.
        return as_wide > 0 and (_looks_like_data(names) or (width > 2 and as_wide > 1))

    def _is_title_of_header(self, line: Line) -> bool:
        """Whether the next line has the wanted names too, among others."""
        below = next((other for other in self._opening() if other.number > line.number), None)
        return below is not None and any(
            _filled(names) > 1
            and find_columns(names, self._wanted)
            and f"{mark} " not in below.text
            for mark, names in self._splits(below)
        )

    def _with_row_names(self, line: Line, header: Header) -> Header | None:
        """The header with an unnamed first column, if it is a cell short as R's write.table has it.

        A comma in an unquoted text also makes a row too long, so this needs tabs or R's quotes.
        """
        is_lone = len(header.names) == 1
        for delimiter in self._delimiters if is_lone else header.delimiter:
            if delimiter != "\t" and not line.text.startswith('"'):
                continue
            fits = (
                width_of(row) == len(header.names) + 1 and (row[0].isdecimal() or not is_lone)
                for row in self.rows_below(line.number, delimiter)
            )
            if next(fits, False) and next(fits, True):
                guess = "the header is one cell short, so the first column is taken as row names"
                positions = [None if at is None else at + 1 for at in header.positions]
                guesses = [*header.guesses, guess]
                return Header(delimiter, ["", *header.names], positions, line.number, guesses)
        return None

    def _numbered(self, line: Line) -> Header | None:
        """A header of numbers, if the wanted columns are numbers and this line has that many."""
        # With no names to go by, the delimiter is a tab, or else a mark that no space follows.
        unspaced = [
            delimiter
            for delimiter, cells in self._splits(line)
            if len(cells) > 1 and line.text.count(delimiter) > line.text.count(f"{delimiter} ")
        ]
        delimiter = unspaced[0] if unspaced else self._delimiters[0]
        if "\t" in line.text or (not unspaced and self._wanted[0].names[0] == "1"):
            delimiter = "\t"  # in the second case, column 1 is the whole line
        names = _numbers(len(_cells(line.text, delimiter)))
        positions = find_columns(names, self._wanted)
        guess = "columns go by their numbers, so no line is taken as a header"
        return None if positions is None else Header(delimiter, names, positions, 0, [guess])

    def _first_full_line(self, lines: list[Line]) -> tuple[str, Line]:
        """The delimiter that gives most lines the most cells, and the first fullest line."""
        best = 0, self._delimiters[0], lines[0]
        for delimiter in self._delimiters:
            rows = {line: _cells(line.text, delimiter) for line in lines}
            widths = list(map(len, rows.values()))
            usual = max(sorted(widths), key=widths.count)
            if usual > best[0]:
                fitting = (line for line in lines if len(rows[line]) == usual)
                best = usual, delimiter, max(fitting, key=lambda line: _filled(rows[line]))
        return best[1:]


def _cells(text: str, delimiter: str) -> list[str]:
    reader = csv.reader([text[:MAX_TEXT]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def width_of(cells: Sequence[str]) -> int:
    """The number of cells, less the empty ones that spreadsheets pad a row with."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _filled(cells: Sequence[str]) -> int:
    """How many cells have content. The first always counts, since pandas leaves its name empty."""
    return 1 + sum(map(bool, cells[1:]))


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _is_name(cell: str) -> bool:
    """Whether a cell is more like a column's name than like a text."""
    return len(cell.split()) <= 2 and not cell.endswith((".", "!", "?"))


def _looks_like_data(cells: Sequence[str]) -> bool:
    return any(NUMBER.fullmatch(cell) or not _is_name(cell) for cell in cells)


def _is_title(lines: list[Line]) -> bool:
    """Whether a lone column starts with a two-word title, a blank line and a one-word name."""
    is_set_apart = [line.number - lines[0].number for line in lines[1:3]] == [2, 3]
    is_short = len(lines[0].text.split()) == 2 and _is_name(lines[0].text)
    return is_set_apart and is_short and lines[1].text.strip('"').isidentifier()
