"""Delete each word or longer unit in turn, and tokenize what is left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sdpa_cli.analysis.predict.task import Metric, Spot, Task
from sdpa_cli.analysis.why.deletions import Deletions
from sdpa_cli.analysis.why.experiment import Changes, Experiment, check_work
from sdpa_cli.engine.grouping import by_level
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.prepare import retokenized
from sdpa_cli.engine.tracing import Trace
from sdpa_cli.engine.variants import Variant
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import Unit
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Part, TokenizedInput

_COARSER: dict[Unit, str] = {
    "word": "--by sentence or --by paragraph",
    "sentence": "--by paragraph",
    "line": "--by paragraph",
    "paragraph": "a shorter text or a smaller model",
    "turn": "a shorter conversation or a smaller model",
}
_EMPTIED = Notice(
    "emptied-message",
    "Where this model's chat template can't do without a message, it is left empty, not dropped.",
)
_DEFAULT_SYSTEM = Notice(
    "default-system",
    "Once the system prompt is deleted, the chat template puts in a default one. So its effect is "
    "that of yours against the default.",
)


class _Cut(NamedTuple):
    """A unit with the white space before it, or after it if it comes first."""

    part: Part
    start: int
    end: int

    @classmethod
    def of(cls, passage: TokenizedInput, spot: Spot) -> "_Cut":
        part, (start, end) = spot
        text = passage.strings[part]
        if text[:start].strip():
            return cls(part, len(text[:start].rstrip()), end)
        return cls(part, start, len(text) - len(text[end:].lstrip()))

    def left_of(self, passage: TokenizedInput) -> str:
        text = passage.strings[self.part]
        return text[: self.start] + text[self.end :]

    def shift(self, spot: Spot) -> Spot:
        part, (start, end) = spot
        lost = self.end - self.start if part == self.part and start >= self.end else 0
        return part, (start - lost, end - lost)

    def overlaps(self, spots: Sequence[Spot]) -> bool:
        return any(
            part == self.part and start < self.end and end > self.start
            for part, (start, end) in spots
        )

    def joins_words(self, passage: TokenizedInput) -> bool:
        text = passage.strings[self.part]
        seam = text[: self.start][-1:] + text[self.end :][:1]
        return len(seam) == 2 and find_words(seam) == [(0, 2)]


def by_deleting(task: Task, unit: Unit, plan: Plan, top: int | None) -> Deletions:
    passage, model = task.passage, task.model
    units = by_level(passage.strings, passage.tokens, unit)
    spots = {n: (units.axis.parts[n], span) for n, span in enumerate(units.axis.spans) if span}
    cuts = {n: _Cut.of(passage, spot) for n, spot in spots.items()}
    if len(passage.roles) < 2:  # only a conversation can lose a whole part
        cuts = {n: cut for n, cut in cuts.items() if cut.left_of(passage).strip()}
    notices: dict[str, Notice] = {}

    def variants(metric: Metric, trace: Trace) -> Iterator[Variant]:
        for cut in cuts.values():
            shorter = _without(task, cut)
            notices.update((notice.code, notice) for notice in shorter.notices)
            yield Variant(metric.feed(shorter, cut.shift))

    sizes = model.sizes
    depth = sizes.layers + (sizes.decoder[0] / 2 if sizes.decoder else 0)
    changes = Changes(len(cuts), f"{unit}s", _COARSER[unit], depth, variants)
    check_work(task, changes)
    experiment = Experiment(task, restartable=False)
    cuts = {n: cut for n, cut in cuts.items() if not cut.overlaps(experiment.target.fixed)}
    if not cuts:
        finer = "--by head" if unit == "word" else "--by word"
        more = "several messages (--system, --messages)" if unit == "turn" else "a longer text"
        raise InputError(
            f"No {unit} can be deleted here: each is all of its text, or the answer needs it. "
            f"Give {more}, or use {finer}."
        )

    verdicts = experiment.after(changes._replace(total=len(cuts)))
    answer = Deletions(experiment, unit, top, units, dict(zip(cuts, verdicts, strict=True)), plan)
    answer.notices += notices.values()
    if joined := [units.axis.labels[n] for n, cut in cuts.items() if cut.joins_words(passage)]:
        text = (
            f"Deleting {', '.join(map(quote, dict.fromkeys(joined[:5])))} joins the words on "
            "either side, so its effect is also that of spoiling those."
        )
        answer.notices.append(Notice("joined-words", text))
    return answer


def _without(task: Task, cut: _Cut) -> TokenizedInput:
    """A message that loses all its words is dropped from the conversation."""
    passage, left = task.passage, cut.left_of(task.passage)
    if not left.strip():
        from sdpa_cli.text.chat import TemplateError

        others = {part: text for part, text in passage.strings.items() if part != cut.part}
        try:
            shorter = retokenized(task.model, others, task.input_options)
        except TemplateError:
            emptied = retokenized(task.model, passage.strings | {cut.part: ""}, task.input_options)
            return replace(emptied, notices=[_EMPTIED])
        before, after = (own.tokens.parts.count("special") for own in (passage, shorter))
        has_default = cut.part == "system" and after > before
        return replace(shorter, notices=[_DEFAULT_SYSTEM] if has_default else [])
    return retokenized(task.model, passage.strings | {cut.part: left}, task.input_options)
