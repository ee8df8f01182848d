"""Plain tables of words and numbers."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli.render.terminal.screen import DIM, Line, pad

Cell = str | Segment


def columns(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], align: str, gap: int = 2
) -> list[Line]:
    """`align` has < or > for each column. Nothing is ever cut."""
    table = [[Segment(name, DIM) for name in header]] if header else []
    table += [[Segment(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*table, strict=True)]
    return [
        [
            piece
            for cell, width, side in zip(row, widths, align, strict=True)
            for piece in (
                Segment(pad(cell.text, width, "<" if side == "<" else ">"), cell.style),
                Segment(" " * gap),
            )
        ][:-1]
        for row in table
    ]
