"""`render --mean` of answers: `predict`'s score and accuracy, and the words that `why` found."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sdpa_cli.analysis.estimates import Estimate, bars, decimals_for, read_estimates, two_way_table
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import (
    as_label,
    display_answer,
    model_name,
    percent,
    plural,
    printable,
    quote,
)
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Arrays, Record, read_notices

MAX_CLASSES = 30  # in a confusion matrix
LISTED_WORDS = 10  # on each side
MIN_SCALE = 0.5  # of the words' bars, so that tiny effects stay short


class Confusion:
    """Counts each pair of a true label and an answer, for records that were graded."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()
        self._graded = self._correct = 0

    def add(self, record: Record, answer: str) -> None:
        if "correct" not in record:
            return
        self._graded, self._correct = self._graded + 1, self._correct + record["correct"]
        label = record.get("true_label") or record["source"]["columns"][record["label_column"]]
        if len(self._counts) <= MAX_CLASSES**2:
            self._counts[answer if record["correct"] else str(label), answer] += 1

    def record(self) -> Record:
        if not self._graded:
            return {}
        labels = sorted({label for pair in self._counts for label in pair})
        counts = [
            [self._counts[true, answer] for answer in labels] for true in labels[:MAX_CLASSES]
        ]
        confusion = {"labels": labels, "counts": counts} if len(labels) <= MAX_CLASSES else None
        accuracy = round(self._correct / self._graded, 6)
        return {"accuracy": accuracy, "labelled": self._graded, "confusion": confusion}


def accuracy_blocks(record: Record) -> list[b.Block]:
    """The accuracy and the confusion matrix of `Confusion.record`."""
    if "accuracy" not in record:
        return []
    accuracy, total = float(record["accuracy"]), int(record["labelled"])
    wrong = total - round(accuracy * total)
    share = f"{accuracy:.0%}" if accuracy in (0, 1) else percent(accuracy)
    text = f"Accuracy: {share}. The answer is wrong in {wrong:,} of {plural(total, 'text')}."
    if not record["confusion"]:
        return [b.Paragraph(text, "strong")]
    labels = list(map(as_label, record["confusion"]["labels"]))
    counts = record["confusion"]["counts"]
    extent = b.Extent(float(max(map(max, counts))), "amount")
    columns: list[b.Column] = [b.TextColumn("true ↓  answer →", labels, tone="strong")]
    for label, own in zip(labels, zip(*counts, strict=True), strict=True):
        columns.append(b.ShadedColumn(label, [f"{count:,}" for count in own], own, extent))
    return [b.Paragraph(text, "strong"), b.Table(columns)]


class WordEffects:
    """Sums the effects of each word, toward each answer that the records have them for."""

    def __init__(self) -> None:
        self._sums = defaultdict[Any, dict[str, Array]](dict)  # count, sum, and sum of squares
        self._answers, self._labels = set[Any](), list[str]()

    def add(self, record: Record) -> None:
        self._labels = record.get("labels", [])
        self._answers.add(record["answer"])
        if not self._labels and len(self._answers) > 1:
            raise InputError(
                "These texts explain different answers, so the signs of their effects don't agree. "
                "Run `sdpa batch --ask why` again with one --answer."
            )
        for row in record["rows"]:
            if row["effect"] is None:
                continue
            effects = row["label_effects"] if self._labels else [row["effect"]]
            for answer, effect in zip(self._labels or self._answers, effects, strict=True):
                words, word = self._sums[answer], row["label"].casefold()
                words[word] = words.get(word, 0) + np.array([1, effect, effect**2])

    def record(self, wanted: str | None, min_count: int) -> Record:
        """With two labels, the effects toward one. With more, those toward each."""
        answers = self._labels or list(self._answers)
        if wanted is not None:
            matching = [one for one in answers if str(one).casefold() == wanted.casefold()]
            if not matching:
                known = ", ".join(quote(str(one)) for one in answers)
                raise InputError(f"--answer {quote(wanted)} isn't among the answers here: {known}.")
            answers = matching[:1]
        elif len(answers) == 2:
            answers = list(self._answers) if len(self._answers) == 1 else answers[1:]
        rows: list[Record] = []
        for answer in answers:
            own: list[Record] = [
                _word_row(word, *sums) | ({"answer": answer} if answers[1:] else {})
                for word, sums in self._sums[answer].items()
                if sums[0] >= min_count
            ]
            rows += sorted(own, key=lambda row: (-abs(row["mean"]), row["word"]))
        return {"answer": None if answers[1:] else answers[0], "min_count": min_count, "rows": rows}


