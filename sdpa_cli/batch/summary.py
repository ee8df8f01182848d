"""Compare a batch's answers with the true labels, and list them in the terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from sdpa_cli.api.bulk import confusion_blocks
from sdpa_cli.formatting import model_name, plural, printable, quote, shorten
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Record

DEFAULT_COLUMN = "label"
SCREENFUL = 20  # texts
MIN_CELL = 16  # characters that a column keeps, as long as another can be dropped
MAX_CLASSES = 8  # that are counted one by one
_INDEX = re.compile(r"([0-9]+)(\.0+)?")  # pandas writes 1.0 for 1 in a column that has gaps


class Grader(NamedTuple):
    """Compares answers with the labels in a kept column."""

    column: str = DEFAULT_COLUMN
    classes: Mapping[str, object] = {}  # the model's id2label
    only_wrong: bool = False
    is_required: bool = False  # the user asked for the comparison

    @property
    def has_default_column(self) -> bool:
        return self.column.casefold() == DEFAULT_COLUMN

    def grade(self, summary: Record, cells: Mapping[str, str]) -> Record:
        """The keys `correct`, `label_column` and `true_label`, if there is a label."""
        label = cells.get(self.column, "")
        if not label.strip() or "answer" not in summary or "score" in summary:
            return {}
        answer = _fold(summary["answer"])
        correct = answer in (_fold(label), self.class_of(label))
        names = {_fold(name): str(name) for name in self.classes.values()}
        true_label = names.get(self.class_of(label), label.strip())
        return {"correct": correct, "label_column": self.column, "true_label": true_label}

    def keeps(self, record: Record) -> bool:
        return not self.only_wrong or _is_wrong(record)

    def class_of(self, label: str) -> str:
        """The case-folded class that a label stands for. It is a name if it can be, or an index."""
        label = _fold(label)
        index = _INDEX.fullmatch(label)
        if not index or label in map(_fold, self.classes.values()):
            return label
        return _fold(self.classes.get(index[1], f"LABEL_{index[1]}"))


class Summary(AnalysisResult):
    """A table of a batch's answers, and their counts. `records` are lines of the manifest."""

    formats = ("table",)
    notices = ()

    def __init__(
        self, records: Sequence[Record], grader: Grader, width: int, show_all: bool
    ) -> None:
        self._records, self._grader, self._width, self._show_all = records, grader, width, show_all
        self._graded = [record for record in records if "correct" in record]

    def record(self, top: int) -> Record:
        return {"rows": list(self._records)}

    def describe(self, medium: b.Medium) -> b.Document:
        records, notes = list(filter(self._grader.keeps, self._records)), []
        if not self._show_all and len(records) > SCREENFUL:
            records.sort(key=lambda one: -one.get("probability", 1) if _is_wrong(one) else 1)
            order = ", the most confident wrong answers first" if _is_wrong(records[0]) else ""
            notes.append(f"These are {SCREENFUL} of {len(records):,}{order}. --all lists all.")
            del records[SCREENFUL:]
        blocks: list[b.Block] = [self._table(records)] if records else []
        if counts := [*self._answer_counts(), *self._error_counts()]:
            blocks.append(b.Section(counts))
        blocks += confusion_blocks(self._graded)
        return b.Document("", blocks, model_name(self._records[0]["model"]), notes=notes)

    def _table(self, records: Sequence[Record]) -> b.Table:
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
        columns.append(_column("answer", [record["summary"] for record in records], 40, "strong"))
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
        """With no labels, answers are also counted for each value of a kept column that has few."""
        records = [record for record in self._records if "answer" in record]
        if not _are_classes([record["answer"] for record in records]):
            return
        yield b.Paragraph(f"Answers: {_count_answers(records)}.")
        for name in () if self._graded else records[0]["source"].get("columns", {}):
            cells = [record["source"]["columns"][name] for record in records]
            for cell in sorted(set(cells)) if _are_classes(cells) else ():
                group = [record for record, own in zip(records, cells, strict=True) if own == cell]
                yield b.Paragraph(f"Where {quote(name)} is {quote(cell)}: {_count_answers(group)}.")

    def _error_counts(self) -> Iterator[b.Paragraph]:
        if not self._graded:
            return
        grader, wrong = self._grader, list(filter(_is_wrong, self._graded))
        classes = set(map(_fold, grader.classes.values())) or {"label_0", "label_1"}
        labels = (record["source"]["columns"][grader.column].strip() for record in wrong)
        unknown = Counter(label for label in labels if grader.class_of(label) not in classes)
        if unknown and all(_fold(record["answer"]) in classes for record in self._graded):
            listed = ", ".join(
                f"{quote(x)} ({plural(n, 'text')})" for x, n in unknown.most_common(5)
            )
            own = ", ".join(f"{n} = {name}" for n, name in [*grader.classes.items()][:MAX_CLASSES])
            yield b.Paragraph(
                f"The model doesn't have these labels, so they count as wrong: {listed}."
                + (f" Its own are {printable(own)}." if own else "")
            )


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


def _fold(label: object) -> str:
    return str(label).strip().casefold()


def _is_wrong(record: Record) -> bool:
    return record.get("correct") is False


def _are_classes(values: Sequence[str]) -> bool:
    return 0 < len(set(values)) <= min(MAX_CLASSES, len(values) / 2)


def _count_answers(records: Sequence[Record]) -> str:
    counts = Counter(record["answer"] for record in records).most_common()
    return ", ".join(f"{printable(shorten(answer, 40))} {count:,}" for answer, count in counts)
