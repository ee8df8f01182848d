"""The result of `why --by head`, `mlp` or `layer`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdpa_cli.analysis.why.attribution import Attribution, Row
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import printable
from sdpa_cli.text import captions
from sdpa_cli.text.words import number_repeats
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import HeadScores, Record

_INPUTS = {"q": "queries", "k": "keys", "v": "values", "pattern": "attention pattern"}


@dataclass(frozen=True, kw_only=True)
class ComponentRow(Row):
    layer: int | None  # with --together, `members` has the keys of each component
    head: int | None = None
    label: str | None = None  # the word, for --by layer
    index: int | None = None
    members: Sequence[Record] = ()


class ComponentEffects(Attribution[ComponentRow]):
    """`effects` is [layers, heads], [layers, words] or [layers]. NaN marks what wasn't chosen."""

    handles = ("head", "mlp", "layer")
    row_type = ComponentRow

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        super().__init__(record, notices)
        self._kind = record.get("attention", "self")
        self._gap = self.score - float(record.get("against_score", self.score))
        words = {row.index or 0: row.label or "" for row in self.rows}
        self.words = [words[index] for index in sorted(words)] if self.by == "layer" else []
        self._names = [captions.display_name(word) for word in number_repeats(self.words)]
        cells = {(row.layer or 0, row.head or row.index or 0): row.effect for row in self.rows}
        self.layers, self.heads = (sorted(set(own)) for own in zip(*cells, strict=True))
        self.effects = np.array(
            [[cells.get((n, m)) for m in self.heads] for n in self.layers], float
        )
        if self.by == "mlp" or self.is_together:
            self.effects = self.effects[:, 0]
        self.labels = [f"layer {layer}" for layer in self.layers]
        if self.is_together:
            self.labels = [self.name_of(self.rows[0])]

    def head_scores(self) -> HeadScores:
        return {(row.layer or 0, row.head or row.index or 0): row.effect or 0 for row in self.rows}

    def mean_settings(self) -> Record:
        record = self._record
        given = {name: record.get(name) is not None for name in ("against", "versus", "like")}
        settings = {"task": self.task, "attention": self._kind} | given
        # These are left out where they have the values that older records imply.
        usual = {"by": "head", "method": "occlusion", "patch": "output", "together": False}
        others = (name for name in (*usual, "through", "at") if record.get(name))
        return settings | {name: record[name] for name in others if record[name] != usual.get(name)}

    def _short_name(self, row: ComponentRow) -> str:
        if row.members:
            members = (
                ComponentRow(effect=0, probability=0, flips_to="", **one) for one in row.members
            )
            names = [self._short_name(one) for one in members] if self.by != "layer" else []
            return ", ".join(names) if 0 < len(names) <= 8 else f"all {len(row.members)}"
        if self.by == "layer":
            return f"{self._names[row.index or 0]} at layer {row.layer}"
        return str(row.layer) if row.head is None else captions.head_name(row.layer or 0, row.head)

    def name_of(self, row: ComponentRow) -> str:
        if self.by == "layer" and not row.members:
            return f'"{self._names[row.index or 0]}" at layer {row.layer}'
        noun = {"head": "head", "mlp": "MLP", "layer": "position"}[self.by]
        return f"{noun}{'s' * (len(row.members) > 1)} {self._short_name(row)}"

    @property
    def noun(self) -> str:
        return {"mlp": "MLP", "layer": "position"}.get(self.by, self.by)

    def scope(self) -> list[str]:
        patched, through = self._record.get("patch"), self._record.get("through")
        scope = [] if self._kind == "self" else [captions.attention_name(self._kind)]
        if through == "logits":
            scope.append("direct paths to the logits")
        elif through:
            scope.append(f"paths to the {_INPUTS[str(patched)]} of {printable(str(through))}")
        elif patched in _INPUTS:
            scope.append(f"only each head's {_INPUTS[patched]}")
        return scope

    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        rows, how = self.top_rows(), "patched" if "against" in self.strings else "ablated"
        if self.by == "mlp":
            rows = sorted(self.top_rows(len(self.rows)), key=lambda row: row.layer or 0)
        names = b.TextColumn(self.noun, [self._short_name(row) for row in rows], tone="strong")
        columns = [names, *self.outcome_columns(rows, f"if {how}")]
        if abs(self._gap) >= self.min_effect:
            shares = [f"{(row.effect or 0) / self._gap:z.0%}".replace("-", "−") for row in rows]
            columns.insert(2, b.TextColumn("of gap", shares))
        blocks: list[b.Block] = [b.Table(columns)]
        if self.effects.ndim == 2 and not np.isnan(self.effects).any():
            blocks.insert(0, self._grid(rows))
            blocks = blocks if medium == "terminal" else [b.Panels(blocks)]
        findings = [*self._both_scores(), self.conclusion(f"with {{}} {how}")]
        return [*blocks, b.Section(list(map(b.Paragraph, findings)))], self._notes()

    def _grid(self, listed: list[ComponentRow]) -> b.HeadGrid:
        strong = [row for row in listed if abs(row.effect or 0) >= self.min_effect]
        return b.HeadGrid(
            self.effects,
            self.layers,
            self.heads,
            self.extent(),
            "effect",
            marked=[] if self.words else [(row.layer or 0, row.head or 0) for row in strong],
            ends=self.scale_ends(),
            columns=[captions.display_name(word) for word in self.words],
        )

    def _both_scores(self) -> list[str]:
        if "against_score" not in self._record:
            return []
        scores = (
            f"The score is {self.score:z.2f}, and {self.score - self._gap:z.2f} on the other text"
        )
        if abs(self._gap) < self.min_effect:
            return [f"{scores}. With almost no gap, patching can show little.".replace("-", "−")]
        return [f"{scores}: a gap of {self._gap:.2f}.".replace("-", "−")]

    def _notes(self) -> list[str]:
        notes = [captions.HEAD_NAMES] if self.by == "head" else []
        if self._record.get("through"):
            notes.append(
                "Path patching replaces one head's output with that on the other text, and "
                "freezes all other heads. So paths through other heads are left out."
            )
        elif "against" in self.strings:
            what = {"layer": "the residual stream that enters a layer, at one word,"}
            notes.append(
                f"Activation patching takes {what.get(self.by, f'the part of one {self.noun}')} "
                "from the other text. So it measures only what differs between the two texts."
            )
        else:
            notes.append(
                f"Ablation sets one {self.noun}'s output to zero, which later layers never saw in "
                "training, so a large effect may be just damage. --against TEXT patches instead."
            )
        if self.method == "occlusion" and not self.is_together and self.by != "layer":
            notes.append(f"If two {self.noun}s do the same job, neither seems to matter alone.")
        return notes
