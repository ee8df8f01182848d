"""Run `predict` on one text or many, and display its result."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby

import numpy as np

from sdpa_cli.analysis.predict import lens
from sdpa_cli.analysis.predict.language_model import Likelihood, NextToken, precompute_logits
from sdpa_cli.analysis.predict.selection import available_tasks, dry_run, make_task
from sdpa_cli.analysis.predict.task import PredictionRow, Task, input_key, no_shift
from sdpa_cli.analysis.predict.task_heads import NULL_LABELS, Classification
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.run import ModelInput, final_states
from sdpa_cli.errors import InputError, Notice, SdpaError
from sdpa_cli.formatting import (
    as_label,
    display_answer,
    format_fixed,
    model_name,
    one_line,
    percent,
    printable,
    quote,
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
    round_probability,
    rounded_rows,
    suggestion_record,
)

DEFAULT_LABELS = 20  # how many of a classifier's labels are displayed without --top
TEXTS_PER_MATMUL = 64  # whose logits are in memory at once; each may be as wide as the vocabulary
TIE = 1e-4  # a relative difference of two probabilities that float32 rounding can cause

_ASKED = (
    *("answer", "answer_tokens", "versus", "versus_tokens"),
    *("probability", "score", "versus_score", "layers"),
)

_TITLES: dict[TaskName, str] = {
    "classification": "The class of the text",
    "score": "The model's score",
    "tokens": "The label of each word",
    "question": "The answer in the passage",
    "mask": "The missing word",
    "next": "The next token",
    "likelihood": "How likely the text is",
    "similarity": "How alike the two texts are",
}
_NOTES: dict[TaskName, str] = {
    "score": "The model's raw output, which is not a probability.",
    "tokens": "A word has the label of its first token.",
    "question": "The probability of a span is that of its start times that of its end.",
    "likelihood": "A word's score is its log-probability. A longer text gets a lower total.",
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
    # The keys of the record among _ASKED: for --answer, --versus, --each layer and a likelihood.
    asked: Record = field(default_factory=dict)

    @property
    def answer(self) -> str | None:
        """The answer that was asked about, or else the first row's."""
        return self.asked.get("answer", self.rows[0].answer)

    @property
    def score(self) -> float | None:
        """The score of the answer that was asked about, of a likelihood, or of the first row."""
        return self.asked.get("score", self.rows[0].score)

    @property
    def layers(self) -> list[Record]:
        """The logit lens: each layer's best `rows`, and the answer's `probability` and `rank`."""
        return list(self.asked.get("layers", []))

    @property
    def probability(self) -> float | None:
        """The probability of `answer`. None for a score or a similarity."""
        return self.asked.get("probability", self.rows[0].probability)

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
        return sorted(names) if self.task == "classification" else names

    @property
    def shown(self) -> int:
        """How many rows of each table are displayed."""
        if self.task in ("tokens", "likelihood"):
            return len(self.rows)
        return self.top or (DEFAULT_LABELS if self.task == "classification" else len(self.rows))

    @property
    def notes(self) -> list[str]:
        """How to read the rows."""
        notes = [_NOTES[self.task]] if self.task in _NOTES else []
        if self.layers:
            return [lens.NOTE]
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
        if self.task == "likelihood" or ("score" in self.asked and not self.layers):
            return self._score_phrase()
        if self.task == "tokens":
            labelled = (row for row in self.rows if row.answer not in NULL_LABELS)
            listed = ", ".join(f"{row.word} {row.answer}" for row in labelled)
            return printable(shorten(listed or "no word has a label", 120))
        if best.probability is None:
            return f"a score of {best.score:.3f}"
        if self.task != "classification":
            name = f'"{display_answer(best.answer, 60)}"' if best.answer else "no answer"
            return f"{name} ({percent(best.probability)})"
        label = display_answer(best.answer or "")
        if self.multi_label and best.probability <= 0.5:
            return f"no label applies (the highest is {label}, at {percent(best.probability)})"
        return f"{label} ({percent(best.probability)})"

    def _score_phrase(self) -> str:
        asked, score = self.asked, format_fixed(float(self.asked["score"]), 2, plus=True)
        if self.task == "likelihood":
            if "versus_score" not in asked:
                return f"a log-probability of {score}"
            if not float(score.replace("−", "-")):
                return "as likely as the other"
            return (
                f"{'more' if asked['score'] > 0 else 'less'} likely than the other, by {score[1:]}"
            )
        name = f'"{display_answer(asked["answer"] or "")}"'
        if asked["probability"] is None:
            return f"a score of {score} for {name}"
        versus = f' against "{display_answer(asked["versus"])}"' if asked["versus"] else ""
        return f"{name} ({percent(asked['probability'])}), with log-odds of {score}{versus}"

    def mean_settings(self) -> Record:
        given = {"versus": self.asked.get("versus") is not None, "answer": "answer" in self.asked}
        return {"task": self.task} | given

    def named_words(self) -> dict[str, str]:
        return {name: self.asked[name] for name in ("answer", "versus") if self.asked.get(name)}

    def as_array(self) -> Array:
        """`values`; for a classifier in the order of `labels`, so that many can be stacked."""
        if self.task != "classification":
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
            **self.asked,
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
            asked={key: record[key] for key in _ASKED if key in record},
        )

    def with_top(self, top: int) -> "Prediction":
        return replace(self, top=top)

    def table(self) -> list[Record]:
        generated = {part: text for part, text in self.strings.items() if part == "generated"}
        rows, own = self.record(top=1)["rows"], {}
        if self.layers:
            rows = [
                {"layer": layer["layer"], "best": layer["rows"][0]["answer"]}
                | {
                    "answer": self.answer,
                    "probability": layer["probability"],
                    "rank": layer["rank"],
                }
                for layer in self.layers
            ]
        elif self.asked:  # prefixed, since each row has an answer or a score of its own
            keys = (
                key for key in ("answer", "versus", "probability", "score") if key in self.asked
            )
            own = {f"asked_{key}": self.asked[key] for key in keys}
        return [row | {"model": model_name(self.model)} | generated | own for row in rows]

    def manifest_fields(self) -> Record:
        if generated := self.strings.get("generated", "").strip():
            return {"answer": generated, "summary": f'"{display_answer(generated, 120)}"'}
        if self.task == "likelihood":
            return {"score": self.score, "summary": self.summary()}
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
        if self.layers:
            blocks = lens.lens_blocks(self.layers, self.asked["answer"], self.top)
        elif self.asked:
            subject = "The text has" if self.task == "likelihood" else "The answer scored is"
            phrase, versus = self._score_phrase(), self.asked.get("versus") or ""
            if "versus_score" in self.asked:
                subject = "The text is"
                phrase = phrase.replace("the other", f'"{one_line(versus, 200)}"')
                phrase += " in log-probability"
            blocks.append(b.Paragraph(f"{subject} {phrase}.", "strong"))
            if self.task == "next":
                blocks += token_paragraphs(self.asked)
        return b.Document(
            "The answer after each layer" if self.layers else _TITLES[self.task],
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
        scores = [f"{row.score:.4f}" for row in rows]
        columns.append(b.TextColumn("score", scores, tone="strong"))
    else:
        values = [row.probability or 0 for row in rows]
        columns.append(b.BarColumn("probability", list(map(percent, values)), values, b.Extent(1)))
    faint = [n for n, row in enumerate(rows) if row.word is not None and row.answer in NULL_LABELS]
    return b.Table(columns, faint, title)


def input_paragraphs(strings: Mapping[str, str]) -> list[b.Paragraph]:
    """The input texts, for a figure or a page, which is seen without its command line."""
    names = {name: name for name in ("system", "text", "pair", "like")} | {"against": "other text"}
    return [
        b.Paragraph(f"{names[part]}: {one_line(text, 300)}", "faint")
        for part, text in strings.items()
        if part in names
    ]


def token_paragraphs(record: Record) -> list[b.Paragraph]:
    """The tokens of a language model's answer and of --versus, unless each is one plain word."""
    answers = [record[key] for key in ("answer_tokens", "versus_tokens") if record.get(key)]
    if all(len(tokens) == 1 and tokens[0].startswith(" ") for tokens in answers):
        return []
    spelt = (printable(shorten("|".join(tokens).replace(" ", "␣"), 100)) for tokens in answers)
    text = f"As tokens: {' against '.join(spelt)}"
    if not any(tokens[0][:1].isspace() for tokens in answers):
        text += ", with no space before"
    if len(set(map(len, answers))) > 1:
        text += ". Each further token can only lower an answer's probability"
    return [b.Paragraph(f"{text}.", "faint")]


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
    each_layer: bool = False,
) -> Prediction:
    """The model's answer to one text."""
    tasks = available_tasks(model, target_options)
    limited_by = "`predict --each layer`" if each_layer else ""
    task = make_task(model, text, input_options, target_options, tasks, limited_by)
    return _run(task, top, each_layer)


