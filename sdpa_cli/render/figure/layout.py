"""The parts that figures share: the palette, text, colour bars and labelled grids of cells."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np

from sdpa_cli.describe.maps import is_right_to_left
from sdpa_cli.options import RenderOptions, Theme
from sdpa_cli.render.colours import Colour, Scale, colour_map, extent_scale, text_colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene
from sdpa_cli.types import Array, Axis, Ints
from sdpa_cli.types.blocks import Extent

LEFT_TO_RIGHT_MARK = "\u200e"
MAX_MINUS_SIGNS = 50_000  # in one map

# For grids of up to so many rows or columns, the side of a cell in points. 20 fits a number.
_CELL_SIZES = {6: 40, 12: 30, 20: 24, 32: 20, 64: 13, 128: 9, 256: 7, 530: 5.5}


class Palette:
    """The colours of a figure, as set by --theme, --cmap and --vmax."""

    def __init__(self, options: RenderOptions) -> None:
        self.options = options
        self.theme: Theme = options.theme or "light"
        is_light = self.theme == "light"
        self.background = 0xFFFFFF if is_light else 0x121419
        self.text = 0x1B1F27 if is_light else 0xECEEF2
        self.muted = 0x626975 if is_light else 0x9DA4B0
        self.faint = 0xBFC4CC if is_light else 0x596070
        self.primary = 0x2468AB if is_light else 0x4FC1B5  # bars and lines
        self.accent = 0xD4590B if is_light else 0xFF9147  # the strongest link; generated words

    def scale(self, extent: Extent) -> Scale:
        return extent_scale(extent, self.options, self.theme)

    def label_colours(self, axis: Axis) -> list[Colour]:
        """A colour for each label, by the part of the input that it comes from."""
        by_part = {"special": self.muted, "pair": self.primary}
        by_part["generated"] = by_part["target"] = self.accent
        return [by_part.get(part, self.text) for part in axis.parts]

    def outline(self, signed: bool) -> Colour:
        """On a signed scale, the orange accent would look like a negative number."""
        return self.text if signed else self.accent


def paragraph(
    text: str, width: float, size: float, colour: Colour, bold: bool = False, max_lines: int = 99
) -> Scene:
    """Text wrapped to `width`, and cut with an ellipsis after `max_lines`."""
    lines, used, space = [""], 0.0, 0.38 * size
    for word in _split_words(text, width, size, bold):
        needed = fonts.width(word, size, bold) + space
        if used and used + needed > width + space:
            lines.append("")
            used = 0
        lines[-1] += f" {word}" if used else word
        used += needed
        if len(lines) > max_lines:
            last = lines[max_lines - 1]
            lines[max_lines - 1 :] = [(last.rpartition(" ")[0] or last[:-2]) + " …"]
            break
    # An English line that starts with a quoted Arabic word would be laid out from right to left.
    if not text.isascii() and sum(map(is_right_to_left, text)) < sum(map(str.isalpha, text)) / 2:
        lines = [LEFT_TO_RIGHT_MARK + line if is_right_to_left(line) else line for line in lines]
    scene = Scene(width, len(lines) * 1.35 * size)
    for index, line in enumerate(lines):
        scene.add(Label(0, (index + 0.5) * 1.35 * size, line, size, colour, bold=bold))
    return scene


def _split_words(text: str, width: float, size: float, bold: bool) -> Iterable[str]:
    """The words of `text`. One that is wider than `width` is halved until its pieces fit."""
    for word in text.split():
        if fonts.width(word, size, bold) <= width or len(word) == 1:
            yield word
        else:
            half = len(word) // 2
            yield from _split_words(f"{word[:half]} {word[half:]}", width, size, bold)


def titled(title: str, scene: Scene, palette: Palette, size: float = 10) -> Scene:
    """`scene` under a bold line of text, or unchanged if `title` is empty."""
    if not title:
        return scene
    whole = Scene(fonts.width(title, size, True), 1.9 * size)
    whole.add(Label(0, 0.7 * size, title, size, palette.text, bold=True))
    whole.below(scene)
    return whole


def text_zoom(scene: Scene) -> float:
    """How much to enlarge the text around a big scene, so that it is legible when zoomed out."""
    return float(np.clip(round(math.sqrt(scene.width * scene.height) / 700 * 2) / 2, 1, 5))


def colour_bar_name(measure: str, ends: tuple[str, str]) -> str:
    return f"{ends[0]} ← {measure} → {ends[1]}" if any(ends) else measure


def colour_bar(scale: Scale, height: float, palette: Palette, name: str, zoom: float = 1) -> Scene:
    """A vertical colour bar, with its ticks and its name on the right."""
    width, size = 9 * zoom, 8 * zoom
    colours = colour_map(scale.cmap)[::-4, None]
    bar = Scene(0, height, [Cells(0, 0, width, height / len(colours), colours)])
    for value in _ticks(scale, height / zoom):
        y = height * (1 - int(scale.levels(value)) / 255)
        text = scale.top_label if value == scale.top else f"{value:.3g}".replace("-", "−", 1)
        bar.add(
            Box(width, min(y, height - 0.5), 2.5 * zoom, 0.5 * zoom, palette.muted),
            Label(width + 5 * zoom, y, text, size, palette.muted),
        )
        bar.width = max(bar.width, width + 5 * zoom + fonts.width(text, size))
    if scale.sqrt:
        name += " (√ scale)"
    bar.height = max(height, fonts.width(name, size))
    bar.add(Label(bar.width + 9 * zoom, bar.height / 2, name, size, palette.muted, 0.5, 90))
    bar.width += 15 * zoom
    return bar


def _ticks(scale: Scale, height: float) -> list[float]:
    """Both ends of the scale, and the round numbers between them that there is room for."""
    span = scale.top - scale.bottom
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
    inner = np.arange(math.ceil(scale.bottom / step), scale.top / step) * step
    ticks = [scale.bottom]
    for value in [*([step / 4] if scale.sqrt else []), *inner.tolist()]:
        previous, level = scale.levels([ticks[-1], value]).tolist()
        if min(level - previous, 255 - level) / 255 * height > 12:
            ticks.append(value)
    return [*ticks, scale.top]


class GridAxis(NamedTuple):
    """The labels of a grid's rows or columns. A gap separates neighbours of different `groups`."""

    labels: Sequence[str]
    name: str = ""
    colours: Sequence[Colour] = ()  # of the labels; the palette's text colour by default
    groups: Sequence[object] = ()

    def runs(self) -> list[slice]:
        """The index ranges between the gaps."""
        indices = range(len(self.labels))
        runs = [list(run) for _, run in groupby(indices, lambda i: self.groups and self.groups[i])]
        if len(runs) >= 8:  # so many gaps would break up the grid
            return [slice(0, len(indices))]
        return [slice(run[0], run[-1] + 1) for run in runs]

    def edges(self, cell: float) -> list[float]:
        """Where each row or column starts."""
        gap = max(round(cell * 0.3) / 2, 2)
        runs = enumerate(self.runs())
        return [i * cell + n * gap for n, run in runs for i in range(run.start, run.stop)]


