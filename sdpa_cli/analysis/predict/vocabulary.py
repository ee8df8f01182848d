"""The tasks that choose from the vocabulary: filling a mask, and going on with a text."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from sdpa_cli.analysis.predict import task as t
from sdpa_cli.engine.grouping import by_word
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.prepare import continued, decoder_opening, reply_left_out, reply_tokens
from sdpa_cli.engine.tracing import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import plural, quote
from sdpa_cli.models.tasks import Transform
from sdpa_cli.options import InputOptions, TargetOptions
from sdpa_cli.text.words import pick
from sdpa_cli.types import Array, TokenizedInput

LISTED = 10
ROWS_AT_ONCE = 128  # of logits, which are as wide as the vocabulary

TRAILING_SPACE = Notice(
    "trailing-space",
    "The text ends in a space. Most tokens bring their own, so the usual words become unlikely.",
)


def mask_of(model: LoadedModel) -> tuple[str, int] | None:
    """The mask token, and its id."""
    if not model.folder:  # the textbook model has no vocabulary
        return None
    for token in (model.tokenizer.roles.get("mask_token"), "[MASK]", "<mask>"):
        if token and (found := model.tokenizer.id_of(token)) is not None:
            return token, found
    return None


class _Vocabulary(t.Task):
    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        logits: Transform,
    ) -> None:
        super().__init__(model, passage, input_options, target_options)
        self.logits = logits

    @cached_property
    def read_logits(self) -> Array:
        """[read, vocabulary]"""
        return self.logits(self.states)

    def likeliest(self, logits: Array, top: int | None) -> list[t.Guess]:
        logs, name = t.log_softmax(logits), self.model.tokenizer.name
        count = min(top or LISTED, len(logits))
        leading = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
        order = leading[np.argsort(-logits[leading], kind="stable")][:count].tolist()
        return [t.Guess(answer=name(token), probability=math.exp(logs[token])) for token in order]

    def one_token(self, states: list[Array], answer: int, versus: int | None) -> list[t.Score]:
        rows, verdicts = np.concatenate(states), []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            for logits in self.logits(rows[start : start + ROWS_AT_ONCE]):
                verdicts.append(t.verdict_of(logits, answer, versus, self.model.tokenizer.name))
        return verdicts


def share_logits(tasks: Sequence[t.Task]) -> None:
    """The vocabulary's matrix is large, so one product for many texts is far quicker."""
    if wide := [task for task in tasks if isinstance(task, _Vocabulary)]:
        states = [task.states for task in wide]
        logits = wide[0].logits(np.concatenate(states))
        ends = np.cumsum([len(own) for own in states])
        for task, own in zip(wide, np.split(logits, ends[:-1]), strict=True):
            task.read_logits = own


