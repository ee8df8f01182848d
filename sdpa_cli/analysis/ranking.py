"""The answer of `find`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.formatting import as_label, model_name, quote
from sdpa_cli.options import messages_record
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapAxes
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded, rounded_rows


class HeadLink(NamedTuple):
    layer: int
    head: int
    weight: float
    key: str
    key_index: int
    neighbour: bool  # the head merely looks next door


@dataclass(kw_only=True)
class Ranking(AnalysisResult):
    """`rows` has the strongest heads. `scores` is the link in each of `layers` and `heads`."""

    frame: MapAxes  # with the one row that asks
    target: range | None  # of the keys; None if any word will do
    rows: list[HeadLink]
    best: HeadLink  # where any word will do, the best that is more than a neighbour
    scores: Array
    layers: list[int]
    heads: list[int]
    command: b.Command  # the `show` that prints the best link
    notices: Sequence[Notice]

    def as_array(self) -> Array:
        return self.scores

    def record(self, top: int) -> Record:
        frame = self.frame
        return {
            "schema": SCHEMA,
            "model": frame.model,
            "revision": frame.revision,
            **frame.strings,
            **messages_record(frame.roles),
            "view": frame.view,
            "level": frame.level,
            "special": frame.special,
            "attention": frame.attention,
            "from": frame.queries.labels[0],
            "to": None if self.target is None else self.rows[0].key,
            "command": self.command,
            "rows": rounded_rows(row._asdict() for row in self.rows),
            "layers": self.layers,
            "heads": self.heads,
            "scores": [[None if np.isnan(n) else n for n in row] for row in rounded(self.scores)],
            "warnings": self.warnings,
        }

    def manifest_fields(self) -> Record:
        best, asker = self.best, self.frame.queries.labels[0]
        link = f"{quote(asker)} → {quote(best.key)}"
        head = captions.head_name(best.layer, best.head)
        return {"summary": f"{link}: {best.weight:.3f} in head {head}"}

    def describe(self, medium: b.Medium) -> b.Document:
        extent, measure = b.Extent(float(np.nanmax(self.scores))), self.frame.view.removesuffix("s")
        grid = b.HeadGrid(
            self.scores,
            self.layers,
            self.heads,
            extent,
            measure=f"strongest {measure}" if self.target is None else measure,
            marked=[(row.layer, row.head) for row in self.rows],
        )
        panels: list[b.Block] = [self._table(extent, medium)]
        if not np.isnan(self.scores).any():  # scattered heads make no grid
            panels.append(grid)
        subject = model_name(self.frame.model)
        if medium != "terminal":
            panels.reverse()
            subject += f" · {quote(self.frame.text)}"
        if self.command.options.get("bos"):
            subject += " · with a start token"
        notes = [captions.HEAD_NAMES]
        if np.isfinite(self.scores).sum() > 1:
            notes.append(captions.BEST_OF_MANY)
        if self.frame.has_long_units:
            notes.append(f"A longer {self.frame.level} gathers more attention.")
        if any(row.neighbour for row in self.rows):
            notes.append(
                "neighbour: this head looks at the next or previous position from most words, "
                "whatever is there."
            )
        but = "" if self.best == self.rows[0] else " that is no mere neighbour"
        return b.Document(
            self._title(),
            [b.Panels(panels)],
            subject,
            lead=[b.Prose(reply)] if (reply := captions.reply(self.frame)) else [],
            notes=notes,
            notices=self.notices,
            suggestion=(f"See the best one{but}:", self.command),
        )

    def _title(self) -> str:
        frame = self.frame
        asker = captions.labels(frame, frame.queries, numbered=True)[0]
        if self.target is None:
            title = f'What "{asker}" attends to, each in its strongest head'
        else:
            answerer = captions.labels(frame, frame.keys, numbered=True)[self.target[0]]
            if len(self.target) > 1:
                answerer = as_label(self.rows[0].key)
            title = f'Heads in which "{asker}" attends to "{answerer}"'
        if frame.view == "contribution":
            title += ", by contribution"
        if frame.special == "drop":
            title += ", with special tokens dropped"
        return title

    def _table(self, extent: b.Extent, medium: b.Medium) -> b.Table:
        rows = self.rows
        weights, texts = [row.weight for row in rows], [f"{row.weight:.3f}" for row in rows]
        names = [captions.head_name(row.layer, row.head) for row in rows]
        numbers = b.Shades if medium == "terminal" else b.Bars
        columns: list[b.Column] = [
            b.Words("head", names, tone="strong"),
            numbers("weight ", texts, weights, extent),
            b.Words("", ["neighbour" if row.neighbour else "" for row in rows], "<", "faint"),
        ]
        if self.target is None:
            columns[:0] = self._key_columns()
        if medium == "terminal":
            return b.Table(columns)
        faint = [place for place, row in enumerate(rows) if row.neighbour]
        return b.Table(columns, faint, "Strongest (outlined in the map)")

    def _key_columns(self) -> list[b.Column]:
        frame, keys = self.frame, [row.key_index for row in self.rows]
        names = captions.labels(frame, frame.keys, numbered=True)
        if not frame.has_long_units:
            return [b.Words("word", [names[key] for key in keys], tone="strong")]
        return [
            b.Words(frame.level, [names[key] for key in keys], "<", "strong"),
            b.Words("words", captions.lengths(frame.keys.take(keys)), tone="faint"),
        ]
