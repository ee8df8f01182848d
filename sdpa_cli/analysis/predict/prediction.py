"""The answer of `predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby

import numpy as np

from sdpa_cli.analysis.predict.choosing import offered_tasks, task_for
from sdpa_cli.analysis.predict.classes import OUTSIDE, Classification
from sdpa_cli.analysis.predict.task import Guess, Task
from sdpa_cli.analysis.predict.vocabulary import Continuing
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import Listener, Notice, SdpaError
from sdpa_cli.formatting import (
    as_label,
    code_point,
    model_name,
    one_line,
    percent,
    printable,
    shorten,
)
from sdpa_cli.options import InputOptions, TargetOptions, TaskName, changed, messages_record
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded_rows

SHOWN = 20  # labels, where the user didn't say how many

_TITLES: dict[TaskName, str] = {
    "classification": "The class of the text",
    "score": "The model's score",
    "tokens": "The label of each word",
    "question": "The answer in the passage",
    "mask": "The missing word",
    "next": "The next token",
    "similarity": "How alike the two texts are",
}
_NOTES: dict[TaskName, str] = {
    "score": "The model's output as it is: no probability, and higher means more.",
    "tokens": "A word has the label of its first token.",
    "question": "The probability of a span is that of its start times that of its end.",
    "similarity": "The cosine of their embeddings: 1 for the same text, near 0 for unrelated ones.",
}


@dataclass(kw_only=True)
class Prediction(AnalysisResult):
    """`rows` has the answers, the best first; or a label for each word, in the text's order."""

    model: str
    revision: str | None
    strings: dict[str, str]  # the text, and any others that went into the answer
    roles: dict[str, str]  # of those that are messages
    task: TaskName
    rows: list[Guess]
    shown: int
    notes: list[str]
    command: b.Command | None  # the `why` that follows the best answer
    notices: Sequence[Notice]

    @property
    def answer(self) -> str | None:
        return self.rows[0].answer

    @property
    def values(self) -> Array:
        """The probability or the score of each row."""
        return np.array(
            [row.score if row.probability is None else row.probability for row in self.rows]
        )

    def summary(self) -> str:
        """The best answer in a few words that are safe to print."""
        rows = self.rows
        if self.task == "tokens":
            marked = [row for row in rows if row.answer not in OUTSIDE]
            listed = ", ".join(f"{row.word} {row.answer}" for row in marked)
            return printable(shorten(listed or "no word has a label", 120))
        if rows[0].probability is None:
            return f"a score of {rows[0].score:.3f}"
        best = rows[0].answer or ""
        answer = spelt(best) if self.task == "classification" else f'"{spelt(best, 60)}"'
        return f"{answer} ({percent(rows[0].probability)})"

    @property
    def labels(self) -> list[str]:
        """Of a classifier, in alphabetical order."""
        is_classifier = self.task == "classification"
        return sorted(row.answer or "" for row in self.rows) if is_classifier else []

    def as_array(self) -> Array:
        """A classifier's are in the order of `labels`, so that many can be stacked."""
        if not self.labels:
            return self.values
        return self.values[np.argsort([row.answer or "" for row in self.rows], kind="stable")]

    def record(self, top: int) -> Record:
        rows = ({k: v for k, v in asdict(row).items() if v is not None} for row in self.rows)
        return {
            "schema": SCHEMA,
            "model": self.model,
            "revision": self.revision,
            **self.strings,
            **messages_record(self.roles),
            "task": self.task,
            "rows": rounded_rows(rows),
            "warnings": self.warnings,
        }

    def table(self) -> list[Record]:
        written = {part: text for part, text in self.strings.items() if part == "generated"}
        rows = self.record(top=1)["rows"]
        return [row | {"model": model_name(self.model)} | written for row in rows]

    def manifest_fields(self) -> Record:
        if written := self.strings.get("generated", "").strip():
            return {"answer": written, "summary": f'"{spelt(written, 120)}"'}
        (best,) = rounded_rows([{} if self.task == "tokens" else asdict(self.rows[0])])
        known = (key for key in ("answer", "probability", "score") if best.get(key) is not None)
        return {key: best[key] for key in known} | {"summary": self.summary()}

    def describe(self, medium: b.Medium) -> b.Document:
        lead = [] if medium == "terminal" else quoted(self.strings)
        blocks: list[b.Block] = []
        if "generated" in self.strings:
            blocks.append(b.Prose(f"It writes: {printable(self.strings['generated'])}", "strong"))
        if self.task == "mask":
            masks = [list(rows) for _, rows in groupby(self.rows, lambda row: row.span)]
            titles = [f"mask {n}" if len(masks) > 1 else "" for n in range(1, len(masks) + 1)]
            blocks += map(_table, masks, titles)
        else:
            blocks.append(_table(self.rows[: self.shown]))
        notes = list(self.notes)
        if any("\ufffd" in (row.answer or "") for row in self.rows):
            notes.append("\ufffd stands for a token that holds only some bytes of a character.")
        if len(self.rows) > self.shown:
            notes.append(f"These are {self.shown} of {len(self.rows)} labels; --json has all.")
        return b.Document(
            _TITLES[self.task],
            blocks,
            model_name(self.model),
            lead,
            notes,
            self.notices,
            suggestion=("See what that depends on:", self.command) if self.command else None,
        )


