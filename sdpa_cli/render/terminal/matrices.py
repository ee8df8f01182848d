"""A matrix of any numbers: written out while that fits, and else as a strip for each row."""

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli.records import Array
from sdpa_cli.render import lesson
from sdpa_cli.render.colours import Scale, signed_scale
from sdpa_cli.render.terminal.grid import Heading, staircase
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, cut, pad

INDENT = 3
WRITTEN_OUT = 8
"""Vectors up to this long are always shown whole."""


def matrix(
    numbers: Array,
    rows: list[str],
    columns: list[str] | None,
    screen: Screen,
    places: int,
    scale: Scale | None = None,
    blocks: int = 2,
) -> list[Line]:
    """`columns` is None for vectors. A wide matrix may be written in up to `blocks` parts."""
    scale = scale or signed_scale(numbers, screen.theme)
    places, count = lesson.decimals(numbers, places), numbers.shape[1]
    labels = [cut(label, 20) for label in rows]
    left = INDENT + max(map(cell_len, labels))
    leads = [Segment(pad(label, left, ">") + " ", BOLD) for label in labels]
    room, levels = screen.width - left - 1, scale.levels(numbers)

    finite = numbers[np.isfinite(numbers)]
    ends = (finite.min(initial=0), finite.max(initial=0), -np.inf)
    cell = max(len(lesson.written(end, places)) for end in ends) + 1
    if (cell + 1) * count <= room:
        cell += 1
    while (
        columns and cell < 8 and (cell + 1) * count <= room and cell <= max(map(cell_len, columns))
    ):
        cell += 1
    across = max(room // cell, 1)

    def written(row: int, column: int) -> Segment:
        number = float(numbers[row, column])
        text = pad(lesson.written(number, places) + " " * (cell > places + 4), cell, ">")
        return Segment(
            text, DIM if number == -np.inf else screen.fill(scale, int(levels[row, column]))
        )

    lines: list[Line] = []
    if count <= max(across * blocks, WRITTEN_OUT):
        across = -(-count // -(-count // across))
        for start in range(0, count, across):
            some = range(start, min(start + across, count))
            lines += [[]] * bool(start)
            if columns:
                lines += _header([cut(columns[j], 14) for j in some], left + 1, cell, screen)
            lines += [[lead, *(written(i, j) for j in some)] for i, lead in enumerate(leads)]
        return lines

    first = 3 if room > 3 * cell + 20 else 0
    shown = min(count, room - first * cell - 3)
    for i, lead in enumerate(leads):
        opening = [Segment(written(i, j).text) for j in range(first)]
        strip = [_mark(screen, scale, int(levels[i, j]), numbers[i, j]) for j in range(shown)]
        lines.append([lead, *opening, Segment(" … " if first else "", DIM), *strip])
    which = f"all {count}" if shown == count else f"the first {shown} of {count}"
    legend = [_mark(screen, scale, level, 0) for level in range(0, 256, 31)]
    key = [Segment(f"{scale.bottom:.2g} ", DIM), *legend, Segment(f" {scale.top:.2g}", DIM)]
    return [*lines, [Segment(" " * (left + 1)), Segment(f"strips: {which}, ", DIM), *key]]


def _mark(screen: Screen, scale: Scale, level: int, number: float) -> Segment:
    if number == -np.inf:
        return Segment("×", DIM)
    return screen.swatch(scale, level, 1) if screen.depth > 16 else Segment("▁▂▃▄▅▆▇█"[level // 32])


def _header(labels: list[str], left: int, cell: int, screen: Screen) -> list[Line]:
    """Where the last labels would run off the screen, they are cut to the room that is left."""
    starts = [left + place * cell + 1 for place in range(len(labels))]
    headings = [
        Heading(start, cell - 1, cut(label, screen.width - start), BOLD)
        for start, label in zip(starts, labels, strict=True)
    ]
    return staircase(headings)