class Panel(NamedTuple):
    """A scene, and the area that its cells take, to line other things up with."""

    scene: Scene
    left: float
    top: float
    width: float


def cell_size(count: int) -> float:
    """The side of a cell in a grid of `count` rows: room for a number, or at least for a label."""
    for max_count, size in _CELL_SIZES.items():
        if count <= max_count:
            return size
    return max(math.floor(6000 / count) / 2, 0.5)


def grid(
    colours: Ints,
    rows: GridAxis,
    columns: GridAxis,
    palette: Palette,
    cell: float,
    numbers: Sequence[Sequence[str]] = (),
    outlined: Sequence[tuple[int, int]] = (),
    signed: bool = False,
    values: Array | None = None,
    large_numbers: bool = False,
) -> Panel:
    """A labelled grid of `colours` [rows, columns], in which `BLANK` cells are hatched as masked.

    If there are no `numbers`, negative `values` (on a scale of −1 to 1) get a minus sign.
    """
    xs, ys = columns.edges(cell), rows.edges(cell)
    gap = 1 if cell >= 20 else 0.5 if cell >= 9 else 0
    inner = cell - gap
    longest = max((len(number) for row in numbers for number in row), default=3)
    largest = 0.55 * cell if large_numbers else min(9.5, 0.375 * cell)
    number_size = min(max(round(2 * (cell - 5) / (0.6 * longest)) / 2, 1), largest)
    body = Scene(xs[-1] + cell, ys[-1] + cell)
    for down, across in product(rows.runs(), columns.runs()):
        x, y, block = xs[across.start], ys[down.start], colours[down, across]
        if (masked := block == BLANK).any():
            height, width = (count * cell - gap for count in block.shape)
            body.add(Box(x, y, width, height, palette.faint, "hatched"))
            if gap:  # hide the hatching in the gaps between painted cells
                body.add(Cells(x, y, cell, cell, np.where(masked, BLANK, palette.background)))
        texts = [row[across] for row in numbers[down]]
        body.add(Cells(x, y, cell, cell, block, gap, texts, number_size))
    if values is not None and not numbers:
        body.add(*minus_signs(values, colours, xs, ys, inner))
    for row, column in outlined:
        body.add(Box(xs[column], ys[row], inner, inner, palette.outline(signed), "outline"))
    return _label_grid(body, rows, columns, palette, cell, inner)


