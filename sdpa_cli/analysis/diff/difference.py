"""The answer of `diff`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.formatting import model_name, one_line, printable
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, rounded_rows

LISTED = 5  # heads
ROUNDING = 1e-5  # a colour scale would blow less than this up into a finding
SIDES = ("first", "second")


class MovedHead(NamedTuple):
    layer: int
    head: int
    distance: float  # the share of a row's attention that goes elsewhere: from 0 to 1


class Outline(NamedTuple):
    """What the maps don't say of one side."""

    layers: list[int]
    heads: list[int]
    prediction: Record | None  # its `task` and `rows`, and a `summary` in words


class Difference(Attention):
    """`weights` is second − first. `rows` has the heads, that which moved most first."""

    def __init__(
        self, result: MapSet, stacked: bool, outlines: list[Outline], moved: list[MovedHead]
    ) -> None:
        super().__init__(result, stacked)
        assert result.other
        self._other, self._outlines = result.other, outlines
        self.rows = sorted(moved, key=lambda row: -row.distance)
        self.predictions = [outline.prediction for outline in outlines]
        self.listed = LISTED

    @property
    def distances(self) -> Array:
        """[layers, heads], with NaN for a head that wasn't compared."""
        layers, heads, _ = self._outlines[0]
        grid = np.full((len(layers), len(heads)), np.nan)
        for row in self.rows:
            grid[layers.index(row.layer), heads.index(row.head)] = row.distance
        return grid

    def record(self, top: int) -> Record:
        return super().record(top) | self._additions()

    def arrays(self) -> dict[str, Any]:
        arrays = super().arrays()
        arrays["meta"] |= self._additions()
        return arrays | ({"distances": self.distances} if self.rows else {})

    def _additions(self) -> Record:
        compared = {
            name: {"model": side.model, "revision": side.revision, **side.strings, **own._asdict()}
            for name, side, own in zip(SIDES, self._sides, self._outlines, strict=True)
        }
        rows = rounded_rows(row._asdict() for row in self.rows)
        return {"key_sides": self._other.key_sides, "compared": compared, "rows": rows}

    @property
    def _sides(self) -> list[MapSet]:
        other = self._other
        second = replace(
            self.result, model=other.model, revision=other.revision, strings=other.strings
        )
        return [self.result, second]

    @property
    def _is_of_texts(self) -> bool:
        return self.result.text != self._other.strings["text"]

    def describe(self, medium: b.Medium) -> b.Document:
        result, title = self.result, ""
        if medium != "terminal":
            title = "What changed" if self._is_of_texts else one_line(result.text, 400)
        blocks: list[b.Block] = [result]
        notes = []
        sizes = [float(abs(shown.weights).max()) for shown in result.maps]
        if (largest := max(*sizes, *(row.distance for row in self.rows), 0)) < ROUNDING:
            but = f", but for rounding of at most {largest:.0e}" if largest else ""
            blocks = [b.Prose(f"The attention of the two is the same here{but}.")]
        elif len(self.rows) > 1:
            blocks += self._heads(medium)
            notes.append(self._about_heads())
        return b.Document(title, blocks, self._subject(), self._lead(), notes, self.notices)

    def _lead(self) -> list[b.Prose]:
        """A line for each side: what it is, and what it answers."""
        lines = []
        sides = self._sides
        for name, side, outline in zip(SIDES, sides, self._outlines, strict=True):
            what = f'"{one_line(side.text, 120)}"' if self._is_of_texts else model_name(side.model)
            if sides[0].model == sides[1].model and sides[0].revision != sides[1].revision:
                what += f" at {printable(side.revision or '')[:10]}"
            lines.append(b.Prose(f"{name.capitalize()}: {what}", "strong"))
            if outline.prediction:
                lines.append(b.Prose(f"It answers {printable(outline.prediction['summary'])}."))
            elif side.reply is not None:
                lines.append(b.Prose(f"Its reply: {one_line(side.reply, 200)}"))
        return lines

    def _subject(self) -> str:
        first, second = self._outlines
        if (first.layers, first.heads) != (second.layers, second.heads):
            own, theirs = (captions.layers_and_heads(*side[:2]) for side in self._outlines)
            return f"{self.result.view} of the first's {own}, and of the second's {theirs}"
        if self._is_of_texts:
            return captions.subject(self.result)
        return captions.subject(self.result).removeprefix(model_name(self.model)).lstrip(" ·")

    def _heads(self, medium: b.Medium) -> list[b.Block]:
        rows, (layers, heads, _) = self.rows[: self.listed], self._outlines[0]
        extent, distances = b.Extent(rows[0].distance, "amount"), [row.distance for row in rows]
        names = [captions.head_name(row.layer, row.head) for row in rows]
        table = b.Table(
            [
                b.Words("head", names, tone="strong"),
                b.Bars(
                    "distance", [f"{distance:.3f}" for distance in distances], distances, extent
                ),
            ],
            title="The heads that moved most",
        )
        if medium == "terminal" or np.isnan(self.distances).any():
            return [table]
        marked = [(row.layer, row.head) for row in rows]
        grid = b.HeadGrid(self.distances, layers, heads, extent, "distance", "Every head", marked)
        return [b.Panels([grid, table])]

    def _about_heads(self) -> str:
        note = (
            f"{captions.HEAD_NAMES} Distance is the share of a row's attention that goes "
            f"elsewhere, averaged over the rows. {captions.BEST_OF_MANY}"
        )
        if self.model != self._other.model:
            note += " Heads match only if one model was tuned from the other."
        return note
