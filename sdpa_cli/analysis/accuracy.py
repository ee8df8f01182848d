"""The accuracy and the confusion matrix of records that `batch --label` has graded."""

from collections import Counter

from sdpa_cli.formatting import as_label, percent, plural
from sdpa_cli.text.labels import LabelReader, canonical, unknown_labels_message
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record

MAX_CLASSES = 30  # in a confusion matrix


class Confusion:
    """Counts each pair of a true label and an answer."""

    def __init__(self) -> None:
        self._counts, self._unknown = Counter[tuple[str, str]](), Counter[str]()
        self.texts = self._graded = self._correct = 0

    def add(self, record: Record, answer: str) -> None:
        self.texts += 1
        if "unknown_label" in record:
            self._unknown[str(record["unknown_label"])] += 1
        if "correct" not in record:
            return
        label = record.get("true_label") or record["source"]["columns"][record["label_column"]]
        label, correct = str(label), bool(record["correct"])
        if (classes := _classes_of(record)) and label not in classes:
            # An earlier release took a label that it didn't understand for a wrong answer.
            reader = LabelReader(classes)
            if reader.is_missing(label):
                return
            if not (
                name := reader.class_named(label) or reader.class_named(f"LABEL_{canonical(label)}")
            ):
                self._unknown[label] += 1
                return
            label, correct = name, name == answer
        self._graded, self._correct = self._graded + 1, self._correct + correct
        if len(self._counts) <= MAX_CLASSES**2:
            self._counts[label, label if correct else answer] += 1

    def record(self) -> Record:
        record: Record = {"unknown_labels": dict(self._unknown)} if self._unknown else {}
        if not self._graded:
            return record
        labels = sorted({label for pair in self._counts for label in pair})
        confusion = None
        if len(labels) <= MAX_CLASSES:
            counts = [[self._counts[true, answer] for answer in labels] for true in labels]
            confusion = {"labels": labels, "counts": counts}
        accuracy = round(self._correct / self._graded, 6)
        return {"accuracy": accuracy, "labelled": self._graded, "confusion": confusion} | record


def _classes_of(record: Record) -> list[str]:
    """All the classes of a classifier's record, or none if it doesn't list them."""
    if record.get("task") != "classification" or ("by" not in record and "top" in record):
        return []
    return (
        list(record.get("labels", ())) if "by" in record else [r["answer"] for r in record["rows"]]
    )


def accuracy_blocks(record: Record) -> list[b.Block]:
    """The blocks for `Confusion.record`, together with the number of `texts`."""
    unknown = record.get("unknown_labels", {})
    remarks = [unknown_labels_message(unknown)] if unknown else []
    if "accuracy" not in record:
        return list(map(b.Paragraph, remarks))
    accuracy, total = float(record["accuracy"]), int(record["labelled"])
    if unlabelled := record["texts"] - total - sum(unknown.values()):
        remarks.append(f"Not compared: {plural(unlabelled, 'text')} with no label.")
    wrong = total - round(accuracy * total)
    share = f"{accuracy:.0%}" if accuracy in (0, 1) else percent(accuracy)
    title = f"Accuracy: {share}. The answer is wrong in {wrong:,} of {plural(total, 'text')}."
    main: b.Block = b.Paragraph(title, "strong")
    if record["confusion"]:
        labels = list(map(as_label, record["confusion"]["labels"]))
        counts = record["confusion"]["counts"]
        extent = b.Extent(float(max(map(max, counts))), "amount")
        columns: list[b.Column] = [b.TextColumn("true ↓  answer →", labels, tone="strong")]
        for label, own in zip(labels, zip(*counts, strict=True), strict=True):
            columns.append(b.ShadedColumn(label, [f"{count:,}" for count in own], own, extent))
        main = b.Table(columns, title=title)
    return [b.Section([main, *map(b.Paragraph, remarks)])]
