"""`render --mean` of `why` by word: each word's mean effect over the texts that have it."""

from collections import defaultdict
from typing import Any

import numpy as np

from sdpa_cli.analysis.accuracy import accuracy_blocks
from sdpa_cli.analysis.mean.columns import estimate_columns, stack, texts_caption
from sdpa_cli.analysis.mean.estimates import ALPHA, Estimate, estimate_record, read_estimate, t_test
from sdpa_cli.analysis.mean.scores import AnswerMean, csv_numbers
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import display_answer, model_name, plural, quote
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record

LISTED_WORDS = 10  # on each side
MIN_SCALE = 0.5  # of the words' bars, so that tiny effects stay short


class WordEffects:
    """Sums the effects of each word, toward each answer that the records have them for."""

    def __init__(self) -> None:
        self._sums = defaultdict[Any, dict[str, Array]](dict)
        self._answers, self._labels = set[Any](), list[str]()

    def add(self, record: Record) -> None:
        self._labels = record.get("labels", [])
        self._answers.add(record["answer"])
        if not self._labels and len(self._answers) > 1:
            raise InputError(
                "These texts explain different answers, so the signs of their effects don't agree. "
                "Run `sdpa batch --ask why` again with one --answer."
            )
        in_text = defaultdict[tuple[Any, str], list[float]](list)
        for row in record["rows"]:
            if row["effect"] is not None:
                effects = row["label_effects"] if self._labels else [row["effect"]]
                for answer, effect in zip(self._labels or self._answers, effects, strict=True):
                    in_text[answer, row["label"].casefold()].append(effect)
        for (answer, word), effects in in_text.items():
            n, total, words = len(effects), sum(effects), self._sums[answer]
            words[word] = words.get(word, 0) + np.array([1, n, total, n * n, n * total, total**2])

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
            own = [
                _word_row(word, sums) | ({"answer": answer} if answers[1:] else {})
                for word, sums in self._sums[answer].items()
                if sums[1] >= min_count
            ]
            rows += sorted(own, key=lambda row: (-_surest_size(_estimate_of(row)), row["word"]))
        return {"answer": None if answers[1:] else answers[0], "min_count": min_count, "rows": rows}


def _word_row(word: str, sums: Array) -> Record:
    """Repeats within one text aren't independent, so the error is clustered by text."""
    texts, count, total, count_squares, products, total_squares = sums
    mean = total / count
    residuals = max(total_squares - 2 * mean * products + mean**2 * count_squares, 0)
    error = np.sqrt(residuals * texts / (texts - 1 or np.nan)) / count
    numbers = estimate_record(t_test(mean, error, int(texts)))
    return {"word": word, "count": int(count), "texts": int(texts)} | numbers


def _estimate_of(row: Record) -> Estimate:
    return read_estimate([row], row.get("texts") or row["count"]).take(0)


def _surest_size(estimate: Estimate) -> float:
    """How far the nearer end of the interval is from 0. Below 0 if the interval holds 0."""
    return float(np.nan_to_num(abs(estimate.mean) - estimate.margin, nan=-np.inf))


class WordMean(AnswerMean):
    """`rows` has each word's `count`, its `mean` effect toward `answer`, and its `interval`."""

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
        return [
            {"answer": row.get("answer", self.answer)}
            | {key: row.get(key) for key in ("word", "count", "texts")}
            | csv_numbers(row)
            | {"model": model_name(self.model)}
            for row in self.rows or [{}]
        ]

    def describe(self, medium: b.Medium) -> b.Document:
        by_answer = defaultdict[str | None, list[Record]](list)
        for row in self.rows:
            by_answer[row.get("answer", self.answer)].append(row)
        tables: list[b.Block] = [self._table(*own) for own in by_answer.items()]
        minimum = plural(self._record["min_count"], "time")
        if not tables:
            tables = [b.Paragraph(f"No word occurs {minimum}. Lower --min-count, or add texts.")]
        settings = self._record["settings"]
        effect = "the word's Shapley value for the score of the named answer"
        if settings["method"] != "shapley":
            effect = "how far the score of the named answer falls without the word"
        if settings["versus"]:
            effect += f", against {quote(settings['versus'])}"
        notes = [
            f"Effect: {effect}. Of the words that occur at least {minimum} (--min-count), these "
            "have the intervals furthest from 0.",
            f"Grey: the interval holds 0. Of words with no effect, 1 in {1 / ALPHA:.0f} escapes "
            "that by chance.",
        ]
        blocks = [*accuracy_blocks(self._record), b.Panels(tables)]
        subject = f"{model_name(self.model)} · {texts_caption(self._record)}"
        title = "Which words drive the answer?"
        is_found = any(_estimate_of(row).p_value < ALPHA for row in self.rows)
        lead = (
            []
            if is_found or not self.rows
            else [b.Paragraph("These texts show no effect of any word.")]
        )
        return b.Document(title, blocks, subject, lead, notes, self.notices)

    def _table(self, answer: str | None, rows: list[Record]) -> b.Table:
        ranked = sorted(rows, key=lambda row: -_surest_size(_estimate_of(row)))
        positive, negative = ([r for r in ranked if (r["mean"] > 0) == side] for side in (1, 0))
        count = self.top or LISTED_WORDS
        rows = positive[:count] + negative[:count][::-1]
        estimate = stack(list(map(_estimate_of, rows)))
        columns: list[b.Column] = [
            b.TextColumn("word", [display_answer(row["word"]) for row in rows], tone="strong"),
            b.TextColumn("texts", [f"{r.get('texts', r['count']):,}" for r in rows], tone="faint"),
            *estimate_columns("mean effect", estimate, signed=True, min_scale=MIN_SCALE),
        ]
        toward = "a higher score" if answer is None else display_answer(answer)
        grey = np.flatnonzero(~(estimate.p_value < ALPHA)).tolist()
        return b.Table(columns, grey, f"For (+) and against (−) {toward}")
