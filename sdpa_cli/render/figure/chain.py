"""Matrices of any numbers, and the chain of them that leads from Q and K to the output."""

from typing import NamedTuple

import numpy as np

from sdpa_cli.formatting import written
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import scale_for
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.grid import Side, cell_size, grid
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b
from sdpa_cli.types.blocks import places_for

NUMBERED = 14
"""Up to this many tokens, the cells carry their numbers."""


class _Panel(NamedTuple):
    scene: Scene
    left: float  # of its cells
    top: float
    width: float


def draw_matrix(matrix: b.Matrix, render_options: RenderOptions) -> Scene:
    return _cells(matrix, max(len(matrix.rows), len(matrix.columns or ())), render_options).scene


def draw_chain(chain: b.Chain, render_options: RenderOptions) -> Scene:
    """In two rows."""
    palette = frame.palette_of(render_options)
    count = max(len(stage.matrix.rows) for stage in chain.steps)
    panels = [(stage.operator, _stage(stage, count, render_options)) for stage in chain.steps]
    panels.append(("", _contrast(chain.comparison, max(_cell(count), 20), palette)))
    height = len(chain.steps[0].matrix.rows) * _cell(count)
    split = max(len(panels) - 4, len(panels) // 2)
    body = _row(panels[:split], height, palette)
    body.below(_row(panels[split:], height, palette), 20)
    return body


def _cell(count: int) -> float:
    if count <= 8:
        return 30
    return 25 if count <= NUMBERED else min(cell_size(count), 11)


def _is_strips(matrix: b.Matrix) -> bool:
    return matrix.columns is None and matrix.numbers.shape[1] > 6


def _cells(matrix: b.Matrix, count: int, render_options: RenderOptions) -> _Panel:
    """`count` is the number of tokens, which sets the size of a cell."""
    palette, cell, (height, size) = (
        frame.palette_of(render_options),
        _cell(count),
        matrix.numbers.shape,
    )
    colours = scale_for(matrix.extent, render_options, palette.theme).colours(matrix.numbers)
    if matrix.masked is not None:
        colours[matrix.masked] = BLANK
    rows = Side(matrix.rows, [palette.ink] * height)
    if not _is_strips(matrix):
        columns = Side(matrix.columns or [""] * size, [palette.ink] * size)
        texts = _texts(matrix.numbers) if count <= NUMBERED else []
        scene, top = grid(colours, rows, columns, palette, cell, texts)
        return _Panel(scene, scene.shapes[0].x, top, size * cell - 1)

    # An empty grid for the labels, and narrow cells beside them.
    empty = np.full((height, 1), palette.paper)
    scene, top = grid(empty, rows, Side([""], [palette.ink]), palette, cell)
    left, width, thickness = scene.shapes[0].x, max(120, size / 2), cell - 1 if cell >= 9 else cell
    for row in range(height):
        scene.add(Cells(left, top + row * cell, width / size, thickness, colours[row : row + 1]))
    scene.width = max(scene.width, left + width)
    return _Panel(scene, left, top, width)


def _texts(numbers: Array) -> list[list[str]]:
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    whole_digits = len(str(int(min(largest, 100))))
    places = places_for(numbers, 3 - whole_digits)

    def text(number: float) -> str:
        return f"{number:.2g}" if abs(number) >= 1e7 else written(number, places)

    return [[text(number).replace("-", "−") for number in row] for row in numbers.tolist()]


def _stage(stage: b.Stage, count: int, render_options: RenderOptions) -> _Panel:
    """A matrix, with its name and size under it."""
    palette, matrix, cell = frame.palette_of(render_options), stage.matrix, _cell(count)
    panel = _cells(matrix, count, render_options)
    scene, left, top, width = panel
    if stage.outlined is not None:
        y = top + stage.outlined * cell
        scene.add(Box(left - 1, y - 1, width + 2, cell + 1, palette.ink, "outline"))

    facts = " × ".join(map(str, matrix.numbers.shape))
    if _is_strips(matrix) or count > NUMBERED:
        scale = scale_for(matrix.extent, render_options, palette.theme)
        facts += f", colours {scale.bottom:.2g} to {scale.top:.2g}"
    bottom, middle = scene.height, left + width / 2
    scene.add(
        Label(middle, bottom + 13, stage.name, 12, palette.ink, 0.5, bold=True),
        Label(middle, bottom + 27, facts, 8.5, palette.muted, 0.5),
    )
    reach = max(width, fonts.width(stage.name, 12, True), fonts.width(facts, 8.5))
    scene.width, scene.height = max(scene.width, middle + reach / 2), bottom + 34
    return panel


def _contrast(contrast: b.Contrast, cell: float, palette: Palette) -> _Panel:
    """Pairs of bars."""
    left = 24 + max(fonts.width(label, 10) for label in contrast.labels)
    scene, bottom = Scene(left + 135), len(contrast.labels) * cell
    colours = palette.strong, palette.faint
    for place, label in enumerate(contrast.labels):
        scene.add(Label(left - 5, (place + 0.5) * cell, label, 10, palette.ink, 1))
        for side, shares in enumerate(contrast.shares):
            y, length = (place + 0.12 + 0.38 * side) * cell, 105 * shares[place]
            scene.add(
                Box(left, y, length, 0.36 * cell, colours[side]),
                Label(left + length + 3, y + 0.19 * cell, f"{shares[place]:.2f}", 7, palette.muted),
            )
    scene.add(Label(left, bottom + 13, contrast.title, 12, palette.ink, bold=True))
    for side, name in enumerate(contrast.names):
        y = bottom + 27 + 12 * side
        scene.add(Box(left, y - 3.5, 7, 7, colours[side]))
        scene.add(Label(left + 11, y, name, 8.5, palette.muted))
    scene.height = bottom + 46
    return _Panel(scene, left, 0, 135)


def _row(panels: list[tuple[str, _Panel]], height: float, palette: Palette) -> Scene:
    """Panels side by side with their first rows level, and a sign between each two."""
    row, level = Scene(), max(panel.top for _, panel in panels)
    middle = level + height / 2
    for sign, panel in panels:
        if len(sign) > 1:  # a word, over an arrow
            width = max(fonts.width(sign, 10, True), 20) + 14
            x = row.width + width / 2
            row.add(Label(x, middle - 13, sign, 10, palette.accent, 0.5, bold=True))
            row.add(Label(x, middle + 2, "→", 20, palette.accent, 0.5))
            row.width += width
        elif sign:
            row.add(Label(row.width + 14, middle, sign, 20, palette.accent, 0.5, bold=True))
            row.width += 28
        row.beside(panel.scene, 0, level - panel.top)
    return row
