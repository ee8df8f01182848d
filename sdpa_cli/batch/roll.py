"""The answers of a whole batch in one list, and which of them differ from the user's labels."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sdpa_cli.batch.gold import answer_in, column_of_labels, is_miss, label_in
from sdpa_cli.formatting import model_name, percent, plural, printable, quote, shorten
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Record

SCREENFUL = 20  # texts
MOST_CLASSES = 8  # that are counted one by one


class Roll(AnalysisResult):
    """Made of lines of the manifest."""

    formats = ("table",)
    notices = ()

    def __init__(self, records: Sequence[Record], is_whole: bool) -> None:
        self._records, self._is_whole = records, is_whole
        self._gold = column_of_labels(lambda: records)

    def record(self, top: int) -> Record:
        return {"rows": list(self._records)}

    def describe(self, medium: b.Medium) -> b.Document:
        records, notes = list(self._records), []
        if not self._is_whole and len(records) > SCREENFUL:
            records.sort(key=lambda one: -one.get("probability", 1) if self._differs(one) else 1)
            order = ", the surest misses first" if self._differs(records[0]) else ""
            notes.append(f"These are {SCREENFUL} of {len(records):,}{order}. --all lists all.")
            del records[SCREENFUL:]
        blocks: list[b.Block] = [self._table(records)]
        if findings := self._findings():
            blocks.append(b.Section(findings))
        return b.Document("", blocks, model_name(records[0]["model"]), notes=notes)

    def _differs(self, record: Record) -> bool:
        return is_miss(record, self._gold)

    def _table(self, records: Sequence[Record]) -> b.Table:
        sources = [record["source"] for record in records]
        columns = [b.Words("line", [str(source["line"]) for source in sources], tone="faint")]
        if len({source["file"] for source in sources}) > 1:
            files = [printable(source["file"]) for source in sources]
            columns.insert(0, b.Words("file", files, "<", "faint"))
        for name in sources[0].get("columns", {}):
            cells = [_brief(source["columns"][name], 16) for source in sources]
            columns.append(b.Words(_brief(name, 16), cells, "<"))
        if self._gold:
            marks = ["≠" if self._differs(record) else "" for record in records]
            columns.append(b.Words("", marks, tone="strong"))
        answers = [_brief(record["summary"], 40) for record in records]
        columns.append(b.Words("answer", answers, "<", "strong"))
        strings = [(one["text"], *one.get("set", {}).values()) for one in records]
        texts = [" / ".join(_brief(text, 36 // len(own)) for text in own) for own in strings]
        return b.Table([*columns, b.Words("text", texts, "<")])

    def _findings(self) -> list[b.Block]:
        findings: list[b.Block] = []
        records = [record for record in self._records if "answer" in record]
        if _has_classes([record["answer"] for record in records]):
            findings.append(b.Prose(f"Answers: {_counted(records)}."))
            if not self._gold:  # the labels may be spelt otherwise, as 0 and 1
                findings += _by_cell(records)
        if self._gold:
            labelled = sum(bool(label_in(record, self._gold)) for record in self._records)
            misses = sum(map(self._differs, self._records))
            text = (
                f"The answer differs from {quote(self._gold)} in {misses:,} of "
                f"{plural(labelled, 'text')} ({percent(misses / labelled)})."
            )
            findings.append(b.Prose(text, "strong"))
            findings += self._never_answered()
        return findings

    def _never_answered(self) -> list[b.Block]:
        """A misspelt label, or one that the model doesn't have, counts as a miss too."""
        answers = {answer_in(record) for record in self._records} | {""}
        labels = (label_in(record, self._gold) for record in self._records)
        strangers = Counter(label for label in labels if label not in answers)
        if not strangers or len(answers) > MOST_CLASSES:
            return []
        listed = ", ".join(f"{quote(label)} {n:,}" for label, n in strangers.most_common(5))
        return [b.Prose(f"These count as misses, but the model gave them to no text: {listed}.")]


def _has_classes(values: Sequence[str]) -> bool:
    return 0 < len(set(values)) <= min(MOST_CLASSES, len(values) / 2)


def _counted(records: Sequence[Record]) -> str:
    counts = Counter(record["answer"] for record in records).most_common()
    return ", ".join(f"{_brief(answer, 40)} {count:,}" for answer, count in counts)


def _by_cell(records: Sequence[Record]) -> Iterator[b.Prose]:
    for name in records[0]["source"].get("columns", {}):
        cells = [record["source"]["columns"][name] for record in records]
        for cell in sorted(set(cells)) if _has_classes(cells) else ():
            alike = [record for record, own in zip(records, cells, strict=True) if own == cell]
            yield b.Prose(f"Where {quote(name)} is {quote(cell)}: {_counted(alike)}.")


def _brief(text: str, length: int) -> str:
    return printable(shorten(text, length))
