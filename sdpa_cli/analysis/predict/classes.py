"""The tasks that choose among labels: for a text, for each word, or as a bare number."""

import math
from collections.abc import Collection
from functools import partial

import numpy as np

from sdpa_cli.analysis.predict import task as t
from sdpa_cli.engine.grouping import by_word
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.tracing import ModelInput
from sdpa_cli.errors import InputError, ModelError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.models.tasks import Classifier, Discriminator, Transform
from sdpa_cli.options import InputOptions, TargetOptions, TaskName
from sdpa_cli.text.words import distinct, pick
from sdpa_cli.types import Array, TokenizedInput

OUTSIDE = ("O", Discriminator.labels[0])
"""The labels of a word that is in no entity, or that ELECTRA finds in its place."""


def labels_of(model: LoadedModel, logits: Transform) -> list[str]:
    if isinstance(logits, Discriminator):
        return list(logits.labels)
    with model.running():
        count = logits(np.ones((1, model.sizes.width), np.float32)).shape[1]
    named = model.config.section("id2label")
    if named.values and len(named.values) != count:
        raise ModelError(
            f"{model.name} has {count} outputs, and its config.json names {len(named.values)} in "
            "id2label. Mend that, or save the model again."
        )
    return [str(named.get(str(index), f"LABEL_{index}")) for index in range(count)]


def gives_scores(model: LoadedModel, classifier: Classifier) -> bool:
    kind = model.config.get("problem_type")
    is_single = len(labels_of(model, classifier.logits)) == 1
    return kind == "regression" or (is_single and kind != "multi_label_classification")


class Classification(t.Task):
    name: TaskName = "classification"

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        top: Classifier,
    ) -> None:
        super().__init__(model, passage, input_options, target_options)
        self._top, self.labels = top, labels_of(model, top.logits)
        self.is_multiple = model.config.get("problem_type") == "multi_label_classification"

    def feed(self, passage: TokenizedInput) -> ModelInput:
        ids, place, config = passage.tokens.ids, self._top.place, self.model.config
        if place == "first":
            return self.reading(passage.tokens, [0])
        if place == "mean":
            return self.reading(passage.tokens, range(len(ids)))
        if place == "last":
            filled = [n for n, token in enumerate(ids) if token != config.get("pad_token_id")]
            return self.reading(passage.tokens, filled[-1:] or [0])
        ends = [n for n, token in enumerate(ids) if token in self.model.end_tokens]
        if not ends:
            raise ModelError(
                f"{self.model.name} classifies at an end token, and its texts get none."
            )
        return self.reading(passage.tokens, ends[-1:])

    def logits(self, states: list[Array]) -> Array:
        return self._top.logits(np.stack([own.mean(axis=0) for own in states]))

    def guesses(self, top: int | None) -> list[t.Guess]:
        (logits,) = self.logits([self.states])
        logs = (
            -np.logaddexp(0, -logits.astype(float)) if self.is_multiple else t.log_softmax(logits)
        )
        order = np.argsort(-logits, kind="stable")[:top].tolist()
        return [t.Guess(answer=self.labels[n], probability=math.exp(logs[n])) for n in order]

    def target(self) -> t.Target:
        answer, versus = t.choices(self.target_options, self._best, self._index)

        def judge(feeds: list[ModelInput], states: list[Array]) -> list[t.Score]:
            return [self._verdict(logits, answer, versus) for logits in self.logits(states)]

        metric = t.Metric(lambda passage, shift: self.feed(passage), judge)
        return t.Target(self._name(answer), metric, None if versus is None else self.labels[versus])

    @property
    def follows_own_run(self) -> bool:
        return self.target_options.answer is None and self.target_options.versus is None

    def check_names(self, varying: Collection[str]) -> None:
        t.check_choices(self.target_options, varying, self._index)

    def _best(self) -> int:
        return int(self.logits([self.states]).argmax())

    def _index(self, name: str, option: str) -> int:
        return t.label_index(self.labels, name, option)

    def _name(self, index: int) -> str | None:
        return self.labels[index]

    def _verdict(self, logits: Array, answer: int, versus: int | None) -> t.Score:
        if not self.is_multiple:
            return t.verdict_of(logits, answer, versus, self.labels.__getitem__)
        # Each label has a yes or no of its own, and its logit is its log-odds.
        odds = float(logits[answer])
        other = None if odds > 0 else f"not {self.labels[answer]}"
        own = t.Score(odds, math.exp(t.log_probability(odds)), other)
        return own if versus is None else own.against(t.Score(float(logits[versus])))