class Filling(_Vocabulary):
    name = "mask"
    takes = ("answer", "versus", "focus")

    def feed(self, passage: TokenizedInput) -> ModelInput:
        token, number = mask_of(self.model) or ("", None)
        masks = [place for place, own in enumerate(passage.tokens.ids) if own == number]
        if not masks:
            raise InputError(
                f"{self.model.name} fills in a missing word, and this text has no {token}. "
                f'Put one in, as in "The capital of France is {token}."'
            )
        return self.reading(passage.tokens, masks)

    def _spots(self) -> list[t.Spot]:
        """Of each mask, less any space that its token has swallowed."""
        tokens, spots = self.passage.tokens, []
        for place in self.feed(self.passage).read:
            part, (start, end) = tokens.parts[place], tokens.spans[place] or (0, 0)
            piece = self.passage.strings[part][start:end]
            start += len(piece) - len(piece.lstrip())
            spots.append((part, (start, start + len(piece.strip()))))
        return spots

    def _focus(self) -> int:
        """Which of the masks `--focus` names."""
        axis = by_word(self.passage.strings, self.passage.tokens).axis
        words = axis.take(np.flatnonzero(~axis.special).tolist())
        word = pick(words.labels, self.target_options.focus or "", "--focus")
        start, end = words.spans[word] or (0, 0)
        for which, (part, span) in enumerate(self._spots()):
            if part == words.parts[word] and start <= span[0] < end:
                return which
        token, _ = mask_of(self.model) or ("", None)
        raise InputError(f'--focus names one of the masks here, as in --focus "{token}#2".')

    def guesses(self, top: int | None) -> list[t.Guess]:
        spots, logits = self._spots(), self.read_logits
        chosen = range(len(spots)) if self.target_options.focus is None else [self._focus()]
        return [
            replace(guess, span=spots[which][1])
            for which in chosen
            for guess in self.likeliest(logits[which], top)
        ]

    def target(self) -> t.Target:
        spots, notices = self._spots(), []
        which = 0 if self.target_options.focus is None else self._focus()
        part, (start, end) = spots[which]
        token = self.passage.strings[part][start:end]
        if len(spots) > 1 and self.target_options.focus is None:
            text = f'This follows the first of {len(spots)} masks. --focus "{token}#2" is the next.'
            notices.append(Notice("first-focus", text))
        answer, versus = t.choices(
            self.target_options,
            lambda: int(self.logits(self.states[[which]]).argmax()),
            lambda word, option: self._token(word, option, spots[which]),
        )

        def feed(passage: TokenizedInput, shift: t.Shift) -> ModelInput:
            whole = self.feed(passage)
            return whole._replace(read=[whole.read[which]])

        name = self.model.tokenizer.name
        return t.Target(
            name(answer),
            t.Metric(feed, lambda feeds, states: self.one_token(states, answer, versus)),
            None if versus is None else name(versus),
            subject=f"{token}#{which + 1}" if len(spots) > 1 else "",
            fixed=spots,
            notices=notices,
        )

    def check_names(self, varying: Collection[str]) -> None:
        mask = self._spots()[0]
        t.check_choices(
            self.target_options, varying, lambda word, option: self._token(word, option, mask)
        )

    def _token(self, word: str, option: str, mask: t.Spot) -> int:
        """The word as it would be tokenized in the place of the mask."""
        part, (start, _) = mask
        space = " " if self.passage.strings[part][:start][-1:].isspace() else ""
        tokenizer = self.model.tokenizer
        ids = tokenizer.encode(space + word.strip(), template=False).ids
        if len(ids) != 1 or ids[0] == tokenizer.unknown:
            raise InputError(
                f"A mask holds one token, and {option} {quote(word)} is "
                f"{'unknown' if len(ids) == 1 else plural(len(ids), 'token')} to this model. "
                "`sdpa predict --top 50` lists some that fit."
            )
        return ids[0]


