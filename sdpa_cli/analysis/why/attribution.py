"""The result of `why`: its record, and the wording that all methods share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from sdpa_cli.analysis.predict.prediction import input_paragraphs, token_paragraphs
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import (
    NO_ANSWER,
    display_answer,
    format_fixed,
    model_name,
    percent,
    printable,
)
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import (
    AnalysisResult,
    Arrays,
    MeanCaption,
    Record,
    read_notices,
    read_strings,
    round_probability,
    rounded_rows,
)

DEFAULT_TOP = 10
MAX_NAMED = 24  # characters of an answer that fit into a sentence
MAX_REPLY = 1200  # characters of a reply that are printed

# An effect below these is not reported as a finding. The colour scale spans at least five times
# as much, so that such effects stay pale.
MIN_LOG_ODDS = 0.1  # a change of a tenth in the odds
MIN_SCORE_SHARE = 0.01  # of a cosine or a raw score, or of 1 if that is larger
SCALE_FLOOR = 5


@dataclass(frozen=True, kw_only=True)
class Row:
    """The outcome of one change. All three are None for a change that can't be made."""

    effect: float | None  # the score before, minus the score after
    probability: float | None  # of the answer, after the change
    flips_to: str | None  # the model's best answer after the change, if that differs from before
    # For a Shapley value. `probability` and `flips_to` are still those of this change alone.
    standard_error: float | None = None


RowType = TypeVar("RowType", bound=Row)


