"""Read named columns from CSV, TSV, JSON Lines and JSON arrays, a row at a time.

`csv` and `json` do the parsing. This module finds the header and the wanted columns, and makes a
bad row fail alone. Any guess that skips a line or picks a column is reported through `note`.
"""

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from typing import Any, NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import file_size, plural, printable, quote
from sdpa_cli.readers.conversations import CONVERSATION_KEYS, SETTING_KEYS, UNSUPPORTED_KEYS
from sdpa_cli.readers.lines import (
    FENCE,
    MAX_ROW,
    MAX_TEXT,
    Line,
    Lookahead,
    Note,
    display_name,
    join_pieces,
    suffix_of,
)
from sdpa_cli.text.words import Words

TSV_SUFFIXES = (".tsv", ".tab")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")  # see binary_tables.py for the last
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", *TSV_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
HEADER_WITHIN = 12  # lines: a title or notes may come before the header
MAX_ROW_LINES = 1000

_DELIMITERS = ",\t;|"
_ROW_TOO_LONG = "This row is over 16 MB, the limit for one row. Save its text as a .txt file."
_JSON_START = re.compile(r'\s*(\{|\[\s*(["{\]]|$))')
_JSON_GAP = re.compile(r"[\s,]*")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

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
    if suffix in JSON_SUFFIXES or (suffix not in TABLE_SUFFIXES and _JSON_START.match(first.text)):
        if _is_json_document(first, suffix):
            records = json_values(name, pieces, MAX_ROW, _DECODER)
        else:
            records = _json_lines(join_pieces(pieces, MAX_ROW))
        yield from _json_rows(records, wanted, note_guess)
        return
    lines = Lookahead(join_pieces(pieces, MAX_ROW))
    search = _HeaderSearch(lines, suffix, wanted)
    header = search.by_name() or search.by_number() or search.by_only_column()
    for guess in header.guesses:
        note_guess(guess)
    yield from _csv_rows(lines, header, note_guess)


def is_table(pieces: Lookahead, wanted: Sequence[Column]) -> bool:
    """Whether a file that could be prose has the wanted columns, and rows that fit them."""
    lines = _skip_fence(piece._replace(partial=False) for piece in pieces.peek(HEADER_WITHIN))
    if (first := next(lines.peek(1), None)) is None:
        return False
    if _JSON_START.match(first.text):
        text = "".join(line.text for line in lines).casefold()
        return any(f'"{name.casefold()}":' in text for name in wanted[0].names)
    search = _HeaderSearch(lines, "", wanted)
    if (header := search.by_name() or search.by_number()) is None:
        return False
    if len(header.names) == 1:
        return bool(header.line) and not header.guesses
    rows = list(search.rows_below(header.line, header.delimiter))
    return sum(len(row) == len(header.names) for row in rows) > len(rows) / 2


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


def _find_columns(
    names: Sequence[str], wanted: Sequence[Column], allow_only: bool = False
) -> Positions | None:
    """The positions of the wanted columns, or None if a required one is missing."""
    positions = [find_name(names, column.names) for column in wanted]
    if positions[0] is None and wanted[0].or_only and allow_only:
        rest = [index for index, name in enumerate(names) if name and index not in positions]
        positions[0] = rest[0] if len(rest) == 1 else None
    pairs = zip(positions, wanted, strict=True)
    return None if any(at is None and column.required for at, column in pairs) else positions


def _select(cells: Sequence[str], positions: Positions) -> list[str]:
    return ["" if at is None or at >= len(cells) else cells[at] for at in positions]


def _skip_fence(pieces: Iterable[Line]) -> Lookahead:
    """Drop blank lines at the start, and a Markdown code fence around the table."""

    def is_blank(line: Line) -> bool:
        return not line.text.strip()

    lines = Lookahead(dropwhile(is_blank, pieces))
    if not any(line.text.startswith(FENCE) for line in lines.peek(1)):
        return lines
    inside = (line for line in islice(lines, 1, None) if line.partial or line.text.strip() != FENCE)
    return Lookahead(dropwhile(is_blank, inside))


# The header of a CSV file


class _Header(NamedTuple):
    delimiter: str
    names: list[str]  # "1", "2" and so on, if the file has no header
    positions: Positions
    line: int = 0  # 0 if the file has no header
    guesses: Sequence[str] = ()


