"""The colours of a map's cells and labels, in every style."""

from collections.abc import Sequence

import numpy as np

from sdpa_cli.render.colours import Colour, Scale, idle_scale, ink_on
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.scene import BLANK, Box
from sdpa_cli.types import Array, Axis, Ints, Map, MapSet

MOST_SIGNS = 50_000  # in one map, the most negative first


def label_colours(axis: Axis, palette: Palette) -> list[Colour]:
    by_part = {"special": palette.muted, "generated": palette.accent, "pair": palette.strong}
    by_part["target"] = by_part["generated"]
    return [by_part.get(part, palette.ink) for part in axis.parts]


def minus_signs(
    negative: Array, colours: Ints, xs: Sequence[float], ys: Sequence[float], cell: float
) -> list[Box]:
    """For cells with no room for a number, so that a grey print keeps their sign.

    `negative` is how far below 0 each lies, as a share of the scale.
    """
    marked = np.argwhere((negative > 0.1) & (colours != BLANK))
    marked = marked[np.argsort(-negative[tuple(marked.T)], kind="stable")[:MOST_SIGNS]]
    thick = max(cell / 9, 0.5)
    return [
        Box(
            xs[j] + cell / 5,
            ys[i] + (cell - thick) / 2,
            cell * 0.6,
            thick,
            ink_on(int(colours[i, j])),
        )
        for i, j in marked.tolist()
    ]


def paint(result: MapSet, shown: Map, scale: Scale, palette: Palette) -> Ints:
    """The colour of each cell. Idle columns are grey, on a scale from 0 to 1."""
    colours, idle = scale.colours(shown.weights), result.idle
    colours[:, idle] = idle_scale(palette.theme).colours(abs(shown.weights[:, idle]))
    if shown.masked is not None:
        colours[shown.masked] = BLANK
    return colours
