"""A question that is made ready for many texts."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from sdpa_cli.analysis.show import live
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.api.arguments import deal
from sdpa_cli.api.result import Result
from sdpa_cli.engine import loading
from sdpa_cli.engine.framing import frame_of
from sdpa_cli.engine.plan import Plan, make_plan
from sdpa_cli.engine.prepare import prepare, prompt_of
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import Ask, InputOptions, RenderOptions, Selection
from sdpa_cli.render.formats import needs_of
from sdpa_cli.types import Source
from sdpa_cli.types.result import AnalysisResult

STAND_IN = "0"
"""For an option that each text brings, while the others are checked: a word, a layer or a head."""

FEW, MANY = 4, 256  # texts in a call. With many, enough share a length


class Request(NamedTuple):
    text: str
    source: Source
    options: Mapping[str, str] = {}  # that it brings


class BulkQuestion(ABC):
    """The options are checked once. What would fail for every text is refused here."""

    ask: ClassVar[Ask]
    at_once: int  # how many texts are worth giving to one call
    map_count = 0  # how many maps of tokens × tokens an answer holds

    def __init__(
        self,
        loaded: loading.LoadedModel,
        formats: Sequence[str],
        options: dict[str, Any],
        listener: Listener,
        varying: Sequence[str] = (),
        naming: dict[str, str] | None = None,
    ) -> None:
        """`naming` holds the options by which the user named the model."""
        self.formats, self.options, self.varying = formats, options, varying
        self._listener, self._naming = listener, naming or {}
        self._prepare(loaded, options | dict.fromkeys(varying, STAND_IN))
        self.loaded = replace(loaded, listener=Listener())  # no bar for each text

    @abstractmethod
    def _prepare(self, loaded: loading.LoadedModel, options: dict[str, Any]) -> None:
        """Check the options against the model, and fetch what they need."""

    @abstractmethod
    def answers(self, requests: Sequence[Request]) -> Sequence[Result[AnalysisResult] | InputError]:
        """For each request: the result, or what is wrong with it."""


class Bulk(BulkQuestion):
    """`show`. The texts of each call share their passes."""

    ask = "show"

    def _prepare(self, loaded: loading.LoadedModel, options: dict[str, Any]) -> None:
        self.plan, self.render_options = plan, render_options = _planned(loaded, options)
        check_plan(loaded, plan)
        self.needs = needs_of(self.formats, render_options)
        self.at_once = FEW if plan.input_options.generate else MANY
        self.map_count = len(plan.layers) * len(plan.heads) if self.needs.detail else plan.map_count

    def answers(self, requests: Sequence[Request]) -> Sequence[Result[AnalysisResult] | InputError]:
        if not self.varying:
            return self.attention([(text, source) for text, source, _ in requests])
        outcomes: dict[int, Result[AnalysisResult] | InputError] = {}
        by_heads = defaultdict[str, list[tuple[int, Plan, RenderOptions]]](list)
        for place, request in enumerate(requests):
            try:
                plan, render_options = _planned(self.loaded, {**self.options, **request.options})
                by_heads[repr(plan.chosen)].append((place, plan, render_options))
            except InputError as problem:
                outcomes[place] = problem
        for alike in by_heads.values():
            places, plans, looks = zip(*alike, strict=True)
            texts = [(requests[place].text, requests[place].source) for place in places]
            answers = live.attention_of_many(self.loaded, plans[0], texts, self.needs, plans)
            for place, render_options, found in zip(places, looks, answers, strict=True):
                outcomes[place] = (
                    found
                    if isinstance(found, InputError)
                    else Result(found, render_options, self._listener)
                )
        return [outcomes[place] for place in range(len(requests))]

    def attention(
        self, texts: Sequence[tuple[str, Source | None]]
    ) -> list[Result[Attention] | InputError]:
        """For each text and its source: the result, or what is wrong with it."""
        return [
            found
            if isinstance(found, InputError)
            else Result(found, self.render_options, self._listener)
            for found in live.attention_of_many(self.loaded, self.plan, texts, self.needs)
        ]


def check_plan(loaded: loading.LoadedModel, plan: Plan) -> None:
    """Refuse what not even the shortest text can do, such as --rows pair with no pair."""
    if plan.input_options.generate:
        prompt_of(loaded, "a", plan.input_options)
    else:
        unfocused = replace(plan, selection=replace(plan.selection, focus=None))
        frame_of(loaded, unfocused, prepare(loaded, "a", plan.input_options))


def _planned(loaded: loading.LoadedModel, options: dict[str, Any]) -> tuple[Plan, RenderOptions]:
    input_options, selection, render_options = deal(
        options, InputOptions, Selection, RenderOptions, without=("messages",)
    )
    return make_plan(loaded, input_options, selection), render_options
