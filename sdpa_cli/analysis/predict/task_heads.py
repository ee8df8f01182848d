"""The tasks of fine-tuned heads: classification, scoring, tagging, extractive QA and similarity."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from sdpa_cli.analysis.predict.task import (
    Choice,
    Location,
    Metric,
    PredictionRow,
    Score,
    Shift,
    Target,
    Task,
    joint_score,
    log_odds,
    log_sigmoid,
    log_softmax,
    no_shift,
    softmax_score,
)
from sdpa_cli.engine.inputs import prepare_input
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import text_units
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError, ModelError, Notice
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.models.embedder import SIMILARITIES, Embedder
from sdpa_cli.models.tasks import Classifier, Discriminator, Transform
from sdpa_cli.options import TaskName
from sdpa_cli.text.limits import check_text
from sdpa_cli.text.words import number_repeats, select_word
from sdpa_cli.types import Array, Span, TokenizedInput, Tokens

NULL_LABELS = ("O", Discriminator.labels[0])
"""The labels of a word that is in no entity, or that ELECTRA takes to be the original."""

DEFAULT_SPANS = 5
MAX_SCORED_LABELS = 30


def label_names(model: LoadedModel, head: Transform) -> list[str]:
    """The name of each output of a head, from the config's id2label."""
    if isinstance(head, Discriminator):
        return list(head.labels)
    with model.running():
        count = head(np.ones((1, model.sizes.width), np.float32)).shape[1]
    names = model.config.section("id2label")
    if names.values and len(names.values) != count:
        raise ModelError(
            f"{model.name} has {count} outputs, and its config.json names {len(names.values)} in "
            "id2label. Correct that, or save the model again."
        )
    return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]


def label_index(labels: Sequence[str], name: str, flag: str) -> int:
    """The index of a label. An exact match wins over one that ignores case."""
    for normalize in (str, str.casefold):
        normalized = [normalize(label) for label in labels]
        if normalize(name) in normalized:
            return normalized.index(normalize(name))
    known = printable(shorten(", ".join(labels), 400))
    raise InputError(f"{flag} {quote(name)} isn't one of the model's labels: {known}")


@dataclass(eq=False)
class Classification(Task):
    """A softmax over the labels, or a sigmoid for each label of a multi-label classifier."""

    name: ClassVar[TaskName] = "classification"
    head: Classifier

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = label_names(self.model, self.head.logits)
        self.multi_label = self.model.config.get("problem_type") == "multi_label_classification"

    def model_input(self, prompt: TokenizedInput) -> ModelInput:
        model, ids, pooling = self.model, prompt.tokens.ids, self.head.place
        if pooling == "first":
            return self.input_at(prompt.tokens, [0])
        if pooling == "mean":
            return self.input_at(prompt.tokens, range(len(ids)))
        if pooling == "last":
            pad = model.config.get("pad_token_id")
            unpadded = [n for n, token in enumerate(ids) if token != pad]
            return self.input_at(prompt.tokens, unpadded[-1:] or [0])
        ends = [n for n, token in enumerate(ids) if token in model.end_tokens]
        if not ends:
            raise ModelError(f"{model.name} classifies at an end token, and its texts get none.")
        return self.input_at(prompt.tokens, ends[-1:])

    def logits(self, states: list[Array]) -> Array:
        """[runs, labels], from each run's hidden states."""
        return self.head.logits(np.stack([run.mean(axis=0) for run in states]))

    def predict(self, top: int | None) -> list[PredictionRow]:
        (logits,) = self.logits([self.hidden_states()])
        logs = self._log_probabilities(self.hidden_states())
        order = np.argsort(-logits, kind="stable")[:top].tolist()
        return [PredictionRow(answer=self.labels[n], probability=math.exp(logs[n])) for n in order]

    def target(self) -> Target:
        answer, versus = self.resolve_answers(
            partial(label_index, self.labels),
            lambda: int(self.logits([self.hidden_states()]).argmax()),
        )
        versus_label = None if versus is None else self.labels[versus]
        choice = Choice(answer, self._log_probabilities, self.labels.__getitem__)
        return Target(
            self.labels[answer],
            self._metric(answer, versus),
            versus_label,
            choice=choice,
            labels=self._scored_labels(versus),
        )

    def _scored_labels(self, versus: int | None) -> list[str]:
        """The labels whose log-odds a run keeps, so that a mean can sign effects toward any."""
        return self.labels if versus is None and len(self.labels) <= MAX_SCORED_LABELS else []

    def _log_probabilities(self, states: Array) -> Array:
        (logits,) = self.logits([states])
        return -np.logaddexp(0, -logits.astype(float)) if self.multi_label else log_softmax(logits)

    def check_answers(self, varying: Collection[str]) -> None:
        self.check_lookups(partial(label_index, self.labels), varying)

    def _metric(self, answer: int, versus: int | None) -> Metric:
        return Metric(
            lambda prompt, shift: self.model_input(prompt),
            lambda inputs, states: [
                self._score(row, answer, versus) for row in self.logits(states)
            ],
        )

    def _score(self, logits: Array, answer: int, versus: int | None) -> Score:
        scored = range(len(self._scored_labels(versus)))
        if not self.multi_label:
            score = softmax_score(logits, answer, versus, self.labels.__getitem__)
            return score._replace(parts=[log_odds(logits, label) for label in scored])
        odds = float(logits[answer])  # under a sigmoid, the logit is the log-odds
        best = None if odds > 0 else f"not {self.labels[answer]}"
        score = Score(odds, math.exp(log_sigmoid(odds)), best, logits[scored].tolist())
        return score if versus is None else score.against(Score(float(logits[versus])))


