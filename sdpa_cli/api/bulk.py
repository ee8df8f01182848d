"""A question that is made ready for many texts."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from sdpa_cli.api.arguments import deal
from sdpa_cli.api.result import Result
from sdpa_cli.engine import loading
from sdpa_cli.engine.framing import frame_of
from sdpa_cli.engine.plan import Plan, make_plan
from sdpa_cli.engine.prepare import prepare, prompt_of
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener
from sdpa_cli.questions.show import live
from sdpa_cli.questions.show.shown import Attention
from sdpa_cli.records import Source
from sdpa_cli.records.answer import Answer
from sdpa_cli.render.formats import needs_of
from sdpa_cli.settings import Ask, Feeding, Look, Selection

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
    def answers(self, requests: Sequence[Request]) -> Sequence[Result[Answer] | InputError]:
        """For each request: the result, or what is wrong with it."""


class Bulk(BulkQuestion):
    """`show`. The texts of each call share their passes."""

    ask = "show"

    def _prepare(self, loaded: loading.LoadedModel, options: dict[str, Any]) -> None:
        self.plan, self.look = plan, look = _planned(loaded, options)
        check_plan(loaded, plan)
        self.needs = needs_of(self.formats, look)
        self.at_once = FEW if plan.feeding.generate else MANY
        self.map_count = len(plan.layers) * len(plan.heads) if self.needs.detail else plan.map_count

    def answers(self, requests: Sequence[Request]) -> Sequence[Result[Answer] | InputError]:
        if not self.varying:
            return self.attention([(text, source) for text, source, _ in requests])
        outcomes: dict[int, Result[Answer] | InputError] = {}
        by_heads = defaultdict[str, list[tuple[int, Plan, Look]]](list)
        for place, request in enumerate(requests):
            try:
                plan, look = _planned(self.loaded, {**self.options, **request.options})
                by_heads[repr(plan.chosen)].append((place, plan, look))
            except InputError as problem:
                outcomes[place] = problem
        for alike in by_heads.values():
            places, plans, looks = zip(*alike, strict=True)
            texts = [(requests[place].text, requests[place].source) for place in places]
            answers = live.attention_of_many(self.loaded, plans[0], texts, self.needs, plans)
            for place, look, found in zip(places, looks, answers, strict=True):
                outcomes[place] = (
                    found if isinstance(found, InputError) else Result(found, look, self._listener)
                )
        return [outcomes[place] for place in range(len(requests))]

    def attention(
        self, texts: Sequence[tuple[str, Source | None]]
    ) -> list[Result[Attention] | InputError]:
        """For each text and its source: the result, or what is wrong with it."""
        return [
            found if isinstance(found, InputError) else Result(found, self.look, self._listener)
            for found in live.attention_of_many(self.loaded, self.plan, texts, self.needs)
        ]


def check_plan(loaded: loading.LoadedModel, plan: Plan) -> None:
    """Refuse what not even the shortest text can do, such as --rows pair with no pair."""
    if plan.feeding.generate:
        prompt_of(loaded, "a", plan.feeding)
    else:
        unfocused = replace(plan, selection=replace(plan.selection, focus=None))
        frame_of(loaded, unfocused, prepare(loaded, "a", plan.feeding))


def _planned(loaded: loading.LoadedModel, options: dict[str, Any]) -> tuple[Plan, Look]:
    feeding, selection, look = deal(options, Feeding, Selection, Look, without=("messages",))
    return make_plan(loaded, feeding, selection), look