class _HeaderSearch:
    """Finds the delimiter and the header. It peeks at as few lines as it can, for pipes' sake."""

    def __init__(self, lines: Lookahead, suffix: str, wanted: Sequence[Column]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        self._lines, self._wanted = lines, wanted
        usual = "\t" if suffix in TSV_SUFFIXES else ","
        self._delimiters = usual + _DELIMITERS.replace(usual, "")
        if excel_hint := re.fullmatch(r"(?i)sep=([^\"\s]|\t) *", next(lines.peek(1)).text):
            self._delimiters = excel_hint[1]
            next(lines)

    def by_name(self) -> _Header | None:
        """The first line that names the wanted columns. Lines above it are a title or notes."""
        above: list[Line] = []  # since the last blank line
        for skipped, line in enumerate(self._opening()):
            if above and above[-1].number < line.number - 1:
                above = []
            for delimiter, names in self._splits(line):
                # A title also looks like a lone column, so a lone column isn't taken as the text
                # unless other wanted columns match.
                positions = _find_columns(names, self._wanted, allow_only=len(self._wanted) > 1)
                if positions is None:
                    continue
                header = _Header(delimiter, names, positions, line.number)
                if self._is_data_row(line, header, above):
                    break
                guess = f"line {line.number} is taken as the header"
                if skipped:
                    guess += f", which skips {plural(skipped, 'line')} above it"
                if skipped or any(map(_NUMBER.fullmatch, names)):
                    header = header._replace(guesses=[guess])
                return self._with_row_names(line, header) or header
            if (numbered := self._numbered(line)) and len(numbered.names) > 1:
                return None  # this is a row, so a matching number further down is a value
            if not line.text.startswith("# "):
                above.append(line)
        return None

    def by_number(self) -> _Header | None:
        """For columns given by number, in a file with no header."""
        return next(filter(None, map(self._numbered, self._opening())), None)

    def by_only_column(self) -> _Header:
        """For a table with a single named column. Raises MissingColumn for any other."""
        lines = list(self._opening())
        lines = [line for line in lines if not line.text.startswith("# ")] or lines
        if not lines:
            return _Header(self._delimiters[0], ["1"], [0] * len(self._wanted))
        delimiter, line = self._first_full_line(lines)
        names = _cells(line.text, delimiter)
        if all(_width(_cells(other.text, delimiter)) == 1 for other in lines):
            names = names[:1]  # a spreadsheet's padding
        lone = _Header(delimiter, _cells(lines[0].text, delimiter), [0], lines[0].number)
        from_r = self._with_row_names(lines[0], lone) if len(lone.names) == 1 else None
        if from_r:
            delimiter, names, line = from_r.delimiter, from_r.names, lines[0]
        elif len(names) == 1 and _is_title(lines):
            line, names = lines[1], _cells(lines[1].text, delimiter)[:1]

        positions = _find_columns(names, self._wanted, allow_only=True)
        name = _select(names, positions)[0] if positions else ""
        if positions and _is_name(name):
            guess = (
                f"{quote(name)} is taken as the name of the only column, so the texts start below "
                f"line {line.number}. If it has no header, add --column {names.index(name) + 1}"
            )
            return _Header(delimiter, names, positions, line.number, [guess])
        if positions and len(names) == 1:
            return _Header(delimiter, ["1"], positions)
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

    def _is_data_row(self, line: Line, header: _Header, above: list[Line]) -> bool:
        """Whether a line has the wanted name only by chance, as a value or a word of a sentence."""
        names, delimiter, at = header.names, header.delimiter, header.positions[0] or 0
        below = self.rows_below(line.number, delimiter)
        if names[at] in _numbers(len(names)):  # `--column 1` has found a cell that says 1
            (beneath,) = _select(next(below, []), [at])
            if _NUMBER.fullmatch(beneath) if beneath else not all(map(_is_name, names)):
                return True
        if not above:
            return False
        width = _width(names)
        if width == 1:  # an item in a list, if the list has a header of its own
            return len(above) > 1 and " " not in above[0].text.strip()
        if f"{delimiter} " in line.text and len(next(below, [])) != len(names):
            return True
        as_wide = sum(_width(_cells(other.text, delimiter)) >= width for other in above)
        # Notes above a header may be pairs, such as Author,Ann. Wider lines are a table's rows.
        return as_wide > 0 and (_looks_like_data(names) or (width > 2 and as_wide > 1))

    def _with_row_names(self, line: Line, header: _Header) -> _Header | None:
        """The header with an unnamed first column, if it is a cell short as R's write.table has it.

        A comma in an unquoted text also makes a row too long, so this needs tabs or R's quotes.
        """
        is_lone = len(header.names) == 1
        for delimiter in self._delimiters if is_lone else header.delimiter:
            if delimiter != "\t" and not line.text.startswith('"'):
                continue
            fits = (
                _width(row) == len(header.names) + 1 and (row[0].isdecimal() or not is_lone)
                for row in self.rows_below(line.number, delimiter)
            )
            if next(fits, False) and next(fits, True):
                guess = "the header is one cell short, so the first column is taken as row names"
                positions = [None if at is None else at + 1 for at in header.positions]
                guesses = [*header.guesses, guess]
                return _Header(delimiter, ["", *header.names], positions, line.number, guesses)
        return None

    def _numbered(self, line: Line) -> _Header | None:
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
        positions = _find_columns(names, self._wanted)
        guess = "columns go by their numbers, so no line is taken as a header"
        return None if positions is None else _Header(delimiter, names, positions, 0, [guess])

    def _first_full_line(self, lines: list[Line]) -> tuple[str, Line]:
        """The delimiter that gives most lines the most cells, and the first line with that many."""
        best = 0, self._delimiters[0], lines[0]
        for delimiter in self._delimiters:
            widths = [len(_cells(line.text, delimiter)) for line in lines]
            usual = max(sorted(widths), key=widths.count)
            if usual > best[0]:
                best = usual, delimiter, lines[widths.index(usual)]
        return best[1:]


def _cells(text: str, delimiter: str) -> list[str]:
    reader = csv.reader([text[:MAX_TEXT]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _width(cells: Sequence[str]) -> int:
    """The number of cells, less the empty ones that spreadsheets pad a row with."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _is_name(cell: str) -> bool:
    """Whether a cell is more like a column's name than like a text."""
    return len(cell.split()) <= 2 and not cell.endswith((".", "!", "?"))


def _looks_like_data(cells: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) or not _is_name(cell) for cell in cells)


def _is_title(lines: list[Line]) -> bool:
    """Whether a lone column starts with a two-word title, a blank line and a one-word name."""
    is_set_apart = [line.number - lines[0].number for line in lines[1:3]] == [2, 3]
    is_short = len(lines[0].text.split()) == 2 and _is_name(lines[0].text)
    return is_set_apart and is_short and lines[1].text.strip('"').isidentifier()


# The rows of a CSV file


def _csv_rows(lines: Lookahead, header: _Header, note_guess: Note) -> Iterator[Row]:
    columns = _select(header.names, header.positions)
    delimiter, width = header.delimiter, len(header.names)
    has_noted = False
    scanned_to = 0  # the line on which the last search for a closing quote failed
    for line in lines:
        if line.number <= header.line:
            continue
        if line.partial:
            yield Row(line.number, [], _ROW_TOO_LONG, columns)
            continue
        used, cells = [line], None
        if '"' in line.text:
            # Search each line for a closing quote once at most, so that reading takes linear time.
            source = lines if line.number >= scanned_to else Lookahead([])
            count, cells = _parse_quoted(line, source, delimiter)
            used += source.peek(count - 1)
        if len(used) > 1:
            widths = {len(other.text.split(delimiter)) for other in used if other.text.strip()}
            # If every line between the quotes is a whole row, the quotes are part of the text.
            # That is common in TSV files, which often use no quoting.
            if cells and widths == {width} != {1} and (delimiter == "\t" or len(cells) != width):
                cells = None
            if not has_noted and (cells is None or min(widths) >= width):
                effect = f"makes one row of {len(used):,} lines. If it is stray, remove it"
                if cells is None:
                    effect = "is read as part of its text, so the lines below it stay rows"
                note_guess(f"the quote on line {line.number} {effect}")
                has_noted = True
        if cells is None:  # a quote that doesn't enclose a whole cell is an ordinary character
            scanned_to = max(scanned_to, used[-1].number)
            used, cells = [line], line.text.split(delimiter)
        for _ in used[1:]:
            next(lines)

        if width == 1 and _width(cells) > 1:  # with one column, a delimiter is part of the text
            cells = ["\n".join(other.text for other in used).rstrip(delimiter)]
        if len(used) > MAX_ROW_LINES:
            problem = (
                f"The quote in this row closes on line {used[-1].number}, and a row may have at "
                f"most {MAX_ROW_LINES:,} lines. Save its text as .txt, or remove a stray quote."
            )
            yield Row(line.number, [], problem, columns)
        elif any(cell.strip() for cell in cells[width:]):
            problem = (
                f"This row has {len(cells)} cells and the header has {width}. Put quotes around "
                f"a text with {delimiter!r} in it, or give every column a name."
            )
            yield Row(line.number, [], problem, columns)
        elif any(cell.strip() for cell in cells):
            selected = [cell.strip() for cell in _select(cells, header.positions)]
            yield Row(line.number, selected, columns=columns)


def _parse_quoted(first: Line, rest: Lookahead, delimiter: str) -> tuple[int, list[str] | None]:
    """Parse the row that starts at `first`, with inner quotes written as "" or else as \\".

    Returns how many lines were looked at, and the cells, or None if the quotes aren't valid CSV.
    """
    seen: list[str] = []

    def feed() -> Iterator[str]:
        size, line, following = 0, first, rest.peek(MAX_ROW)
        seen.clear()
        while size <= MAX_ROW and not line.partial:
            seen.append(line.text)
            yield line.text.rstrip(" ") + "\n"
            size += len(line.text) + 100  # a line in the buffer costs about that much more
            line = next(following, Line(0, "", partial=True))

    for escape in (None, "\\"):
        reader = csv.reader(
            feed(),
            delimiter=delimiter,
            escapechar=escape,
            skipinitialspace=delimiter != "\t",
            strict=True,
        )
        try:
            cells = next(reader)
        except csv.Error:
            if not any('\\"' in text for text in seen):
                break
        else:
            return len(seen), cells
    return len(seen), None


# JSON


class _Numeral(str):
    """A JSON number as the file spells it, so that 1.50 and long ids stay unchanged."""


_DECODER = json.JSONDecoder(parse_int=_Numeral, parse_float=_Numeral, parse_constant=_Numeral)


def json_values(
    name: str, pieces: Iterable[Line], limit: int, decoder: json.JSONDecoder
) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for the items of a JSON array, or for jq's sequence of values.

    Only one value is held at a time, of at most `limit` characters, so the array may be any size.
    """
    pieces = iter(pieces)
    text, at, number = "", 0, 0  # the buffer, the position in it, and that position's line
    in_array = mid_line = False

    def read_more() -> bool:
        """Add to the buffer until it could hold the whole value. False at the end of the file."""
        nonlocal text, at, number, mid_line
        parts = [text[at:]]
        size = len(parts[0])
        for piece in pieces:
            number = number if size else piece.number
            parts.append(piece.text if piece.partial else piece.text + "\n")
            size, mid_line = size + len(parts[-1]), piece.partial
            # A small value is retried at each closing bracket, so that a pipe is answered at once.
            # A large one is retried when it has doubled, which keeps the total time linear.
            may_close = size < 65_536 and ("}" in piece.text or "]" in piece.text)
            if may_close or size > min(2 * len(parts[0]), limit):
                break
        text, at = "".join(parts), 0
        return len(parts) > 1

    while at < len(text) or read_more():
        if (gap := _JSON_GAP.match(text, at)) and gap[0]:
            end = gap.end()
        elif text[at] == ("]" if in_array else "["):
            in_array, end = not in_array, at + 1
        else:
            try:
                value, end = decoder.raw_decode(text, at)
            except RecursionError:
                raise InputError(f"Line {number} of {name} is nested too deeply.") from None
            except json.JSONDecodeError as error:
                where = number + text.count("\n", at, min(error.pos, len(text) - 1))
                if len(text) - at > limit:
                    raise InputError(
                        f"The record on line {number} of {name} is over {file_size(limit)}. "
                        "Save smaller records, as JSON Lines or in one array."
                    ) from None
                if (mid_line or error.pos >= len(text)) and read_more():
                    continue
                raise InputError(
                    f"Line {where} of {name} isn't valid JSON ({error.msg}). "
                    "Check that the file is whole."
                ) from None
            yield number, value
        number, at = number + text.count("\n", at, end), end
    if in_array:
        raise InputError(f"{name} ends inside its JSON array. Check that the file is whole.")


def _is_json_document(first: Line, suffix: str) -> bool:
    """Whether the first line opens an array or a longer object, and so isn't JSON Lines."""
    text = first.text.strip()
    if not _JSON_START.match(text):
        return False
    if text == "{" or text.startswith("["):
        return True
    try:
        _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        # In a .jsonl file, a first line that stops short is only a bad line.
        return getattr(error, "pos", 0) == len(text) and suffix not in (".jsonl", ".ndjson")
    return False


def _json_lines(lines: Iterable[Line]) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value), with an InputError as the value of a line that isn't valid."""
    for line in lines:
        try:
            if line.partial:
                yield line.number, InputError(_ROW_TOO_LONG)
            elif line.text.strip():
                yield line.number, _DECODER.decode(line.text)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            yield line.number, InputError(f"This line isn't valid JSON ({cause}).")


def _json_rows(
    records: Iterable[tuple[int, Any]], wanted: Sequence[Column], note_guess: Note
) -> Iterator[Row]:
    """A record without the wanted keys fails alone, unless none of the first records has them."""
    held: list[Row] = []  # until some record shows that the keys are right
    unmatched: list[dict[str, Any]] = []
    has_matched = False
    for number, record in _with_rows_of_pandas(records):
        record = {"text": record} if type(record) is str else record
        if isinstance(record, InputError):
            row = Row(number, [], str(record))
        elif not isinstance(record, dict):
            row = Row(number, [], "This line isn't a JSON object.")
        else:
            record = record | _nested_values(record, wanted)
            keys = list(record)
            allow_only = len(wanted) > 1 or [type(value) for value in record.values()] == [str]
            positions = _find_columns(keys, wanted, allow_only)
            row = _json_row(number, record, positions, wanted)
            if positions is None and not has_matched:
                unmatched.append(record)
            elif not has_matched:
                has_matched = True
                if len(keys) == 1 and find_name(keys, wanted[0].names) is None:
                    note_guess(f"{quote(keys[0])} is taken as the text: it is the only key")
        held.append(row)
        if has_matched or not unmatched:
            yield from held
            held.clear()
        elif len(held) == HEADER_WITHIN:
            break
    if held:
        keys = list(dict.fromkeys(key for record in unmatched for key in record))
        raise MissingColumn(keys, _nested_texts_hint(unmatched[0]))


def _json_row(
    number: int, record: dict[str, Any], positions: Positions | None, wanted: Sequence[Column]
) -> Row:
    keys = list(record)
    if positions is None:
        absent = [c.names[0] for c in wanted if c.required and find_name(keys, c.names) is None]
        return Row(number, [], f"This line lacks a key that others have: {quote_names(absent)}.")
    columns = _select(keys, positions)
    values = [None if at is None else record[keys[at]] for at in positions]
    cells = [str(v or "") if isinstance(v, str | None) else _as_json(v) for v in values]
    text = values[0]
    if isinstance(text, list) and all(isinstance(word, str) for word in text):
        cells[0] = Words(text)
    elif isinstance(text, list) and all(isinstance(message, dict) for message in text):
        cells[0] = _as_json(
            {"messages": text}
            | {k: record[k] for k in SETTING_KEYS + UNSUPPORTED_KEYS if k in record}
        )
    elif isinstance(text, list | dict):
        problem = "This line has a list or an object where text is expected."
        return Row(number, [], problem + _nested_texts_hint(record), columns)
    return Row(number, cells, columns=columns)


def _as_json(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        is_number = isinstance(value, _Numeral) and len(value) < 1000  # Python refuses huge ones
        return json.loads(value) if is_number else value

    return json.dumps(plain(value), ensure_ascii=False)


def _nested_values(record: dict[str, Any], wanted: Sequence[Column]) -> dict[str, Any]:
    """The values of wanted names such as translation.en or answers.text.0."""
    found = {}
    for name in (name for column in wanted for name in column.names if "." in name):
        value: Any = record
        for key in name.split("."):
            if isinstance(value, list):
                value = {str(n): item for n, item in enumerate(value)}
            index = find_name(list(value), [key]) if isinstance(value, dict) else None
            if index is None:
                break
            value = list(value.values())[index]
        else:
            found[name] = value
    return found


def _with_rows_of_pandas(records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Turn pandas' default JSON, {column: {"0": cell, "1": cell}}, into a record for each row."""
    for number, record in records:
        columns = list(record.values()) if isinstance(record, dict) else []
        is_table = columns and all(
            isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns
        )
        if is_table and columns[0] and all(map(str.isdecimal, columns[0])):
            yield from ((number, {k: c[row] for k, c in record.items()}) for row in columns[0])
        else:
            yield number, record


def _nested_texts_hint(record: dict[str, Any]) -> str:
    """A sentence that lists the jq paths of a record's nested strings, the longest text first."""
    longest: dict[str, int] = {}
    queue = deque[tuple[str, Any]]([("", record)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, list):
            queue += ((f"{path}[]", item) for item in value)
        elif isinstance(value, dict):
            for key, item in value.items():
                if path or isinstance(item, list | dict):
                    queue.append((f"{path}.{key if key.isidentifier() else json.dumps(key)}", item))
        elif type(value) is str:
            longest[path] = max(longest.get(path, 0), len(value))
    paths = [printable(path) for path in sorted(longest, key=lambda path: -longest[path])[:8]]
    if not paths:
        return ""
    advice = f"Extract them first, as in: jq '{paths[0]}' FILE > texts.jsonl"
    if re.fullmatch(r"[\w.]+", paths[0]):
        advice = f"Name one, as in --column {paths[0][1:]}."
    return f" It has nested texts at {', '.join(paths)}. {advice}"
