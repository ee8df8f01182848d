"""Lines between two columns of words, drawn in Braille dots: 2 × 4 to a character."""

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.render.colours import Scale
from sdpa_cli.render.terminal.lists import names
from sdpa_cli.render.terminal.screen import BAR, BOLD, DIM, Line, Screen
from sdpa_cli.types import Map, MapSet

_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_STRENGTHS: list[Style | None] = [None, BAR + DIM, BAR, BAR + BOLD]


def arcs(result: MapSet, shown: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    rows, keys = names(result, screen, numbered=False)
    width = max(min(screen.width - cell_len(rows[0] + keys[0]) - 7 - result.signed, 40), 2)
    first = result.own_key(0) or 0
    height = max(first + len(rows), len(keys))
    dots, strength = np.zeros((height, width), int), np.zeros((height, width), int)
    strongest: dict[int, float] = {}
    for query, key, weight in result.shown_links(shown, top):
        along = np.linspace(0, 1, 4 * (width + 2 * abs(key - query - first)))
        eased = along * along * (3 - 2 * along)
        x = np.rint(along * (2 * width - 1)).astype(int)
        y = np.rint((query + first + eased * (key - query - first)) * 4 + 1).astype(int)
        np.bitwise_or.at(dots, (y // 4, x // 2), _DOTS[y % 4, x % 2])
        np.maximum.at(strength, (y // 4, x // 2), 1 + scale.strength(weight) * 3 // 256)
        strongest.setdefault(query, weight)

    lines = []
    for place in range(height):
        query = place - first
        label = rows[query] if 0 <= query < len(rows) else " " * cell_len(rows[0])
        number = ""
        if query in strongest:
            number = scale.written(strongest[query], f"{strongest[query]:.2f}")
        number = f" {number:>{4 + result.signed}} "
        drawn = [
            Segment(chr(0x2800 + cell) if cell else " ", _STRENGTHS[level])
            for cell, level in zip(dots[place].tolist(), strength[place].tolist(), strict=True)
        ]
        lines.append([Segment(label, BOLD), Segment(number), *Segment.simplify(drawn)])
        if place < len(keys):
            lines[-1].append(Segment(f" {keys[place]}", DIM if result.idle[place] else BOLD))
    return lines