def _word_row(word: str, count: float, total: float, squares: float) -> Record:
    error = None
    if count > 1:
        error = round(math.sqrt(max(squares - total**2 / count, 0) / count / (count - 1)), 6)
    return {"word": word, "count": int(count), "mean": round(total / count, 6), "error": error}


class _AnswerMean(AnalysisResult):
    """It is built from its record, whether live or saved."""

    def __init__(self, record: Record, notices: Sequence[Notice], top: int | None = None) -> None:
        self._record, self.notices, self.top = record, notices, top
        self.model, self.texts = str(record["model"]), int(record["texts"])
        self.failed = int(record["failed"])
        self.accuracy: float | None = record.get("accuracy")
        self.confusion: Record | None = record.get("confusion")

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> Self:
        return cls(record, read_notices(record))

    def with_top(self, top: int) -> Self:
        return type(self)(self._record, self.notices, top)

    def record(self, top: int) -> Record:
        return self._record | {"warnings": self.warnings}

    def mean_settings(self) -> Record:
        raise InputError("It is a mean already. Leave out --mean to draw it.")


class WordMean(_AnswerMean):
    """`rows` has each word's `count`, `mean` effect toward `answer`, and its standard `error`."""

    @property
    def rows(self) -> list[Record]:
        return list(self._record["rows"])

    @property
    def answer(self) -> str | None:
        return self._record["answer"]  # type: ignore[no-any-return]

    @property
    def labels(self) -> list[str]:
        return [row["word"] for row in self.rows]

    def as_array(self) -> Array:
        return np.array([row["mean"] for row in self.rows])

    def table(self) -> list[Record]:
        rows = self.rows or [dict.fromkeys(("word", "count", "mean", "error"))]
        return [{"answer": self.answer} | row | {"model": model_name(self.model)} for row in rows]

    def describe(self, medium: b.Medium) -> b.Document:
        by_answer = defaultdict[str | None, list[Record]](list)
        for row in self.rows:
            by_answer[row.get("answer", self.answer)].append(row)
        tables: list[b.Block] = [self._table(*own) for own in by_answer.items()]
        minimum = f"{self._record['min_count']:d} times"
        if not tables:
            tables = [b.Paragraph(f"No word occurs {minimum}. Lower --min-count, or add texts.")]
        notes = [
            "Effect: how far the score of the named answer falls without the word, in the mean "
            "over its occurrences. ± is one standard error.",
            "A mean under twice its error may be chance. Where there is colour, such rows and tiny "
            "ones are grey.",
            f"These are the strongest of the words that occur at least {minimum} (--min-count).",
        ]
        title = f"Which words drive the answer, over {plural(self.texts, 'text')}?"
        blocks = [*accuracy_blocks(self._record), b.Panels(tables)]
        return b.Document(title, blocks, model_name(self.model), notes=notes, notices=self.notices)

    def _table(self, answer: str | None, rows: list[Record]) -> b.Table:
        count = self.top or LISTED_WORDS
        positive, negative = ([row for row in rows if (row["mean"] > 0) == side] for side in (1, 0))
        rows = positive[:count] + negative[:count][::-1]
        means, errors = (np.array([row[key] for row in rows], float) for key in ("mean", "error"))
        estimate, listed = Estimate(means, errors, self.texts), list(range(len(rows)))
        column = bars("mean effect", estimate, listed, decimals_for(estimate, listed), signed=True)
        columns: list[b.Column] = [
            b.TextColumn("word", [display_answer(row["word"]) for row in rows], tone="strong"),
            b.TextColumn("count", [f"{row['count']:,}" for row in rows], tone="faint"),
            column._replace(extent=column.extent._replace(top=max(column.extent.top, MIN_SCALE))),
        ]
        toward = "a higher score" if answer is None else display_answer(answer)
        floors = np.fmax(2 * errors, np.abs(means).max() / 20)
        grey = np.flatnonzero(np.abs(means) < floors).tolist()
        return b.Table(columns, grey, f"For (+) and against (−) {toward}")


