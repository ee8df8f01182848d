"""The answer of `heads`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.analysis.findings import Findings
from sdpa_cli.analysis.heads.atlas import LABELS
from sdpa_cli.formatting import model_name
from sdpa_cli.options import SCORES, HeadScore
from sdpa_cli.text import captions
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, rounded_rows

NAMES: dict[HeadScore, tuple[str, str]] = {
    "previous": ("prev", "share on the previous token"),
    "next": ("next", "share on the next token"),
    "self": ("self", "share on the same token"),
    "special": ("spec", "share on special tokens"),
    "punctuation": ("punct", "share on punctuation"),
    "duplicate": ("dup", "duplicate-token score"),
    "induction": ("ind", "induction score"),
    "entropy": ("entr", "entropy (nats)"),
    "distance": ("dist", "mean distance (tokens)"),
}
"""Each score as it heads a column, and in full."""

AMOUNTS = ("entropy", "distance")  # the others are shares
LISTED = 10


class Profile(NamedTuple):
    layer: int
    head: int
    scores: dict[str, float]
    label: str | None


@dataclass(kw_only=True)
class Profiles(Findings):
    """`scores` has an array of [layers, heads] for each score. `rows` has them head by head."""

    title: str
    scores: dict[str, Array]
    rows: list[Profile]
    sort: HeadScore | None

    def as_array(self) -> Array:
        """[layers, heads, scores]"""
        return np.stack([self.scores[name] for name in SCORES], axis=-1)

    def record(self, top: int) -> Record:
        rows = (
            {"layer": row.layer, "head": row.head, **row.scores, "label": row.label}
            for row in self.rows
        )
        return self.record_with(sort=self.sort, rows=rounded_rows(rows))

    def describe(self, medium: b.Medium) -> b.Document:
        notes = [
            captions.HEAD_NAMES,
            "Duplicate and induction come from random tokens said twice: the share on a token's "
            "first occurrence, and on what followed it.",
        ]
        if medium != "terminal":
            notes.insert(0, "Outlined heads have the label that goes with the score.")
        key = "; ".join(f"{short}: {full}" for short, full in NAMES.values())
        listed: list[b.Block] = [self._table(), b.Prose(f"{key}.", "faint")]
        blocks: dict[b.Medium, list[b.Block]] = {
            "terminal": [*listed, self._grids() if self.sort else self._by_label()],
            "figure": [self._grids()],
            "page": [self._grids(), *listed],
        }
        subject = model_name(self.model)
        return b.Document(self.title, blocks[medium], subject, notes=notes, notices=self.notices)

    def _extent(self, score: HeadScore) -> b.Extent:
        if score in AMOUNTS:
            return b.Extent(max(float(self.scores[score].max()), 1.01), "amount")
        return b.Extent(1)

    def _table(self) -> b.Table:
        names = [captions.head_name(row.layer, row.head) for row in self.rows]
        columns: list[b.Column] = [b.Words("head", names, tone="strong")]
        for score in SCORES:
            values = [row.scores[score] for row in self.rows]
            texts = [f"{n:.1f}" if score in AMOUNTS else formatting.short(n) for n in values]
            columns.append(b.Shades(NAMES[score][0], texts, values, self._extent(score)))
        return b.Table([*columns, b.Words("label", [row.label or "" for row in self.rows], "<")])

    def _grids(self) -> b.Block:
        """One with its numbers for a sorted score; else a small one for each."""
        if self.sort:
            return self._grid(self.sort)
        layers = len(self.scores["self"])
        return b.Panels([self._grid(score) for score in SCORES], across=3 if layers <= 16 else 5)

    def _grid(self, score: HeadScore) -> b.HeadGrid:
        layers, heads = self.scores[score].shape
        earners = [row for row in self.rows if score in LABELS and row.label == LABELS[score][1]]
        return b.HeadGrid(
            self.scores[score],
            range(layers),
            range(heads),
            self._extent(score),
            title=NAMES[score][1],
            marked=[(row.layer, row.head) for row in earners],
            small=not self.sort,
        )

    def _by_label(self) -> b.Section:
        lines = []
        for label in sorted({row.label for row in self.rows if row.label}):
            names = [captions.head_name(r.layer, r.head) for r in self.rows if r.label == label]
            line = f"{label}: {' '.join(names[:LISTED])}"
            if len(names) > LISTED:
                line += f" and {len(names) - LISTED} more"
            lines.append(b.Prose(line))
        hint = b.Prose("--sort NAME --top 10 ranks the heads by one score.", "faint")
        return b.Section([*lines, hint])
