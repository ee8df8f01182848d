"""The `Table`, `HeadGrid`, `LineCharts`, `PairedDots` and `ShadedText` blocks in a figure."""

import math
from collections.abc import Callable, Collection
from itertools import accumulate, pairwise, takewhile

import numpy as np

from sdpa_cli.describe import maps as map_blocks
from sdpa_cli.render.colours import Colour, Scale, blend, colour_map, sink_scale, text_colour
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.layout import (
    GridAxis,
    Palette,
    colour_bar,
    colour_bar_name,
    grid,
    paragraph,
)
from sdpa_cli.render.figure.scene import Box, Cells, Curve, Label, Scene
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b

ROW_HEIGHT, TEXT_SIZE, HEADING_SIZE = 17, 9.5, 8.5  # of a table, in points
AXIS_LEFT, AXIS_TOP, AXIS_HEIGHT = 36, 32, 170  # of a chart of pairs
MAX_DRAWN_PAIRS = 300  # of more, an even sample is drawn


def draw_table(table: b.Table, palette: Palette) -> Scene:
    whole = Scene()
    for column in table.columns:
        if isinstance(column, b.TextColumn):
            scene = _text_column(column, table.faint, palette)
        elif isinstance(column, b.ShadedColumn):
            scene = _shaded_column(column, palette)
        else:
            scene = _bar_column(column, table.faint, palette)
        whole.beside(scene, 10 if whole.width else 0)
    whole.height = ROW_HEIGHT * (1 + len(table.columns[0].texts))
    return whole


def _row_y(row: int) -> float:
    """The middle of a table's row. The heading is row −1."""
    return ROW_HEIGHT * (row + 1.5)


def _text_column(column: b.TextColumn, faint: Collection[int], palette: Palette) -> Scene:
    bold, align = column.tone == "strong", 0 if column.align == "<" else 1
    name, texts = column.name.strip(), [text.strip() for text in column.texts]
    width = max(fonts.width(name, HEADING_SIZE), *(fonts.width(t, TEXT_SIZE, bold) for t in texts))
    scene, x = Scene(width), align * width
    scene.add(Label(x, _row_y(-1), name, HEADING_SIZE, palette.muted, align))
    for row, text in enumerate(texts):
        colour = palette.muted if row in faint or column.tone == "faint" else palette.text
        scene.add(
            Label(x, _row_y(row), text, TEXT_SIZE, colour, align, bold=bold and row not in faint)
        )
    return scene


def _shaded_column(column: b.ShadedColumn, palette: Palette) -> Scene:
    colours = palette.scale(column.extent).colours(column.values).tolist()
    width = 8 + max(fonts.width(text, TEXT_SIZE) for text in (column.name, *column.texts))
    scene = Scene(width)
    scene.add(Label(width - 4, _row_y(-1), column.name, HEADING_SIZE, palette.muted, 1))
    for row, (text, colour) in enumerate(zip(column.texts, colours, strict=True)):
        scene.add(
            Box(0, _row_y(row) - ROW_HEIGHT / 2, width, ROW_HEIGHT - 1, colour),
            Label(width - 4, _row_y(row), text, TEXT_SIZE, text_colour(colour), 1),
        )
    return scene