def check_predict(
    model: LoadedModel, input_options: InputOptions, target_options: TargetOptions
) -> None:
    """Refuse options that would fail for every text of a batch."""
    tasks = available_tasks(model, target_options)
    dry_run(
        model,
        lambda text: make_task(model, text, input_options, target_options, tasks).model_inputs(),
    )


def predict_many(
    model: LoadedModel, texts: Sequence[tuple[str, InputOptions, TargetOptions]], top: int | None
) -> list[Prediction | InputError]:
    """A prediction or an error for each text, from batched runs. All set the same options."""
    results: dict[int, Prediction | InputError] = {}
    tasks: dict[int, Task] = {}
    inputs: dict[Hashable, ModelInput] = {}
    available = available_tasks(model, texts[0][2]) if texts else {}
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
                results[index] = _run(tasks.pop(index), top)  # frees its logits
            except InputError as error:
                results[index] = error
    return [results[index] for index in range(len(texts))]


def answer_hint(
    model: LoadedModel, text: str, input_options: InputOptions
) -> tuple[str, b.ShellCommand] | None:
    """For `show` on a classifier: a line with its answer, and the `why` command to explain it."""
    plain = replace(input_options, generate=None, target=None, attention=None)
    try:
        prediction = predict(model, text, plain, TargetOptions(), 1)
    except SdpaError:  # such as a question with no passage, whose attention is still worth seeing
        return None
    command = b.ShellCommand("why", text, {**model.flags, **non_defaults(plain)})
    return f"The model's answer: {prediction.summary()}. See what that depends on:", command


