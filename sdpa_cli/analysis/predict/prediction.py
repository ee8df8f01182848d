"""Run `predict` on one text or many, and display its result."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby

import numpy as np

from sdpa_cli.analysis.predict.language_model import NextToken, precompute_logits
from sdpa_cli.analysis.predict.selection import available_tasks, dry_run, make_task
from sdpa_cli.analysis.predict.task import PredictionRow, Task, input_key
from sdpa_cli.analysis.predict.task_heads import NULL_LABELS, Classification
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.run import ModelInput, final_states
from sdpa_cli.errors import InputError, Listener, Notice, SdpaError
from sdpa_cli.formatting import (
    as_label,
    code_point,
    model_name,
    one_line,
    percent,
    printable,
    shorten,
)
from sdpa_cli.options import InputOptions, TargetOptions, TaskName, messages_record, non_defaults
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import (
    SCHEMA,
    AnalysisResult,
    Arrays,
    Record,
    read_notices,
    read_strings,
    read_suggestion,
    rounded_rows,
    suggestion_record,
)

DEFAULT_LABELS = 20  # how many of a classifier's labels are displayed without --top
TEXTS_PER_MATMUL = 64  # whose logits are in memory at once; each may be as wide as the vocabulary
TIE = 1e-4  # a relative difference of two probabilities that float32 rounding can cause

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
    "score": "The model's raw output, which is not a probability. Higher means more.",
    "tokens": "A word has the label of its first token.",
    "question": "The probability of a span is that of its start times that of its end.",
    "similarity": "The cosine of two embeddings is 1 for the same text, near 0 for unrelated ones.",
}


@dataclass(kw_only=True)
class Prediction(AnalysisResult):
    """`rows` has the answers, best first; or for tagging, each word's label in the text's order."""

    model: str
    revision: str | None
    strings: dict[str, str]  # the text, and any other strings of the input or the output
    roles: dict[str, str]  # of the strings that are chat messages
    task: TaskName
    rows: list[PredictionRow]
    notices: Sequence[Notice]
    multi_label: bool = False
    top: int | None = None
    command: b.ShellCommand | None = None  # the `why` command that explains the best answer

    @property
    def answer(self) -> str | None:
        """The first row's answer."""
        return self.rows[0].answer

    @property
    def probability(self) -> float | None:
        """The first row's probability. None for a score or a similarity."""
        return self.rows[0].probability

    @property
    def values(self) -> Array:
        """The probability or the score of each row."""
        return np.array(
            [row.score if row.probability is None else row.probability for row in self.rows]
        )

    @property
    def labels(self) -> list[str]:
        """A classifier's labels in alphabetical order. Empty for other tasks."""
        is_classifier = self.task == "classification"
        return sorted(row.answer or "" for row in self.rows) if is_classifier else []

    @property
    def shown(self) -> int:
        """How many rows of each table are displayed."""
        if self.task == "tokens":
            return len(self.rows)
        return self.top or (DEFAULT_LABELS if self.task == "classification" else len(self.rows))

    @property
    def notes(self) -> list[str]:
        """How to read the rows."""
        notes = [_NOTES[self.task]] if self.task in _NOTES else []
        if self.multi_label:
            notes.append("Each label is a separate yes or no, so these needn't sum to 100%.")
        if any("\ufffd" in (row.answer or "") for row in self.rows):
            notes.append("\ufffd stands for a token that holds only some bytes of a character.")
        if (count := len(_rankings(self.task, self.rows)[0])) > self.shown:
            noun = "labels" if self.task == "classification" else "answers"
            notes.append(f"These are {self.shown} of {count} {noun}; --json has all.")
        return notes

    def summary(self) -> str:
        """The best answer in a few words that are safe to print."""
        best = self.rows[0]
        if self.task == "tokens":
            labelled = (row for row in self.rows if row.answer not in NULL_LABELS)
            listed = ", ".join(f"{row.word} {row.answer}" for row in labelled)
            return printable(shorten(listed or "no word has a label", 120))
        if best.probability is None:
            return f"a score of {best.score:.3f}"
        if self.task != "classification":
            return f'"{display_answer(best.answer or "", 60)}" ({percent(best.probability)})'
        label = display_answer(best.answer or "")
        if self.multi_label and best.probability <= 0.5:
            return f"no label applies (the highest is {label}, at {percent(best.probability)})"
        return f"{label} ({percent(best.probability)})"

    def as_array(self) -> Array:
        """`values`; for a classifier in the order of `labels`, so that many can be stacked."""
        if not self.labels:
            return self.values
        return self.values[np.argsort([row.answer or "" for row in self.rows], kind="stable")]

    def record(self, top: int) -> Record:
        rows = ({k: v for k, v in asdict(row).items() if v is not None} for row in self.rows)
        optional = {
            "multi_label": self.multi_label,
            "top": self.top,
            "suggestion": self.command and suggestion_record(self.command),
        }
        return {
            "schema": SCHEMA,
            "model": self.model,
            "revision": self.revision,
            **self.strings,
            **messages_record(self.roles),
            "task": self.task,
            **{key: value for key, value in optional.items() if value},
            "rows": rounded_rows(rows),
            "warnings": self.warnings,
        }

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Prediction":
        strings, roles = read_strings(record, "like")
        if record["task"] not in _TITLES or not record["rows"]:
            raise ValueError("it has an unknown task, or no rows")
        return cls(
            model=str(record["model"]),
            revision=record["revision"] and str(record["revision"]),
            strings=strings,
            roles=roles,
            task=record["task"],
            rows=[_read_row(row) for row in record["rows"]],
            notices=read_notices(record),
            multi_label=bool(record.get("multi_label")),
            top=max(int(record["top"]), 1) if "top" in record else None,
            command=read_suggestion(record.get("suggestion")),
        )

    def with_top(self, top: int) -> "Prediction":
        return replace(self, top=top)

    def table(self) -> list[Record]:
        generated = {part: text for part, text in self.strings.items() if part == "generated"}
        rows = self.record(top=1)["rows"]
        return [row | {"model": model_name(self.model)} | generated for row in rows]

    def manifest_fields(self) -> Record:
        if generated := self.strings.get("generated", "").strip():
            return {"answer": generated, "summary": f'"{display_answer(generated, 120)}"'}
        (best,) = rounded_rows([{} if self.task == "tokens" else asdict(self.rows[0])])
        keys = (key for key in ("answer", "probability", "score") if best.get(key) is not None)
        return {key: best[key] for key in keys} | {"summary": self.summary()}

    def describe(self, medium: b.Medium) -> b.Document:
        blocks: list[b.Block] = []
        if "generated" in self.strings:
            generated = printable(self.strings["generated"])
            blocks.append(b.Paragraph(f"It writes: {generated}", "strong"))
        rankings = [self.rows] if self.task == "tokens" else _rankings(self.task, self.rows)
        for number, rows in enumerate(rankings, 1):
            blocks.append(_table(rows[: self.shown], f"mask {number}" if len(rankings) > 1 else ""))
        return b.Document(
            _TITLES[self.task],
            blocks,
            model_name(self.model),
            [] if medium == "terminal" else input_paragraphs(self.strings),
            self.notes,
            self.notices,
            suggestion=("See what that depends on:", self.command) if self.command else None,
        )