class Scoring(Classification):
    """A reranker or a regression: the raw output is the answer. --answer picks one of several."""

    name = "score"

    def predict(self, top: int | None) -> list[PredictionRow]:
        scores = self.logits([self.hidden_states()])[0, :top].tolist()
        return [PredictionRow(answer=self._label(n), score=score) for n, score in enumerate(scores)]

    def target(self) -> Target:
        output, _ = self.resolve_answers(partial(label_index, self.labels), lambda: 0)
        return Target(self._label(output), self._metric(output, None))

    def _label(self, index: int) -> str | None:
        return self.labels[index] if len(self.labels) > 1 else None

    def _score(self, logits: Array, answer: int, versus: int | None) -> Score:
        return Score(float(logits[answer]))


@dataclass(eq=False)
class TokenClassification(Task):
    """Tagging, such as named entities. Each word gets the label of its first token."""

    name = "tokens"
    head: Transform

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = label_names(self.model, self.head)
        self._units = text_units(self.prompt)
        self._words = [unit.label for unit in self._units]

    def model_input(self, prompt: TokenizedInput) -> ModelInput:
        """Of an encoder-decoder, only the encoder runs."""
        return ModelInput(prompt.tokens, None, [unit.tokens[0] for unit in self._units])

    def predict(self, top: int | None) -> list[PredictionRow]:
        """One row for each word, in the text's order."""
        probabilities = np.exp(log_softmax(self.head(self.hidden_states())))
        rows = [
            PredictionRow(
                word=unit.label,
                span=unit.span,
                answer=self.labels[p.argmax()],
                probability=float(p.max()),
            )
            for unit, p in zip(self._units, probabilities, strict=True)
        ]
        focus = self.target_options.focus
        return rows if focus is None else [rows[select_word(self._words, focus, "--focus")]]

    def target(self) -> Target:
        best: list[int] = self.head(self.hidden_states()).argmax(axis=1).tolist()
        word = self._focused_word([self.labels[index] for index in best])
        answer, versus = self.resolve_answers(partial(label_index, self.labels), lambda: best[word])

        def model_input(prompt: TokenizedInput, shift: Shift) -> ModelInput:
            part, (start, _) = shift(self._units[word].location)
            for unit in text_units(prompt):
                if unit.part == part and unit.span[1] > start:
                    return ModelInput(prompt.tokens, None, [unit.tokens[0]])
            raise AssertionError("the target word is protected from deletion")

        def score(inputs: list[ModelInput], states: list[Array]) -> list[Score]:
            rows = self.head(np.concatenate(states))
            return [softmax_score(row, answer, versus, self.labels.__getitem__) for row in rows]

        # A line break would be deleted along with a neighbour, so both neighbours stay.
        reach = int(self._words[word].isspace())
        return Target(
            self.labels[answer],
            Metric(model_input, score),
            None if versus is None else self.labels[versus],
            subject=quote(number_repeats(self._words)[word]),
            protected=[
                unit.location for unit in self._units[max(word - reach, 0) : word + reach + 1]
            ],
            choice=Choice(answer, lambda x: log_softmax(self.head(x)[0]), self.labels.__getitem__),
        )

    def check_answers(self, varying: Collection[str]) -> None:
        self.check_lookups(partial(label_index, self.labels), varying)

    def _focused_word(self, labels: list[str]) -> int:
        """The word named by --focus, or else the first that has a label."""
        if self.target_options.focus is not None:
            return select_word(self._words, self.target_options.focus, "--focus")
        labelled = [word for word, label in enumerate(labels) if label not in NULL_LABELS]
        if not labelled:
            raise InputError(f"Every word is labelled {labels[0]}. Name one with --focus.")
        if len(labelled) > 1:
            text = "This follows the first word that has a label. --focus WORD chooses another."
            self.notices.append(Notice("first-focus", text))
        return labelled[0]


