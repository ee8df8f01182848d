"""A matrix as a labelled grid of cells, sized by how many there are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product

import numpy as np

from sdpa_cli.render.colours import Colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.paint import minus_signs
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene
from sdpa_cli.types import Array, Ints

NUMBERED = 32
"""Up to this many rows and columns, the cells carry their numbers."""

_CELL_SIZES = {6: 40, 12: 30, 20: 24, NUMBERED: 20, 64: 13, 128: 9, 256: 7, 530: 5.5}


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
        if len(runs) >= 8:  # so many gaps would break the picture up
            return [slice(0, len(places))]
        return [slice(run[0], run[-1] + 1) for run in runs]

    def edges(self, cell: float) -> list[float]:
        """Where each row or column starts."""
        gap = max(round(cell * 0.3) / 2, 2)
        runs = enumerate(self.runs())
        return [i * cell + n * gap for n, run in runs for i in range(run.start, run.stop)]


def cell_size(count: int) -> float:
    """Large while there are numbers to hold, then just large enough for a label, up to a limit."""
    for most, size in _CELL_SIZES.items():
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
    signed: bool = False,
    negative: Array | None = None,
) -> tuple[Scene, float]:
    """The scene, and how far down its cells start. `BLANK` cells are hatched, as masked.

    `negative` is as for `minus_signs`.
    """
    body = _cells(colours, rows, columns, palette, cell, numbers)
    xs, ys, inner = columns.edges(cell), rows.edges(cell), cell - _gap(cell)
    if negative is not None and not numbers:
        body.add(*minus_signs(negative, colours, xs, ys, inner))
    outline = palette.ink if signed else palette.accent  # which would pass for negative there
    for row, column in outlined:
        body.add(Box(xs[column], ys[row], inner, inner, outline, "outline"))

    size = min(max(cell * 0.62, min(cell * 0.82, 7), 4.5), 10)
    every = math.ceil(1.2 * size / cell)  # past 530 words, only some can have a label
    angle = _angle(columns.labels[::every], size, cell)
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    lift, align = 4 + 0.55 * size * cos, 0 if angle else 0.5
    beside = [
        Label(-5, ys[i] + inner / 2, rows.labels[i], size, rows.colours[i], 1)
        for i in range(0, len(ys), every)
    ]
    above = [
        Label(xs[j] + inner / 2, -lift, columns.labels[j], size, columns.colours[j], align, angle)
        for j in range(0, len(xs), every)
    ]
    body.add(*beside, *above)
    left = max(label.length for label in beside) + 6
    top = max(label.length for label in above) * sin + (size + 5 if angle < 90 else 5)
    right = max(label.x + label.length * (1 - align) * cos + size / 2 for label in above)

    large = 8.5 * min(max(max(body.width, body.height) / 700, 1), 5)
    if columns.name:
        top += 2 * large
        half = fonts.width(columns.name, large) / 2
        middle, right = max(body.width / 2, half), max(right, 2 * half)
        body.add(Label(middle, large / 2 - top, columns.name, large, palette.muted, 0.5))
    if rows.name:
        left += 2 * large
        middle = body.height - max(body.height, fonts.width(rows.name, large)) / 2
        body.add(Label(large / 2 - left, middle, rows.name, large, palette.muted, 0.5, 90))
    scene = Scene(left + right)
    scene.put(body, left, top)
    return scene, top


def _gap(cell: float) -> float:
    if cell >= 20:
        return 1
    return 0.5 if cell >= 9 else 0


def _angle(labels: Sequence[str], size: float, cell: float) -> float:
    """Column labels lie flat if they fit, slant if there is room between them, or else stand up."""
    widths = [fonts.width(label, size) for label in labels]
    room = 2 * cell - (3 if "".join(labels).isdigit() else 8)
    if max(widths) < 1.4 * cell and all(a + b <= room for a, b in pairwise(widths)):
        return 0
    return 45 if cell >= 1.75 * size else 90


def _cells(
    colours: Ints,
    rows: Side,
    columns: Side,
    palette: Palette,
    cell: float,
    numbers: Sequence[Sequence[str]],
) -> Scene:
    xs, ys, gap = columns.edges(cell), rows.edges(cell), _gap(cell)
    longest = max((len(number) for row in numbers for number in row), default=3)
    digits = min(max(round(2 * (cell - 5) / (0.6 * longest)) / 2, 1), 9.5, cell * 0.375)
    scene = Scene(xs[-1] + cell, ys[-1] + cell)
    for down, across in product(rows.runs(), columns.runs()):
        x, y, block = xs[across.start], ys[down.start], colours[down, across]
        if (masked := block == BLANK).any():
            height, width = (count * cell - gap for count in block.shape)
            scene.add(Box(x, y, width, height, palette.faint, "hatched"))
            if gap:  # so that no hatching shows between the painted cells
                scene.add(Cells(x, y, cell, cell, np.where(masked, BLANK, palette.paper)))
        texts = [row[across] for row in numbers[down]]
        scene.add(Cells(x, y, cell, cell, block, gap, texts, digits))
    return scene
