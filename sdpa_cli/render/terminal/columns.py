"""A table of words and numbers. Nothing in it is ever cut."""

from collections.abc import Collection
from itertools import accumulate

from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import scale_for
from sdpa_cli.render.measures import bar_span
from sdpa_cli.render.terminal.screen import BAR, DIM, NEGATIVE_BAR, TONES, Line, Screen, pad
from sdpa_cli.types import blocks as b


def draw_table(table: b.Table, render_options: RenderOptions, screen: Screen) -> list[Line]:
    # Coloured cells have a margin of their own.
    gap = 1 if any(isinstance(column, b.Shades) for column in table.columns) else 2
    texts = [_texts(column, table, render_options, screen) for column in table.columns]
    barred = sum(isinstance(column, b.Bars) for column in table.columns)
    spare = screen.width - sum(cell_len(cells[0].text) + gap for cells in texts)
    if spare < -gap and len(texts) > 2:
        return _in_two(
            table, [cell_len(cells[0].text) + gap for cells in texts], render_options, screen
        )

    columns = []
    for column, cells in zip(table.columns, texts, strict=True):
        columns.append(cells)
        if isinstance(column, b.Bars):
            room = min(spare // barred - gap, 20 if barred == 1 else 16)
            if room >= 2:  # the numbers come first
                columns.append(_bars(column, room, table.faint))
    lines = [
        [piece for cell in row for piece in (Segment(" " * gap), cell)][1:]
        for row in zip(*columns, strict=True)
    ]
    return lines if any(column.name for column in table.columns) else lines[1:]


def _in_two(
    table: b.Table, widths: list[int], render_options: RenderOptions, screen: Screen
) -> list[Line]:
    """The columns that don't fit go below the others, beside the first one again."""
    fitting = sum(end <= screen.width for end in accumulate(widths))
    cut, columns = max(fitting, 2), table.columns
    above, below = (
        draw_table(table._replace(columns=own), render_options, screen)
        for own in (columns[:cut], [columns[0], *columns[cut:]])
    )
    return [*above, [], *below]


def _texts(
    column: b.Column, table: b.Table, render_options: RenderOptions, screen: Screen
) -> list[Segment]:
    """The heading and the cells of a column, all of one width."""
    cells = [Segment(column.name, DIM)]
    for row, text in enumerate(column.texts):
        if isinstance(column, b.Shades):
            scale = scale_for(column.extent, render_options, screen.theme)
            fill = screen.fill(scale, int(scale.levels(column.values[row])))
            cells.append(Segment(f" {text} ", fill))
        elif row in table.faint:
            cells.append(Segment(text, DIM))
        else:
            cells.append(Segment(text, TONES[column.tone] if isinstance(column, b.Words) else None))
    width = max(cell_len(cell.text) for cell in cells)
    align = column.align if isinstance(column, b.Words) else ">"
    return [Segment(pad(cell.text, width, align), cell.style) for cell in cells]


def _bars(column: b.Bars, room: int, faint: Collection[int]) -> list[Segment]:
    if column.extent.kind == "signed":
        room -= room % 2  # so that 0 lies between two characters
    cells = [Segment(" " * room)] * (1 + len(column.texts))
    for row, value in enumerate(column.values, 1):
        start, end = (round(share * room) for share in bar_span(value, column.extent))
        style = NEGATIVE_BAR if value < 0 else BAR
        text = (" " * start + "▇" * (end - start)).ljust(room)
        cells[row] = Segment(text, DIM if column.quiet or row - 1 in faint else style)
    return cells