def _rankings(task: TaskName, rows: list[PredictionRow]) -> list[list[PredictionRow]]:
    """Split the rows into lists of competing answers: one for each mask or tagged word, or one."""
    if task not in ("mask", "tokens"):
        return [rows]
    # Masks in different strings can have the same span, but each ranking starts from the top.
    rankings: list[list[PredictionRow]] = []
    for _, same_span in groupby(rows, lambda row: row.span):
        rankings.append([])
        for row in same_span:
            if rankings[-1] and (row.probability or 0) > (rankings[-1][-1].probability or 0):
                rankings.append([])
            rankings[-1].append(row)
    return rankings


def _read_row(row: Record) -> PredictionRow:
    measure = "probability" if "probability" in row else "score"
    if not math.isfinite(value := float(row[measure])):
        raise ValueError(f"a row's {measure} is {value}")
    return PredictionRow(
        word=str(row["word"]) if "word" in row else None,
        span=(int(row["span"][0]), int(row["span"][1])) if "span" in row else None,
        answer=str(row["answer"]) if "answer" in row else None,
        **{measure: value},
    )


def _table(rows: list[PredictionRow], title: str) -> b.Table:
    columns: list[b.Column] = []
    if rows[0].word is not None:
        columns.append(b.TextColumn("word", [as_label(row.word or "") for row in rows]))
    if rows[0].answer is not None:
        full = [row.answer or "" for row in rows]
        answers = [display_answer(answer) for answer in full]
        if len(set(answers)) < len(set(full)):  # some differ only at the end, so show both ends
            answers = [display_answer(a if len(a) <= 40 else f"{a[:18]} … {a[-19:]}") for a in full]
        columns.append(b.TextColumn("label" if columns else "answer", answers, "<", "strong"))
    if rows[0].probability is None:
        columns.append(b.TextColumn("score", [f"{row.score:.4f}" for row in rows], tone="strong"))
    else:
        values = [row.probability or 0 for row in rows]
        columns.append(b.BarColumn("probability", list(map(percent, values)), values, b.Extent(1)))
    faint = [n for n, row in enumerate(rows) if row.word is not None and row.answer in NULL_LABELS]
    return b.Table(columns, faint, title)


def display_answer(answer: str, length: int = 40) -> str:
    """An answer that is safe to print, and visible even if it is only white space."""
    if not answer.strip():
        signs = (c if c < " " else "␣" if c == " " else f"‹{code_point(c)}›" for c in answer)
        answer = "".join(signs)
    return printable(shorten(answer, length))


