"""Labelled links between words: a CoNLL-U treebank, or a table with text, from and to."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.readers import tables
from sdpa_cli.readers.lines import LONGEST_TEXT, Lookahead, TextLine, read_pieces, whole_lines
from sdpa_cli.readers.streams import display_name, suffix_of
from sdpa_cli.readers.wanted import NoSuchColumn, WantedColumn, text_column
from sdpa_cli.text.encode import check
from sdpa_cli.text.words import find_words, pick
from sdpa_cli.types import Span

TREE_DIRECTIONS = ("dependent->head", "head->dependent")
TABLE_DIRECTIONS = ("from->to", "to->from")

_TOO_LONG = "This sentence is over 1 MB. In CoNLL-U, put an empty line after each sentence."
_WORD_LINE = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){7}")


@dataclass(frozen=True)
class Example:
    line: int
    text: str = ""
    words: list[Span] = field(default_factory=list)
    links: list[tuple[str, int, int]] = field(default_factory=list)  # relation, from, to
    problem: str | None = None


def read_links(
    path: str, column: str | None, encoding: str | None, announce: Callable[[str], None]
) -> tuple[Iterator[Example], tuple[str, str]]:
    """The examples, and what to call the two directions of their links."""
    pieces = Lookahead(read_pieces(path, encoding, announce))
    opening = (piece.text for piece in pieces.ahead(50))
    first = next((line for line in opening if line.strip() and not line.startswith("#")), "")
    if suffix_of(path) in (".conllu", ".conll") or _WORD_LINE.match(first):
        return _treebank(whole_lines(pieces, LONGEST_TEXT)), TREE_DIRECTIONS
    return _table(pieces, path, column, announce), TABLE_DIRECTIONS


def _treebank(lines: Iterable[TextLine]) -> Iterator[Example]:
    for is_filled, block in groupby(lines, lambda line: bool(line.text.strip())):
        words = (line for line in block if not line.text.startswith("#"))
        if is_filled and (example := _of_block(words)):
            yield example


def _of_block(lines: Iterable[TextLine]) -> Example | None:
    rows: list[tuple[int, str]] = []
    size = 0
    for line in lines:
        rows.append((line.number, line.text.strip()))
        size += len(line.text)
        if line.cut or size > LONGEST_TEXT:
            return Example(rows[0][0], problem=_TOO_LONG)
    return _sentence(rows) if rows else None


def _sentence(rows: list[tuple[int, str]]) -> Example:
    """The treebank's own words, joined by spaces."""
    forms: list[str] = []
    arcs = []
    for number, row in rows:
        fields = row.split("\t") if "\t" in row else row.split()
        if re.fullmatch(r"\d+[-.]\d+", fields[0]):  # "don't" above "do" and "n't"; or an empty node
            continue
        if len(fields) < 8 or fields[0] != str(len(forms) + 1) or not fields[1].strip():
            return Example(
                number,
                problem=f"This isn't word {len(forms) + 1} of a sentence in CoNLL-U's ten columns.",
            )
        forms.append(fields[1])
        if fields[6] not in ("0", "_"):  # the root has no head
            arcs.append((number, fields[7], len(forms) - 1, fields[6]))

    for number, _, _, head in arcs:
        if not re.fullmatch(r"\d{1,9}", head) or not 0 < int(head) <= len(forms):
            return Example(
                number,
                problem=f"The HEAD column has {quote(head)}, and there is no such word here.",
            )
    spans, start = [], 0
    for form in forms:
        spans.append((start, start + len(form)))
        start += len(form) + 1
    links = [(relation, word, int(head) - 1) for _, relation, word, head in arcs]
    return Example(rows[0][0], " ".join(forms), spans, links)


def _table(
    pieces: Iterable[TextLine], path: str, column: str | None, announce: Callable[[str], None]
) -> Iterator[Example]:
    wanted = [
        text_column(column),
        WantedColumn(["from"]),
        WantedColumn(["to"]),
        WantedColumn(["relation"], required=False),
    ]
    try:
        for row in tables.read_rows(pieces, path, wanted, announce):
            if row.problem:
                yield Example(row.line, problem=row.problem)
            else:
                yield _link(row.line, *(cell.strip() for cell in row.cells))
    except NoSuchColumn as table:
        raise InputError(
            f"{display_name(path)} needs the columns {column or 'text'}, from and to, or else to "
            f"be CoNLL-U. It has {table.columns}."
        ) from None


def _link(line: int, text: str, source: str, target: str, relation: str) -> Example:
    try:
        check(text)
        spans = find_words(text)
        words = [text[start:end] for start, end in spans]
        link = relation or "link", pick(words, source, "from"), pick(words, target, "to")
        if link[1] == link[2]:
            raise InputError("from and to are the same word. Name two, as in dog#1 and dog#2.")
    except InputError as problem:
        return Example(line, problem=str(problem))
    return Example(line, text, spans, [link])
