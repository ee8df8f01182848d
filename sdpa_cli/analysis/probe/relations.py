"""The answer of `probe`."""

from dataclasses import asdict, dataclass

import numpy as np

from sdpa_cli.analysis.findings import Findings
from sdpa_cli.formatting import as_label, model_name, plural
from sdpa_cli.text import captions
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, rounded_rows

NEAR_TIE = 0.02
"""The labelled direction leads unless the reverse beats it by more. Both are always reported."""

FEW_LINKS = 30


@dataclass(frozen=True, kw_only=True)
class Relation:
    """The best head for one relation, and the best for its other direction."""

    relation: str
    count: int
    layer: int
    head: int
    direction: str
    accuracy: float
    baseline: float  # of always guessing the word at `offset`
    offset: int
    other_layer: int
    other_head: int
    other_accuracy: float
    tied: int  # how many heads reach `accuracy`; the one given has the most weight on the links
    other_tied: int


@dataclass(kw_only=True)
class Relations(Findings):
    rows: list[Relation]  # the best first
    links: int

    @property
    def accuracies(self) -> Array:
        return np.array([row.accuracy for row in self.rows])

    def as_array(self) -> Array:
        return self.accuracies

    def record(self, top: int) -> Record:
        return self.record_with(rows=rounded_rows(asdict(row) for row in self.rows))

    def table(self) -> list[Record]:
        """The counts of ties come last, so that the other columns keep their places."""
        rows = []
        for row in rounded_rows(asdict(row) for row in self.rows):
            ties = {name: row.pop(name) for name in ("tied", "other_tied")}
            rows.append(row | {"model": model_name(self.model)} | ties)
        return rows

    def describe(self, medium: b.Medium) -> b.Document:
        table = self._table(medium)
        notes = [
            captions.HEAD_NAMES,
            "A head is right when a word's strongest other word is its partner. The baseline "
            "always guesses the word at one fixed offset. Where the two directions are within "
            f"{NEAR_TIE}, the labelled one is shown first.",
            "Each head is chosen and scored on the same links, which flatters it.",
        ]
        if any(row.tied > 1 for row in self.rows):
            notes.append(
                "1 of N: so many heads are right equally often, and the one shown gives the links "
                "the most weight."
            )
        if table.faint:
            notes.append(
                f"* Under {FEW_LINKS} links: among so many heads, one can score high by luck."
            )
        title = f"The best head for each relation, over {plural(self.links, 'link')}"
        return b.Document(title, [table], model_name(self.model), notes=notes, notices=self.notices)

    def _table(self, medium: b.Medium) -> b.Table:
        """Relations with few links come last: their high scores mean little."""
        rows = sorted(self.rows, key=lambda row: row.count < FEW_LINKS)
        few = [place for place, row in enumerate(rows) if row.count < FEW_LINKS]
        counts = [f"{row.count:,}{'*' if row.count < FEW_LINKS else ' '}" for row in rows]
        ways = [row.direction.replace("dependent", "dep").replace("->", "→") for row in rows]
        columns: list[b.Column] = [
            b.Words("relation", [as_label(row.relation) for row in rows], "<", "strong"),
            b.Words("count ", counts),
            b.Words("head", [captions.head_name(r.layer, r.head) for r in rows], tone="strong"),
            b.Words("direction", ways, "<"),
        ]
        if any(row.tied > 1 for row in rows):
            ties = [f"1 of {row.tied}" if row.tied > 1 else "" for row in rows]
            columns.insert(3, b.Words("", ties, "<", "faint"))
        accuracies, baselines = [row.accuracy for row in rows], [row.baseline for row in rows]
        accuracy = "accuracy", [f"{share:.3f}" for share in accuracies], accuracies, b.Extent(1)
        if medium == "figure":
            bars = b.Bars(*accuracy, marks=baselines, mark_name="best fixed offset")
            return b.Table([*columns, bars], few)
        others = [
            f"{captions.head_name(row.other_layer, row.other_head)} {row.other_accuracy:.3f}"
            for row in rows
        ]
        columns += [
            b.Shades(*accuracy),
            b.Shades("baseline", [f"{share:.3f}" for share in baselines], baselines, b.Extent(1)),
            b.Words("offset", [f"{row.offset:+d}" for row in rows]),
            b.Words("other way", others, tone="faint"),
        ]
        return b.Table(columns, few)
