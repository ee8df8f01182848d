"""Read the texts in files, folders and standard input, one at a time.

A file is either a table, with a text in each row, or prose, which is split into lines, sentences or
paragraphs or read whole. A document's prose is first taken out of its markup.
"""

import ast
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, groupby
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.options import ReadOptions, Split
from sdpa_cli.options.base import flag_of
from sdpa_cli.readers import tables
from sdpa_cli.readers.binary_tables import read_table_lines
from sdpa_cli.readers.columns import Column, MissingColumn, Row, find_name, quote_names, text_column
from sdpa_cli.readers.conversations import is_messages, parse_conversation
from sdpa_cli.readers.documents import READERS, default_split, document_texts
from sdpa_cli.readers.lines import (
    Line,
    Lookahead,
    Note,
    check_encoding,
    display_name,
    strip_colours,
    suffix_of,
)
from sdpa_cli.readers.paths import File, is_stream
from sdpa_cli.readers.prose import split_texts, watch_for_wrapping
from sdpa_cli.text.limits import too_long_message
from sdpa_cli.text.words import Words
from sdpa_cli.types import Source

_OBJECT = re.compile(r"""(\[\s*)?\{\s*["']""")


class Extras(NamedTuple):
    """The columns to read beside the text."""

    kept: Sequence[str] = ()  # --keep: copied into the output
    options: Mapping[str, str] = {}  # --set: the column that gives each option
    label: str | None = None  # --label: one of the kept columns

    @property
    def names(self) -> list[str]:
        return [*self.kept, *self.options.values()]


NO_EXTRAS = Extras()


class InputText(NamedTuple):
    """One text and where it came from, or the problem that kept it from being read."""

    file: File
    line: int  # 0 if the problem is with the whole file
    text: str
    problem: str | None = None
    place: int = 1  # its number among the texts that start on this line
    column: str | None = None  # the column or JSON key that was read
    kept: Mapping[str, str] = {}  # the cells for --keep, by column
    options: Mapping[str, str] = {}  # the cells for --set by option, and any `messages` as JSON

    @property
    def source(self) -> Source:
        return Source(self.file.path, self.line, self.place, self.kept)

    def locate(self, message: str) -> str:
        """Put file:line before a message. One about a whole file already names it."""
        return f"{display_name(self.file.path)}:{self.line}: {message}" if self.line else message


