"""What every task provides: to `predict` its answers, and to `why` a way to score one of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.prepare import decoder_start
from sdpa_cli.engine.tracing import ModelInput, Trace
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.options import InputOptions, TargetOptions, TaskName
from sdpa_cli.types import Array, Part, Span, TokenizedInput, Tokens

Spot = tuple[Part, Span]
"""Some characters of one of the strings of a passage."""


@dataclass(frozen=True, kw_only=True)
class Guess:
    """One row of a prediction. Each task fills in the fields that it has."""

    word: str | None = None
    span: Span | None = None
    answer: str | None = None
    probability: float | None = None
    score: float | None = None


class Score(NamedTuple):
    """How the followed answer fares in one run of the model."""

    score: float
    probability: float | None = None
    best: str | None = None  # what the model prefers to it, if anything

    def against(self, rival: "Score") -> "Score":
        """From two log-odds to log P(answer) − log P(rival)."""
        return self._replace(score=log_probability(self.score) - log_probability(rival.score))


Shift = Callable[[Spot], Spot]
"""Where something of the whole text lies in a text that has lost some of its words."""


def unshifted(spot: Spot) -> Spot:
    return spot


class Metric(NamedTuple):
    """How one answer is scored, on the text or on any variant of it."""

    feed: Callable[[TokenizedInput, Shift], ModelInput]
    judge: Callable[[list[ModelInput], list[Array]], list[Score]]  # from the states that are read
    asking: Sequence[int] | None = None  # where the answer is read, if not at all of `read`


@dataclass(frozen=True)
class Target:
    """The answer that `why` follows."""

    answer: str | None
    metric: Metric
    versus: str | None = None
    rival: Metric | None = None  # where the other answer needs a run of its own
    subject: str = ""  # what is being answered, where that isn't the whole text
    fixed: Sequence[Spot] = ()  # what the answer is about, and so can't be deleted
    notices: list[Notice] = field(default_factory=list)
    goes_on: bool = False  # the model was stopped before the end of this answer


class Task(ABC):
    """A task of one model, put to one text."""

    name: TaskName
    takes: tuple[str, ...] = (
        "answer",
        "versus",
    )  # the options of an `TargetOptions` that mean something

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
    ) -> None:
        self.model, self.passage, self.input_options, self.target_options = (
            model,
            passage,
            input_options,
            target_options,
        )
        self.notices: list[Notice] = []
        self.known: dict[Hashable, Array] = {}  # the states of runs that are done, by `key_of`

    @abstractmethod
    def feed(self, passage: TokenizedInput) -> ModelInput:
        """What to run for the model's own answer."""

    @abstractmethod
    def guesses(self, top: int | None) -> list[Guess]:
        """The best first."""

    @abstractmethod
    def target(self) -> Target:
        """The best answer, or the one that the user named."""

    @property
    def follows_own_run(self) -> bool:
        """Whether `target` picks its answer from `states`, and scores it on that same run."""
        return False

    def feeds(self) -> list[ModelInput]:
        """Every run that `guesses` needs, so that those of many texts can be packed."""
        return [self.feed(self.passage)]

    @property
    def states(self) -> Array:
        return self.states_of(self.feed(self.passage))

    def states_of(self, feed: ModelInput) -> Array:
        if (key := key_of(feed)) not in self.known:
            self.known[key] = Trace(self.model, feed).states
        return self.known[key]

    def check_names(self, varying: Collection[str]) -> None:  # noqa: B027 (most have no check)
        """Refuse an --answer or --versus that suits no text, unless it is `varying`."""

    def reading(self, tokens: Tokens, read: Sequence[int]) -> ModelInput:
        """An encoder-decoder reads a text again in its decoder, one step behind."""
        if self.model.sizes.form != "encoder-decoder":
            return ModelInput(tokens, None, read)
        return ModelInput(tokens, [decoder_start(self.model), *tokens.ids[:-1]], read)

    def twin(self, feed: ModelInput, other: TokenizedInput) -> ModelInput:
        """The same run on another text of as many tokens."""
        if feed.fed:
            return self.reading(other.tokens, feed.read)
        return ModelInput(other.tokens, None, feed.read)

    def refuse_options(self) -> None:
        for option in ("answer", "versus", "like", "focus"):
            if getattr(self.target_options, option) is not None and option not in self.takes:
                advice = "Leave it out."
                if option == "versus" and self.name == "score":
                    advice += " For several passages, use `sdpa batch --set pair=COLUMN`."
                raise InputError(
                    f"--{option} means nothing to the task {self.name} of {self.model.name}. "
                    f"{advice}"
                )
        if self.name != "next" and (
            self.input_options.generate or self.input_options.target is not None
        ):
            raise InputError(
                f"--generate and --target are for the task next, and this is {self.name}. "
                "Leave them out."
            )


