"""The texts in files, folders and standard input, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.printable import quote
from sdpa_cli.reading import prose, tables
from sdpa_cli.reading.lines import check_encoding, display_name, read_lines
from sdpa_cli.reading.paths import File
from sdpa_cli.records import Source
from sdpa_cli.settings import Reading


class Entry(NamedTuple):
    file: File
    line: int  # 0 if the whole file is at fault
    text: str
    problem: str | None = None
    place: int = 1  # among the texts that start on this line
    column: str | None = None  # or JSON key: the one that was read, whether given or detected

    @property
    def source(self) -> Source:
        return Source(self.file.path, self.line, self.place)

    def tell(self, message: str) -> str:
        """A message about this text, with its place. One about a whole file names it already."""
        return f"{display_name(self.file.path)}:{self.line}: {message}" if self.line else message


def read_texts(
    files: Iterable[File],
    how: Reading,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Entry]:
    """Every text in order. What can't be read comes as a text with a `problem`.

    If there is no text at all, that is an error.
    """
    check_encoding(how.encoding)
    texts, opening = _texts(files, how, announce, before_waiting), []
    for text in texts:
        opening.append(text)
        if text.line:
            yield from chain(opening, texts)
            return
    problems = "\n".join(text.problem or "" for text in opening[:10])
    raise InputError(problems or "The input is empty: there is no text in it.")


def _texts(
    files: Iterable[File],
    how: Reading,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None],
) -> Iterator[Entry]:
    for file in files:
        lines = read_lines(file.path, how.encoding, announce, before_waiting)
        try:
            for _, on_line in groupby(_of_file(file, lines, how, announce), lambda text: text.line):
                yield from (text._replace(place=place) for place, text in enumerate(on_line, 1))
        except InputError as problem:
            yield Entry(file, 0, "", str(problem))


def _of_file(
    file: File, lines: Iterator[str], how: Reading, announce: Callable[[str], None]
) -> Iterator[Entry]:
    suffix = Path(file.path).suffix.lower()
    if suffix in tables.CSV + tables.JSON_LINES or (how.column and suffix not in (".txt", ".md")):
        return _cells(file, lines, how, announce)
    return (Entry(file, *found) for found in prose.split(lines, how.split))


def _cells(
    file: File, lines: Iterator[str], how: Reading, announce: Callable[[str], None]
) -> Iterator[Entry]:
    """A cell is one text, unless sentences or paragraphs are asked for."""

    def choose(names: Sequence[str]) -> list[int | None] | None:
        place = tables.place_of(names, *([how.column] if how.column else ["text", "sentence"]))
        return None if place is None else [place]

    def complain(columns: str) -> str:
        wanted = quote(how.column) if how.column else "called text or sentence"
        return f"has no column {wanted}. Choose one of {columns} with --column."

    def on_lone_column(name: str) -> None:
        announce(
            f"In {display_name(file.path)}, {quote(name)} is taken as the name of the only column."
        )

    lone = None if how.column else on_lone_column
    for row in tables.read_rows(lines, file.path, choose, complain, lone):
        column = row.columns[0] if row.columns else None
        if row.problem:
            yield Entry(file, row.line, "", row.problem, column=column)
        elif not row.cells[0]:
            yield Entry(file, row.line, "", "The text in this row is empty.", column=column)
        else:
            cell = row.cells[0].replace("\r\n", "\n").split("\n")
            for _, text in prose.split(cell, "file" if how.split == "line" else how.split):
                yield Entry(file, row.line, text, column=column)


def count_texts(files: Sequence[File], how: Reading) -> int | None:
    """For a progress bar. A pipe can be read only once, so it has no count."""
    if not all(file.path != STANDARD and os.path.isfile(file.path) for file in files):
        return None
    return sum(1 for _ in read_texts(files, how, lambda message: None))
