"""A matrix of any numbers: written out while that fits, and else as a strip for each row."""

import math

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli.formatting import written
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import scale_for
from sdpa_cli.render.terminal.map_table import Heading, staircase
from sdpa_cli.render.terminal.screen import BOLD, DIM, MASKED, Line, Screen, cut, pad
from sdpa_cli.types.blocks import Matrix, places_for

WRITTEN_OUT = 8
"""Vectors up to this long are always shown whole."""


def draw_matrix(matrix: Matrix, render_options: RenderOptions, screen: Screen) -> list[Line]:
    layout = _Layout(matrix, render_options, screen)
    if layout.count <= max(layout.across * matrix.max_parts, WRITTEN_OUT):
        return layout.in_parts()
    return layout.as_strips()


class _Layout:
    def __init__(self, matrix: Matrix, render_options: RenderOptions, screen: Screen) -> None:
        self.matrix, self.screen = matrix, screen
        self.scale = scale_for(matrix.extent, render_options, screen.theme)
        self.levels = self.scale.levels(matrix.numbers)
        self.places = places_for(matrix.numbers, matrix.decimals)
        self.count = matrix.numbers.shape[1]

        labels = [cut(label, 20) for label in matrix.rows]
        self.left = max(map(cell_len, labels)) + 1
        self.leads = [Segment(pad(f"{label} ", self.left, ">"), BOLD) for label in labels]
        self.room = screen.width - self.left
        self.cell = self._cell_width()
        self.across = max(self.room // self.cell, 1)

    def _cell_width(self) -> int:
        """Enough for any number; and wider, for air and for headings, while a row still fits."""
        finite = self.matrix.numbers[np.isfinite(self.matrix.numbers)]
        ends = (finite.min(initial=0), finite.max(initial=0), -np.inf)
        least = max(len(written(end, self.places)) for end in ends) + 1
        heading = max(map(cell_len, self.matrix.columns or [""]))
        wanted = max(least + 1, min(heading + 1, 8))
        return max(least, min(wanted, self.room // self.count))

    def _number(self, row: int, column: int) -> Segment:
        number = float(self.matrix.numbers[row, column])
        margin = " " if self.cell > self.places + 4 else ""
        text = pad(written(number, self.places) + margin, self.cell, ">")
        if number == -np.inf:
            return Segment(text, DIM)
        return Segment(text, self.screen.fill(self.scale, int(self.levels[row, column])))

    def in_parts(self) -> list[Line]:
        """As few parts as it takes, of about equal width."""
        across = math.ceil(self.count / math.ceil(self.count / self.across))
        lines: list[Line] = []
        for start in range(0, self.count, across):
            some = range(start, min(start + across, self.count))
            if start:
                lines.append([])
            if self.matrix.columns:
                lines += self._header([cut(self.matrix.columns[j], 14) for j in some])
            for row, lead in enumerate(self.leads):
                lines.append([lead, *(self._number(row, column) for column in some)])
        return lines

    def _header(self, labels: list[str]) -> list[Line]:
        """Where the last labels would run off the screen, they are cut to the room that is left."""
        headings = []
        for place, label in enumerate(labels):
            start = self.left + place * self.cell + 1
            text = cut(label, self.screen.width - start)
            headings.append(Heading(start, self.cell - 1, text, BOLD))
        return staircase(headings)

    def as_strips(self) -> list[Line]:
        first = 3 if self.room > 3 * self.cell + 20 else 0  # so many are still written out
        shown = min(self.count, self.room - first * self.cell - 3)
        lines = []
        for row, lead in enumerate(self.leads):
            opening = [Segment(self._number(row, column).text) for column in range(first)]
            numbers, levels = self.matrix.numbers[row, :shown], self.levels[row, :shown].tolist()
            strip = [
                Segment(MASKED, DIM) if number == -np.inf else self._mark(level)
                for number, level in zip(numbers, levels, strict=True)
            ]
            lines.append([lead, *opening, Segment(" … " if first else "", DIM), *strip])
        which = f"all {shown}" if shown == self.count else f"the first {shown} of {self.count}"
        legend = [
            Segment(" " * self.left),
            Segment(f"strips: {which}, {self.scale.bottom:.2g} ", DIM),
            *(self._mark(level) for level in range(0, 256, 31)),
            Segment(f" {self.scale.top:.2g}", DIM),
        ]
        return [*lines, legend]

    def _mark(self, level: int) -> Segment:
        if self.screen.depth > 16:
            return self.screen.swatch(self.scale, level, 1)
        return Segment("▁▂▃▄▅▆▇█"[level // 32])
