"""The colours of a map's cells and labels, in every style."""

from sdpa_cli.records import Axis, Ints, Map, MapSet
from sdpa_cli.render.colours import Colour, Scale, idle_scale
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.scene import BLANK


def label_colours(axis: Axis, palette: Palette) -> list[Colour]:
    by_part = {"special": palette.muted, "generated": palette.accent, "pair": palette.strong}
    by_part["target"] = by_part["generated"]
    return [by_part.get(part, palette.ink) for part in axis.parts]


def paint(result: MapSet, shown: Map, scale: Scale, palette: Palette) -> Ints:
    """The colour of each cell. Idle columns are grey, on a scale from 0 to 1."""
    colours, idle = scale.colours(shown.weights), result.idle
    colours[:, idle] = idle_scale(palette.theme).colours(shown.weights[:, idle])
    if shown.masked is not None:
        colours[shown.masked] = BLANK
    return colours