def _bar_column(column: b.BarColumn, faint: Collection[int], palette: Palette) -> Scene:
    """The numbers, and to their right the bars, with any error bars and baselines."""
    scene = _text_column(b.TextColumn(column.name, column.texts), faint, palette)
    extent = column.extent
    left, width = scene.width + 8, 260 if column.marks else 120
    scene.width = left + width
    if column.marks:
        _add_bar_axis(scene, column, left, width, palette)
    elif extent.kind == "signed":
        height = ROW_HEIGHT * len(column.texts)
        scene.add(Box(left + width / 2, ROW_HEIGHT, 0.5, height, palette.faint))
    for row, value in enumerate(column.values):
        start, end = extent.bar_span(value)
        colour = palette.accent if value < 0 else palette.primary
        if row in faint or column.quiet:
            colour = palette.faint
        elif column.errors:  # paler, so that the error bar shows against it
            colour = blend(colour, palette.background, 0.35)
        scene.add(Box(left + start * width, _row_y(row) - 5.5, (end - start) * width, 11, colour))
        if value > 1.001 * extent.top:  # off the scale, by more than rounding
            scene.add(Label(left + width + 2, _row_y(row), "»", TEXT_SIZE, palette.muted))
            scene.width = max(scene.width, left + width + 2 + fonts.width("»", TEXT_SIZE))
    for row, (value, error) in enumerate(zip(column.values, column.errors, strict=False)):
        low, high = (left + width * end for end in extent.error_span(value, error))
        colour = palette.muted if row in faint else palette.text
        scene.add(Box(low, _row_y(row) - 0.5, high - low, 1, colour))
        caps = (x for x in (low, high) if left < x < left + width)  # none where it runs off
        scene.add(*(Box(x - 0.5, _row_y(row) - 3.5, 1, 7, colour) for x in caps))
    for row, baseline in enumerate(column.marks):
        x = left + width * extent.bar_span(baseline)[1]
        scene.add(Box(x - 1, _row_y(row) - 7.5, 2, 15, palette.accent))
    return scene


def _add_bar_axis(
    scene: Scene, column: b.BarColumn, left: float, width: float, palette: Palette
) -> None:
    """Add grid lines to read the baselines by, and a legend that names them."""
    y = _row_y(-1)
    for share in (0, 0.25, 0.5, 0.75, 1):
        x = left + share * width
        scene.add(Label(x, y, f"{share * column.extent.top:g}", 8, palette.muted, 0.5))
        scene.add(Box(x, ROW_HEIGHT - 2, 0.5, ROW_HEIGHT * len(column.texts) + 2, palette.faint))
    x = left + width + 18
    scene.add(Box(x, y - 6, 2, 12, palette.accent))
    scene.add(Label(x + 7, y, column.mark_name, HEADING_SIZE, palette.muted))
    scene.width = x + 7 + fonts.width(column.mark_name, HEADING_SIZE)


def draw_head_grid(block: b.HeadGrid, palette: Palette) -> Scene:
    scale = palette.scale(block.extent)
    rows = GridAxis([str(layer) for layer in block.layers], "layer")
    columns = GridAxis([str(head) for head in block.heads], "head")
    if block.columns:
        columns = GridAxis(block.columns)
    cell, numbers = 13, []
    if not block.small:
        cell = 24 if len(block.layers) <= 16 else 20
        numbers = [[block.extent.cell_text(n) for n in row] for row in block.scores.tolist()]
    marked = [(block.layers.index(layer), block.heads.index(head)) for layer, head in block.marked]
    scene, _, top, _ = grid(
        scale.colours(block.shades), rows, columns, palette, cell, numbers, marked, scale.is_signed
    )
    name = colour_bar_name(block.measure, block.ends)
    scene.beside(colour_bar(scale, max(scene.height - top, 70), palette, name), 8, top)
    return scene


def draw_line_charts(charts: b.LineCharts, palette: Palette) -> Scene:
    width, height, left, top = 220, 120, 42, 22  # of a chart's plotting area
    whole, bottom = Scene(), top + height
    xs = left + width * (np.arange(len(charts.x_labels)) + 0.5) / len(charts.x_labels)
    step = math.ceil(len(xs) / 14)
    for name, values, ticks in charts.series:
        scene = Scene(left + width, bottom + 32)
        scene.add(Label(left, 6, name, 10, palette.text, bold=True))
        for value, text in ticks.items():
            y = top + height * (1 - value)
            scene.add(Label(left - 6, y, text, 8, palette.muted, 1))
            scene.add(Box(left, y, width, 0.3, palette.faint))
        for x, text in zip(xs[::step], charts.x_labels[::step], strict=True):
            scene.add(Label(x, bottom + 11, text, 8, palette.muted, 0.5))
        scene.add(Label(left + width / 2, bottom + 25, charts.x_name, 8.5, palette.muted, 0.5))
        points = np.column_stack([xs, top + height * (1 - np.array(values))])
        for start, end in pairwise(points):
            straight = np.linspace((0, 0), end - start, 4)
            scene.add(Curve(start[0], start[1], straight, 1.8, palette.primary))
        scene.add(*(Box(x - 2.2, y - 2.2, 4.4, 4.4, palette.primary) for x, y in points))
        whole.beside(scene, 20 if whole.width else 0)
    return whole


