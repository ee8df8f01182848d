"""Delete each word or longer unit in turn, and tokenize what is left."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sdpa_cli.engine.grouping import by_level
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.prepare import retokenized
from sdpa_cli.engine.tracing import Trace
from sdpa_cli.engine.variants import Variant
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener, Notice
from sdpa_cli.printable import quote
from sdpa_cli.questions.predict.task import Gauge, Spot, Task
from sdpa_cli.questions.why.deletions import Deletions
from sdpa_cli.questions.why.experiment import Changes, Experiment, check_work
from sdpa_cli.records import Part, Passage
from sdpa_cli.settings import Unit
from sdpa_cli.text.words import find_words

_COARSER: dict[Unit, str] = {
    "word": "--by sentence or --by paragraph",
    "sentence": "--by paragraph",
    "line": "--by paragraph",
    "paragraph": "a shorter text or a smaller model",
}


class _Cut(NamedTuple):
    """A unit with the white space before it, or after it if it comes first."""

    part: Part
    start: int
    end: int

    @classmethod
    def of(cls, passage: Passage, spot: Spot) -> "_Cut":
        part, (start, end) = spot
        text = passage.strings[part]
        if text[:start].strip():
            return cls(part, len(text[:start].rstrip()), end)
        return cls(part, start, len(text) - len(text[end:].lstrip()))

    def left_of(self, passage: Passage) -> str:
        text = passage.strings[self.part]
        return text[: self.start] + text[self.end :]

    def shift(self, spot: Spot) -> Spot:
        part, (start, end) = spot
        lost = self.end - self.start if part == self.part and start >= self.end else 0
        return part, (start - lost, end - lost)

    def joins_words(self, passage: Passage) -> bool:
        text = passage.strings[self.part]
        seam = text[: self.start][-1:] + text[self.end :][:1]
        return len(seam) == 2 and find_words(seam) == [(0, 2)]


def by_deleting(
    task: Task, unit: Unit, plan: Plan, top: int | None, listener: Listener
) -> Deletions:
    passage, model = task.passage, task.model
    units = by_level(passage.strings, passage.tokens, unit)
    spots = {n: (units.axis.parts[n], span) for n, span in enumerate(units.axis.spans) if span}
    cuts = {n: _Cut.of(passage, spot) for n, spot in spots.items()}
    cuts = {n: cut for n, cut in cuts.items() if cut.left_of(passage).strip()}

    def variants(gauge: Gauge, trace: Trace) -> Iterator[Variant]:
        for cut in cuts.values():
            shorter = passage.strings | {cut.part: cut.left_of(passage)}
            yield Variant(gauge.feed(retokenized(model, shorter, task.feeding), cut.shift))

    sizes = model.sizes
    depth = sizes.layers + (sizes.decoder[0] / 2 if sizes.decoder else 0)
    changes = Changes(len(cuts), f"{unit}s", _COARSER[unit], depth, variants)
    check_work(task, changes)
    experiment = Experiment(task, listener, restartable=False)
    cuts = {n: cut for n, cut in cuts.items() if not _overlaps(spots[n], experiment.target.fixed)}
    if not cuts:
        finer = "--by head" if unit == "word" else "--by word"
        raise InputError(
            f"There is no {unit} to delete here: `why` needs two, and leaves one. "
            f"Give a longer text, or use {finer}."
        )

    verdicts = experiment.after(changes._replace(total=len(cuts)))
    answer = Deletions(experiment, unit, top, units, dict(zip(cuts, verdicts, strict=True)), plan)
    if joined := [units.axis.labels[n] for n, cut in cuts.items() if cut.joins_words(passage)]:
        text = (
            f"Deleting {', '.join(map(quote, dict.fromkeys(joined[:5])))} joins the words on "
            "either side, so its effect is also that of spoiling those."
        )
        answer.notices.append(Notice("joined-words", text))
    return answer


def _overlaps(spot: Spot, others: Sequence[Spot]) -> bool:
    part, (start, end) = spot
    return any(own == part and span[0] < end and span[1] > start for own, span in others)