def input_paragraphs(strings: Mapping[str, str]) -> list[b.Paragraph]:
    """The input texts, for a figure or a page, which is seen without its command line."""
    return [
        b.Paragraph(f"{name}: {one_line(text, 300)}", "faint")
        for name, text in strings.items()
        if name in ("system", "text", "pair", "like", "against")
    ]


def input_strings(task: Task) -> dict[str, str]:
    """The strings of a task's prompt by part, and --like."""
    like = task.target_options.like
    return task.prompt.strings | ({} if like is None else {"like": like})


def predict(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    top: int | None,
    model_options: Mapping[str, object],
    listener: Listener,
) -> Prediction:
    """The model's answer to one text. `model_options` name the model in a suggested command."""
    tasks = available_tasks(model, target_options, listener)
    return _run(make_task(model, text, input_options, target_options, tasks), top, model_options)


def check_predict(
    model: LoadedModel,
    input_options: InputOptions,
    target_options: TargetOptions,
    listener: Listener,
) -> None:
    """Refuse options that would fail for every text of a batch."""
    tasks = available_tasks(model, target_options, listener)
    dry_run(
        model,
        lambda text: make_task(model, text, input_options, target_options, tasks).model_inputs(),
    )


def predict_many(
    model: LoadedModel,
    texts: Sequence[tuple[str, InputOptions, TargetOptions]],
    top: int | None,
    model_options: Mapping[str, object],
) -> list[Prediction | InputError]:
    """A prediction or an error for each text, from batched runs. All set the same options."""
    results: dict[int, Prediction | InputError] = {}
    tasks: dict[int, Task] = {}
    inputs: dict[Hashable, ModelInput] = {}
    available = available_tasks(model, texts[0][2], Listener()) if texts else {}
    for index, request in enumerate(texts):
        try:
            task = make_task(model, *request, available)
            inputs |= {input_key(run): run for run in task.model_inputs()}
            tasks[index] = task
        except InputError as error:
            results[index] = error

    cache = dict(zip(inputs, final_states(model, list(inputs.values())), strict=True))
    for task in tasks.values():
        task.cache = cache
    while chunk := list(tasks)[:TEXTS_PER_MATMUL]:
        with model.running():
            precompute_logits([tasks[index] for index in chunk])
        for index in chunk:
            try:
                results[index] = _run(tasks.pop(index), top, model_options)  # frees its logits
            except InputError as error:
                results[index] = error
    return [results[index] for index in range(len(texts))]


def answer_hint(
    model: LoadedModel, text: str, input_options: InputOptions, model_options: Mapping[str, object]
) -> tuple[str, b.ShellCommand] | None:
    """For `show` on a classifier: a line with its answer, and the `why` command to explain it."""
    plain = replace(input_options, generate=None, target=None, attention=None)
    try:
        prediction = predict(model, text, plain, TargetOptions(), 1, model_options, Listener())
    except SdpaError:  # such as a question with no passage, whose attention is still worth seeing
        return None
    command = b.ShellCommand("why", text, {**model_options, **non_defaults(plain)})
    return f"The model's answer: {prediction.summary()}. See what that depends on:", command


def _run(task: Task, top: int | None, model_options: Mapping[str, object]) -> Prediction:
    multi_label = isinstance(task, Classification) and task.multi_label
    with task.model.running():  # at least two answers, to notice a tie
        rankings = _rankings(task.name, task.predict(top and max(top, 2)))
    if not multi_label:
        task.notices += filter(None, map(_tie_warning, rankings))
    rows = [row for ranking in rankings for row in ranking[:top]]

    strings, target_options = input_strings(task), task.target_options
    if isinstance(task, NextToken) and task.input_options.generate:
        strings["generated"], _ = task.generate()
    if task.input_options.reply is not None:
        text = "This is how the model would begin in place of the assistant's closing message."
        task.notices.append(Notice("reply-left-out", text))
        # Without --answer, `why` would explain that closing message.
        target_options = replace(target_options, answer=(rows[0].answer or "").strip() or None)
    options = {**model_options, **non_defaults(task.input_options, target_options)}
    is_unlabelled = task.name == "tokens" and all(row.answer in NULL_LABELS for row in rows)
    can_explain = len(" ".join(strings.values()).split()) > 1 and not is_unlabelled
    return Prediction(
        model=task.model.name,
        revision=task.model.revision,
        strings=strings,
        roles=task.prompt.roles,
        task=task.name,
        rows=rows,
        notices=task.notices,
        multi_label=multi_label,
        top=top,
        command=b.ShellCommand("why", strings["text"], options) if can_explain else None,
    )


def _tie_warning(ranking: list[PredictionRow]) -> Notice | None:
    if len(ranking) < 2 or ranking[0].probability is None:
        return None
    if not math.isclose(ranking[0].probability, ranking[1].probability or 0, rel_tol=TIE):
        return None
    first, second = (display_answer(row.answer or "") for row in ranking[:2])
    return Notice(
        "tie", f'"{first}" and "{second}" tie for first place, so their order is arbitrary.'
    )
