"""The record of `predict`, and what it shares with those of `why`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypedDict

import numpy as np

from sdpa_cli.formatting import (
    display_answer,
    format_fixed,
    model_name,
    percent,
    printable,
    shorten,
)
from sdpa_cli.options import CLASSIFYING, TaskName
from sdpa_cli.records.base import (
    ModelRecord,
    command_json,
    read_command,
    read_roles,
    read_strings,
    roles_json,
)
from sdpa_cli.records.json_form import Json, from_json, optional, round_probability, stored, to_json
from sdpa_cli.types import Array, ShellCommand, Span

NULL_LABELS = ("O", "original")
"""The labels of a word that is in no entity, or that ELECTRA takes to be the original."""


@dataclass(frozen=True, kw_only=True)
class Grade:
    """How an answer compares with its label, in a batch."""

    label_column: str
    correct: bool | None = optional()  # None if the label wasn't understood
    true_label: str | None = optional()  # as the model would give it
    unknown_label: str | None = optional()
    continuation: str | None = optional()  # of a model that writes: as much as was compared
    only: str | None = optional()  # "wrong", if the right answers were left out


def read_grade(data: Json) -> Grade | None:
    return from_json(Grade, data) if "label_column" in data else None


@dataclass(kw_only=True, eq=False, repr=False)
class Answer(ModelRecord):
    """A record about the model's answer to one input."""

    strings: dict[str, str] = stored(inline=True, read=read_strings)  # the text and others, by part
    roles: dict[str, str] = stored(inline=True, read=read_roles, write=roles_json)  # of messages
    task: TaskName
    hypothesis: str | None = optional()  # of zero-shot classes, if it isn't the default
    top: int | None = None  # how many rows to list
    suggestion: ShellCommand | None = optional(write=command_json, read=read_command)
    grade: Grade | None = stored(None, inline=True, read=read_grade)

    @property
    def text(self) -> str:
        return self.strings["text"]

    @property
    def own_answer(self) -> str | None:
        """The model's best answer, even if another one was asked about."""
        raise NotImplementedError

    @property
    def known_classes(self) -> list[str]:
        """All the classes of a classifier, or none if the record doesn't list them."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class PredictionRow:
    """Each task fills in the fields that apply to it."""

    word: str | None = optional()
    span: Span | None = optional()
    answer: str | None = optional()
    probability: float | None = optional()
    score: float | None = optional()


class LensRow(TypedDict):
    answer: str
    probability: float


class LensLayer(TypedDict):
    """The logit lens at one layer: its best answers, and how the answer asked about fares."""

    layer: int
    rows: list[LensRow]
    rank: int
    probability: float


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What --answer, --versus, --each layer and --task likelihood add to a prediction."""

    answer: str | None = None
    answer_tokens: Sequence[str] = ()
    versus: str | None = None
    versus_tokens: Sequence[str] = ()
    answer_set: Sequence[str] | None = optional()  # the tokens, if `answer` names a set of them
    versus_set: Sequence[str] | None = optional()
    probability: float | None = stored(None, write=round_probability)
    score: float
    versus_score: float | None = optional()  # the likelihood of the other text
    layers: list[LensLayer] | None = optional(write=list)  # they are rounded already


def _read_asked(data: Json) -> Asked | None:
    return from_json(Asked, data) if "score" in data else None


def rankings(task: TaskName, rows: list[PredictionRow]) -> list[list[PredictionRow]]:
    """Split the rows into lists of competing answers: one for each mask or tagged word, or one."""
    if task not in ("mask", "tokens"):
        return [rows]
    # Masks in different strings can have the same span, but each ranking starts from the top.
    found: list[list[PredictionRow]] = []
    for _, same_span in groupby(rows, lambda row: row.span):
        found.append([])
        for row in same_span:
            if found[-1] and (row.probability or 0) > (found[-1][-1].probability or 0):
                found.append([])
            found[-1].append(row)
    return found


