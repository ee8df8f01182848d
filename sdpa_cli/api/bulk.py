"""A command prepared for many texts: its options are checked once, and a bad text fails alone."""

import inspect
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from sdpa_cli.analysis.show import Attention, attention_of_many
from sdpa_cli.api.arguments import as_phrases, collect, load_conversation
from sdpa_cli.api.model import Model
from sdpa_cli.api.result import Result
from sdpa_cli.commands import Command
from sdpa_cli.engine.inputs import Plan, make_plan, prepare_prompt
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import map_axes
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import (
    InputOptions,
    RenderOptions,
    Selection,
    TargetOptions,
    TaskName,
    WhyOptions,
)
from sdpa_cli.readers.texts import parse_cell
from sdpa_cli.render.formats import output_needs
from sdpa_cli.text.labels import is_settled
from sdpa_cli.types import Source
from sdpa_cli.types.blocks import Block
from sdpa_cli.types.result import AnalysisResult, Record, Sourced

PLACEHOLDER = "0"
"""Stands for a per-text option while the others are checked: a valid word, layer or head."""

SMALL_CHUNK, LARGE_CHUNK = 4, 256  # texts. In a large chunk, enough have the same length to batch

Answer = Result[AnalysisResult] | InputError


class Request(NamedTuple):
    text: str
    source: Source
    options: Mapping[str, str] = {}  # the per-text ones


