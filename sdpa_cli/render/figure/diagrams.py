"""The diagrams of `explain` and `compute`: the chain from Q and K to the output, and W_O."""

import math

import numpy as np

from sdpa_cli.formatting import format_number
from sdpa_cli.render.colours import Colour, blend, text_colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.layout import GridAxis, Palette, Panel, cell_size, colour_bar, grid
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Curve, Label, Scene
from sdpa_cli.types import Ints
from sdpa_cli.types import blocks as b

MAX_NUMBERED = 14
"""Up to this many tokens, a matrix's cells show their numbers."""

MAX_HEADS_ACROSS = 16
HEAD_GAP = 9
# These tell neighbouring heads apart, and avoid the orange and blue of the numbers.
HEAD_COLOURS = (0x2A9D8F, 0x8E5BB5, 0xC99700, 0xC2497A, 0x5C8F2E, 0x64748B)


def draw_matrix(matrix: b.Matrix, palette: Palette) -> Scene:
    tokens = max(len(matrix.rows), len(matrix.columns or ()))
    return _matrix_panel(matrix, tokens, palette).scene


def draw_chain(chain: b.MatrixChain, palette: Palette) -> Scene:
    """The steps and then the bar chart, in two rows."""
    tokens = max(len(step.matrix.rows) for step in chain.steps)
    panels = [(step.operator, _step_panel(step, tokens, palette)) for step in chain.steps]
    if chain.comparison:
        panels.append(("", _paired_bars(chain.comparison, max(_cell_side(tokens), 20), palette)))
    height = len(chain.steps[0].matrix.rows) * _cell_side(tokens)
    scene = _panel_row(panels[: chain.first_row], height, palette)
    if lower := panels[chain.first_row :]:
        scene.below(_panel_row(lower, height, palette), 12)
    return scene


def _cell_side(tokens: int) -> float:
    if tokens <= MAX_NUMBERED:
        return 30 if tokens <= 8 else 25
    return min(cell_size(tokens), 11)


def _matrix_colours(matrix: b.Matrix, palette: Palette) -> Ints:
    colours = palette.scale(matrix.extent).colours(matrix.numbers)
    return colours if matrix.masked is None else np.where(matrix.masked, BLANK, colours)


def _has_strips(matrix: b.Matrix) -> bool:
    """Whether its rows are long vectors, which are drawn as strips of narrow cells."""
    return matrix.columns is None and matrix.numbers.shape[1] > 6


def _matrix_panel(matrix: b.Matrix, tokens: int, palette: Palette) -> Panel:
    """A matrix with its labels. The number of `tokens` sets the size of the cells."""
    colours, cell = _matrix_colours(matrix, palette), _cell_side(tokens)
    rows, columns = colours.shape
    down = GridAxis(matrix.rows)
    if not _has_strips(matrix):
        texts = _number_texts(matrix) if tokens <= MAX_NUMBERED else []
        across = GridAxis(matrix.columns or [""] * columns)
        return grid(
            colours, down, across, palette, cell, texts, matrix.outlined, True, None, matrix.exact
        )

    empty = np.full((rows, 1), palette.background)  # a grid only for its row labels
    scene, left, top, _ = grid(empty, down, GridAxis([""]), palette, cell)
    width, height = max(120, columns / 2), cell - 1 if cell >= 9 else cell
    for row in range(rows):
        scene.add(Cells(left, top + row * cell, width / columns, height, colours[row : row + 1]))
    scene.width = max(scene.width, left + width)
    return Panel(scene, left, top, width)


