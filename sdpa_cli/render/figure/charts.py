"""Tables, with their bars, and grids of layers × heads."""

from collections.abc import Collection

from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import blended, ink_on, scale_for
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.grid import Side, grid
from sdpa_cli.render.figure.scene import Box, Label, Scene
from sdpa_cli.render.measures import bar_span, grid_number, whisker_span
from sdpa_cli.types import blocks as b

ROW, SIZE, SMALL = 17, 9.5, 8.5


def draw_head_grid(heads: b.HeadGrid, render_options: RenderOptions) -> Scene:
    palette = frame.palette_of(render_options)
    scale = scale_for(heads.extent, render_options, palette.theme)
    rows = Side([str(n) for n in heads.layers], [palette.ink] * len(heads.layers), "layer")
    columns = Side([str(n) for n in heads.heads], [palette.ink] * len(heads.heads), "head")
    cell, numbers = 13, []
    if not heads.small:
        cell = 24 if len(heads.layers) <= 16 else 20
        numbers = [[grid_number(n, heads.extent) for n in row] for row in heads.scores.tolist()]
    marked = [(heads.layers.index(layer), heads.heads.index(head)) for layer, head in heads.marked]
    scene, top = grid(
        scale.colours(heads.scores), rows, columns, palette, cell, numbers, marked, scale.is_signed
    )
    height = max(scene.height - top, 70)
    scene.beside(
        frame.colour_bar(scale, height, palette, frame.between_ends(heads.measure, heads.ends)),
        8,
        top,
    )
    return scene


def draw_table(table: b.Table, render_options: RenderOptions) -> Scene:
    """Each column is a scene with its heading in the first row."""
    palette, whole = frame.palette_of(render_options), Scene()
    for column in table.columns:
        if isinstance(column, b.Words):
            scene = _words(column, table.faint, palette)
        elif isinstance(column, b.Shades):
            scene = _shades(column, render_options)
        else:
            scene = _bars(column, table.faint, palette)
        whole.beside(scene, 10 if whole.width else 0)
    whole.height = ROW * (1 + len(table.columns[0].texts))
    return whole


def _middle(row: int) -> float:
    return ROW * (row + 1.5)


def _words(column: b.Words, faint: Collection[int], palette: Palette) -> Scene:
    bold, align = column.tone == "strong", 0 if column.align == "<" else 1
    name, texts = column.name.strip(), [text.strip() for text in column.texts]
    width = max(fonts.width(name, SMALL), *(fonts.width(text, SIZE, bold) for text in texts))
    scene, x = Scene(width), align * width
    scene.add(Label(x, ROW / 2, name, SMALL, palette.muted, align))
    for row, text in enumerate(texts):
        colour = palette.muted if row in faint or column.tone == "faint" else palette.ink
        scene.add(Label(x, _middle(row), text, SIZE, colour, align, bold=bold))
    return scene


def _shades(column: b.Shades, render_options: RenderOptions) -> Scene:
    palette = frame.palette_of(render_options)
    colours = (
        scale_for(column.extent, render_options, palette.theme).colours(column.values).tolist()
    )
    width = 8 + max(fonts.width(text, SIZE) for text in (column.name, *column.texts))
    scene = Scene(width, 0, [Label(width - 4, ROW / 2, column.name, SMALL, palette.muted, 1)])
    for row, (text, colour) in enumerate(zip(column.texts, colours, strict=True)):
        scene.add(
            Box(0, _middle(row) - ROW / 2, width, ROW - 1, colour),
            Label(width - 4, _middle(row), text, SIZE, ink_on(colour), 1),
        )
    return scene


def _bars(column: b.Bars, faint: Collection[int], palette: Palette) -> Scene:
    """The numbers, and to their right the bars."""
    scene = _words(b.Words(column.name, column.texts), faint, palette)
    left, room = scene.width + 8, 260 if column.marks else 120
    scene.width = left + room
    if column.marks:
        _add_axis(scene, column, left, room, palette)
    elif column.extent.kind == "signed":
        scene.add(Box(left + room / 2, ROW, 0.5, ROW * len(column.texts), palette.faint))
    for row, value in enumerate(column.values):
        start, end = bar_span(value, column.extent)
        colour = palette.accent if value < 0 else palette.strong
        if row in faint or column.quiet:
            colour = palette.faint
        elif column.errors:  # paler, so that the whisker shows on it
            colour = blended(colour, palette.paper, 0.35)
        scene.add(Box(left + start * room, _middle(row) - 5.5, (end - start) * room, 11, colour))
        if value > 1.001 * column.extent.top:  # off the scale, by more than rounding
            scene.add(Label(left + room + 2, _middle(row), "»", SIZE, palette.muted))
            scene.width = max(scene.width, left + room + 2 + fonts.width("»", SIZE))
    for row, (value, error) in enumerate(zip(column.values, column.errors, strict=False)):
        low, high = (left + room * end for end in whisker_span(value, error, column.extent))
        y = _middle(row)
        scene.add(Box(low, y - 0.5, high - low, 1, palette.ink))
        scene.add(*(Box(x - 0.5, y - 3.5, 1, 7, palette.ink) for x in (low, high)))
    for row, mark in enumerate(column.marks):
        x = left + room * bar_span(mark, column.extent)[1]
        scene.add(Box(x - 1, _middle(row) - 7.5, 2, 15, palette.accent))
    return scene


def _add_axis(scene: Scene, column: b.Bars, left: float, room: float, palette: Palette) -> None:
    """Grid lines to read the marks by, and what a mark means."""
    for share in (0, 0.25, 0.5, 0.75, 1):
        x = left + share * room
        scene.add(Label(x, ROW / 2, f"{share * column.extent.top:g}", 8, palette.muted, 0.5))
        scene.add(Box(x, ROW - 2, 0.5, ROW * len(column.texts) + 2, palette.faint))
    key = left + room + 18
    scene.add(
        Box(key, ROW / 2 - 6, 2, 12, palette.accent),
        Label(key + 7, ROW / 2, column.mark_name, SMALL, palette.muted),
    )
    scene.width = key + 7 + fonts.width(column.mark_name, SMALL)
