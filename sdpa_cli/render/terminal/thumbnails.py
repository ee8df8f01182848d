"""Every head at a glance: a thumbnail each, two cells to a character."""

from itertools import groupby, zip_longest

import numpy as np
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.render.colours import Scale, idle_scale
from sdpa_cli.render.terminal.screen import BOLD, Line, Screen
from sdpa_cli.types import Map, MapSet


def suits(result: MapSet, screen: Screen) -> bool:
    """It is for more heads than one would read as tables, and it needs fine colours."""
    many = len({(*shown.layers, *shown.heads) for shown in result.maps if not shown.heads[1:]}) > 16
    return many and screen.depth >= 256 and len(result.keys) * 3 < screen.width


def contact_sheet(result: MapSet, screen: Screen, scale: Scale) -> list[Line]:
    width = max(len(result.keys), 5) + 1
    across, lines = screen.width // width, []
    for _, layer in groupby(result.maps, lambda shown: shown.layers):
        heads = list(layer)
        for start in range(0, len(heads), across):
            tiles = [
                _thumbnail(result, m, screen, scale, width) for m in heads[start : start + across]
            ]
            lines += [[piece for part in row for piece in part] for row in zip(*tiles, strict=True)]
    return lines


def _thumbnail(result: MapSet, shown: Map, screen: Screen, scale: Scale, width: int) -> list[Line]:
    grey, idle = idle_scale(screen.theme), result.idle
    levels = np.where(idle, grey.levels(abs(shown.weights)), scale.levels(shown.weights)).tolist()

    def tint(i: int, j: int) -> Style | None:
        if shown.masked is not None and shown.masked[i, j]:
            return None
        return screen.tint(grey if idle[j] else scale, levels[i][j])

    rows = [[tint(i, j) for j in range(len(idle))] for i in range(len(levels))]
    lines = [[Segment(f"{shown.layers[0]}.{shown.heads[0]}".ljust(width), BOLD)]]
    for upper, lower in zip_longest(rows[::2], rows[1::2], fillvalue=[None] * len(idle)):
        lines.append([*map(_halves, upper, lower), Segment(" " * (width - len(idle)))])
    return lines


def _halves(upper: Style | None, lower: Style | None) -> Segment:
    if upper and lower:
        return Segment("▀", Style(color=upper.color, bgcolor=lower.color))
    if upper:
        return Segment("▀", upper)
    return Segment("▄" if lower else " ", lower)
