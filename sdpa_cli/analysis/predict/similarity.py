"""An embedding model's answer: the cosine between two texts."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sdpa_cli.analysis.predict import task as t
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.tracing import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.models.embedder import Embedder
from sdpa_cli.options import InputOptions, TargetOptions
from sdpa_cli.text.encode import check
from sdpa_cli.types import Array, TokenizedInput


class Similarity(t.Task):
    name = "similarity"
    takes = ("like",)

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        embedder: Embedder,
    ) -> None:
        if input_options.pair is not None:
            raise InputError(
                f"{model.name} embeds each text on its own. Give the other with --like, not --pair."
            )
        super().__init__(model, passage, input_options, target_options)
        self._embedder = embedder
        self._check_length(passage)
        if text := _about_prompts(embedder):
            self.notices.append(Notice("prompt", text, general=True))

    def _check_length(self, passage: TokenizedInput) -> None:
        longest = self._embedder.longest
        if isinstance(longest, int) and len(passage.tokens) > longest:
            text = (
                f"All {len(passage.tokens):,} tokens of {quote(passage.strings['text'])} are read. "
                f"sentence-transformers would stop after {longest:,}."
            )
            self.notices.append(Notice("past-embedder", text))

    def feed(self, passage: TokenizedInput) -> ModelInput:
        count = len(passage.tokens)
        one_token: dict[tuple[str, ...], list[int]] = {("cls",): [0], ("lasttoken",): [count - 1]}
        return ModelInput(
            passage.tokens, None, one_token.get(tuple(self._embedder.pools), range(count))
        )

    def feeds(self) -> list[ModelInput]:
        if self.target_options.like is None:
            raise InputError(
                f"{self.model.name} is an embedding model: its answer is how alike two texts are. "
                'Add --like "another text", or try a classifier such as -m sst2.'
            )
        return [self.feed(self.passage), self._other]

    @cached_property
    def _other(self) -> ModelInput:
        """What the text is compared with: `--like`, or else itself."""
        if self.target_options.like is None:
            return self.feed(self.passage)
        check(self.target_options.like, "--like")
        other = prepare(
            self.model, self.target_options.like, replace(self.input_options, pair=None)
        )
        self.notices += other.notices
        self._check_length(other)
        return self.feed(other)

    def _vector(self, feed: ModelInput) -> Array:
        return self._embedder.vector(self.states_of(feed))

    def guesses(self, top: int | None) -> list[t.Guess]:
        return [t.Guess(score=_cosine(*map(self._vector, self.feeds())))]

    def target(self) -> t.Target:
        other = self._vector(self._other)

        def judge(feeds: list[ModelInput], states: list[Array]) -> list[t.Score]:
            return [t.Score(_cosine(self._embedder.vector(own), other)) for own in states]

        subject = (
            "the whole text"
            if self.target_options.like is None
            else quote(self.target_options.like)
        )
        metric = t.Metric(lambda passage, shift: self.feed(passage), judge)
        return t.Target(None, metric, subject=subject)


def _about_prompts(embedder: Embedder) -> str:
    prompts = embedder.prompts
    if not prompts:
        return ""
    if embedder.prompt:
        fact = (
            f"sentence-transformers puts {quote(embedder.prompt)} before every text of this "
            "model, and sdpa adds nothing."
        )
        advice = "Type it yourself for the same numbers."
    else:
        usual = [name for name in ("query", "document", "passage") if name in prompts]
        listed = " and ".join(quote(prompts[name]) for name in usual or [*prompts][:1])
        fact = f"This model has prompts to put before a text, such as {listed}. sdpa adds none."
        advice = "Type one yourself to use it."
    if not embedder.pools_prompt:
        advice = "If you type a prompt, sdpa pools its tokens too, unlike sentence-transformers."
    return f"{fact} {advice}"


def _cosine(one: Array, other: Array) -> float:
    one, other = one.astype(float), other.astype(float)
    lengths = float(np.linalg.norm(one) * np.linalg.norm(other))
    return float(one @ other) / lengths if lengths else 0.0
