"""Named columns out of CSV, TSV, JSON Lines and JSON arrays, a row at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from sdpa_cli.readers.delimited import csv_rows
from sdpa_cli.readers.header import DELIMITERS, HeaderSearch
from sdpa_cli.readers.json_rows import json_rows, value_pieces
from sdpa_cli.readers.lines import FENCE, LONGEST_ROW, Lookahead, TextLine, whole_lines
from sdpa_cli.readers.streams import display_name, suffix_of
from sdpa_cli.readers.wanted import HEADER_WITHIN, TableRow, WantedColumn

TSV = (".tsv", ".tab")
CSV = (".csv", *TSV)
JSON = (".jsonl", ".ndjson", ".json")

_JSON_START = re.compile(r'\s*(\{|\[\s*(["{\]]|$))')
_JSON_DOCUMENT = re.compile(r'\s*(\{\s*$|\[\s*(["{\]]|$))')  # which doesn't keep to its lines
_EXCEL_HINT = re.compile(r"sep=([^\"\s]|\t) *", re.IGNORECASE)


def read_rows(
    pieces: Iterable[TextLine],
    path: str,
    wanted: Sequence[WantedColumn],
    announce: Callable[[str], None],
) -> Iterator[TableRow]:
    """Raises NoSuchColumn if the table lacks a required column."""

    def on_guess(guess: str) -> None:
        announce(f"In {display_name(path)}, {guess}.")

    first, pieces = _content(pieces)
    if first is None:
        return
    suffix = suffix_of(path)
    if suffix in JSON or (suffix not in CSV and _JSON_START.match(first.text)):
        if _JSON_DOCUMENT.match(first.text):
            pieces = value_pieces(display_name(path), pieces)
        yield from json_rows(whole_lines(pieces, LONGEST_ROW), wanted, on_guess)
        return
    lines = Lookahead(whole_lines(pieces, LONGEST_ROW))
    layout = HeaderSearch(lines, _delimiters(lines, suffix), wanted).layout()
    if layout.guess:
        on_guess(layout.guess)
    yield from csv_rows(lines, layout, on_guess)


def is_table(pieces: Lookahead, wanted: Sequence[WantedColumn]) -> bool:
    """Whether a file that may as well be prose has the wanted columns. No line is taken."""
    first, opening = _content(piece._replace(cut=False) for piece in pieces.ahead(HEADER_WITHIN))
    if first is None:
        return False
    if _JSON_START.match(first.text):
        text = "".join(line.text for line in opening).casefold()
        return any(f'"{name.casefold()}":' in text for name in wanted[0].names)
    lines = Lookahead(opening)
    return HeaderSearch(lines, _delimiters(lines, ""), wanted).finds_table()


def _content(pieces: Iterable[TextLine]) -> tuple[TextLine | None, Iterable[TextLine]]:
    """The first line with something on it, and the lines from there on, less a fence."""
    lines = Lookahead(pieces)
    first = lines.skip_while(_is_blank)
    if first and first.text.startswith(FENCE):
        next(lines)
        lines = Lookahead(line for line in lines if line.cut or line.text.strip() != FENCE)
        first = lines.skip_while(_is_blank)
    return first, lines


def _is_blank(line: TextLine) -> bool:
    return not line.text.strip()


def _delimiters(lines: Lookahead, suffix: str) -> str:
    """Those to try, with the usual one first. A first line that names one is taken away."""
    first = next(lines)
    if hint := _EXCEL_HINT.fullmatch(first.text):
        return hint[1]
    lines.put_back([first])
    usual = "\t" if suffix in TSV else ","
    return usual + DELIMITERS.replace(usual, "")
