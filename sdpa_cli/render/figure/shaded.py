"""The text style: the running text, shaded by attention."""

import unicodedata

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.render.colours import Scale, ink_on
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.paint import label_colours, paint
from sdpa_cli.render.figure.scene import BLANK, Box, Label, Scene
from sdpa_cli.render.shading import shadings, touches
from sdpa_cli.text import captions
from sdpa_cli.types import Map, MapSet

SIZE, HEIGHT = 11, 19


def shaded_text(result: MapSet, shown: Map, scale: Scale, palette: Palette, top: int) -> Scene:
    queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
    copies = shadings(result, shown)
    numbered = result.signed or (len(copies) == 1 and len(keys) <= 100)
    widths = [max(fonts.width(key, SIZE) + 7, (18 + 6 * result.signed) * numbered) for key in keys]
    places, width, height = _places(result, widths, HEIGHT + (14 if numbered else 3))
    left = 0 if copies[0].query is None else max(fonts.width(q, SIZE, True) for q in queries) + 12

    scene, inks = Scene(left + width), label_colours(result.queries, palette)
    for query, weights, masked in copies:
        row = Map([], [], weights[None], masked[None])
        own = [] if query is None else result.own_keys(query)
        if query is not None:
            middle = scene.height + HEIGHT / 2
            scene.add(Label(left - 11, middle, queries[query], SIZE, inks[query], 1, bold=True))
        for key, colour in enumerate(paint(result, row, scale, palette)[0].tolist()):
            x, y = places[key] + (left, scene.height)
            centre, hidden = x + widths[key] / 2, colour == BLANK
            if not hidden:
                scene.add(Box(x, y, widths[key], HEIGHT, colour))
            ink = palette.faint if hidden else ink_on(colour)
            scene.add(Label(centre, y + HEIGHT / 2, keys[key], SIZE, ink, 0.5))
            if hidden:
                scene.add(Box(x + 2, y + HEIGHT / 2, widths[key] - 4, 0.5, palette.faint))
            elif numbered:
                number = scale.written(weights[key], formatting.short(weights[key]))
                scene.add(Label(centre, y + HEIGHT + 6, number, 7, palette.muted, 0.5))
            if key in own:
                outline = palette.ink if result.signed else palette.accent
                scene.add(Box(x, y, widths[key], HEIGHT, outline, "outline"))
        scene.height += height + (8 if height > 2 * HEIGHT else 0)
    return scene


def _places(result: MapSet, widths: list[float], step: float) -> tuple[np.ndarray, float, float]:
    """Where each word goes, and the width and height of them all."""
    room = 560 if len(widths) < 300 else 860
    places, x, y = [], 0.0, 0.0
    for key, width in enumerate(widths):
        if x:
            x += 0.5 if touches(result.keys, key) else 2.5
        if x and (x + width > room or "\n" in result.keys.labels[key - 1]):
            x, y = 0, y + step
        places.append((x, y))
        x += width
    corners = np.array(places)
    right = float((corners[:, 0] + widths).max())
    directions = (unicodedata.bidirectional(c) for c in result.text)
    if next((d for d in directions if d in ("L", "R", "AL")), "L") != "L":  # Arabic, Hebrew
        corners[:, 0] = right - corners[:, 0] - widths
    return corners, right, y + step
