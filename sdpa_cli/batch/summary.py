"""List a batch's answers in the terminal, with their counts and their accuracy."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from sdpa_cli.api.bulk import accuracy_of
from sdpa_cli.batch.grading import Grader
from sdpa_cli.describe.mean_columns import accuracy_blocks
from sdpa_cli.formatting import model_name, printable, quote, shorten
from sdpa_cli.records import Json
from sdpa_cli.types import blocks as b

SCREENFUL = 20  # texts
MIN_CELL = 16  # characters that a column keeps, as long as another can be dropped
MAX_CLASSES = 8  # that are counted one by one


def answer_list(records: Sequence[Json], grader: Grader, width: int, show_all: bool) -> b.Document:
    """A table of the answers, and their counts. `records` are lines of the manifest."""
    return _Summary(records, grader, width, show_all).document()


class _Summary:
    def __init__(self, records: Sequence[Json], grader: Grader, width: int, show_all: bool) -> None:
        self._records, self._grader, self._width, self._show_all = records, grader, width, show_all
        self._graded = [record for record in records if "correct" in record]

    def document(self) -> b.Document:
        records, notes = list(filter(self._grader.keeps, self._records)), []
        if not self._show_all and len(records) > SCREENFUL:
            records.sort(key=lambda one: -one.get("probability", 1) if _is_wrong(one) else 1)
            order = ", the most confident wrong answers first" if _is_wrong(records[0]) else ""
            notes.append(f"These are {SCREENFUL} of {len(records):,}{order}. --all lists all.")
            del records[SCREENFUL:]
        blocks: list[b.Block] = [self._table(records)] if records else []
        if counts := list(self._answer_counts()):
            blocks.append(b.Section(counts))
        blocks += accuracy_blocks(accuracy_of(self._records), len(self._records))
        return b.Document("", blocks, model_name(self._records[0]["model"]), notes=notes)

    def _table(self, records: Sequence[Json]) -> b.Table:
        sources = [record["source"] for record in records]
        columns = [b.TextColumn("line", [str(source["line"]) for source in sources], tone="faint")]
        if len({source["file"] for source in sources}) > 1:
            columns.insert(0, _column("file", [source["file"] for source in sources], 200, "faint"))
        kept = {
            name: _column(name, [source["columns"][name] for source in sources], 16)
            for name in sources[0].get("columns", {})
        }
        if self._graded and (name := self._grader.column) in kept:  # class names, and not indices
            labels = [one.get("true_label", one["source"]["columns"][name]) for one in records]
            kept[name] = _column(name, labels, 16)
        columns += kept.values()
        if self._graded:
            columns.append(_column("", ["≠" * _is_wrong(one) for one in records], 1, "strong"))
        columns.append(_column("answer", list(map(_answer, records)), 40, "strong"))
        strings = [(one["text"], *one.get("set", {}).values()) for one in records]
        texts = [" / ".join(shorten(text, 36 // len(own)) for text in own) for own in strings]
        columns.append(_column("text", texts, 80))

        # The terminal would split a table that is too wide, and part the marks from their texts.
        # So the widest columns are shortened, and if that isn't enough, kept ones are dropped.
        optional = [column for name, column in kept.items() if name != self._grader.column]
        while optional and _table_width(map(_widest, columns), MIN_CELL) > self._width:
            columns.remove(optional.pop())
        widths = list(map(_widest, columns))
        limit = next((n for n in range(200, 8, -1) if _table_width(widths, n) <= self._width), 8)
        return b.Table([_clip(column, limit) for column in columns])

    def _answer_counts(self) -> Iterator[b.Paragraph]:
        """With no labels, count the answers: of all, and by each kept column with few values."""
        records = [record for record in self._records if "answer" in record]
        if self._graded or not _are_classes([record["answer"] for record in records]):
            return
        yield b.Paragraph(f"Answers: {_count_answers(records)}.")
        for name in records[0]["source"].get("columns", {}):
            cells = [record["source"]["columns"][name] for record in records]
            for cell in sorted(set(cells)) if _are_classes(cells) else ():
                group = [record for record, own in zip(records, cells, strict=True) if own == cell]
                yield b.Paragraph(f"Where {quote(name)} is {quote(cell)}: {_count_answers(group)}.")


def _column(name: str, cells: Sequence[str], length: int, tone: b.Tone = "plain") -> b.TextColumn:
    name, *cells = (printable(shorten(cell, length)) for cell in (name, *cells))
    return b.TextColumn(name, cells, "<", tone)


def _clip(column: b.TextColumn, limit: int) -> b.TextColumn:
    name, *cells = (
        cell if cell_len(cell) <= limit else set_cell_size(cell, limit - 1) + "…"
        for cell in (column.name, *column.texts)
    )
    return column._replace(name=name, texts=cells)


def _widest(column: b.TextColumn) -> int:
    return max(map(cell_len, (column.name, *column.texts)))


def _table_width(widths: Iterable[int], limit: int) -> int:
    return sum(min(width, limit) + 2 for width in widths) - 2


def _answer(record: Json) -> str:
    """A continuation is shown if the comparison went on past the answer's one token."""
    is_longer = len(record.get("continuation", "")) > len(record.get("answer", ""))
    return quote(record["continuation"]) if is_longer else str(record["summary"])


def _is_wrong(record: Json) -> bool:
    return record.get("correct") is False


def _are_classes(values: Sequence[str]) -> bool:
    return 0 < len(set(values)) <= min(MAX_CLASSES, len(values) / 2)


def _count_answers(records: Sequence[Json]) -> str:
    counts = Counter(record["answer"] for record in records).most_common()
    return ", ".join(f"{printable(shorten(answer, 40))} {count:,}" for answer, count in counts)
