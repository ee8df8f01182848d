"""Read labelled links between words: a CoNLL-U treebank, or a table with text, from and to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from sdpa_cli.conversation import join_with_spans
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers import tables
from sdpa_cli.readers.binary_tables import read_table_lines
from sdpa_cli.readers.columns import Column, MissingColumn, quote_names, text_column
from sdpa_cli.readers.lines import (
    MAX_TEXT,
    Line,
    Lookahead,
    Note,
    display_name,
    join_pieces,
    suffix_of,
)
from sdpa_cli.text.limits import check_text
from sdpa_cli.text.words import Words, find_words, select_word
from sdpa_cli.types import Span

_WORD_LINE = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){7}")


class Example(NamedTuple):
    """A sentence with its links, or the problem that kept it from being read."""

    line: int
    text: str = ""
    words: Sequence[Span] = ()
    links: Sequence[tuple[str, int, int]] = ()  # the relation, and the indices of from and to
    problem: str | None = None


def read_links(
    path: str, options: ReadOptions, note: Note
) -> tuple[Iterator[Example], tuple[str, str]]:
    """The examples in a file, and the names of the two directions of their links."""
    wanted = [text_column(options.column), Column(["from"]), Column(["to"])]
    wanted.append(Column(["relation"], required=False))
    pieces = Lookahead(read_table_lines(path, options, wanted, note))
    opening = (piece.text for piece in pieces.peek(50))
    first = next((line for line in opening if line.strip() and not line.startswith("#")), "")
    if suffix_of(path) in (".conllu", ".conll") or _WORD_LINE.match(first):
        return _read_treebank(pieces), ("dependent->head", "head->dependent")
    return _read_table(pieces, path, wanted, note), ("from->to", "to->from")


def _read_treebank(pieces: Iterable[Line]) -> Iterator[Example]:
    lines = (line for line in join_pieces(pieces, MAX_TEXT) if not line.text.startswith("#"))
    for is_filled, block in groupby(lines, lambda line: bool(line.text.strip())):
        if is_filled:
            yield _parse_sentence(block)


def _parse_sentence(lines: Iterable[Line]) -> Example:
    """One CoNLL-U sentence. Its text is the treebank's own words, joined by spaces."""
    words: list[str] = []
    arcs = []
    first_line = size = 0
    for number, text, partial in lines:
        first_line, size = first_line or number, size + len(text)
        if partial or size > MAX_TEXT:
            problem = "This sentence is over 1 MB. In CoNLL-U, an empty line ends each sentence."
            return Example(first_line, problem=problem)
        fields = text.strip().split("\t" if "\t" in text.strip() else None)
        if re.fullmatch(r"\d+[-.]\d+", fields[0]):  # a multiword token, or an empty node
            continue
        if len(fields) < 8 or fields[0] != str(len(words) + 1) or not fields[1].strip():
            problem = f"This isn't word {len(words) + 1} of a sentence in CoNLL-U's ten columns."
            return Example(number, problem=problem)
        if fields[6] not in ("0", "_"):  # the root has no head
            arcs.append((number, fields[7], len(words), fields[6]))
        words.append(fields[1])

    links = []
    for number, relation, dependent, head in arcs:
        if not re.fullmatch(r"\d{1,9}", head) or not 0 < int(head) <= len(words):
            problem = f"The HEAD column has {quote(head)}, and there is no such word here."
            return Example(number, problem=problem)
        links.append((relation, dependent, int(head) - 1))
    sentence, spans = join_with_spans(words, " ")
    return Example(first_line, sentence, spans, links)


def _read_table(
    pieces: Iterable[Line], path: str, wanted: list[Column], note: Note
) -> Iterator[Example]:
    try:
        for row in tables.read_rows(pieces, path, wanted, note):
            if row.problem:
                yield Example(row.line, problem=row.problem)
            else:
                cells = (cell if isinstance(cell, Words) else cell.strip() for cell in row.cells)
                yield _parse_link(row.line, *cells)
    except MissingColumn as table:
        raise InputError(
            f"{display_name(path)} must be CoNLL-U, or have the columns {wanted[0].names[0]}, from "
            f"and to. It has {quote_names(table.names)}."
        ) from None


def _parse_link(line: int, text: str, source: str, target: str, relation: str) -> Example:
    try:
        check_text(text)
        spans = find_words(text)
        words = [text[start:end] for start, end in spans]
        ends = select_word(words, source, "from"), select_word(words, target, "to")
        if ends[0] == ends[1]:
            raise InputError("from and to are the same word. Name two, as in dog#1 and dog#2.")
    except InputError as error:
        return Example(line, problem=str(error))
    return Example(line, text, spans, [(relation or "link", *ends)])
