"""A matrix as a labelled grid of cells, sized by how many there are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from sdpa_cli.records import Ints
from sdpa_cli.render.colours import Colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene

NUMBERED = 32
"""Up to this many rows and columns, the cells carry their numbers."""


@dataclass(frozen=True)
class Side:
    """The labels along one edge. Neighbours in different groups get a gap between them."""

    labels: Sequence[str]
    colours: Sequence[Colour]
    name: str = ""
    groups: Sequence[object] = field(default_factory=list)

    def runs(self) -> list[slice]:
        places = range(len(self.labels))
        runs = [list(run) for _, run in groupby(places, lambda i: self.groups and self.groups[i])]
        return (
            [slice(run[0], run[-1] + 1) for run in runs]
            if len(runs) < 8
            else [slice(0, len(places))]
        )

    def edges(self, cell: float) -> list[float]:
        """Where each row or column starts."""
        gap = max(round(cell * 0.3) / 2, 2)
        runs = enumerate(self.runs())
        return [i * cell + n * gap for n, run in runs for i in range(run.start, run.stop)]


def cell_size(count: int) -> float:
    """Large while there are numbers to hold, then just large enough for a label, up to a limit."""
    for most, size in (
        (6, 40),
        (12, 30),
        (20, 24),
        (NUMBERED, 20),
        (64, 13),
        (128, 9),
        (256, 7),
        (530, 5.5),
    ):
        if count <= most:
            return size
    return max(math.floor(6000 / count) / 2, 0.5)


def grid(
    colours: Ints,
    rows: Side,
    columns: Side,
    palette: Palette,
    cell: float,
    numbers: Sequence[Sequence[str]] = (),
    outlined: Sequence[tuple[int, int]] = (),
) -> tuple[Scene, float]:
    """The scene, and how far down its cells start. `BLANK` cells are hatched, as masked."""
    size = min(max(cell * 0.62, min(cell * 0.82, 7), 4.5), 10)
    every = math.ceil(1.2 * size / cell)  # past 530 words, only some can have a label
    row_widths = [fonts.width(label, size) for label in rows.labels[::every]]
    widths = [fonts.width(label, size) for label in columns.labels[::every]]
    xs, ys = columns.edges(cell), rows.edges(cell)
    right, bottom = xs[-1] + cell, ys[-1] + cell

    # Column labels lie flat if they fit, slant if there is room between them, or else stand up.
    crowded = any(
        a + b > 2 * cell - (3 if "".join(columns.labels).isdigit() else 8)
        for a, b in zip(widths, [*widths[1:], 0], strict=True)
    )
    angle = 0 if not crowded and max(widths) < 1.4 * cell else 45 if cell >= 1.75 * size else 90
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    name_size = 8.5 * min(max(max(right, bottom) / 700, 1), 5)
    left = max(row_widths) + 6 + (2 * name_size if rows.name else 0)
    top = (
        max(widths) * sin + (size + 5 if angle < 90 else 5) + (2 * name_size if columns.name else 0)
    )
    scene = Scene(left + right, top + bottom)

    gap = 1 if cell >= 20 else 0.5 if cell >= 9 else 0
    longest = max((len(number) for row in numbers for number in row), default=3)
    digits = min(max(round(2 * (cell - 5) / (0.6 * longest)) / 2, 1), 9.5, cell * 0.375)
    for down in rows.runs():
        for across in columns.runs():
            x, y, block = left + xs[across.start], top + ys[down.start], colours[down, across]
            if (block == BLANK).any():
                height, width = (n * cell - gap for n in block.shape)
                scene.add(Box(x, y, width, height, palette.faint, "hatched"))
                if gap:  # so that no hatching shows between the painted cells
                    scene.add(
                        Cells(x, y, cell, cell, np.where(block == BLANK, BLANK, palette.paper))
                    )
            texts = [row[across] for row in numbers[down]]
            scene.add(Cells(x, y, cell, cell, block, gap, texts, digits))
    for row, column in outlined:
        scene.add(
            Box(left + xs[column], top + ys[row], cell - gap, cell - gap, palette.accent, "outline")
        )

    middle = (cell - gap) / 2
    for y, text, colour in list(zip(ys, rows.labels, rows.colours, strict=True))[::every]:
        scene.add(Label(left - 5, top + y + middle, text, size, colour, 1))
    for x, text, colour in list(zip(xs, columns.labels, columns.colours, strict=True))[::every]:
        lift = 4 + 0.55 * size * cos
        label = Label(left + x + middle, top - lift, text, size, colour, 0 if angle else 0.5, angle)
        scene.add(label)
        scene.width = max(scene.width, label.x + label.length * (1 - label.align) * cos + size / 2)
    if rows.name:
        half = fonts.width(rows.name, name_size) / 2
        scene.add(
            Label(
                name_size / 2,
                top + bottom - max(bottom / 2, min(half, (top + bottom) / 2)),
                rows.name,
                name_size,
                palette.muted,
                0.5,
                90,
            )
        )
    if columns.name:
        half = fonts.width(columns.name, name_size) / 2
        scene.add(
            Label(
                left + max(right / 2, half),
                name_size / 2,
                columns.name,
                name_size,
                palette.muted,
                0.5,
            )
        )
        scene.width = max(scene.width, left + 2 * half)
    return scene, top
