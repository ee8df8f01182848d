"""The texts in files, folders and standard input, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, groupby
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.formatting import quote
from sdpa_cli.options import ReadOptions, Split
from sdpa_cli.readers import prose, tables
from sdpa_cli.readers.decoding import check_encoding
from sdpa_cli.readers.lines import Lookahead, TextLine, read_pieces, without_colours
from sdpa_cli.readers.paths import File
from sdpa_cli.readers.streams import display_name, suffix_of
from sdpa_cli.readers.wanted import (
    NO_EXTRAS,
    Extras,
    NoSuchColumn,
    TableRow,
    WantedColumn,
    flag_of,
    listed,
    places_in,
    text_column,
)
from sdpa_cli.text.encode import too_long
from sdpa_cli.types import Source

_PROSE = (".txt", ".md")


class Entry(NamedTuple):
    file: File
    line: int  # 0 if the whole file is at fault
    text: str
    problem: str | None = None
    place: int = 1  # among the texts that start on this line
    column: str | None = None  # or JSON key: the one that was read, whether given or detected
    kept: Mapping[str, str] = {}  # other cells of its row, by column
    options: Mapping[str, str] = {}  # those that its row sets

    @property
    def source(self) -> Source:
        return Source(self.file.path, self.line, self.place, self.kept)

    def tell(self, message: str) -> str:
        """A message about this text, with its place. One about a whole file names it already."""
        return f"{display_name(self.file.path)}:{self.line}: {message}" if self.line else message


def read_texts(
    files: Iterable[File],
    how: ReadOptions,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None] = lambda: None,
    extras: Extras = NO_EXTRAS,
) -> Iterator[Entry]:
    """Every text in order. What can't be read comes as a text with a `problem`.

    If there is no text at all, that is an error.
    """
    check_encoding(how.encoding)
    texts, opening = _texts(files, how, announce, before_waiting, extras), []
    for text in texts:
        opening.append(text)
        if text.line:
            yield from chain(opening, texts)
            return
    problems = "\n".join(text.problem or "" for text in opening[:10])
    raise InputError(problems or "The input is empty: there is no text in it.")


def _texts(
    files: Iterable[File],
    how: ReadOptions,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None],
    extras: Extras,
) -> Iterator[Entry]:
    for file in files:
        announce_once = cache(announce)
        pieces = Lookahead(read_pieces(file.path, how.encoding, announce_once, before_waiting))
        try:
            texts = _of_file(file, pieces, how, extras, announce_once)
            for _, on_line in groupby(texts, lambda text: text.line):
                yield from (text._replace(place=place) for place, text in enumerate(on_line, 1))
        except InputError as problem:
            yield Entry(file, 0, "", str(problem))


def _of_file(
    file: File, pieces: Lookahead, how: ReadOptions, extras: Extras, announce: Callable[[str], None]
) -> Iterator[Entry]:
    name, suffix, text = display_name(file.path), suffix_of(file.path), text_column(how.column)
    has_header = not any(map(str.isdecimal, extras.names))
    wanted = [text._replace(or_rest=text.or_only and bool(extras.options) and has_header)]
    wanted += [WantedColumn([column]) for column in extras.names]
    is_table = suffix in tables.CSV + tables.JSON or bool(how.column or extras.names)
    if is_table and suffix in _PROSE and not tables.is_table(pieces, wanted):
        if extras.names:
            raise InputError(
                f"{name} is no table with a text and {listed(extras.names)}. "
                "--keep and --set read columns of CSV, TSV or JSON."
            )
        column = quote(how.column or "")
        announce(f"{name} is read as plain text: it is no table with a column {column}.")
        is_table = False
    if not is_table:
        yield from (_entry(file, text) for text in prose.split(pieces, how.split))
        return
    try:
        for row in tables.read_rows(pieces, file.path, wanted, announce):
            if wanted[0].or_rest and row.columns and not places_in(row.columns[:1], [text]):
                announce(f"In {name}, the text is taken from {quote(row.columns[0])}.")
            entries = _of_row(file, row, how.split, announce)
            yield from (_with_cells(entry, row, extras) for entry in entries)
    except NoSuchColumn as table:
        raise InputError(_lacking(name, table, how.column, extras)) from None


def _lacking(name: str, table: NoSuchColumn, text: str | None, extras: Extras) -> str:
    asked = [(text, "--column")] if text else []
    asked += [(kept, "--keep") for kept in extras.kept]
    asked += [(own, "--set") for own in extras.options.values()]
    column, option = quote(text) if text else "called text or sentence", "--column"
    for own, flag in asked:
        if not places_in(table.names, [WantedColumn([own])]):
            column, option = quote(own), flag
            break
    return (
        f"{name} has no column {column}. Choose one of {table.columns} with {option}.{table.hint}"
    )


def _of_row(
    file: File, row: TableRow, split: Split, announce: Callable[[str], None]
) -> Iterator[Entry]:
    """A cell is one text, unless sentences or paragraphs are asked for."""
    column = row.columns[0] if row.columns else None
    if row.problem:
        yield Entry(file, row.line, "", row.problem, column=column)
        return
    cell = without_colours(display_name(file.path), row.cells[0], announce)  # JSON escapes them
    if not cell.strip():
        yield Entry(file, row.line, "", "The text in this row is empty.", column=column)
    lines = (TextLine(row.line, line) for line in cell.split("\n"))
    for text in prose.split(lines, "file" if split == "line" else split):
        yield _entry(file, text, column)


def _with_cells(entry: Entry, row: TableRow, extras: Extras) -> Entry:
    if not row.cells[1:]:
        return entry
    first_option = 1 + len(extras.kept)
    kept = dict(zip(extras.kept, row.cells[1:first_option], strict=True))
    cells = (cell.strip() for cell in row.cells[first_option:])  # as a text is
    options = dict(zip(extras.options, cells, strict=True))
    problem = entry.problem
    for option, column in extras.options.items():
        if not (problem or options[option]):
            problem = f"{quote(column)} is empty in this row, and {flag_of(option)} is set from it."
    return entry._replace(kept=kept, options=options, problem=problem)


def _entry(file: File, text: TextLine, column: str | None = None) -> Entry:
    problem = too_long("The text", text.text) if text.cut else None
    return Entry(file, text.number, text.text, problem, column=column)


def has_column(file: File, how: ReadOptions, extras: Extras, name: str) -> bool:
    """Whether this is a table with such a column beside its text. A pipe isn't looked into."""
    is_table = suffix_of(file.path) in tables.CSV + tables.JSON
    if not (is_table and os.path.isfile(file.path)) or name.isdecimal() or not name.strip():
        return False
    asked = extras._replace(kept=[*extras.kept, name])
    first = next(_texts([file], how, lambda message: None, lambda: None, asked), None)
    return first is not None and name in first.kept


def count_texts(files: Sequence[File], how: ReadOptions, extras: Extras = NO_EXTRAS) -> int | None:
    """For a progress bar. A pipe can be read only once, so it has no count."""
    if not all(file.path != STANDARD and os.path.isfile(file.path) for file in files):
        return None
    return sum(1 for _ in read_texts(files, how, lambda message: None, extras=extras))
