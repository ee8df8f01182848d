"""Find a CSV file's delimiter and header. A guess that passes over a line is announced."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import mode

from sdpa_cli.formatting import plural, quote
from sdpa_cli.readers.lines import LONGEST_ROW, LONGEST_TEXT, Lookahead, TextLine
from sdpa_cli.readers.wanted import (
    HEADER_WITHIN,
    NoSuchColumn,
    Places,
    WantedColumn,
    accepts_only_column,
    only_place,
    places_in,
)

DELIMITERS = ",\t;|"

_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_COMMENT = "# "


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    names: list[str]  # "1", "2" and so on, if there is no header
    places: Places
    header_line: int = 0  # 0 if every line is a row
    guess: str = ""  # what to announce, if it isn't certain


def cells_of(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    reader = csv.reader([line[:LONGEST_TEXT]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_name(cell: str) -> bool:
    """Whether a cell is more like the name of a column than like a text."""
    return len(cell.split()) <= 2 and not cell.endswith((".", "!", "?"))


def _is_one_word(cells: Sequence[str]) -> bool:
    return len(" ".join(cells).split()) == 1


def _looks_like_data(cells: Sequence[str]) -> bool:
    return any(is_number(cell) or not _is_name(cell) for cell in cells)


def _width(cells: Sequence[str]) -> int:
    """Without the empty cells that spreadsheets pad a row with."""
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


class HeaderSearch:
    """Looks at a table's first lines, and at no more of them than it must: they may be a stream."""

    def __init__(self, lines: Lookahead, delimiters: str, wanted: Sequence[WantedColumn]) -> None:
        self._lines, self._delimiters, self._wanted = lines, delimiters, wanted

    def layout(self) -> TableLayout:
        return self._by_name() or self._by_number() or self._by_only_column()

    def finds_table(self) -> bool:
        """For a file that may as well be prose: are the columns there, with rows that fit them?"""
        layout = self._by_name() or self._by_number()
        if layout is None:
            return False
        if len(layout.names) == 1:
            return bool(layout.header_line) and not layout.guess
        rows = [cells_of(line.text, layout.delimiter) for line in self._below(layout.header_line)]
        return sum(len(row) == len(layout.names) for row in rows) > len(rows) / 2

    def _opening(self) -> Iterator[TextLine]:
        for line in self._lines.ahead(HEADER_WITHIN):
            if line.text[:LONGEST_TEXT].strip(DELIMITERS + ' "') and not line.cut:
                yield line

    def _below(self, number: int) -> Iterator[TextLine]:
        return (line for line in self._opening() if line.number > number)

    def _next_row(self, line: TextLine, delimiter: str) -> list[str]:
        following = next(self._below(line.number), None)
        return cells_of(following.text, delimiter) if following else []

    def _splits(self, line: TextLine) -> list[tuple[str, list[str]]]:
        """The line's cells under each delimiter, with the most cells first."""
        splits = [(delimiter, cells_of(line.text, delimiter)) for delimiter in self._delimiters]
        return sorted(splits, key=lambda split: -len(split[1]))

    def _by_name(self) -> TableLayout | None:
        above: list[TextLine] = []
        for line in self._opening():
            for delimiter, names in self._splits(line):
                places = places_in(names, self._wanted)
                if places is None:
                    continue
                layout = TableLayout(delimiter, names, places, line.number)
                if self._is_chance_number(line, layout) or self._is_row(line, layout, above):
                    break
                return self._with_guess(layout)
            numbered = self._numbered_layout(line)
            if numbered and len(numbered.names) > 1:  # a row, so a number below it is a value
                return None
            above.append(line)
        return None

    def _with_guess(self, layout: TableLayout) -> TableLayout:
        passed_over = 0
        for line in self._lines.ahead(HEADER_WITHIN):
            if line.number == layout.header_line:
                break
            passed_over += bool(line.text.strip())
        guess = f"line {layout.header_line} is taken as the header"
        if passed_over:
            guess += f", which passes over {plural(passed_over, 'line')} above it"
        elif not any(map(is_number, layout.names)):
            return layout
        return replace(layout, guess=guess)

    def _is_chance_number(self, line: TextLine, layout: TableLayout) -> bool:
        """Whether the 1 that `--column 1` found is a value in a row, and not a column's name."""
        place = layout.places[0] or 0
        name = layout.names[place]
        if name not in _numbered(len(layout.names)):
            return False
        beneath = self._next_row(line, layout.delimiter)[place : place + 1]
        return is_number(beneath[0]) if any(beneath) else not all(map(_is_name, layout.names))

    def _is_row(self, line: TextLine, layout: TableLayout, above: list[TextLine]) -> bool:
        """Whether a line that has the wanted names is only a row that happens to say "text"."""
        above = [one for one in above if not one.text.startswith(_COMMENT)]
        if not above:
            return False
        width = _width(layout.names)
        if width == 1:
            return self._is_lone_word(line, layout.delimiter, above)
        is_sentence = f"{layout.delimiter} " in line.text
        if is_sentence and len(self._next_row(line, layout.delimiter)) != len(layout.names):
            return True
        rows = [cells_of(one.text, layout.delimiter) for one in above]
        as_wide = [row for row in rows if _width(row) >= width]
        if not as_wide or _looks_like_data(as_wide[0]):
            return False
        # Notes above a header may be pairs, such as Author,Ann. Wider rows make a table.
        return _looks_like_data(layout.names) or (width > 2 and len(as_wide) > 1)

    def _is_lone_word(self, line: TextLine, delimiter: str, above: list[TextLine]) -> bool:
        """Whether "text" on a line of its own is part of a list or a row, and not under a title."""
        first, following = self._splits(above[0])[0][1], self._next_row(line, delimiter)
        if _width(first) > 1:
            is_in_quotes = sum(one.text.count('"') for one in above) % 2 == 1
            return is_in_quotes or (len(above) > 1 and len(following) == len(first))
        if not accepts_only_column(self._wanted) or not _is_one_word(first):
            return False
        if len(above) > 1:
            return True
        is_set_apart = above[0].number < line.number - 1
        return not is_set_apart and all(_is_one_word([one.text]) for one in self._opening())

    def _by_number(self) -> TableLayout | None:
        return next(filter(None, map(self._numbered_layout, self._opening())), None)

    def _numbered_layout(self, line: TextLine) -> TableLayout | None:
        """If the wanted columns are numbers, and this line has that many cells."""
        delimiter = self._delimiter_in(line)
        names = _numbered(len(cells_of(line.text, delimiter)))
        places = places_in(names, self._wanted)
        guess = "columns go by their numbers, so no line is taken as a header"
        return None if places is None else TableLayout(delimiter, names, places, guess=guess)

    def _delimiter_in(self, line: TextLine) -> str:
        """With no names to go by: a tab if there is one, else a mark that no space follows."""
        if "\t" in line.text:
            return "\t"
        for delimiter, cells in self._splits(line):
            is_in_prose = line.text.count(delimiter) == line.text.count(f"{delimiter} ")
            if len(cells) > 1 and not is_in_prose:
                return delimiter
        # No delimiter is sure, so the first column is the whole line.
        return self._delimiters[0] if self._wanted[0].names[0] != "1" else "\t"

    def _by_only_column(self) -> TableLayout:
        """The last resort. A table of several columns is refused, with their names."""
        lines = list(self._opening())
        lines = [line for line in lines if not line.text.startswith(_COMMENT)] or lines
        if not lines:
            return TableLayout(self._delimiters[0], _numbered(1), only_place(self._wanted))
        delimiter, header = self._likeliest_header(lines)
        names = cells_of(header.text, delimiter)
        is_padded = all(_width(cells_of(line.text, delimiter)) == 1 for line in lines)
        if len(names) > 1 and not is_padded:
            hint = ""
            if header != lines[0] and f"{delimiter} " in header.text:
                hint = f" If each line is one text, put quotes around those with {delimiter!r}."
            elif _looks_like_data(names):
                hint = " If it has no header, give the column's number, counting from 1."
            raise NoSuchColumn(names, hint)
        if not accepts_only_column(self._wanted):
            raise NoSuchColumn(names)
        header = _below_title(header, lines)
        name, places = cells_of(header.text, delimiter)[0], only_place(self._wanted)
        if not _is_name(name):
            return TableLayout(delimiter, _numbered(1), places)
        guess = (
            f"{quote(name)} is taken as the name of the only column, so the texts start below "
            f"line {header.number}. If it has no header, add --column 1"
        )
        return TableLayout(delimiter, [name], places, header.number, guess)

    def _likeliest_header(self, lines: list[TextLine]) -> tuple[str, TextLine]:
        """With its delimiter: the first line that is as wide as most are."""
        widths = {
            delimiter: [len(cells_of(line.text, delimiter)) for line in lines]
            for delimiter in self._delimiters
        }
        usual = {delimiter: mode(sorted(widths[delimiter])) for delimiter in widths}
        delimiter = max(self._delimiters, key=usual.__getitem__)
        return delimiter, lines[widths[delimiter].index(usual[delimiter])]


def _below_title(first: TextLine, lines: list[TextLine]) -> TextLine:
    """A lone column's name may be one word, below a short title and an empty line."""
    following = lines[1:3]
    is_set_apart = [line.number - first.number for line in following] == [2, 3]
    if is_set_apart and len(first.text.split()) == 2 and _is_name(first.text):
        return following[0] if following[0].text.strip('"').isidentifier() else first
    return first


def _numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]