class ScoreMean(_AnswerMean):
    """The `mean` of the texts' scores, its standard `error`, and the `share` that is above 0."""

    def __init__(self, record: Record, notices: Sequence[Notice], top: int | None = None) -> None:
        super().__init__(record, notices, top)
        self.mean, self.error, self.share = (record[key] for key in ("mean", "error", "share"))
        self._estimates = None if self.mean is None else read_estimates(record, [record])
        self.groups = {group["name"]: group for group in record["groups"]}
        self.difference: Record | None = record.get("difference")

    @property
    def labels(self) -> list[str]:
        return list(self.groups) or ["all"]

    def as_array(self) -> Array:
        return np.array([group["mean"] for group in self.groups.values()] or [self.mean], float)

    def table(self) -> list[Record]:
        series = [("all", self._record), *(("group", group) for group in self.groups.values())]
        series += [("difference", self.difference)] if self.difference else []
        return [
            {"of": kind, "group": own.get("name", "")}
            | {key: own.get(key) for key in ("texts", "mean", "error", "share", "accuracy")}
            | {"model": model_name(self.model)}
            for kind, own in series
        ]

    def describe(self, medium: b.Medium) -> b.Document:
        blocks, notes = accuracy_blocks(self._record), []
        title = f"How often is the model right, over {plural(self.texts, 'text')}?"
        if estimates := self._estimates:
            title = f"{self._measure()}, over {plural(self.texts, 'text')}"
            notes.append("± is one standard error of the mean.")
            if values := {
                name: one["values"] for name, one in self.groups.items() if "values" in one
            }:
                blocks += [two_way_table(estimates, 0, values, self._record["group"])]
            else:
                blocks.append(self._groups_table())
            if estimates.difference:
                blocks.append(b.Paragraph(self._comparison()))
        elif self.groups:
            blocks.append(self._groups_table())
        return b.Document(title, blocks, model_name(self.model), notes=notes, notices=self.notices)

    def _measure(self) -> str:
        settings = self._record["settings"]
        names = {option: printable(name) for option, name in settings.get("names", {}).items()}
        if settings["task"] == "likelihood":
            versus = f", minus that of {names['versus']}" if settings["versus"] else ""
            return f"The text's log-probability{versus}"
        if "answer" not in names or settings["task"] == "score":
            return "The model's score"
        versus = f" against {names['versus']}" if settings["versus"] else ""
        return f"The log-odds of {names['answer']}{versus}"

    def _groups_table(self) -> b.Table:
        rows = [*self.groups.values(), self._record | {"name": "all"}]
        columns: list[b.Column] = [
            b.TextColumn(
                as_label(self._record["group"] or ""),
                [as_label(r["name"]) for r in rows],
                tone="strong",
            ),
            b.TextColumn("texts", [f"{row['texts']:,}" for row in rows], tone="faint"),
        ]
        if self._estimates:
            means, errors = (
                np.array([row[key] for row in rows], float) for key in ("mean", "error")
            )
            estimate, listed = Estimate(means, errors, self.texts), list(range(len(rows)))
            columns.append(bars("mean score", estimate, listed, decimals_for(estimate, listed)))
            columns.append(b.TextColumn("above 0", [f"{row['share']:.1%}" for row in rows]))
        if self.groups and all("accuracy" in row for row in rows):
            columns.append(b.TextColumn("accuracy", [f"{row['accuracy']:.1%}" for row in rows]))
        return b.Table(columns)

    def _comparison(self) -> str:
        assert self._estimates and self._estimates.difference
        estimates, difference = self._estimates, self._estimates.difference
        (number,) = bars("", difference, [0], decimals_for(difference, [0]), signed=True).texts
        text = f"{' − '.join(map(as_label, reversed(self.groups)))}: {number}"
        text += f", over {plural(difference.texts, 'pair')}" if estimates.paired else ""
        if (significant := estimates.significant(np.ones(1, bool))) is None:
            return f"{text}."
        more = "more" if significant[0] else "no more"
        return f"{text}. That is {more} than chance would explain (5% level)."
