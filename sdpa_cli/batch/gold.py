"""Which kept column holds the user's labels, and which answers differ from them.

The list in the terminal and the gallery both go by this. A record is a line of the manifest.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from sdpa_cli.types.result import Record


def column_of_labels(read: Callable[[], Iterable[Record]]) -> str | None:
    """The kept column that holds the model's answers most often, if that is a tenth of the time.

    `read` gives the records anew each time, so that they needn't fit in memory.
    """
    answers = {answer_in(record) for record in read() if _cells(record)} - {""}
    if not answers:
        return None
    rows, hits = Counter[str](), Counter[str]()
    for record in read():
        for name in _cells(record) if "answer" in record else ():
            rows[name] += 1
            hits[name] += label_in(record, name) in answers
    return next((name for name, count in hits.most_common() if 10 * count >= rows[name]), None)


def is_miss(record: Record, column: str | None) -> bool:
    label = label_in(record, column)
    return "answer" in record and bool(label) and label != answer_in(record)


def answer_in(record: Record) -> str:
    return str(record.get("answer", "")).strip().casefold()


def label_in(record: Record, column: str | None) -> str:
    return "" if column is None else _cells(record).get(column, "").strip().casefold()


def _cells(record: Record) -> dict[str, str]:
    return dict(record["source"].get("columns", {}))