@dataclass(eq=False)
class QuestionAnswering(Task):
    """Extractive QA. P(span) = P(start) × P(end), each a softmax over the passage's tokens."""

    name = "question"
    head: Transform  # gives [tokens, 2]: the logits of start and end

    def __post_init__(self) -> None:
        super().__post_init__()
        if "pair" not in self.prompt.strings:
            raise InputError(
                f"{self.model.name} finds the answer to a question in a passage. "
                'Give that too: --pair "the passage".'
            )
        self._passage = self.prompt.strings["pair"]

    def model_input(self, prompt: TokenizedInput) -> ModelInput:
        passage = [n for n, part in enumerate(prompt.tokens.parts) if part == "pair"]
        return self.input_at(prompt.tokens, passage)._replace(strings=prompt.strings)

    def predict(self, top: int | None) -> list[PredictionRow]:
        inputs = self.model_input(self.prompt)
        rows: dict[Span, PredictionRow] = {}
        for first, last, probability in _ranked_spans(self.head(self.hidden_states())):
            span = _character_span(inputs, first, last)
            if (answer := self._passage[slice(*span)]) and span not in rows:
                rows[span] = PredictionRow(answer=answer, span=span, probability=probability)
            if len(rows) == (top or DEFAULT_SPANS):
                break
        return list(rows.values())

    def target(self) -> Target:
        best = self.predict(1)[0].span
        assert best
        answer, versus = self.resolve_answers(partial(self._find, best), lambda: best)
        return Target(
            self._passage[slice(*answer)],
            self._metric(answer),
            self._passage[slice(*versus)] if versus else None,
            self._metric(versus) if versus else None,
            protected=[("pair", span) for span in (answer, versus) if span],
        )

    def _find(self, best: Span, words: str, flag: str) -> Span:
        """Where the passage has these words: at the model's own answer, or else the first place."""
        literal = re.escape(words.strip())
        for pattern in (rf"(?<!\w){literal}(?!\w)", rf"(?i)(?<!\w){literal}(?!\w)", literal):
            spans = [match.span() for match in re.finditer(pattern, self._passage) if match[0]]
            if spans := [span for span in spans if _tokens_at(self.prompt.tokens, ("pair", span))]:
                return best if best in spans else spans[0]
        raise InputError(f"{flag} {quote(words)} isn't in the passage. Give some of its words.")

    def _metric(self, span: Span) -> Metric:
        def model_input(prompt: TokenizedInput, shift: Shift) -> ModelInput:
            """The answer's first and last position are appended to `read`, for `_score`."""
            inputs = self.model_input(prompt)
            answer = _tokens_at(prompt.tokens, shift(("pair", span)))
            return inputs._replace(read=[*inputs.read, answer[0], answer[-1]])

        return Metric(
            model_input,
            lambda inputs, states: list(map(self._score, inputs, states)),
            queries=model_input(self.prompt, no_shift).read[-2:],
        )

    def _score(self, inputs: ModelInput, states: Array) -> Score:
        *passage, start, end = inputs.read
        logits, answer = self.head(states[:-2]), (passage.index(start), passage.index(end))
        first, last, _ = next(_ranked_spans(logits))
        best = None
        if (first, last) != answer:
            best = inputs.strings["pair"][slice(*_character_span(inputs, first, last))]
        return joint_score([log_odds(logits[:, side], answer[side]) for side in (0, 1)], best)