def _transposed_panel(matrix: b.Matrix, tokens: int, palette: Palette) -> Panel:
    """A matrix of row vectors, drawn with each vector as a column under its label."""
    size, cell = matrix.numbers.shape[1], _cell_side(tokens)
    if not _has_strips(matrix):
        transposed = matrix._replace(
            numbers=matrix.numbers.T, rows=[""] * size, columns=matrix.rows
        )
        return _matrix_panel(transposed, tokens, palette)
    colours = _matrix_colours(matrix, palette)
    empty = np.full((1, len(colours)), palette.background)  # a grid only for its column labels
    panel = grid(empty, GridAxis([""]), GridAxis(matrix.rows), palette, cell)
    width, height = cell - 1 if cell >= 9 else cell, max(120, size / 2)
    for column, strip in enumerate(colours):
        x = panel.left + column * cell
        panel.scene.add(Cells(x, panel.top, width, height / size, strip[:, None]))
    panel.scene.height = panel.top + height
    return panel


def _number_texts(matrix: b.Matrix) -> list[list[str]]:
    """Each number in about three digits, unless the matrix asks for all."""
    numbers = matrix.numbers
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    most = matrix.decimals if matrix.exact else 3 - len(str(int(min(largest, 100))))
    decimals = b.decimals_needed(numbers, most)

    def text(number: float) -> str:
        return f"{number:.2g}" if abs(number) >= 1e7 else format_number(number, decimals)

    return [[text(number).replace("-", "−") for number in row] for row in numbers.tolist()]


def _step_panel(step: b.ChainStep, tokens: int, palette: Palette) -> Panel:
    """A matrix with its name and shape under it."""
    matrix, cell = step.matrix, _cell_side(tokens)
    panel = (_transposed_panel if step.transposed else _matrix_panel)(matrix, tokens, palette)
    scene, left, top, width = panel
    if step.outlined is not None:
        y = top + step.outlined * cell
        scene.add(Box(left - 1, y - 1, width + 2, cell + 1, palette.text, "outline"))

    details = " × ".join(map(str, (matrix.numbers.T if step.transposed else matrix.numbers).shape))
    if _has_strips(matrix) or tokens > MAX_NUMBERED:
        scale = palette.scale(matrix.extent)
        details += f", colours {scale.bottom:.2g} to {scale.top:.2g}"
    bottom, middle = scene.height, left + width / 2
    scene.add(
        Label(middle, bottom + 13, step.name, 12, palette.text, 0.5, bold=True),
        Label(middle, bottom + 27, details, 8.5, palette.muted, 0.5),
    )
    widest = max(width, fonts.width(step.name, 12, True), fonts.width(details, 8.5))
    scene.width, scene.height = max(scene.width, middle + widest / 2), bottom + 34
    return panel


def _paired_bars(chart: b.PairedBars, row_height: float, palette: Palette) -> Panel:
    left = 24 + max(fonts.width(label, 10) for label in chart.labels)
    scene, bottom = Scene(left + 135), len(chart.labels) * row_height
    colours = palette.primary, palette.faint
    for row, label in enumerate(chart.labels):
        scene.add(Label(left - 5, (row + 0.5) * row_height, label, 10, palette.text, 1))
        for series, shares in enumerate(chart.shares):
            y, length = (row + 0.12 + 0.38 * series) * row_height, 105 * shares[row]
            number = f"{shares[row]:.2f}"
            scene.add(Box(left, y, length, 0.36 * row_height, colours[series]))
            scene.add(Label(left + length + 3, y + 0.19 * row_height, number, 7, palette.muted))
    scene.add(Label(left, bottom + 13, chart.title, 12, palette.text, bold=True))
    for series, name in enumerate(chart.names):
        y = bottom + 27 + 12 * series
        scene.add(Box(left, y - 3.5, 7, 7, colours[series]))
        scene.add(Label(left + 11, y, name, 8.5, palette.muted))
    scene.height = bottom + 46
    return Panel(scene, left, 0, 135)