@dataclass(kw_only=True, eq=False, repr=False)
class Prediction(Answer):
    """`rows` has the answers, best first; or for tagging, each word's label in the text's order."""

    kind = "predict"

    top: int | None = optional()
    multi_label: bool = optional(False)
    asked: Asked | None = stored(None, inline=True, read=_read_asked)
    rows: list[PredictionRow]

    def __post_init__(self) -> None:
        if not self.rows or any(row.probability is row.score is None for row in self.rows):
            raise ValueError("it has no rows, or a row has no number")

    @property
    def answer(self) -> str | None:
        """The answer that was asked about, or else the first row's."""
        return (self.asked or self.rows[0]).answer

    @property
    def probability(self) -> float | None:
        """The probability of `answer`. None for a score or a similarity."""
        return (self.asked or self.rows[0]).probability

    @property
    def score(self) -> float | None:
        """The score of the answer that was asked about, of a likelihood, or of the first row."""
        return (self.asked or self.rows[0]).score

    @property
    def layers(self) -> list[LensLayer]:
        return (self.asked and self.asked.layers) or []

    @property
    def own_answer(self) -> str | None:
        return self.rows[0].answer

    @property
    def known_classes(self) -> list[str]:
        return self.labels if self.task in CLASSIFYING and not self.top else []

    @property
    def values(self) -> Array:
        """The probability or the score of each row."""
        return np.array(
            [row.score if row.probability is None else row.probability for row in self.rows]
        )

    @property
    def labels(self) -> list[str]:
        """The words or answers of the rows. A classifier's are in alphabetical order."""
        names = [row.word or row.answer or "" for row in self.rows]
        return sorted(names) if self.task in CLASSIFYING else names

    def as_array(self) -> Array:
        """`values`; for a classifier in the order of `labels`, so that many can be stacked."""
        if self.task not in CLASSIFYING:
            return self.values
        return self.values[np.argsort([row.answer or "" for row in self.rows], kind="stable")]

    def summary(self) -> str:
        """The answer in a few words that are safe to print. `diff` and the manifest store this."""
        best, asked = self.rows[0], self.asked
        if asked and not asked.layers:
            return self._asked_summary(asked)
        if self.task == "tokens":
            labelled = (row for row in self.rows if row.answer not in NULL_LABELS)
            listed = ", ".join(f"{row.word} {row.answer}" for row in labelled)
            return printable(shorten(listed or "no word has a label", 120))
        if best.probability is None:
            return f"a score of {best.score:.3f}"
        if self.task not in CLASSIFYING:
            name = f'"{display_answer(best.answer, 60)}"' if best.answer else "no answer"
            return f"{name} ({percent(best.probability)})"
        label = display_answer(best.answer or "")
        if self.multi_label and best.probability <= 0.5:
            return f"no label applies (the highest is {label}, at {percent(best.probability)})"
        return f"{label} ({percent(best.probability)})"

    def _asked_summary(self, asked: Asked) -> str:
        score = format_fixed(asked.score, 2, plus=True)
        if self.task == "likelihood":
            if asked.versus_score is None:
                return f"a log-probability of {score}"
            if not round(asked.score, 2):
                return "as likely as the other"
            return f"{'more' if asked.score > 0 else 'less'} likely than the other, by {score[1:]}"
        name = f'"{display_answer(asked.answer or "")}"'
        if asked.probability is None and asked.versus is not None:
            lead = format_fixed(asked.score, 3, plus=True)
            return f'a lead of {lead} over "{display_answer(asked.versus, 60)}"'
        if asked.probability is None:
            return f"a score of {score} for {name}"
        versus = f' against "{display_answer(asked.versus)}"' if asked.versus else ""
        return f"{name} ({percent(asked.probability)}), with log-odds of {score}{versus}"

    def csv_rows(self) -> list[Json]:
        shared: Json = {"model": model_name(self.model)}
        shared |= {part: text for part, text in self.strings.items() if part == "generated"}
        if self.layers:
            return [
                {"layer": layer["layer"], "best": layer["rows"][0]["answer"], "answer": self.answer}
                | {"probability": layer["probability"], "rank": layer["rank"]}
                | shared
                for layer in self.layers
            ]
        if self.asked:  # prefixed, since each row has an answer or a score of its own
            asked = to_json(self.asked)
            shared |= {
                f"asked_{key}": asked[key] for key in ("answer", "versus", "probability", "score")
            }
        return [row | shared for row in to_json(self.rows)]

    def csv_context(self) -> Json:
        return {
            part: self.strings[part] for part in ("text", "pair", "like") if part in self.strings
        }

    def mean_settings(self) -> Json:
        has_answer = bool(self.asked) and self.task != "likelihood"
        return {"task": self.task, "versus": "versus" in self.named_words(), "answer": has_answer}

    def named_words(self) -> dict[str, str]:
        words = {"answer": self.asked.answer, "versus": self.asked.versus} if self.asked else {}
        return {option: word for option, word in words.items() if word}
