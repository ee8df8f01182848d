"""A layer's heads abreast, and under them their outputs flowing together and through W_O."""

import math

import numpy as np

from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Colour, blended, ink_on, scale_for
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Curve, Label, Scene
from sdpa_cli.types import Ints
from sdpa_cli.types import blocks as b

ABREAST = 16  # heads, at most
GAP = 9  # between two heads
HUES = (0x2A9D8F, 0x8E5BB5, 0xC99700, 0xC2497A, 0x5C8F2E, 0x64748B)
"""They tell a head from its neighbours, and none is the orange or the blue of the numbers."""


def draw_confluence(block: b.HeadConcat, render_options: RenderOptions) -> Scene:
    return _Drawing(block, render_options).scene


class _Drawing:
    def __init__(self, block: b.HeadConcat, render_options: RenderOptions) -> None:
        self.block, self.render_options, self.palette = (
            block,
            render_options,
            frame.palette_of(render_options),
        )
        self.rows, self.keys = block.joined.rows, block.weights[0].columns or []
        self.heads = len(block.weights)
        self.across = math.ceil(self.heads / math.ceil(self.heads / ABREAST))
        self.side = float(np.clip(780 / self.across, 6.5 * len(self.keys), 130))  # a head's width
        self.side = max(self.side, 60)
        self.cell = min(self.side / len(self.keys), 16)  # the height of a row
        self.size = min(0.85 * self.cell, 10.5)  # of the tokens' labels
        self.tall = self.cell * len(self.rows)
        self.left = 40 + max(fonts.width(row, self.size) for row in self.rows)
        self.width = max(self.across * (self.side + GAP) - GAP, 640)
        self.heading = 25 + max(fonts.width(key, self.size) for key in self.keys)
        self.scene = Scene(self.left + self.width)

        outputs = np.split(self._colours(block.joined), self.heads, axis=1)
        bottom = 0.0
        for first in range(0, self.heads, self.across):
            some = range(first, min(first + self.across, self.heads))
            bottom = self._abreast(some, outputs, bottom + 20 if first else 0)
        self._product(bottom)
        scale = scale_for(block.weights[0].extent, render_options, self.palette.theme)
        bar = frame.colour_bar(scale, max(self.tall, 50), self.palette, "weight")
        self.scene.put(bar, self._x(self.across - 1) + self.side + 12, self.heading)

    def _colours(self, matrix: b.Matrix) -> Ints:
        colours = scale_for(matrix.extent, self.render_options, self.palette.theme).colours(
            matrix.numbers
        )
        return colours if matrix.masked is None else np.where(matrix.masked, BLANK, colours)

    def _x(self, head: int) -> float:
        return self.left + head % self.across * (self.side + GAP)

    def _abreast(self, heads: range, outputs: list[Ints], y: float) -> float:
        """Each head's name, keys, weights and output, downwards. Returns where they end."""
        add, palette, step = self.scene.add, self.palette, self.side / len(self.keys)
        weights_at = y + self.heading
        outputs_at = weights_at + self.tall + 24
        for head in heads:
            x, matrix = self._x(head), self.block.weights[head]
            self._band(head, f"head {head}", Box(x, y, self.side, 16, 0), 10)
            for place, key in enumerate(self.keys):
                middle = x + (place + 0.5) * step
                add(Label(middle, weights_at - 4, key, self.size, palette.muted, 0, 90))
            if matrix.masked is not None:
                add(Box(x, weights_at, self.side, self.tall, palette.faint, "hatched"))
            self._cells(self._colours(matrix), x, weights_at, self.side)
            self._sign("↓ × V", x + self.side / 2, outputs_at - 12, 10)
            self._cells(outputs[head], x, outputs_at, self.side)
        size = 12 if self.tall > 40 else 8
        for name, top in (("Weights", weights_at), ("Outputs", outputs_at)):
            self._tokens(top)
            add(Label(8, top + self.tall / 2, name, size, palette.ink, 0.5, 90, bold=True))
        return outputs_at + self.tall

    def _product(self, above: float) -> None:
        """Joined × W_O + b = Output"""
        block, square = self.block, max(9.0 * min(self.heads, ABREAST), 90)
        between = 78 if block.has_bias else 44
        wide = (self.width - square - 40 - between) / 2
        middle = above + 84 + max(self.tall, square - 40) / 2
        top, part, band = middle - self.tall / 2, wide / self.heads, square / self.heads
        w_at = self.left + wide + 40
        output_at = w_at + square + between
        for head in range(self.heads):
            x, y = self.left + head * part, middle - square / 2 + head * band
            if self.heads <= ABREAST:
                self._stream(head, above + 2, x + part / 2, top - 15)
            self._band(head, str(head), Box(x, top - 14, part - 0.5, 12, 0), min(0.6 * part, 8.5))
            self._band(
                head, f"head {head}", Box(w_at, y, square, band - 0.5, 0), min(0.8 * band, 9)
            )
        self._tokens(top)
        self._cells(self._colours(block.joined), self.left, top, wide)
        self._sign("×", w_at - 20, middle, 22)
        self._sign("+ b =" if block.has_bias else "=", output_at - between / 2, middle, 20)
        self._cells(self._colours(block.output), output_at, top, wide)

        inner, outer = block.joined.numbers.shape[1], block.output.numbers.shape[1]
        bottom = middle + max(self.tall, square) / 2
        each = f"{block.tokens} × {inner}: {self.heads} × {inner // self.heads} numbers in a row"
        self._caption("Joined", each, self.left + wide / 2, bottom)
        self._caption("W_O", f"{inner} × {outer}", w_at + square / 2, bottom)
        self._caption("Attention output", f"{block.tokens} × {outer}", output_at + wide / 2, bottom)
        self.scene.height = bottom + 40

    def _stream(self, head: int, top: float, x: float, bottom: float) -> None:
        """From a head's output to its place among the joined ones."""
        start = self._x(head) + self.side / 2
        over, down = x - start, bottom - top
        points = np.array([(0, 0), (0, 0.5 * down), (over, 0.4 * down), (over, down)])
        self.scene.add(Curve(start, top, points, 1.6, self._hue(head), 0.8))

    def _hue(self, head: int) -> Colour:
        return HUES[head % len(HUES)]

    def _band(self, head: int, name: str, box: Box, size: float) -> None:
        colour = blended(self._hue(head), self.palette.paper, 0.5)
        self.scene.add(box._replace(colour=colour))
        if size >= 5:
            x, y = box.x + box.width / 2, box.y + box.height / 2
            self.scene.add(Label(x, y, name, size, ink_on(colour), 0.5))

    def _cells(self, colours: Ints, x: float, y: float, width: float) -> None:
        example = y + self.block.outlined * self.cell
        self.scene.add(
            Cells(x, y, width / colours.shape[1], self.cell, colours),
            Box(x - 0.5, example, width + 1, self.cell, self.palette.ink, "outline"),
        )

    def _tokens(self, top: float) -> None:
        for place, row in enumerate(self.rows):
            y, is_example = top + (place + 0.5) * self.cell, place == self.block.outlined
            self.scene.add(
                Label(self.left - 6, y, row, self.size, self.palette.ink, 1, 0, is_example)
            )

    def _sign(self, sign: str, x: float, y: float, size: float) -> None:
        self.scene.add(Label(x, y, sign, size, self.palette.accent, 0.5, bold=True))

    def _caption(self, name: str, facts: str, x: float, y: float) -> None:
        self.scene.add(
            Label(x, y + 15, name, 13, self.palette.ink, 0.5, bold=True),
            Label(x, y + 31, facts, 10, self.palette.muted, 0.5),
        )