class Attribution(AnalysisResult, Generic[RowType]):
    """`rows` has every change, the largest effect first. `effects` has them as an array.

    It is built from its record, whether live or saved, so the two display alike.
    """

    handles: ClassVar[Sequence[str]]  # values of --by
    row_type: type[RowType]
    effects: Array
    labels: list[str]  # of the first axis of `effects`

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        self._record, self.notices = record, notices
        self.model, self.revision = str(record["model"]), record["revision"]
        self.strings, self.roles = read_strings(record, "like", "against")
        self.task, self.by = str(record["task"]), str(record["by"])
        self.answer: str | None = record["answer"]
        self.versus: str | None = record["versus"]
        self.score = float(record["score"])
        self.probability: float | None = record["probability"]
        self._model_answer: str | None = record.get("model_answer")
        self._top: int | None = record.get("top")
        names = [field.name for field in fields(self.row_type)]
        self.rows = [
            self.row_type(**{name: row[name] for name in names if name in row})
            for row in record["rows"]
        ]
        self.method, self.is_together = record.get("method", "occlusion"), record.get("together")
        self.baseline: float | None = record.get("baseline")
        self.total = None if self.baseline is None else self.score - self.baseline
        if self.rows[0].effect is None:
            raise ValueError("it has no effects")

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Attribution[Any]":
        for method in Attribution.__subclasses__():
            if record["by"] in method.handles:
                return method(record, read_notices(record))
        raise ValueError(f"its 'by' is {record['by']!r}")

    def with_top(self, top: int) -> "Attribution[RowType]":
        return type(self)(self._record | {"top": top}, self.notices)

    def as_array(self) -> Array:
        return self.effects

    def record(self, top: int) -> Record:
        rows = self._record["rows"]
        return self._record | {
            "probability": round_probability(self.probability),
            "score": round(self.score, 6),
            "rows": [
                rounded | {"probability": round_probability(row["probability"])}
                for row, rounded in zip(rows, rounded_rows(rows), strict=True)
            ],
            "warnings": self.warnings,
        }

    def table(self) -> MapSet | list[Record]:
        """Every line has the same columns, and no list."""
        rows = self.record(top=1)["rows"]
        names = [name for name in rows[0] if name not in ("label_effects", "members")]
        later = [name for name in ("position", "standard_error") if name in names]
        return [
            {name: row.get(name) for name in names if name not in later}
            | {"model": model_name(self.model)}
            | {name: row.get(name) for name in later}
            for row in rows
        ]

    def manifest_fields(self) -> Record:
        """`answer` is the model's own, even if another one was explained."""
        entry: Record = {"score": round(self.score, 6)}
        summary = f"a score of {self.score:.3f}"
        if self.probability is not None:
            entry = {"answer": self.answer, "probability": round_probability(self.probability)}
            summary = f"{self._quote(self.answer)} ({percent(self.probability)})"
        if self._model_answer:
            entry = {"answer": self._model_answer}
            summary += f", but {self._model_answers(self._model_answer)}"
        if self.task == "attention":
            entry = {"score": round(self.score, 6)}
        if self.has_finding:
            effect = format_fixed(self.rows[0].effect or 0, 2, plus=True)
            summary += f". Largest effect: {self.name_of(self.rows[0])} {effect}"
        return entry | {"summary": summary}

    def mean_settings(self) -> Record:
        raise InputError(
            f"It is of `why --by {self.by}`, whose rows differ from text to text. "
            "Run it again with --by word, head, mlp or layer."
        )

    def named_words(self) -> dict[str, str]:
        return {"against": self.strings["against"]} if "against" in self.strings else {}

    @classmethod
    def mean_caption(cls, settings: Record) -> MeanCaption:
        score = "the answer's log-odds"
        if settings.get("task") in ("score", "similarity"):
            score = "the score"
        elif settings.get("task") == "attention":
            score = "the log-odds of the attention weight"
        elif settings.get("versus"):
            score += " against the other answer"
        other = settings.get("names", {}).get("against", "the other text")
        change = captions.component_change(settings, other)
        meaning = f"Effect: the fall in {score} when {change}."
        if settings.get("method") == "shapley":
            meaning = f"Effect: the Shapley value for {score}, when {change}."
        noun = captions.component_noun(settings.get("by"))
        title = f"Which {noun}s matter"
        if settings.get("together"):
            title = f"How much do these {noun}s matter together"
        return MeanCaption(title, "effect", meaning, ("against", "for the answer"))

    # The document

    @abstractmethod
    def name_of(self, row: RowType) -> str:
        """What a row changed, for use in a sentence."""

    @abstractmethod
    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        """The method's own blocks, and its notes on how far to trust them."""

    def scope(self) -> list[str]:
        """Which part of the model was changed, for the line under the title."""
        return []

    def suggestion(self) -> tuple[str, b.ShellCommand] | None:
        return None

    @property
    def noun(self) -> str:
        """What each row changes."""
        return self.by

    def describe(self, medium: b.Medium) -> b.Document:
        blocks, notes = self.body(medium)
        # A figure is seen without its command line. Occlusion shows the text in any case.
        needs_text = medium != "terminal" and self.by in ("link", "head", "mlp", "layer")
        lead = input_paragraphs(self.strings) if needs_text else []
        remarks = []
        if self._model_answer:
            remarks = [f"Left to itself, {self._model_answers(self._model_answer)}."]
        is_cited = "replies" in self._record  # the citations show the reply themselves
        if self._is_long_reply and self.versus is None and not is_cited:
            blocks.insert(0, self._reply(remarks))
        elif not is_cited:
            lead += [b.Paragraph(remark) for remark in remarks]
            lead += token_paragraphs(self._record) if self.task == "next" else []
        subject = " · ".join([model_name(self.model), *self.scope()])
        notes = [self._define_effect(), *notes]
        suggestion = self.suggestion()
        return b.Document(
            self._title(), blocks, subject, lead, notes, self.notices, suggestion=suggestion
        )

    def _reply(self, remarks: list[str]) -> b.Section:
        answer = self.answer or ""
        text = display_answer(" ".join(answer.split()) or answer, MAX_REPLY)
        text += "…" if self._record.get("cut_off") else ""
        title = "The model replies:" if self._record.get("generate") else "The reply:"
        faint = [b.Paragraph(remark, "faint") for remark in remarks]
        return b.Section([b.Paragraph(text), *faint], title)

    def _title(self) -> str:
        subject = printable(self._record.get("subject", ""))
        if self.task == "attention":
            return f"Why does {subject} link {self._quote(self.answer)} ({self.probability:.3f})?"
        if "replies" in self._record:
            return "Which parts of the prompt did the reply use?"
        if self._is_distance:
            return "What does the embedding of this text depend on?"
        if self.task == "similarity":
            return f"Why a similarity of {self.score:.3f} to {subject or 'the other text'}?"
        if self.probability is None:
            label = "" if self.answer is None else f" for {self._quote(self.answer)}"
            return f"Why a score of {self.score:.3f}{label}?"
        if self._is_long_reply and self.versus is None:
            return "What did the reply draw on?"
        title = f"Why {self._quote(self.answer)} ({percent(self.probability)})"
        if self.versus is not None:
            title += f" rather than {self._quote(self.versus)}"
        return f"{title} for {subject}?" if subject else f"{title}?"

    def _define_effect(self) -> str:
        if self.method == "shapley":
            is_sampled = any(row.standard_error for row in self.rows)
            runs = f"{self._record['runs']:,} runs"
            how = (
                f"Sampled from {runs}; ± is one standard error"
                if is_sampled
                else f"Exact, from {runs}"
            )
            score = "the score" if self.probability is None or self.versus else "the log-odds"
            return (
                f"Effect: the Shapley value, which is a {self.noun}'s mean effect on {score} over "
                f"all orders of removing {self.noun}s. {how}."
            )
        if self.task == "attention":
            return "Effect: the fall in the log-odds of that weight. Below 0, the weight rises."
        if self._is_distance:
            return "Effect: 1 minus the cosine similarity with the unchanged text."
        if self.probability is None:
            return f"Effect: how much {self._target} falls with the change. Below 0, it rises."
        if self.versus is not None:
            return (
                f"Score: log P({self._quote(self.answer)}) − log P({self._quote(self.versus)}), "
                f"which is {format_fixed(self.score, 2)} with no change. Effect: how far it falls."
            )
        return (
            "Effect: the fall in the log-odds of the answer. At +0.7 the change halves its odds, "
            "and at −0.7 it doubles them."
        )

    def heads_caption(self) -> str | None:
        """The layers and heads that were chosen. Older records don't have them."""
        record = self._record
        if "layers" not in record:
            return None
        pairs = record["pairs"] and [(int(layer), int(head)) for layer, head in record["pairs"]]
        return captions.layers_and_heads(record["layers"], record["heads"], pairs)

    # Naming answers

    @property
    def _is_long_reply(self) -> bool:
        return self.task == "next" and len(self.answer or "") > MAX_NAMED

    @property
    def _is_distance(self) -> bool:
        """The text's embedding is compared with itself, so no change can raise the score."""
        return self.task == "similarity" and "like" not in self.strings

    @property
    def _target(self) -> str:
        """What the effects are on, for use in a sentence."""
        if self.task == "attention":
            return "the weight"
        if self.probability is None:
            return "the similarity" if self.task == "similarity" else "the score"
        if self._is_long_reply:
            return "the reply"
        return self._quote(self.answer) if len(self.answer or "") <= MAX_NAMED else "this answer"

    def _quote(self, answer: str | None) -> str:
        """Words are quoted, and a classifier's labels aren't."""
        text = display_answer(answer or "", 200)
        is_label = self.task in ("classification", "tokens", "score", "attention")
        return text if is_label or text == NO_ANSWER else f'"{text}"'

    def _model_answers(self, answer: str) -> str:
        """A different reply is known only up to its first different token, and ends in "…"."""
        if self.task != "next" or answer == "…" or not answer.endswith("…"):
            return f"the model answers {self._quote(answer)}"
        known = self._tail(answer, 48)[:-1]
        if known.startswith("…"):
            return f"the model's reply departs from this one at {self._quote(known)}"
        return f"the model's reply begins with {self._quote(known)}"

    def _tail(self, answer: str, length: int) -> str:
        """Shorten an unfinished reply to its end, since that is where it differs."""
        if self.task != "next" or len(answer) <= length or not answer.endswith("…"):
            return answer
        end = answer[1 - length :]
        return "…" + (end.partition(" ")[2] or end)

    # Effects

    @property
    def min_effect(self) -> float:
        if self.probability is not None:
            return MIN_LOG_ODDS
        return MIN_SCORE_SHARE * max(abs(self.score), 1)

    @property
    def has_finding(self) -> bool:
        return abs(self.rows[0].effect or 0) >= self.min_effect

    def extent(self) -> b.Extent:
        largest = float(np.nanmax(np.abs(self.effects), initial=SCALE_FLOOR * self.min_effect))
        return b.Extent(largest, "amount" if self._is_distance else "signed")

    def scale_ends(self) -> tuple[str, str]:
        """Labels for the two ends of the colour scale."""
        if self._is_distance:
            return "makes no difference", "moves the embedding"
        if self.probability is None:
            return f"lowers {self._target}", "raises it"
        return "against", f"for {self._target}"

    def top_rows(self, default: int = DEFAULT_TOP) -> list[RowType]:
        return [row for row in self.rows[: self._top or default] if row.effect is not None]

    def tied_rows(self) -> list[RowType]:
        """The rows whose effect is printed like the largest, or is within two standard errors."""
        largest = self._format_effect(self.rows[0])
        measured = [row for row in self.rows if row.effect is not None]
        best, error = self.rows[0].effect or 0, self.rows[0].standard_error or 0
        return [
            row
            for row in measured
            if self._format_effect(row) == largest
            or abs(best - (row.effect or 0)) < 2 * math.hypot(error, row.standard_error or 0)
        ]

    def _format_effect(self, row: Row) -> str:
        return format_fixed(
            row.effect or 0, 3 if abs(self.rows[0].effect or 0) < 1 else 2, plus=True
        )

    def effect_column(self, rows: Sequence[Row]) -> b.BarColumn:
        effects, extent = [row.effect or 0 for row in rows], self.extent()
        extent = extent if min(effects) < 0 else b.Extent(extent.top, "amount")
        texts = [self._format_effect(row) for row in rows]
        errors = [r.standard_error or 0 for r in rows]
        if not any(errors):
            return b.BarColumn("effect", texts, effects, extent)
        decimals = len(texts[0].partition(".")[2])
        texts = [
            f"{text} ± {error:.{decimals}f}" for text, error in zip(texts, errors, strict=True)
        ]
        return b.BarColumn("effect", texts, effects, extent, errors=errors)

    def outcome_columns(self, rows: Sequence[Row], change: str) -> list[b.Column]:
        """The effect, the answer after the `change` ("without it"), and any new best answer."""
        if self.method == "shapley":  # the outcome of one change alone would be misread here
            return [self.effect_column(rows)]
        heading = change if self.versus is None else f"score {change}"
        after = b.TextColumn(
            heading, [self._value(row.effect or 0, row.probability) for row in rows]
        )
        columns: list[b.Column] = [self.effect_column(rows), after]
        if any(row.flips_to for row in rows):
            flips = [
                f"→ {display_answer(self._tail(row.flips_to, 16), 16)}" if row.flips_to else ""
                for row in rows
            ]
            columns.append(b.TextColumn("", flips, "<", "strong"))
        return columns

    def _value(self, effect: float, probability: float | None) -> str:
        """The answer's probability, or its score where the effect isn't one on the probability."""
        if probability is None or self.versus is not None:
            return format_fixed(self.score - effect, 3 if probability is None else 2)
        return f"{probability:.3f}" if self.task == "attention" else percent(probability)

    def conclusion(self, change: str) -> str:
        """Which row has the largest effect. `change` is like "without {}", with a gap for "it"."""
        first, tied = self.rows[0], [self.name_of(row) for row in self.tied_rows()]
        names = " and ".join(tied) if len(tied) < 3 else f"{tied[0]} and {len(tied) - 1} others"
        largest = f"{names} {'tie for' if tied[1:] else 'has'} the largest effect"
        if self.is_together:
            sentence = f"{change.format(self.name_of(first))}, {self._consequence(first)}."
        elif not self.has_finding:
            sentence = f"No {self.noun} has an effect as large as {self.min_effect:.2g}."
        elif self.method == "shapley":
            sentence = (
                f"{largest}, {self._format_effect(first)}. Together, the effects take the score "
                f"from {format_fixed(self.baseline or 0, 2)} with no {self.noun} to "
                f"{format_fixed(self.score, 2)} with all."
            )
        else:
            pronoun = "the first" if tied[1:] else "it"
            sentence = f"{largest}: {change.format(pronoun)}, {self._consequence(first)}."
        return sentence[0].upper() + sentence[1:]

    def _consequence(self, row: Row) -> str:
        if self._is_distance:
            return "the embedding moves furthest"
        effect = row.effect or 0
        target = self._target if self.versus is None else "the score"
        before, after = self._value(0, self.probability), self._value(effect, row.probability)
        text = f"{target} {'falls' if effect > 0 else 'rises'} from {before} to {after}"
        if before == after:  # such as <0.01%, where only the log-odds show the change
            ends = (format_fixed(score, 2) for score in (self.score, self.score - effect))
            verb = "falls" if effect > 0 else "rises"
            text = f"the score of {self._target} {verb} from {' to '.join(ends)}"
        if row.flips_to:
            text += f", and {self._model_answers(row.flips_to)}"
        return text


def format_effect(effect: float) -> str:
    return format_fixed(effect, 2 if abs(effect) >= 0.1 else 3, plus=True)