def _panel_row(panels: list[tuple[str, Panel]], height: float, palette: Palette) -> Scene:
    """Panels side by side, each after its operator. `height` is that of the first one's cells."""
    row, top = Scene(), max(panel.top for _, panel in panels)
    middle = top + height / 2
    for operator, panel in panels:
        if len(operator) > 1:  # a word, such as softmax, goes over an arrow
            width = max(fonts.width(operator, 10, True), 20) + 14
            x = row.width + width / 2
            row.add(Label(x, middle - 13, operator, 10, palette.accent, 0.5, bold=True))
            row.add(Label(x, middle + 2, "→", 20, palette.accent, 0.5))
            row.width += width
        elif operator:
            row.add(Label(row.width + 14, middle, operator, 20, palette.accent, 0.5, bold=True))
            row.width += 28
        row.beside(panel.scene, 0 if operator or not row.width else 10, top - panel.top)
    return row


class HeadConcatDiagram:
    """A layer's heads side by side, and below them Concat(heads) × W_O + b."""

    def __init__(self, block: b.HeadConcat, palette: Palette) -> None:
        self.block, self.palette = block, palette
        self.rows, self.keys = block.joined.rows, block.weights[0].columns or []
        self.heads = len(block.weights)
        self.across = math.ceil(self.heads / math.ceil(self.heads / MAX_HEADS_ACROSS))
        self.head_width = max(float(np.clip(780 / self.across, 6.5 * len(self.keys), 130)), 60)
        self.row_height = min(self.head_width / len(self.keys), 16)
        self.matrix_height = self.row_height * len(self.rows)
        self.label_size = min(0.85 * self.row_height, 10.5)
        self.left = 40 + max(fonts.width(row, self.label_size) for row in self.rows)
        self.header_height = 25 + max(fonts.width(key, self.label_size) for key in self.keys)
        self.width = max(self.across * (self.head_width + HEAD_GAP) - HEAD_GAP, 640)
        self.scene = Scene(self.left + self.width)

    def draw(self) -> Scene:
        outputs = np.split(_matrix_colours(self.block.joined, self.palette), self.heads, axis=1)
        bottom = 0.0
        for first in range(0, self.heads, self.across):
            heads = range(first, min(first + self.across, self.heads))
            bottom = self._add_heads(heads, outputs, bottom + 20 if first else 0)
        self._add_projection(bottom)
        scale = self.palette.scale(self.block.weights[0].extent)
        bar = colour_bar(scale, max(self.matrix_height, 50), self.palette, "weight")
        right = self._head_x(self.across - 1) + self.head_width
        self.scene.put(bar, right + 12, self.header_height)
        return self.scene

    def _head_x(self, head: int) -> float:
        return self.left + head % self.across * (self.head_width + HEAD_GAP)

    def _add_heads(self, heads: range, outputs: list[Ints], y: float) -> float:
        """Add a row of heads, each with its weights above its output. Return the row's bottom."""
        add, palette = self.scene.add, self.palette
        width, height = self.head_width, self.matrix_height
        weights_y = y + self.header_height
        outputs_y = weights_y + height + 24
        for head in heads:
            x, weights = self._head_x(head), self.block.weights[head]
            self._add_tag(head, f"head {head}", (x, y, width, 16), 10)
            for column, key in enumerate(self.keys):
                middle = x + (column + 0.5) * (width / len(self.keys))
                add(Label(middle, weights_y - 4, key, self.label_size, palette.muted, 0, 90))
            if weights.masked is not None:
                add(Box(x, weights_y, width, height, palette.faint, "hatched"))
            self._add_cells(_matrix_colours(weights, palette), x, weights_y, width)
            self._add_operator("↓ × V", x + width / 2, outputs_y - 12, 10)
            self._add_cells(outputs[head], x, outputs_y, width)
        size = 12 if height > 40 else 8
        for name, top in (("Weights", weights_y), ("Outputs", outputs_y)):
            self._add_row_labels(top)
            add(Label(8, top + height / 2, name, size, palette.text, 0.5, 90, bold=True))
        return outputs_y + height

    def _add_projection(self, y: float) -> None:
        """Add Concat(heads) × W_O + b = output, below `y`. Each head has a band of W_O's rows."""
        block, left, palette = self.block, self.left, self.palette
        w_side = max(9.0 * min(self.heads, MAX_HEADS_ACROSS), 90)
        equals_width = 78 if block.has_bias else 44
        width = (self.width - w_side - 40 - equals_width) / 2  # of the input and of the output
        middle = y + 84 + max(self.matrix_height, w_side - 40) / 2
        top, part, band = middle - self.matrix_height / 2, width / self.heads, w_side / self.heads
        w_x = left + width + 40
        output_x = w_x + w_side + equals_width
        for head in range(self.heads):
            x, band_y = left + head * part, middle - w_side / 2 + head * band
            if self.heads <= MAX_HEADS_ACROSS:
                self._add_connector(head, y + 2, x + part / 2, top - 15)
            self._add_tag(head, str(head), (x, top - 14, part - 0.5, 12), min(0.6 * part, 8.5))
            band_box = w_x, band_y, w_side, band - 0.5
            self._add_tag(head, f"head {head}", band_box, min(0.8 * band, 9))
        self._add_row_labels(top)
        self._add_cells(_matrix_colours(block.joined, palette), left, top, width)
        self._add_operator("×", w_x - 20, middle, 22)
        equals = "+ b =" if block.has_bias else "="
        self._add_operator(equals, output_x - equals_width / 2, middle, 20)
        self._add_cells(_matrix_colours(block.output, palette), output_x, top, width)

        inner, outer = block.joined.numbers.shape[1], block.output.numbers.shape[1]
        shape = f"{block.tokens} × {inner}: {self.heads} × {inner // self.heads} numbers in a row"
        bottom = middle + max(self.matrix_height, w_side) / 2
        for name, details, x in (
            ("Joined", shape, left + width / 2),
            ("W_O", f"{inner} × {outer}", w_x + w_side / 2),
            ("Attention output", f"{block.tokens} × {outer}", output_x + width / 2),
        ):
            self.scene.add(Label(x, bottom + 15, name, 13, palette.text, 0.5, bold=True))
            self.scene.add(Label(x, bottom + 31, details, 10, palette.muted, 0.5))
        self.scene.height = bottom + 40

    def _add_connector(self, head: int, top: float, x: float, bottom: float) -> None:
        """Add a curve from a head's output down to its slice of the concatenation, at `x`."""
        start = self._head_x(head) + self.head_width / 2
        across, down = x - start, bottom - top
        points = np.array([(0, 0), (0, 0.5 * down), (across, 0.4 * down), (across, down)])
        self.scene.add(Curve(start, top, points, 1.6, _head_colour(head), 0.8))

    def _add_tag(
        self, head: int, name: str, box: tuple[float, float, float, float], size: float
    ) -> None:
        """Add a box (x, y, width, height) in the head's colour, named if `size` is legible."""
        x, y, width, height = box
        fill = blend(_head_colour(head), self.palette.background, 0.5)
        self.scene.add(Box(x, y, width, height, fill))
        if size >= 5:
            self.scene.add(Label(x + width / 2, y + height / 2, name, size, text_colour(fill), 0.5))

    def _add_cells(self, colours: Ints, x: float, y: float, width: float) -> None:
        outline_y = y + self.block.outlined * self.row_height
        self.scene.add(
            Cells(x, y, width / colours.shape[1], self.row_height, colours),
            Box(x - 0.5, outline_y, width + 1, self.row_height, self.palette.text, "outline"),
        )

    def _add_row_labels(self, top: float) -> None:
        for row, label in enumerate(self.rows):
            x, y = self.left - 6, top + (row + 0.5) * self.row_height
            bold = row == self.block.outlined
            self.scene.add(Label(x, y, label, self.label_size, self.palette.text, 1, bold=bold))

    def _add_operator(self, text: str, x: float, y: float, size: float) -> None:
        self.scene.add(Label(x, y, text, size, self.palette.accent, 0.5, bold=True))


def _head_colour(head: int) -> Colour:
    return HEAD_COLOURS[head % len(HEAD_COLOURS)]