def _asked(task: Task, rows: list[PredictionRow], top: int | None, each_layer: bool) -> Record:
    """The keys of the record for --answer, --versus, --each layer and --task likelihood."""
    options = task.target_options
    if isinstance(task, Likelihood) and not each_layer:
        score, other = sum(row.score or 0 for row in rows), task.versus_score()
        if other is None:
            return {"score": round(score, 6)}
        scores = {"score": round(score - other, 6), "versus_score": round(other, 6)}
        return {"versus": options.versus} | scores
    if options.answer is None and options.versus is None and not each_layer:
        return {}
    target, measured = task.target(), []
    for metric in filter(None, (target.metric, target.versus_metric)):
        inputs = metric.model_input(task.prompt, no_shift)
        measured += metric.score([inputs], [task.hidden_states(inputs)])
    result = measured[0].against(measured[1]) if measured[1:] else measured[0]
    asked: Record = {"answer": target.answer, "answer_tokens": list(target.answer_tokens)}
    asked |= {"versus": target.versus, "versus_tokens": list(target.versus_tokens)}
    asked["probability"] = round_probability(result.probability)
    if each_layer and len(target.answer_tokens) > 1:
        first = quote(target.answer_tokens[0].strip())
        text = f"The answer has several tokens, and the layers are read for its first, {first}."
        task.notices.append(Notice("first-token", text))
    layers = {"layers": lens.logit_lens(task, target, top)} if each_layer else {}
    return asked | {"score": round(result.score, 6)} | layers


def _run(task: Task, top: int | None, each_layer: bool = False) -> Prediction:
    strings, target_options = input_strings(task), task.target_options
    if isinstance(task, NextToken) and task.input_options.generate:
        strings["generated"], _ = task.generated  # first, since that leaves a KV cache
    multi_label = isinstance(task, Classification) and task.multi_label
    with task.model.running():  # at least two answers, to notice a tie
        rankings = _rankings(task.name, task.predict(top and max(top, 2)))
        asked = _asked(task, rankings[0], top, each_layer)
    if not multi_label:
        task.notices += filter(None, map(_tie_warning, rankings))
    listed = None if task.name == "likelihood" else top
    rows = [row for ranking in rankings for row in ranking[:listed]]

    if task.input_options.reply is not None and target_options.answer is None:
        text = "This is how the model would begin in place of the assistant's closing message."
        task.notices.append(Notice("reply-left-out", text))
        # Without --answer, `why` would explain that closing message.
        target_options = replace(target_options, answer=(rows[0].answer or "").strip() or None)
    options = {**task.model.flags, **non_defaults(task.input_options, target_options)}
    is_unlabelled = task.name == "tokens" and all(row.answer in NULL_LABELS for row in rows)
    can_explain = len(" ".join(strings.values()).split()) > 1 and not is_unlabelled
    can_explain &= task.name != "likelihood"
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
        asked=asked,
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
