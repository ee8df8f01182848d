"""The `HeadGrid` and `Matrix` blocks in a terminal: numbers if they fit, and otherwise colours."""

import math

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli.formatting import format_number
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import extent_scale
from sdpa_cli.render.terminal.screen import BOLD, DIM, MASKED, Line, Screen, pad, pad_all, truncate
from sdpa_cli.render.terminal.tables import Heading, staggered_header
from sdpa_cli.types.blocks import HeadGrid, Matrix, decimals_needed

SHORT_VECTOR = 8
"""Vectors up to this long are always printed as numbers."""


def draw_head_grid(grid: HeadGrid, options: RenderOptions, screen: Screen) -> list[Line]:
    scale = extent_scale(grid.extent, options, screen.theme)
    texts = [[grid.extent.cell_text(score) for score in row] for row in grid.scores.tolist()]
    texts = [["·" if text == "0" else text for text in row] for row in texts]
    number_width = 1 + max(len(text) for row in texts for text in row)
    cell = min(max((screen.width - 3) // len(grid.heads), 1), number_width)
    step = {1: 4, 2: 2}.get(cell, 1)  # narrow cells have room for only some headings
    header = "".join(f"{head:>{cell}}".ljust(cell * step) for head in grid.heads[::step])

    lines = [[Segment("   " + header, DIM)]]
    if grid.columns:
        starts = range(4, screen.width, cell)
        labels = zip(starts, grid.columns, strict=False)
        lines = staggered_header(
            [
                Heading(x, cell - 1, truncate(text, min(screen.width - x, 12)), BOLD)
                for x, text in labels
            ]
        )
    for layer, row, levels in zip(grid.layers, texts, scale.levels(grid.scores), strict=True):
        line = [Segment(f"{layer:>2} ", DIM)]
        for text, level in zip(row, levels.tolist(), strict=True):
            if cell == number_width:
                line.append(Segment(text.rjust(cell), screen.fill(scale, level)))
            else:
                line.append(screen.swatch(scale, level, cell))
        lines.append(line)
    axes = f"  layers ↓ {'words' if grid.columns else 'heads'} →"
    if not any(grid.ends):
        return [*lines, [Segment("   "), *screen.colour_bar(scale, 8), Segment(axes, DIM)]]
    return [[Segment(f" {axes}", DIM)], *lines, [], *screen.labelled_colour_bar(scale, grid.ends)]


class MatrixPrinter:
    def __init__(self, matrix: Matrix, options: RenderOptions, screen: Screen) -> None:
        self.matrix, self.screen = matrix, screen
        self.scale = extent_scale(matrix.extent, options, screen.theme)
        self.levels = self.scale.levels(matrix.numbers)
        self.decimals = decimals_needed(matrix.numbers, matrix.decimals)
        self.columns = matrix.numbers.shape[1]
        self.labels = pad_all([f"{truncate(label, 20)} " for label in matrix.rows], ">")
        self.left = cell_len(self.labels[0])
        self.room = screen.width - self.left

        # A cell holds any of the numbers, and grows to fit its heading while a row still fits.
        finite = matrix.numbers[np.isfinite(matrix.numbers)]
        extremes = (finite.min(initial=0), finite.max(initial=0), -np.inf)
        narrowest = max(len(format_number(number, self.decimals)) for number in extremes) + 1
        preferred = max(narrowest + 1, min(max(map(cell_len, matrix.columns or [""])) + 1, 8))
        self.cell = max(narrowest, min(preferred, self.room // self.columns))

    def draw(self) -> list[Line]:
        """Numbers, wrapped into parts of about equal width, or strips if that takes too many."""
        parts = math.ceil(self.columns / max(self.room // self.cell, 1))
        if parts > self.matrix.max_parts and self.columns > SHORT_VECTOR:
            return self._strips()
        across = math.ceil(self.columns / parts)
        lines: list[Line] = []
        for start in range(0, self.columns, across):
            part = range(start, min(start + across, self.columns))
            if start:
                lines.append([])
            if self.matrix.columns:
                lines += self._header([truncate(self.matrix.columns[j], 14) for j in part])
            for row, label in enumerate(self.labels):
                lines.append([Segment(label, BOLD), *(self._number(row, j) for j in part)])
        return lines

    def _number(self, row: int, column: int) -> Segment:
        number = float(self.matrix.numbers[row, column])
        margin = " " if self.cell > self.decimals + 4 else ""
        text = pad(format_number(number, self.decimals) + margin, self.cell, ">")
        if number == -np.inf:
            return Segment(text, DIM)
        return Segment(text, self.screen.fill(self.scale, int(self.levels[row, column])))

    def _header(self, labels: list[str]) -> list[Line]:
        headings = []
        for index, label in enumerate(labels):
            start = self.left + index * self.cell + 1
            text = truncate(label, self.screen.width - start)
            headings.append(Heading(start, self.cell - 1, text, BOLD))
        return staggered_header(headings)

    def _strips(self) -> list[Line]:
        """Each row's first three numbers, if there is room, and then a character for each one."""
        printed = 3 if self.room > 3 * self.cell + 20 else 0
        count = min(self.columns, self.room - printed * self.cell - 3)
        lines = []
        for row, label in enumerate(self.labels):
            first = [Segment(self._number(row, column).text) for column in range(printed)]
            numbers, levels = self.matrix.numbers[row, :count], self.levels[row, :count].tolist()
            strip = [
                Segment(MASKED, DIM) if number == -np.inf else self._strip_cell(level)
                for number, level in zip(numbers, levels, strict=True)
            ]
            lines.append(
                [Segment(label, BOLD), *first, Segment(" … " if first else "", DIM), *strip]
            )
        which = f"{count} of {self.columns}" if count < self.columns else f"all {count}"
        legend = [
            Segment(" " * self.left),
            Segment(f"shades show {which} numbers, from {self.scale.bottom:.2g} ", DIM),
            *(self._strip_cell(level) for level in range(0, 256, 31)),
            Segment(f" {self.scale.top:.2g}", DIM),
        ]
        return [*lines, legend]

    def _strip_cell(self, level: int) -> Segment:
        if self.screen.depth > 16:
            return self.screen.swatch(self.scale, level, 1)
        return Segment("▁▂▃▄▅▆▇█"[level // 32])
