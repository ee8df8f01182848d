"""Extractive question answering: the answer is a span of the passage."""

import math
import re
from collections.abc import Iterator

import numpy as np

from sdpa_cli.analysis.predict import task as t
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.tracing import ModelInput
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.models.tasks import Transform
from sdpa_cli.options import InputOptions, TargetOptions
from sdpa_cli.types import Array, Span, TokenizedInput

LISTED = 5


class Extraction(t.Task):
    """P is that of the start times that of the end, each a softmax over the passage's tokens."""

    name = "question"

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        logits: Transform,
    ) -> None:
        if "pair" not in passage.strings:
            raise InputError(
                f"{model.name} finds the answer to a question in a passage. "
                'Give that too: --pair "the passage".'
            )
        super().__init__(model, passage, input_options, target_options)
        self._logits = logits

    def feed(self, passage: TokenizedInput) -> ModelInput:
        inside = [n for n, part in enumerate(passage.tokens.parts) if part == "pair"]
        return self.reading(passage.tokens, inside)

    def guesses(self, top: int | None) -> list[t.Guess]:
        text, spans = self.passage.strings["pair"], self.passage.tokens.spans
        read = self.feed(self.passage).read
        guesses: dict[Span, t.Guess] = {}
        for first, last, probability in _ranked(self._logits(self.states)):
            span = _trimmed(text, spans[read[first]], spans[read[last]])
            if span[0] < span[1] and span not in guesses:
                answer = text[span[0] : span[1]]
                guesses[span] = t.Guess(answer=answer, span=span, probability=probability)
            if len(guesses) == (top or LISTED):
                break
        return list(guesses.values())

    def target(self) -> t.Target:
        text, target_options = self.passage.strings["pair"], self.target_options
        best = self.guesses(1)[0].span
        assert best
        span = (
            best
            if target_options.answer is None
            else self._find(target_options.answer, "--answer", best)
        )
        answer, fixed = text[span[0] : span[1]], [span]
        versus = rival = None
        if target_options.versus is not None:
            other = self._find(target_options.versus, "--versus", best)
            if other == span:
                raise t.same_answer(target_options.versus)
            versus, rival = text[other[0] : other[1]], self._gauge(other)
            fixed.append(other)
        return t.Target(
            answer, self._gauge(span), versus, rival, fixed=[("pair", s) for s in fixed]
        )

    def _find(self, wanted: str, option: str, best: Span) -> Span:
        """Of several places with these words, the model's own answer or else the first."""
        text, words = self.passage.strings["pair"], re.escape(wanted.strip())
        for pattern in (rf"(?<!\w){words}(?!\w)", rf"(?i)(?<!\w){words}(?!\w)", words):
            places = [found.span() for found in re.finditer(pattern, text)] if words else []
            if places := [at for at in places if t.tokens_at(self.passage.tokens, ("pair", at))]:
                return best if best in places else places[0]
        raise InputError(f"{option} {quote(wanted)} isn't in the passage. Give some of its words.")

    def _gauge(self, span: Span) -> t.Metric:
        def feed(passage: TokenizedInput, shift: t.Shift) -> ModelInput:
            """The answer's first and last token are read once more, at the end."""
            whole, own = self.feed(passage), t.tokens_at(passage.tokens, shift(("pair", span)))
            return whole._replace(read=[*whole.read, own[0], own[-1]], strings=passage.strings)

        def judge(feeds: list[ModelInput], states: list[Array]) -> list[t.Score]:
            return [self._verdict(*pair) for pair in zip(feeds, states, strict=True)]

        return t.Metric(feed, judge, asking=feed(self.passage, t.unshifted).read[-2:])

    def _verdict(self, feed: ModelInput, states: Array) -> t.Score:
        *read, start, end = feed.read
        logits, ends = self._logits(states[:-2]), (read.index(start), read.index(end))
        first, last, _ = next(_ranked(logits))
        best = None
        if (first, last) != ends:
            text, spans = feed.strings["pair"], feed.tokens.spans
            left, right = _trimmed(text, spans[read[first]], spans[read[last]])
            best = text[left:right]
        odds = [t.log_odds(logits[:, side], place) for side, place in enumerate(ends)]
        return t.joint_verdict(odds, best)


def _ranked(logits: Array) -> Iterator[tuple[int, int, float]]:
    """The first and last token of each span, and its probability, the best first."""
    starts, ends = t.log_softmax(logits.T)
    joint = starts[:, None] + ends
    joint[np.tri(len(joint), k=-1, dtype=bool)] = -np.inf  # none ends before it starts
    while joint.max() > -np.inf:
        first, last = divmod(int(joint.argmax()), len(joint))
        yield first, last, math.exp(joint[first, last])
        joint[first, last] = -np.inf


def _trimmed(text: str, first: Span | None, last: Span | None) -> Span:
    assert first and last
    piece = text[first[0] : last[1]]
    start = last[1] - len(piece.lstrip())
    return start, start + len(piece.strip())