def parse_cell(cell: str) -> object:
    """Read a list, as JSON or as pandas writes one to CSV. Any other cell stays a string."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(cell), list | dict):
                return value
    return cell


def read_texts(
    files: Iterable[File],
    options: ReadOptions,
    note: Note,
    before_waiting: Callable[[], None] = lambda: None,
    extras: Extras = NO_EXTRAS,
) -> Iterator[InputText]:
    """Yield every text in order. A row or file that can't be read yields an entry with a `problem`.

    Raises InputError if there is no text at all.
    """
    check_encoding(options.encoding)
    entries = chain.from_iterable(
        _read_file(file, options, extras, cache(note), before_waiting) for file in files
    )
    opening = []  # problems with whole files, held back until some file gives a line
    for entry in entries:
        opening.append(entry)
        if entry.line:
            yield from chain(opening, entries)
            return
    problems = "\n".join(entry.problem or "" for entry in opening[:10])
    raise InputError(problems or "The input is empty: there is no text in it.")


def count_texts(
    files: Sequence[File], options: ReadOptions, extras: Extras = NO_EXTRAS
) -> int | None:
    """The number of texts, for a progress bar. None for a pipe, which can be read only once."""
    if any(is_stream(file.path) for file in files):
        return None
    return sum(1 for _ in read_texts(files, options, lambda message: None, extras=extras))


def has_column(file: File, options: ReadOptions, extras: Extras, name: str) -> bool:
    """Whether the file is a table with this column beside its text. Always False for a pipe."""
    is_table = suffix_of(file.path) in tables.TABLE_SUFFIXES and os.path.isfile(file.path)
    if not is_table or name.isdecimal() or not name.strip():
        return False
    extras = extras._replace(kept=[*extras.kept, name])
    first = next(_read_file(file, options, extras, lambda message: None, lambda: None), None)
    return first is not None and name in first.kept


def _read_file(
    file: File, options: ReadOptions, extras: Extras, note: Note, before_waiting: Callable[[], None]
) -> Iterator[InputText]:
    name, suffix = display_name(file.path), suffix_of(file.path)
    # With --set or --label, the one column left over is the text. --keep alone doesn't imply that.
    takes_leftover = bool(extras.options or extras.label) or not extras.kept
    or_only = takes_leftover and not any(map(str.isdecimal, extras.names))
    wanted = [text_column(options.column, or_only)]
    wanted += [Column([column]) for column in extras.names]
    pieces = Lookahead(read_table_lines(file.path, options, wanted, note, before_waiting))
    is_table = suffix in tables.TABLE_SUFFIXES or bool(options.column or extras.names)
    try:
        if is_table and suffix in (".txt", *READERS) and not tables.is_table(pieces, wanted):
            if extras.names:
                raise InputError(
                    f"{name} isn't a table with a text and {quote_names(extras.names)}. "
                    "--keep and --set read columns of CSV, TSV or JSON."
                )
            column = quote(options.column or "")
            note(f"{name} is read as prose: it isn't a table with a column {column}.")
            is_table = False
        if is_table:
            rows = tables.read_rows(pieces, file.path, wanted, note)
            entries = (e for row in rows for e in _row_entries(file, row, options, extras, note))
        else:
            entries = (
                _entry(file, text)
                for text in _prose_texts(name, suffix, pieces, options.split, note)
            )
        for _, on_line in groupby(entries, lambda entry: entry.line):
            yield from (entry._replace(place=place) for place, entry in enumerate(on_line, 1))
    except MissingColumn as table:
        yield InputText(file, 0, "", _missing_column_message(name, table, options.column, extras))
    except InputError as error:
        yield InputText(file, 0, "", str(error))


def split_of(file: File, options: ReadOptions) -> Split:
    return options.split or default_split(suffix_of(file.path))


def _prose_texts(
    name: str, suffix: str, pieces: Iterable[Line], split: Split | None, note: Note
) -> Iterator[Line]:
    if suffix in READERS and split != "line":
        texts = document_texts(name, suffix, pieces, split or default_split(suffix))
        if first := next(texts, None):
            return chain([first], texts)
        note(f"{name} has no prose, outside any tables and code. --split line reads its raw lines.")
        return texts
    if split is None:
        advice = (
            f"{name} looks like wrapped prose, but each line is read as a text. "
            "--split sentence rejoins them."
        )
        pieces = watch_for_wrapping(pieces, lambda: note(advice))
    return split_texts(pieces, split or "line")


def _entry(file: File, text: Line) -> InputText:
    problem = too_long_message("The text", text.text) if text.partial else None
    return InputText(file, text.number, text.text, problem)


def _row_entries(
    file: File, row: Row, options: ReadOptions, extras: Extras, note: Note
) -> Iterator[InputText]:
    """The texts of a row: its cell is one text, unless sentences or paragraphs are asked for."""
    name, column = display_name(file.path), row.columns[0] if row.columns else None
    if column and options.sheet:  # so that a batch takes each sheet for an input of its own
        column = f"{options.sheet}!{column}"
    if row.problem:
        yield InputText(file, row.line, "", row.problem, column=column)
        return
    usual = text_column(options.column).names
    if (extras.options or extras.label) and find_name(row.columns[:1], usual) is None:
        note(f"In {name}, the text is taken from {quote(row.columns[0])}.")

    first_option = 1 + len(extras.kept)
    kept = dict(zip(extras.kept, row.cells[1:first_option], strict=True))
    values = dict(zip(extras.options, map(str.strip, row.cells[first_option:]), strict=True))
    problem = None
    if empty := next((option for option, value in values.items() if not value), None):
        source = quote(extras.options[empty])
        problem = f"{source} is empty in this row, and {flag_of(empty)} is set from it."

    cell = row.cells[0]
    if isinstance(cell, Words):
        entries = [InputText(file, row.line, cell)] if cell else []
    elif _OBJECT.match(cell) and is_messages(messages := parse_cell(cell)):
        try:
            conversation = parse_conversation(messages, "this row", note)
            entries = [InputText(file, row.line, conversation.strings["text"])]
            values["messages"] = json.dumps(conversation.as_json(), ensure_ascii=False)
        except InputError as error:
            entries = [InputText(file, row.line, "", str(error))]
    else:
        cell = strip_colours(name, cell, note)  # JSON escapes them, so they are still there
        lines = (Line(row.line, line) for line in cell.split("\n"))
        texts = split_texts(lines, "file" if options.split in (None, "line") else options.split)
        entries = [_entry(file, text) for text in texts]
    no_text = "The text in this row is empty."
    if suffix_of(name) in tables.WORKBOOK_SUFFIXES:
        no_text = "This row's cell is empty, an error such as #N/A, or a formula with no value yet."
    for entry in entries or [InputText(file, row.line, "", no_text)]:
        yield entry._replace(
            problem=entry.problem or problem, column=column, kept=kept, options=values
        )


def _missing_column_message(
    name: str, table: MissingColumn, text: str | None, extras: Extras
) -> str:
    asked = [(text, "--column")] if text else []
    asked += [(column, "--label" if column == extras.label else "--keep") for column in extras.kept]
    asked += [(column, "--set") for column in extras.options.values()]
    missing = (
        (quote(column), flag) for column, flag in asked if find_name(table.names, [column]) is None
    )
    column, flag = next(missing, ("called text or sentence", "--column"))
    names = quote_names(table.names)
    return f"{name} has no column {column}. Choose one of {names} with {flag}.{table.hint}"
