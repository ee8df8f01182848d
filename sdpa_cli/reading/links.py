"""Labelled links between words: a CoNLL-U treebank, or a table with text, from and to."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice

from sdpa_cli.errors import InputError
from sdpa_cli.printable import quote
from sdpa_cli.reading import tables
from sdpa_cli.reading.lines import read_lines
from sdpa_cli.records import Span
from sdpa_cli.text.encode import check
from sdpa_cli.text.words import find_words, pick

TREE_DIRECTIONS = ("dependent->head", "head->dependent")
TABLE_DIRECTIONS = ("from->to", "to->from")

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
    rest = read_lines(path, encoding, announce)
    opening = list(islice(rest, 50))
    lines = chain(opening, rest)
    first = next((line for line in opening if line.strip() and not line.startswith("#")), "")
    if path.lower().endswith((".conllu", ".conll")) or _WORD_LINE.match(first):
        return _treebank(lines), TREE_DIRECTIONS
    return _table(lines, path, column), TABLE_DIRECTIONS


def _treebank(lines: Iterable[str]) -> Iterator[Example]:
    for filled, block in groupby(enumerate(lines, 1), lambda pair: bool(pair[1].strip())):
        rows = [(number, line.strip()) for number, line in block if not line.startswith("#")]
        if filled and rows:
            yield _sentence(rows)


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
        if not head.isdecimal() or not 0 < int(head) <= len(forms):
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


def _table(lines: Iterable[str], path: str, column: str | None) -> Iterator[Example]:
    def choose(names: Sequence[str]) -> list[int | None] | None:
        wanted = [column] if column else ["text", "sentence"], ["from"], ["to"], ["relation"]
        places = [tables.place_of(names, *choices) for choices in wanted]
        return None if None in places[:3] else places

    def complain(columns: str) -> str:
        return (
            f"needs the columns {column or 'text'}, from and to, or else to be CoNLL-U. It has "
            f"{columns}."
        )

    for row in tables.read_rows(lines, path, choose, complain):
        if row.problem:
            yield Example(row.line, problem=row.problem)
            continue
        text, source, target, relation = row.cells
        try:
            check(text)
            spans = find_words(text)
            words = [text[start:end] for start, end in spans]
            link = relation or "link", pick(words, source, "from"), pick(words, target, "to")
            if link[1] == link[2]:
                raise InputError("from and to are the same word. Name two, as in dog#1 and dog#2.")
            yield Example(row.line, text, spans, [link])
        except InputError as problem:
            yield Example(row.line, problem=str(problem))