def draw_paired_dots(block: b.PairedDots, palette: Palette) -> Scene:
    first, second = block.names
    differences = block.values[:, 1] - block.values[:, 0]
    mean, margin = float(differences.mean()), float(np.nan_to_num(block.margin))
    step = math.ceil(len(differences) / MAX_DRAWN_PAIRS)

    left, to_y = _value_axis(block.measure, block.values.ravel(), 170, palette)
    xs = AXIS_LEFT + 25, AXIS_LEFT + 145
    for one, other in to_y(block.values[::step]):
        line = np.linspace((0, 0), (xs[1] - xs[0], other - one), 4)
        left.add(Curve(xs[0], one, line, 1, palette.muted, 0.6))
        left.add(_dot(xs[0], one, 3.5, palette.muted), _dot(xs[1], other, 3.5, palette.muted))
    for x, name in zip(xs, block.names, strict=True):
        left.add(Label(x, AXIS_TOP + AXIS_HEIGHT + 13, name, TEXT_SIZE, palette.text, 0.5))

    ends = np.array([mean - margin, mean + margin])
    right, to_y = _value_axis(f"{second} − {first}", np.r_[differences, ends, 0], 170, palette)
    right.add(Box(AXIS_LEFT, float(to_y(np.zeros(()))) - 0.4, 170, 0.8, palette.text))
    for index, y in enumerate(to_y(differences[::step])):
        right.add(_dot(xs[0] + 4 * ((index + 3) % 7 - 3), y, 3.5, palette.muted))
    colour = palette.primary if block.is_significant else palette.muted
    x, (low, high) = xs[1] - 30, to_y(ends)
    right.add(Box(x - 1, high, 2, low - high, colour), _dot(x, (low + high) / 2, 8, colour))
    for x, name in ((xs[0], "each pair"), (xs[1] - 30, "mean, 95% interval")):
        right.add(Label(x, AXIS_TOP + AXIS_HEIGHT + 13, name, TEXT_SIZE, palette.text, 0.5))
    left.beside(right, 16)
    return left


def _value_axis(
    title: str, values: Array, width: float, palette: Palette
) -> tuple[Scene, Callable[[Array], Array]]:
    """An empty chart whose y axis covers `values`, and the function from a value to its y."""
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    ticks = np.asarray(locator.tick_values(values.min(), values.max() + 1e-6))

    def to_y(value: Array) -> Array:
        return np.asarray(AXIS_TOP + AXIS_HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]))

    scene = Scene(AXIS_LEFT + width, AXIS_TOP + AXIS_HEIGHT + 22)
    scene.put(paragraph(title, scene.width, 9, palette.text, bold=True, max_lines=2), 0, 0)
    for tick, y in zip(ticks, to_y(ticks), strict=True):
        text = f"{tick:z.6g}".replace("-", "−")
        scene.add(Label(AXIS_LEFT - 6, y, text, 8, palette.muted, 1))
        scene.add(Box(AXIS_LEFT, y, width, 0.3, palette.faint))
    return scene, to_y


def _dot(x: float, y: float, size: float, colour: Colour) -> Box:
    return Box(x - size / 2, y - size / 2, size, size, colour)