def quoted(strings: Mapping[str, str]) -> list[b.Prose]:
    """The texts, for a figure or a page, which is seen without its command."""
    return [
        b.Prose(f"{name}: {one_line(text, 300)}", "faint")
        for name, text in strings.items()
        if name in ("system", "text", "pair", "like", "against")
    ]


def _table(rows: list[Guess], title: str = "") -> b.Table:
    columns: list[b.Column] = []
    if rows[0].word is not None:
        columns.append(b.Words("word", [as_label(row.word or "") for row in rows]))
    if rows[0].answer is not None:
        answers = [spelt(row.answer or "") for row in rows]
        if len(set(answers)) < len({row.answer for row in rows}):  # they differ only at the end
            answers = [_both_ends(row.answer or "") for row in rows]
        columns.append(b.Words("label" if columns else "answer", answers, "<", "strong"))
    if rows[0].probability is None:
        columns.append(b.Words("score", [f"{row.score:.4f}" for row in rows], tone="strong"))
    else:
        shares = [row.probability or 0 for row in rows]
        columns.append(b.Bars("probability", [percent(p) for p in shares], shares, b.Extent(1)))
    faint = [n for n, row in enumerate(rows) if row.word is not None and row.answer in OUTSIDE]
    return b.Table(columns, faint, title)


def spelt(answer: str, length: int = 40) -> str:
    """An answer that is safe to print, and visible even if it is only white space."""
    if not answer.strip():
        signs = (c if c < " " else "␣" if c == " " else f"‹{code_point(c)}›" for c in answer)
        answer = "".join(signs)
    return printable(shorten(answer, length))


def _both_ends(answer: str) -> str:
    return spelt(answer if len(answer) <= 40 else f"{answer[:18]} … {answer[-19:]}")


def predict(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    top: int | None,
    naming: Mapping[str, object],
    listener: Listener,
) -> Prediction:
    task = task_for(
        model, text, input_options, target_options, offered_tasks(model, target_options, listener)
    )
    return prediction_of(task, text, top, naming)


def prediction_of(
    task: Task, text: str, top: int | None, naming: Mapping[str, object]
) -> Prediction:
    model, input_options, target_options = task.model, task.input_options, task.target_options
    with model.running():
        rows = task.guesses(top)
    strings = strings_of(task)
    if isinstance(task, Continuing) and input_options.generate:
        strings["generated"], _ = task.generated()
    notes = [_NOTES[task.name]] if task.name in _NOTES else []
    if task.input_options.reply is not None:
        instead = "This is how the model would begin in place of the assistant's closing message."
        task.notices.append(Notice("reply-left-out", instead))
        target_options = replace(
            target_options, answer=(rows[0].answer or "").strip() or None
        )  # for `why` to follow
    if isinstance(task, Classification) and task.is_multiple:
        notes.append("Each label is a yes or no of its own, so these needn't sum to 100%.")
    command = b.Command("why", text, {**naming, **changed(input_options, target_options)})
    is_unlabelled = task.name == "tokens" and all(row.answer in OUTSIDE for row in rows)
    has_one_word = len(" ".join(strings.values()).split()) < 2
    return Prediction(
        model=model.name,
        revision=model.revision,
        strings=strings,
        roles=task.passage.roles,
        task=task.name,
        rows=rows,
        shown=SHOWN if task.name == "classification" and not top else len(rows),
        notes=notes,
        command=None if is_unlabelled or has_one_word else command,
        notices=task.notices,
    )


def strings_of(task: Task) -> dict[str, str]:
    strings = {str(part): string for part, string in task.passage.strings.items()}
    return (
        strings
        if task.target_options.like is None
        else strings | {"like": task.target_options.like}
    )


def in_a_line(
    model: LoadedModel, text: str, input_options: InputOptions, naming: Mapping[str, object]
) -> tuple[str, b.Command] | None:
    """What a trained classifier answers, to stand under its attention, and how to ask why."""
    plain = replace(input_options, generate=None, target=None, attention=None)
    try:
        prediction = predict(model, text, plain, TargetOptions(), 1, naming, Listener())
    except SdpaError:  # such as a question with no passage, whose attention is still worth seeing
        return None
    command = b.Command("why", text, {**naming, **changed(plain)})
    return f"The model's answer: {prediction.summary()}. See what that depends on:", command