class Continuing(_Vocabulary):
    """An answer of several tokens is fed in as if the model had written it."""

    name = "next"

    def __init__(
        self,
        model: LoadedModel,
        passage: TokenizedInput,
        input_options: InputOptions,
        target_options: TargetOptions,
        logits: Transform,
    ) -> None:
        super().__init__(model, passage, input_options, target_options, logits)
        is_open = model.sizes.form == "decoder" and passage.tokens.parts[-1] == "text"
        if is_open and passage.strings["text"].endswith(" "):
            self.notices.append(TRAILING_SPACE)

    def feed(self, passage: TokenizedInput) -> ModelInput:
        return self._writing(passage, [0])

    def _writing(self, passage: TokenizedInput, answer: list[int]) -> ModelInput:
        """Each token of the answer is read at the position before it."""
        tokens, fed = passage.tokens, None
        if self.model.sizes.form == "decoder":
            tokens += self.model.tokenizer.special(*answer[:-1])
        else:
            fed = [*decoder_opening(self.model), *answer[:-1]]
        length = len(fed or tokens)
        if length > self.model.room:
            raise InputError(
                f"With the answer there are {length:,} tokens, and {self.model.name} takes "
                f"{self.model.room:,} at most. Shorten the text or the answer."
            )
        return ModelInput(tokens, fed, range(length - len(answer), length))

    def twin(self, feed: ModelInput, other: TokenizedInput) -> ModelInput:
        return feed._replace(tokens=other.tokens + feed.tokens[len(other.tokens) :])

    def guesses(self, top: int | None) -> list[t.Guess]:
        return self.likeliest(self.read_logits[0], top)

    def generated(self) -> tuple[str, list[int]]:
        """What `--generate` writes, and its tokens, less an end token."""
        whole = continued(self.model, self.passage, self.input_options.generate or 0)
        self.notices += whole.notices[len(self.passage.notices) :]
        if whole.produced:
            ids = whole.produced.ids[len(decoder_opening(self.model)) - 1 :]
        else:
            ids = whole.tokens.ids[len(self.passage.tokens) :]
        if len(ids) > 1 and ids[-1] in self.model.end_tokens:
            ids = ids[:-1]
        return whole.strings["generated"].strip() or self.model.tokenizer.name(ids[0]), ids

    def target(self) -> t.Target:
        answer, ids = self._answer()
        if self.target_options.versus is None:
            return t.Target(
                answer, self._gauge(ids), goes_on=len(ids) == self.input_options.generate
            )
        versus, others = self._named(self.target_options.versus, "--versus")
        if others == ids:
            raise t.same_answer(versus)
        if len(ids) == len(others) == 1:
            return t.Target(answer, self._gauge(ids, others[0]), versus)
        return t.Target(answer, self._gauge(ids), versus, self._gauge(others))

    @property
    def follows_own_run(self) -> bool:
        return (
            self.target_options.answer is None
            and self.input_options.reply is None
            and not self.input_options.generate
        )

    def check_names(self, varying: Collection[str]) -> None:
        self._check_one_answer()
        t.check_choices(
            self.target_options, varying, lambda text, option: self._named(text, option)[1]
        )

    def _check_one_answer(self) -> None:
        has_reply = self.input_options.generate or self.input_options.target is not None
        if has_reply and self.target_options.answer is not None:
            raise InputError("--answer, --target and --generate each give the answer. Use one.")

    def _answer(self) -> tuple[str, list[int]]:
        self._check_one_answer()
        if self.target_options.answer is not None:
            if self.input_options.reply is not None:
                self.notices.append(reply_left_out("--answer"))
            return self._named(self.target_options.answer, "--answer")
        if self.input_options.reply is not None:
            return self._named(self.input_options.reply, "--target")
        if self.input_options.generate:
            return self.generated()
        best = int(self.logits(self.states).argmax())
        return self.model.tokenizer.name(best), [best]

    def _named(self, text: str, option: str) -> tuple[str, list[int]]:
        _, tokens = reply_tokens(self.model, self.passage, text, option)
        return text.strip(), tokens.ids

    def _gauge(self, answer: list[int], versus: int | None = None) -> t.Metric:
        def judge(feeds: list[ModelInput], states: list[Array]) -> list[t.Score]:
            if len(answer) == 1:
                return self.one_token(states, answer[0], versus)
            return [self._many_tokens(own, answer) for own in states]

        return t.Metric(lambda passage, shift: self._writing(passage, answer), judge)

    def _many_tokens(self, states: Array, answer: list[int]) -> t.Score:
        odds: list[float] = []
        best: list[int] = []
        for start in range(0, len(answer), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            for logits, token in zip(self.logits(states[some]), answer[some], strict=True):
                odds.append(t.log_odds(logits, token))
                best.append(int(logits.argmax()))
        if best == answer:
            return t.joint_verdict(odds, None)
        # Past the first token that differs, the model was fed what it would not have written.
        parting = next(n for n, token in enumerate(best) if token != answer[n])
        own, _ = self.model.tokenizer.continuation([], best[: parting + 1])
        return t.joint_verdict(odds, own.lstrip(" ") + "…")