class Scoring(Classification):
    """A reranker or a regression: the output is the answer. Of several, `--answer` names one."""

    name = "score"
    takes = ("answer",)

    def guesses(self, top: int | None) -> list[t.Guess]:
        scores = self.logits([self.states])[0].tolist()
        return [t.Guess(answer=self._name(n), score=score) for n, score in enumerate(scores)][:top]

    def _best(self) -> int:
        return 0

    def _name(self, index: int) -> str | None:
        return self.labels[index] if len(self.labels) > 1 else None

    def _verdict(self, logits: Array, answer: int, versus: int | None) -> t.Score:
        return t.Score(float(logits[answer]))


class Tagging(t.Task):
    """A word has the label of its first token."""

    name = "tokens"
    takes = ("answer", "versus", "focus")

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        logits: Transform,
    ) -> None:
        super().__init__(model, passage, input_options, target_options)
        self._logits, self.labels = logits, labels_of(model, logits)
        self._spots, self._firsts = _words(passage)
        self._words = [passage.strings[part][start:end] for part, (start, end) in self._spots]

    def feed(self, passage: TokenizedInput) -> ModelInput:
        return ModelInput(
            passage.tokens, None, self._firsts
        )  # of an encoder-decoder, the encoder alone

    def guesses(self, top: int | None) -> list[t.Guess]:
        shares, guesses = np.exp(t.log_softmax(self._logits(self.states))), []
        for word, (_, span), own in zip(self._words, self._spots, shares, strict=True):
            label = self.labels[own.argmax()]
            guesses.append(
                t.Guess(word=word, span=span, answer=label, probability=float(own.max()))
            )
        if self.target_options.focus is not None:
            return [guesses[pick(self._words, self.target_options.focus, "--focus")]]
        return guesses

    def target(self) -> t.Target:
        logits = self._logits(self.states)
        word, notices = self._focus([self.labels[index] for index in logits.argmax(axis=1)])
        answer, versus = t.choices(
            self.target_options,
            lambda: int(logits[word].argmax()),
            lambda name, option: t.label_index(self.labels, name, option),
        )

        def feed(passage: TokenizedInput, shift: t.Shift) -> ModelInput:
            part, (start, _) = shift(self._spots[word])
            spots, firsts = _words(passage)
            place = next(
                n for n, (own, span) in enumerate(spots) if own == part and span[1] > start
            )
            return ModelInput(passage.tokens, None, [firsts[place]])

        def judge(feeds: list[ModelInput], states: list[Array]) -> list[t.Score]:
            rows = self._logits(np.concatenate(states))
            return [t.verdict_of(row, answer, versus, self.labels.__getitem__) for row in rows]

        return t.Target(
            self.labels[answer],
            t.Metric(feed, judge),
            None if versus is None else self.labels[versus],
            subject=quote(distinct(self._words)[word]),
            fixed=[self._spots[word]],
            notices=notices,
        )

    def check_names(self, varying: Collection[str]) -> None:
        t.check_choices(self.target_options, varying, partial(t.label_index, self.labels))

    def _focus(self, labels: list[str]) -> tuple[int, list[Notice]]:
        if self.target_options.focus is not None:
            return pick(self._words, self.target_options.focus, "--focus"), []
        marked = [word for word, label in enumerate(labels) if label not in OUTSIDE]
        if not marked:
            raise InputError(f"Every word is labelled {labels[0]}. Name one with --focus.")
        text = "This follows the first word that has a label. --focus WORD chooses another."
        return marked[0], [Notice("first-focus", text)] if len(marked) > 1 else []


def _words(passage: TokenizedInput) -> tuple[list[t.Spot], list[int]]:
    """Where each word is in its string, and the position of its first token."""
    words = by_word(passage.strings, passage.tokens)
    spots, firsts = [], []
    for part, span, first in zip(words.axis.parts, words.axis.spans, words.starts, strict=True):
        if span:
            spots.append((part, span))
            firsts.append(first)
    return spots, firsts