def _label_grid(
    body: Scene, rows: GridAxis, columns: GridAxis, palette: Palette, cell: float, inner: float
) -> Panel:
    """Add the labels and axis names around a grid's cells. `inner` is `cell` without its gap."""
    xs, ys = columns.edges(cell), rows.edges(cell)
    size = min(max(cell * 0.62, min(cell * 0.82, 7), 4.5), 10)
    step = math.ceil(1.2 * size / cell)  # beyond 530 words, only some get a label
    angle = _label_angle(columns.labels[::step], size, cell)
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    lift, align = 4 + 0.55 * size * cos, 0 if angle else 0.5
    row_colours = rows.colours or [palette.text] * len(ys)
    column_colours = columns.colours or [palette.text] * len(xs)
    beside = [
        Label(-5, ys[i] + inner / 2, rows.labels[i], size, row_colours[i], 1)
        for i in range(0, len(ys), step)
    ]
    above = [
        Label(xs[j] + inner / 2, -lift, columns.labels[j], size, column_colours[j], align, angle)
        for j in range(0, len(xs), step)
    ]
    for n, label in enumerate(above):
        if len(label.text) == 1 and not label.text.isalnum():  # turned, | would look like /
            above[n] = label._replace(y=-4 - 0.55 * size, align=0.5, angle=0)
    body.add(*beside, *above)
    left = max(label.length for label in beside) + 6
    top = max(label.length for label in above) * sin + (size + 5 if angle < 90 else 5)
    right = max(label.x + label.length * (1 - align) * cos + size / 2 for label in above)

    name_size = 8.5 * min(max(max(body.width, body.height) / 700, 1), 5)
    if columns.name:
        top += 2 * name_size
        half = fonts.width(columns.name, name_size) / 2
        middle, right = max(body.width / 2, half), max(right, 2 * half)
        body.add(Label(middle, name_size / 2 - top, columns.name, name_size, palette.muted, 0.5))
    if rows.name:
        left += 2 * name_size
        middle = body.height - max(body.height, fonts.width(rows.name, name_size)) / 2
        body.add(Label(name_size / 2 - left, middle, rows.name, name_size, palette.muted, 0.5, 90))
    scene = Scene(left + right)
    scene.put(body, left, top)
    return Panel(scene, left, top, body.width - 1)


def _label_angle(labels: Sequence[str], size: float, cell: float) -> float:
    """Column labels lie flat if they fit, slant if there is room, and are otherwise vertical."""
    widths = [fonts.width(label, size) for label in labels]
    room = 2 * cell - (3 if "".join(labels).isdigit() else 8)
    if max(widths) < 1.4 * cell and all(a + b <= room for a, b in pairwise(widths)):
        return 0
    return 45 if cell >= 1.75 * size else 90


def minus_signs(
    values: Array, colours: Ints, xs: Sequence[float], ys: Sequence[float], cell: float
) -> list[Box]:
    """A dash on each cell whose value is below −0.1, so that a greyscale print keeps the sign."""
    marked = np.argwhere((values < -0.1) & (colours != BLANK))
    marked = marked[np.argsort(values[tuple(marked.T)], kind="stable")[:MAX_MINUS_SIGNS]]
    height = max(cell / 9, 0.5)
    x, y = cell / 5, (cell - height) / 2
    return [
        Box(xs[j] + x, ys[i] + y, cell * 0.6, height, text_colour(int(colours[i, j])), "minus")
        for i, j in marked.tolist()
    ]