def key_of(feed: ModelInput) -> Hashable:
    return tuple(map(tuple, (feed.tokens.ids, feed.tokens.segments, feed.fed or (), feed.read)))


def log_softmax(logits: Array) -> Array:
    shifted: Array = logits.astype(float) - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def log_odds(logits: Array, chosen: int) -> float:
    """log P − log(1 − P), from the logits themselves: near 1, P has too few digits left."""
    others = np.delete(logits, chosen)
    if not others.size:
        return SURE
    largest = float(others.max())
    return float(logits[chosen]) - largest - math.log(np.exp(others - largest).sum(dtype=float))


SURE = 700.0
"""The log-odds of what has no alternative. Beyond this, 1 − P is too small for a float."""


def log_probability(odds: float) -> float:
    return -float(np.logaddexp(0, -odds))


def verdict_of(logits: Array, chosen: int, versus: int | None, name: Callable[[int], str]) -> Score:
    """For one choice among many, by softmax."""
    odds, best = log_odds(logits, chosen), int(logits.argmax())
    score = odds if versus is None else float(logits[chosen]) - float(logits[versus])
    return Score(score, math.exp(log_probability(odds)), None if best == chosen else name(best))


def joint_verdict(odds: Sequence[float], best: str | None) -> Score:
    """For choices that must all be made: P is the product of theirs."""
    total = sum(log_probability(min(one, SURE)) for one in odds)
    return Score(total - math.log(-math.expm1(total)), math.exp(total), best)


def label_index(labels: Sequence[str], name: str, option: str) -> int:
    for spell in (str, str.casefold):
        spelt = [spell(label) for label in labels]
        if spell(name) in spelt:
            return spelt.index(spell(name))
    known = printable(shorten(", ".join(labels), 400))
    raise InputError(f"{option} {quote(name)} isn't one of the model's labels: {known}")


def check_choices(
    target_options: TargetOptions, varying: Collection[str], find: Callable[[str, str], object]
) -> None:
    """What `choices` would refuse for every text."""
    named = {"answer": target_options.answer, "versus": target_options.versus}
    found = [
        find(name, f"--{option}")
        for option, name in named.items()
        if name is not None and option not in varying
    ]
    if found[1:] and found[0] == found[1]:
        raise same_answer(target_options.versus or "")


def choices(
    target_options: TargetOptions, best: Callable[[], int], find: Callable[[str, str], int]
) -> tuple[int, int | None]:
    """The followed answer and its rival, as indices. `find` takes a name and its option."""
    answer = best() if target_options.answer is None else find(target_options.answer, "--answer")
    versus = None if target_options.versus is None else find(target_options.versus, "--versus")
    if answer == versus:
        raise same_answer(target_options.versus or "")
    return answer, versus


def same_answer(versus: str) -> InputError:
    return InputError(f"--versus {quote(versus)} is the answer itself. Name another with --answer.")


def tokens_at(tokens: Tokens, spot: Spot) -> list[int]:
    """The positions of the tokens that overlap some characters."""
    part, (start, end) = spot
    return [
        position
        for position, (own, span) in enumerate(zip(tokens.parts, tokens.spans, strict=True))
        if own == part and span and span[0] < end and span[1] > start
    ]
