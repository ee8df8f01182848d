"""What the three answers of `why` share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from sdpa_cli.analysis.predict.prediction import quoted, spelt, strings_of
from sdpa_cli.analysis.predict.task import Score
from sdpa_cli.analysis.why.experiment import Experiment
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import model_name, percent
from sdpa_cli.options import By, messages_record
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded_rows

SHOWN = 10  # rows, where the user didn't say how many
NEGLIGIBLE = 5e-4  # an effect that is written 0.000, and may be mere rounding
NAMED = 24  # characters of an answer that fit into a sentence
LONGEST = 1200  # and of a reply that is printed


@dataclass(frozen=True, kw_only=True)
class Change:
    """What came of one change. Where it can't be made, all of these are None."""

    effect: float | None = None  # the score before, less the score after
    probability: float | None = None  # of the answer, after
    flips_to: str | None = None  # what the model answers after, if it answered otherwise before

    @property
    def name(self) -> str:
        """What was changed, within a sentence."""
        raise NotImplementedError


class Attribution(AnalysisResult):
    """`rows` has every change, the largest effect first. `effects` has them as an array."""

    rows: Sequence[Change]
    effects: Array

    def __init__(self, experiment: Experiment, by: By, top: int | None) -> None:
        task, target = experiment.task, experiment.target
        self.model, self.revision = task.model.name, task.model.revision
        self.strings, self.task, self.by = strings_of(task), task.name, by
        self.roles = task.passage.roles
        self.answer, self.versus, self._about = target.answer, target.versus, target.subject
        self.score, self.probability, self._preferred = experiment.verdict
        self.notices: list[Notice] = [*task.notices, *target.notices]
        self._top, self.listed = top, top or SHOWN
        self._is_generated, self._goes_on = bool(task.input_options.generate), target.goes_on

    def outcome(self, after: Score | None) -> dict[str, Any]:
        """The fields of a `Change`."""
        if after is None:
            return {}
        flips_to = None if after.best == self._preferred else after.best or self.answer
        effect = self.score - after.score
        return {"effect": effect, "probability": after.probability, "flips_to": flips_to}

    def as_array(self) -> Array:
        return self.effects

    def record(self, top: int) -> Record:
        rows = []
        for row in map(asdict, self.rows):
            outcome = {name: row.pop(name) for name in ("effect", "probability", "flips_to")}
            rows.append(row | outcome)
        return {
            "schema": SCHEMA,
            "model": self.model,
            "revision": self.revision,
            **self.strings,
            **messages_record(self.roles),
            "task": self.task,
            "answer": self.answer,
            "versus": self.versus,
            "probability": None if self.probability is None else round(self.probability, 6),
            "score": round(self.score, 6),
            "by": self.by,
            "rows": rounded_rows(rows),
            "warnings": self.warnings,
        }

    def manifest_fields(self) -> Record:
        """`answer` is the model's own, even where another was followed."""
        manifest_fields: Record
        if self.probability is None:
            manifest_fields, summary = (
                {"score": round(self.score, 6)},
                f"a score of {self.score:.3f}",
            )
        else:
            summary = f"{self.named(self.answer)} ({percent(self.probability)})"
            manifest_fields = {"answer": self.answer, "probability": round(self.probability, 6)}
        if self._preferred:
            manifest_fields = {"answer": self._preferred}
            summary += f", but the model answers {self._instead(self._preferred)}"
        if not self.is_idle:
            effect = f"{self.rows[0].effect:+.2f}".replace("-", "−")
            summary += f". Largest effect: {self.rows[0].name} {effect}"
        return manifest_fields | {"summary": summary}

    def describe(self, medium: b.Medium) -> b.Document:
        is_told = medium == "terminal" or self.by not in ("link", "head")  # or it is shaded
        lead = [] if is_told else quoted(self.strings)
        own = []
        if self._preferred:
            own.append(b.Prose(f"The model itself answers {self._instead(self._preferred)}."))
        blocks, notes = self.blocks(medium)
        if self._is_reply and self.versus is None:
            blocks.insert(0, self._reply(own))
        else:
            lead += own
        subject = " · ".join([model_name(self.model), *self.scope()])
        return b.Document(
            self._title(), blocks, subject, lead, [self._meaning(), *notes], self.notices
        )

    def _reply(self, remarks: list[b.Prose]) -> b.Section:
        answer = self.answer or ""
        text = spelt(" ".join(answer.split()) or answer, LONGEST) + ("…" if self._goes_on else "")
        whose = "The model replies:" if self._is_generated else "The given reply:"
        return b.Section([b.Prose(text), *(own._replace(tone="faint") for own in remarks)], whose)

    @abstractmethod
    def blocks(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        """The blocks, and the notes on how far to trust them."""

    def scope(self) -> list[str]:
        """Which part of the model was changed."""
        return []

    def named(self, answer: str | None) -> str:
        """A label stands bare, and words are quoted."""
        text = spelt(answer or "", 200)
        return text if self.task in ("classification", "tokens", "score") else f'"{text}"'

    def _instead(self, answer: str) -> str:
        return self.named(self._parting(answer, 48))

    def _parting(self, answer: str, length: int) -> str:
        """Another reply is known up to where it parts from ours, so its end is what tells."""
        if self.task != "next" or len(answer) <= length or not answer.endswith("…"):
            return answer
        end = answer[1 - length :]
        return "…" + (end.partition(" ")[2] or end)

    @property
    def _is_reply(self) -> bool:
        """The answer is too long to be named within a sentence."""
        return self.task == "next" and len(self.answer or "") > NAMED

    @property
    def followed(self) -> str:
        """What the effects are on, within a sentence."""
        if self.probability is None:
            return "the similarity" if self.task == "similarity" else "the score"
        if self._is_reply:
            return "the reply"
        return self.named(self.answer) if len(self.answer or "") <= NAMED else "this answer"

    def _title(self) -> str:
        if self.is_distance:
            return "What does the embedding of this text depend on?"
        if self.task == "similarity":
            return f"Why a similarity of {self.score:.3f} to {self._about}?"
        if self.probability is None:
            which = "" if self.answer is None else f" for {self.named(self.answer)}"
            return f"Why a score of {self.score:.3f}{which}?"
        if self._is_reply and self.versus is None:
            return "What did the reply draw on?"
        title = f"Why {self.named(self.answer)} ({percent(self.probability)})"
        if self.versus is not None:
            title += f" rather than {self.named(self.versus)}"
        return f"{title} for {self._about}?" if self._about else f"{title}?"

    def _meaning(self) -> str:
        if self.is_distance:
            return "Effect: how far the cosine with the whole text's embedding falls from 1."
        if self.probability is None:
            return f"Effect: how much {self.followed} falls with the change. Below 0, it rises."
        odds = "the answer" if self.versus is None else "the one answer against the other"
        own = "" if self.versus is None else " The percentages are of the first answer alone."
        return (
            f"Effect: the fall in the log-odds of {odds}. At +0.7 the change halves its odds, "
            f"at +2.3 it leaves a tenth, and at −0.7 it doubles them.{own}"
        )

    @property
    def is_idle(self) -> bool:
        """No change makes a difference."""
        return abs(self.rows[0].effect or 0) < NEGLIGIBLE

    def extent(self) -> b.Extent:
        largest = float(np.nanmax(np.abs(self.effects), initial=0))
        return b.Extent(max(largest, 10 * NEGLIGIBLE), "amount" if self.is_distance else "signed")

    @property
    def is_distance(self) -> bool:
        """The text is compared with itself, so no change can raise its score."""
        return self.task == "similarity" and "like" not in self.strings

    def ends(self) -> tuple[str, str]:
        """What the two ends of the colour scale stand for."""
        if self.is_distance:
            return "makes no difference", "moves the embedding"
        if self.probability is None:
            return f"lowers {self.followed}", "raises it"
        return "against", f"for {self.followed}"

    def shown(self) -> list[Any]:
        return [row for row in self.rows[: self.listed] if row.effect is not None]

    def effect_bars(self, rows: Sequence[Change]) -> b.Bars:
        effects = [row.effect or 0 for row in rows]
        places = 3 if self.extent().top < 1 else 2
        texts = [f"{effect:+z.{places}f}".replace("-", "−") for effect in effects]
        extent = self.extent() if min(effects) < 0 else b.Extent(self.extent().top, "amount")
        return b.Bars("effect", texts, effects, extent)

    def columns(self, rows: Sequence[Change], after: str) -> list[b.Column]:
        """The effect, and the answer as it is `after` each change."""
        columns: list[b.Column] = [
            self.effect_bars(rows),
            b.Words(after, [self._after(row) for row in rows]),
        ]
        if any(row.flips_to for row in rows):
            flips = [
                f"→ {spelt(self._parting(row.flips_to, 16), 16)}" if row.flips_to else ""
                for row in rows
            ]
            columns.append(b.Words("", flips, "<", "strong"))
        return columns

    def _after(self, row: Change) -> str:
        if row.probability is None:
            return f"{self.score - (row.effect or 0):.3f}".replace("-", "−")
        return percent(row.probability)

    def consequence(self, row: Change) -> str:
        """What a change does, as the end of a sentence."""
        if row.probability is None or self.probability is None:
            before, falls = f"{self.score:.3f}".replace("-", "−"), (row.effect or 0) > 0
        else:
            before, falls = percent(self.probability), row.probability < self.probability
        text = (
            f"{self.followed} {'falls' if falls else 'rises'} from {before} to {self._after(row)}"
        )
        if before == self._after(row):
            text = f"{self.followed} stays at {before}"
            if self.probability is not None and self.score < 0 and self.versus is None:
                text = _in_proportion(self.followed, row.effect or 0) or text
        if row.flips_to:
            text += f", and the model answers {self._instead(row.flips_to)}"
        return text


def _in_proportion(answer: str, effect: float) -> str | None:
    """For probabilities that are too small to be told apart as percentages."""
    if abs(effect) < 0.1:
        return None
    times = math.exp(min(abs(effect), 20))
    factor = "over a million" if times > 1e6 else f"{float(f'{times:.2g}'):,g}"
    return f"{answer} is {factor} times {'less' if effect > 0 else 'more'} likely"


SomeChange = TypeVar("SomeChange", bound=Change)


def by_size(rows: Sequence[SomeChange]) -> list[SomeChange]:
    return sorted(rows, key=lambda row: (row.effect is None, -abs(row.effect or 0)))
