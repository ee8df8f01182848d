"""`--style arcs` in a terminal: curves between two columns of words, drawn in Braille dots."""

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.render.colours import Scale
from sdpa_cli.render.terminal.maps import padded_labels
from sdpa_cli.render.terminal.screen import BAR, BOLD, DIM, Line, Screen
from sdpa_cli.types import Map, MapSet

# A Braille character is U+2800 plus one bit for each of its 4 × 2 dots.
_DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_STYLES: list[Style | None] = [None, BAR + DIM, BAR, BAR + BOLD]  # from empty to strongest


def draw_arcs(result: MapSet, map_: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    rows, keys = padded_labels(result, screen, numbered=False)
    width = max(min(screen.width - cell_len(rows[0] + keys[0]) - 7 - result.signed, 40), 2)
    first = result.own_key(0) or 0  # each query stands level with its own key
    height = max(first + len(rows), len(keys))
    dots, strength = np.zeros((height, width), int), np.zeros((height, width), int)
    numbers: dict[int, str] = {}  # each query's largest weight
    for query, key, weight in result.shown_links(map_, top):
        along = np.linspace(0, 1, 4 * (width + 2 * abs(key - query - first)))
        smoothstep = along * along * (3 - 2 * along)
        x = np.rint(along * (2 * width - 1)).astype(int)
        y = np.rint((query + first + smoothstep * (key - query - first)) * 4 + 1).astype(int)
        np.bitwise_or.at(dots, (y // 4, x // 2), _DOT_BITS[y % 4, x % 2])
        np.maximum.at(strength, (y // 4, x // 2), 1 + scale.magnitude(weight) * 3 // 256)
        numbers.setdefault(query, scale.format(weight, f"{weight:.2f}"))

    lines = []
    for line in range(height):
        query = line - first
        label = rows[query] if 0 <= query < len(rows) else " " * cell_len(rows[0])
        number = f" {numbers.get(query, ''):>{4 + result.signed}} "
        curves = [
            Segment(chr(0x2800 + bits) if bits else " ", _STYLES[level])
            for bits, level in zip(dots[line].tolist(), strength[line].tolist(), strict=True)
        ]
        lines.append([Segment(label, BOLD), Segment(number), *Segment.simplify(curves)])
        if line < len(keys):
            lines[-1].append(Segment(f" {keys[line]}", DIM if result.sink_mask[line] else BOLD))
    return lines
