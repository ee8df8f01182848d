"""The two styles that show each word's strongest links: as lines, and as a ranked list."""

import math

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.render.colours import Scale
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.paint import label_colours
from sdpa_cli.render.figure.scene import Box, Curve, Label, Scene, tile
from sdpa_cli.text import captions
from sdpa_cli.types import Map, MapSet

FAINT_LINES = 32
"""Up to this many words, the weights that aren't among the strongest are drawn too."""


def arcs(result: MapSet, shown: Map, scale: Scale, palette: Palette, top: int) -> Scene:
    queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
    count = max(len(queries), len(keys))
    step, size = _spacing(count)
    left = max(fonts.width("query", 8), *(fonts.width(label, size, True) for label in queries)) + 2
    start = left + (4.2 if result.signed else 3.1) * size
    span = min(max(170, 3 * count), 600)
    longest = max(
        fonts.width("attends to (key)", 8), *(fonts.width(label, size, True) for label in keys)
    )
    scene = Scene(start + span + 8 + longest, 16 + count * step)
    key_y = 16 + (np.arange(len(keys)) + 0.5) * step
    query_y = 16 + (np.arange(len(queries)) + 0.5 + (result.own_key(0) or 0)) * step
    if result.attention == "cross":
        query_y += (count - len(queries)) / 2 * step
        key_y += (count - len(keys)) / 2 * step

    def line(query: int, key: int, colour: int, thickest: float, opacity: float) -> None:
        share = float(min(abs(shown.weights[query, key]) / scale.top, 1))
        drop, width = key_y[key] - query_y[query], max(share * thickest, 0.25)
        points = np.array([[0, 0], [span / 2, 0], [span / 2, drop], [span, drop]])
        scene.add(Curve(start, query_y[query], points, width, colour, opacity))

    links = sorted(result.shown_links(shown, top), key=lambda link: abs(link.weight))
    if (count <= FAINT_LINES or len(queries) == 1) and not result.signed:  # grey has no sign
        for query, key in np.argwhere((shown.weights > 0.03 * scale.top) & ~result.idle).tolist():
            line(query, key, palette.muted, step / 4, 0.3 if len(queries) == 1 else 0.13)
    for query, key, weight in links:
        shade = scale.bold_colour(weight, 110)
        line(query, key, palette.muted if result.idle[key] else shade, step / 4, 0.9)

    strongest, linked = {link.query: link.weight for link in links}, {link.key for link in links}
    scene.add(Label(left, 5, "query", 8, palette.muted, 1))
    scene.add(Label(start + span + 6, 5, "attends to (key)", 8, palette.muted))
    for query, colour in enumerate(label_colours(result.queries, palette)):
        scene.add(Label(left, query_y[query], queries[query], size, colour, 1))
        if query in strongest:
            number = scale.written(strongest[query], formatting.short(strongest[query]))
            scene.add(Label(start - 5, query_y[query], number, size * 0.85, palette.muted, 1))
    for key, colour in enumerate(label_colours(result.keys, palette)):
        scene.add(Label(start + span + 6, key_y[key], keys[key], size, colour, bold=key in linked))
        if result.idle[key]:  # its lines would hide all others, so it has a number
            share = f"{shown.weights[:, key].mean():{'+' * result.signed}.0%} on average"
            after = start + span + 12 + fonts.width(keys[key], size, key in linked)
            scene.add(Label(after, key_y[key], share, size * 0.75, palette.muted))
            scene.width = max(scene.width, after + fonts.width(share, size * 0.75))
    return scene


def _spacing(count: int) -> tuple[float, float]:
    """The distance between so many words, and their size."""
    if count <= 16:
        return 22, 11
    return (15, 9.5) if count <= 64 else (10, 7.5)


def ranked(result: MapSet, shown: Map, scale: Scale, palette: Palette, top: int) -> Scene:
    queries, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    query_inks, key_inks = (label_colours(axis, palette) for axis in (result.queries, result.keys))
    links = sorted(result.shown_links(shown, top), key=lambda link: -abs(link.weight))
    if not links:
        return Scene(
            240, 20, [Label(0, 10, "No word can attend to another word here.", 10, palette.ink)]
        )
    left = max(fonts.width(queries[link.query], 10) for link in links)
    start = left + 32 + max(fonts.width(keys[link.key], 10) for link in links)
    columns = max(round((len(links) / 14) ** 0.5), 1)
    room, longest = 190 if columns == 1 else 90, max(scale.top, abs(links[0].weight))

    lists = [Scene(start + room + 34) for _ in range(columns)]
    for rank, (query, key, weight) in enumerate(links):
        scene = lists[rank // math.ceil(len(links) / columns)]
        y, length = scene.height + 9, room * abs(weight) / longest
        shade = scale.bold_colour(weight, 90)
        scene.add(
            Label(left, y, queries[query], 10, query_inks[query], 1),
            Label(left + 11, y, "→", 10, palette.muted, 0.5),
            Label(left + 22, y, keys[key], 10, key_inks[key]),
            Box(start, y - 6, length, 12, palette.faint if result.idle[key] else shade),
            Label(
                start + length + 4, y, scale.written(weight, f"{weight:.3f}"), 8.5, palette.muted
            ),
        )
        scene.height += 18
    return tile(lists, columns, 16)
