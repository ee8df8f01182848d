"""The heatmap style: one map, a strip of a few, or a contact sheet of many."""

import math
from functools import lru_cache

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.render.colours import Scale
from sdpa_cli.render.figure.frame import Palette, between_ends, colour_bar, heading, zoom_for
from sdpa_cli.render.figure.grid import NUMBERED, Side, cell_size, grid
from sdpa_cli.render.figure.paint import label_colours, paint
from sdpa_cli.render.figure.scene import Box, Scene, tile
from sdpa_cli.render.figure.sheet import contact_sheet
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Map, MapSet


def heatmap(result: MapSet, scale: Scale, palette: Palette, top: int) -> tuple[Scene, list[str]]:
    """The figure's body, and the notes that go under it."""
    maps, count = result.maps, max(len(result.queries), len(result.keys))
    is_sheet = len(maps) > 1 and result.focus is None and (count > 20 or len(maps) > 12)
    # Spread over many words or heads, most weights are tiny beside the largest.
    scale = scale._replace(rooted=(is_sheet or count > 64) and not result.signed)
    if is_sheet:
        body, start, notes = contact_sheet(result, scale, palette)
    else:
        draw = _panel_per_map if result.focus is None or len(maps) == 1 else _row_per_map
        body, start = draw(result, scale, palette, top)
        notes = [captions.rows_and_columns(result)]
        if any(isinstance(shape, Box) and shape.kind == "outline" for shape in body.shapes):
            notes[0] += f" Outlined: each {captions.strongest(result, top)}."
    if any(shown.masked is not None for shown in maps):
        notes.append("Hatched cells are masked: the model can't look there.")

    zoom = zoom_for(body)
    height = min(max(body.height - start, 70), 420 * zoom)
    name: str = "weight" if result.view == "weights" else result.view
    if result.signed:
        name = between_ends(result.measure, result.ends)
        if is_sheet or count > (NUMBERED if len(maps) == 1 else 13):
            notes.append("A dash marks a cell that is clearly below 0.")
    body.beside(colour_bar(scale, height, palette, name, zoom), 12 * zoom, start)
    return body, notes


def _panel_per_map(result: MapSet, scale: Scale, palette: Palette, top: int) -> tuple[Scene, float]:
    """A strip, which wraps where it would get too wide."""
    panels = [_panel(result, shown, scale, palette, top) for shown in result.maps]
    if len(panels) == 1:
        return panels[0]
    titled = [
        heading(captions.brief(result, shown), scene, palette)
        for shown, (scene, _) in zip(result.maps, panels, strict=True)
    ]
    most_across = 3 if len(panels) < 10 else 4
    if len(result.keys) <= 6:
        most_across = 6
    rows = math.ceil(len(panels) / most_across)
    first, start = panels[0]
    return tile(titled, math.ceil(len(panels) / rows), 18), start + titled[0].height - first.height


def _numbers(weights: Array, scale: Scale) -> list[list[str]]:
    """Two decimals, or three where two would show nearly every cell as .00."""
    if scale.is_signed:
        return [[formatting.signed(n, scale.top) for n in row] for row in weights.tolist()]
    decimals = 3 if scale.top < 0.03 else 2
    steps = np.rint(weights.astype(float) * 10**decimals).tolist()
    return [[_written(step, decimals) for step in row] for row in steps]


@lru_cache(maxsize=2048)
def _written(steps: float, decimals: int) -> str:
    return formatting.short(steps / 10**decimals, decimals)


def _columns(result: MapSet, palette: Palette, name: str) -> Side:
    keys = result.keys
    return Side(captions.with_lengths(result), label_colours(keys, palette), name, keys.parts)


def _panel(
    result: MapSet, shown: Map, scale: Scale, palette: Palette, top: int
) -> tuple[Scene, float]:
    queries, alone = result.queries, len(result.maps) == 1
    count = max(shown.weights.shape)
    among_others = 22 if count <= 13 else 16
    cell = cell_size(count) if alone else among_others
    row_name = "produced" if result.attention == "cross" else "query"
    key_name = "key" if result.measure == "value" else "attends to (key)"
    rows = Side(
        captions.labels(result, queries),
        label_colours(queries, palette),
        row_name if alone else "",
        queries.parts,
    )
    return grid(
        paint(result, shown, scale, palette),
        rows,
        _columns(result, palette, key_name if alone else ""),
        palette,
        cell,
        _numbers(shown.weights, scale) if cell >= 20 else (),
        [link[:2] for link in result.shown_links(shown, top)] if cell >= 13 else (),
        result.signed,
        -shown.weights / scale.top if result.signed else None,
    )


def _row_per_map(result: MapSet, scale: Scale, palette: Palette, top: int) -> tuple[Scene, float]:
    """One word's attention, with a row for each layer or head."""
    names = [captions.brief(result, shown) for shown in result.maps]
    weights = np.concatenate([shown.weights for shown in result.maps])
    word, count = captions.labels(result, result.queries)[0], max(weights.shape)
    links = [
        (row, link.key) for row, m in enumerate(result.maps) for link in result.shown_links(m, top)
    ]
    return grid(
        np.concatenate([paint(result, shown, scale, palette) for shown in result.maps]),
        Side(names, [palette.ink] * len(names)),
        _columns(result, palette, f'"{word}" attends to'),
        palette,
        cell_size(count),
        _numbers(weights, scale) if count <= NUMBERED else (),
        links if count <= 128 else (),
        result.signed,
        -weights / scale.top if result.signed else None,
    )