def _ranked_spans(logits: Array) -> Iterator[tuple[int, int, float]]:
    """Each span's first token, last token and probability, the likeliest first."""
    starts, ends = log_softmax(logits.T)
    joint = starts[:, None] + ends
    joint[np.tri(len(joint), k=-1, dtype=bool)] = -np.inf  # no span ends before it starts
    while joint.max() > -np.inf:
        first, last = divmod(int(joint.argmax()), len(joint))
        yield first, last, math.exp(joint[first, last])
        joint[first, last] = -np.inf


def _character_span(inputs: ModelInput, first: int, last: int) -> Span:
    """The characters from one of the passage's tokens to another, without outer white space."""
    left, right = (inputs.tokens.spans[inputs.read[token]] for token in (first, last))
    assert left and right
    text = inputs.strings["pair"][left[0] : right[1]]
    start = right[1] - len(text.lstrip())
    return start, start + len(text.strip())


def _tokens_at(tokens: Tokens, location: Location) -> list[int]:
    """The positions of the tokens that overlap a location."""
    part, (start, end) = location
    return [
        position
        for position, span in enumerate(tokens.spans)
        if tokens.parts[position] == part and span and span[0] < end and span[1] > start
    ]


@dataclass(eq=False)
class Similarity(Task):
    """The similarity between the embeddings of the text and of --like."""

    name = "similarity"
    embedder: Embedder

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_options.pair is not None:
            raise InputError(
                f"{self.model.name} embeds each text on its own. "
                "Give the other with --like, not --pair."
            )
        self._warn_if_long(self.prompt)
        # Without --like, `why` measures how far the embedding turns.
        name = "cosine" if self.target_options.like is None else self.embedder.similarity
        self._similarity = SIMILARITIES[name]
        if name != "cosine":
            text = f"The score is the {name} similarity that the model's files name, not a cosine."
            self.notices.append(Notice("similarity", text, general=True))
        if self.embedder.prompts:
            self.notices.append(Notice("prompt", _prompt_warning(self.embedder), general=True))

    def model_input(self, prompt: TokenizedInput) -> ModelInput:
        """Pooling that uses a single token needs only that position."""
        count = len(prompt.tokens)
        single: dict[tuple[str, ...], list[int]] = {("cls",): [0], ("lasttoken",): [count - 1]}
        return ModelInput(prompt.tokens, None, single.get(tuple(self.embedder.pools), range(count)))

    def model_inputs(self) -> list[ModelInput]:
        if self.target_options.like is None:
            raise InputError(
                f"{self.model.name} is an embedding model: its answer is how alike two texts are. "
                'Add --like "another text", or try a classifier such as -m sst2.'
            )
        return [self.model_input(self.prompt), self._reference]

    def predict(self, top: int | None) -> list[PredictionRow]:
        text, like = (self.embedder.vector(self.hidden_states(x)) for x in self.model_inputs())
        return [PredictionRow(score=self._similarity(text, like))]

    def target(self) -> Target:
        like = self.target_options.like
        reference = self.embedder.vector(self.hidden_states(self._reference))

        def score(inputs: list[ModelInput], states: list[Array]) -> list[Score]:
            return [Score(self._similarity(self.embedder.vector(run), reference)) for run in states]

        metric = Metric(lambda prompt, shift: self.model_input(prompt), score)
        return Target(None, metric, subject="the whole text" if like is None else quote(like))

    @cached_property
    def _reference(self) -> ModelInput:
        """What the text is compared with: --like, or else the unchanged text."""
        like = self.target_options.like
        if like is None:
            return self.model_input(self.prompt)
        check_text(like, "--like")
        other = prepare_input(self.model, like, replace(self.input_options, pair=None))
        self.notices += other.notices
        self._warn_if_long(other)
        return self.model_input(other)

    def _warn_if_long(self, prompt: TokenizedInput) -> None:
        limit = self.embedder.longest
        if isinstance(limit, int) and len(prompt.tokens) > limit:
            text = (
                f"All {len(prompt.tokens):,} tokens of {quote(prompt.strings['text'])} are read. "
                f"sentence-transformers would stop after {limit:,}."
            )
            self.notices.append(Notice("past-embedder", text))


def _prompt_warning(embedder: Embedder) -> str:
    """Says that sdpa doesn't prepend the prompts of a sentence-transformers model."""
    prompts = embedder.prompts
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