class Bulk:
    """Calls a command's method of `Model` once for each text.

    That serves any command with a `batch_method`. A subclass can refuse bad options before the
    first text, and run several texts in one forward pass.
    """

    chunk_size = SMALL_CHUNK  # how many texts are worth giving to one call of `answers`
    map_count = 0  # how many [tokens, tokens] maps a result holds

    def __init__(
        self,
        model: Model,
        command: Command,
        formats: Sequence[str],
        options: dict[str, Any],
        varying: Collection[str] = (),
    ) -> None:
        """`options` hold for all texts. Each `Request` has its own of those named in `varying`.

        If `varying` maps each to the column that it came from, the records say so.
        """
        self.command, self.formats, self.options, self.varying = command, formats, options, varying
        self._listener = model.loaded.listener
        self._check(model.loaded, options | dict.fromkeys(varying, PLACEHOLDER))
        self.loaded = replace(model.loaded, listener=Listener())  # no progress bar for each text
        self._model = Model(self.loaded)

    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        """Raise InputError for options that would fail on every text, and fetch what they need."""

    def answers(self, requests: Sequence[Request]) -> Sequence[Answer]:
        """For each request, its result or its error."""
        method = getattr(self._model, self.command.batch_method)
        answers: list[Answer] = []
        for request in requests:
            try:
                result = method(request.text, **self._options_of(request))
                answers.append(self._with_source(result.value, result.render_options, request))
            except InputError as problem:
                answers.append(problem)
        return answers

    def answer_kind(self) -> tuple[TaskName | None, list[str]]:
        """The task, if it gives each text one answer that a label can match, and any classes."""
        from sdpa_cli.analysis.predict.selection import answer_kind

        if self.command.name not in ("predict", "why"):
            return None, []
        options = self.options | dict.fromkeys(self.varying, PLACEHOLDER)
        return answer_kind(self.loaded, collect(TargetOptions, options), self.command.name)

    def continuation(self, request: Request, result: Result[AnalysisResult], label: str) -> str:
        """As much of the model's greedy continuation as it takes to compare it with a label."""
        from sdpa_cli.analysis.predict.language_model import continue_until

        known = ""
        if self.command.name == "predict":
            known = result.strings.get("generated") or result.rows[0].answer
        if result.task == "next" and not is_settled(known, label):
            options = collect(InputOptions, self._options_of(request))
            return continue_until(self.loaded, request.text, options, label)
        return known.strip() or str(result.manifest_fields().get("answer"))

    def _options_of(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {**self.options, **request.options}
        if "messages" in options:
            options["messages"] = load_conversation(
                json.loads(options["messages"]), None, Listener()
            )
        if "phrases" in request.options:
            options["phrases"] = as_phrases(parse_cell(options["phrases"]))
        return options

    def _with_source(
        self, value: AnalysisResult, render_options: RenderOptions, request: Request
    ) -> Answer:
        pairs = self.varying.items() if isinstance(self.varying, Mapping) else ()
        columns = {option.removesuffix("_"): column for option, column in pairs}
        extra = {"set_from": columns} if columns else {}
        if isinstance(value, Attention):  # maps carry their own source
            value.result = replace(value.result, source=request.source)
            return Result(value, render_options, self._listener)
        sourced = Sourced(value, request.source, self.command.csv_context, extra)
        return Result(sourced, render_options, self._listener)


class BulkShow(Bulk):
    """Attention maps. Texts that want the same heads share their forward passes."""

    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        self.plan, self.render_options = _plan(loaded, options), collect(RenderOptions, options)
        _check_plan(loaded, plan := self.plan)
        self.needs = output_needs(self.formats, self.render_options)
        self.chunk_size = SMALL_CHUNK if plan.input_options.generate else LARGE_CHUNK
        self.map_count = len(plan.layers) * len(plan.heads) if self.needs.detail else plan.map_count

    def attention(
        self, texts: Sequence[tuple[str, Source | None]]
    ) -> list[Result[Attention] | InputError]:
        """For each pair of a text and its source, the result or the error."""
        found = attention_of_many(self.loaded, self.plan, texts, self.needs)
        return [self._wrap(one, self.render_options) for one in found]

    def answers(self, requests: Sequence[Request]) -> Sequence[Answer]:
        if not any(request.options for request in requests):
            return self.attention([(text, source) for text, source, _ in requests])
        answers: dict[int, Answer] = {}
        by_heads = defaultdict[str, dict[int, Plan]](dict)
        for index, request in enumerate(requests):
            try:
                plan = _plan(self.loaded, self._options_of(request))
                by_heads[repr(plan.chosen)][index] = plan
            except InputError as problem:
                answers[index] = problem
        for group in by_heads.values():
            texts = [(requests[index].text, requests[index].source) for index in group]
            plans = list(group.values())
            found = attention_of_many(self.loaded, plans[0], texts, self.needs, plans)
            for index, one in zip(group, found, strict=True):
                options = self._options_of(requests[index])
                answers[index] = self._wrap(one, collect(RenderOptions, options))
        return [answers[index] for index in range(len(requests))]

    def _wrap(
        self, found: Attention | InputError, options: RenderOptions
    ) -> Result[Attention] | InputError:
        return found if isinstance(found, InputError) else Result(found, options, self._listener)


class _BulkPredict(Bulk):
    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        from sdpa_cli.analysis.predict.prediction import check_predict

        inputs = collect(InputOptions, options)
        check_predict(loaded, inputs, collect(TargetOptions, options))
        self.chunk_size = SMALL_CHUNK if inputs.generate else LARGE_CHUNK

    def answers(self, requests: Sequence[Request]) -> Sequence[Answer]:
        from sdpa_cli.analysis.predict.prediction import predict_many

        if "each" in self.options or any("messages" in one.options for one in requests):
            return super().answers(requests)
        options = [self._options_of(request) for request in requests]
        texts = [
            (request.text, collect(InputOptions, own), collect(TargetOptions, own))
            for request, own in zip(requests, options, strict=True)
        ]
        found = predict_many(self.loaded, texts, self.options.get("top"))
        return [
            one
            if isinstance(one, InputError)
            else self._with_source(one, collect(RenderOptions, own), request)
            for one, own, request in zip(found, options, requests, strict=True)
        ]


class _BulkWhy(Bulk):
    chunk_size = 1  # the ablations of one text already fill a forward pass

    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        from sdpa_cli.analysis.why import check_why

        inputs, target = collect(InputOptions, options), collect(TargetOptions, options)
        check_why(loaded, inputs, target, collect(WhyOptions, options), self.varying)


class _BulkFind(Bulk):
    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        from sdpa_cli.analysis.find import plan_to_find

        if "from_" not in options:
            raise InputError(
                "--ask find needs the word that attends: --from WORD, or --set from=COLUMN."
            )
        inputs, selection = collect(InputOptions, options), collect(Selection, options)
        _check_plan(loaded, plan_to_find(loaded, inputs, selection))


class _BulkDiff(Bulk):
    def _check(self, loaded: LoadedModel, options: dict[str, Any]) -> None:
        if "other" not in options:
            raise InputError("--ask diff needs two sides: --set other=COLUMN, or -m twice.")
        _plan(loaded, options)


SUBCLASSES = {
    "diff": _BulkDiff,
    "show": BulkShow,
    "predict": _BulkPredict,
    "why": _BulkWhy,
    "find": _BulkFind,
}


def options_of(command: Command) -> dict[str, bool]:
    """The options that a command takes in a batch, each with whether any string will do for it."""
    parameters = inspect.signature(getattr(Model, command.batch_method)).parameters
    return {
        name: name in ("other", "phrases") or str in get_args(parameter.annotation)
        for name, parameter in parameters.items()
        if name not in ("self", "text", "messages", "formats")
    }


def _plan(loaded: LoadedModel, options: dict[str, Any]) -> Plan:
    return make_plan(loaded, collect(InputOptions, options), collect(Selection, options))


def _check_plan(loaded: LoadedModel, plan: Plan) -> None:
    """Refuse what would fail on even the shortest text, such as --rows pair with no pair."""
    if plan.input_options.generate:
        prepare_prompt(loaded, "a", plan.input_options)
    else:
        unfocused = replace(plan, selection=replace(plan.selection, focus=None))
        map_axes(loaded, unfocused, prepare_input(loaded, "a", plan.input_options))


def confusion_blocks(records: Iterable[Record]) -> list[Block]:
    """The accuracy and the confusion matrix of the lines of a manifest."""
    from sdpa_cli.analysis.accuracy import Confusion, accuracy_blocks

    confusion = Confusion()
    for record in records:
        confusion.add(record, record.get("answer", ""))
    return accuracy_blocks(confusion.record() | {"texts": confusion.texts})