def draw_shaded_text(text: b.ShadedText, palette: Palette) -> Scene:
    """Up to 100 single words have their values under them. A longer text gets smaller type."""
    scale = palette.scale(text.extent)
    words = sum(len(span.text.split(" ")) for span in text.spans)
    has_numbers = words == len(text.spans) <= 100
    is_table = any(span.mark for span in text.spans)  # its speakers are the names of rows
    size = 13 if words <= 14 else 10.5 if words <= 500 else 8
    height, right = 1.75 * size, 520 if words <= 500 else 900
    line_height = height + (14 if has_numbers else 1.5)
    ink = palette.text if is_table else palette.muted
    speakers = {span.speaker for span in text.spans if span.speaker}
    left = max((fonts.width(speaker, 9, True) + 12 for speaker in speakers), default=0.0)

    scene, x, y = Scene(), left, 0.0
    for span in text.spans:
        if "\n" in span.gap and x > left:
            x, y = left, y + line_height + (size / 2 if span.gap.count("\n") > 1 else 0)
        elif x > left:
            x += 3 if span.gap else 1
        if span.speaker:
            if y and not is_table:
                scene.add(Box(0, y, right, 0.5, palette.faint))
                y += size / 2
            scene.add(Label(0, y + height / 2, span.speaker, 9, ink, bold=True))
        fill = palette.background if span.value is None else int(scale.colours(span.value))
        if span.mark == "sink" and span.value is not None:
            fill = int(sink_scale(palette.theme).colours(abs(span.value)))
        colour = palette.muted if span.value is None else text_colour(fill)
        colour = palette.faint if span.mark == "masked" else colour
        rest = span.text
        while rest:
            if has_numbers:
                piece, rest = rest, ""
                width = max(fonts.width(piece, size) + 0.6 * size, 22)
                if x > left and x + width > right:
                    x, y = left, y + line_height
            else:  # a span may continue over several lines
                if x > left and x + fonts.width(rest.partition(" ")[0], size) + size > right:
                    x, y = left, y + line_height
                piece, rest = _take_line(rest, size, right - x, right - left)
                width = fonts.width(piece, size) + 0.35 * size
            scene.add(Box(x, y, width, height, fill))
            scene.add(Label(x + width / 2, y + height / 2, piece, size, colour, 0.5))
            if span.mark == "masked":
                scene.add(Box(x + 2, y + height / 2, width - 4, 0.5, colour))
            elif span.mark == "own":
                scene.add(Box(x, y, width, height, palette.outline(scale.is_signed), "outline"))
            if has_numbers and span.value is not None:
                number = scale.format(span.value)
                scene.add(Label(x + width / 2, y + height + 6, number, 7.5, palette.muted, 0.5))
            x += width
            scene.width = max(scene.width, x)
    scene.height = y + line_height
    if len(speakers) > 1 and not is_table:
        scene.width = max(scene.width, right)
    if (is_table or not speakers) and map_blocks.is_right_to_left(
        " ".join(span.text for span in text.spans)
    ):
        scene.mirror()
    scene.below(_horizontal_colour_bar(scale, text.ends, palette), 8)
    return scene


def _take_line(text: str, size: float, room: float, line_width: float) -> tuple[str, str]:
    """Split `text` after the words that fit into `room`: at least one, cut to `line_width`."""
    words = text.split(" ")
    widths = accumulate(fonts.width(f"{word} ", size) for word in words)
    count = sum(1 for _ in takewhile(lambda width: width + size / 2 <= room, widths)) or 1
    line = " ".join(words[:count])
    if (width := fonts.width(line, size)) > line_width:  # some scripts have no spaces
        line = line[: max(int(0.95 * len(line) * line_width / width), 1)]
    return line, text[len(line) :].lstrip(" ")


def _horizontal_colour_bar(scale: Scale, ends: tuple[str, str], palette: Palette) -> Scene:
    low, high = f"{ends[0]}  {scale.bottom_label}", f"{scale.top_label}  {ends[1]}"
    start = fonts.width(low, 8.5) + 5
    scene = Scene(start + 96 + 5 + fonts.width(high, 8.5), 12)
    scene.add(
        Label(0, 6, low, 8.5, palette.muted),
        Cells(start, 2, 1.5, 8, colour_map(scale.cmap)[None, ::4]),
        Label(start + 96 + 5, 6, high, 8.5, palette.muted),
    )
    return scene
