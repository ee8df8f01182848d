"""The heatmap style: one map, a strip of a few, or a contact sheet of many."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from sdpa_cli.records import Array, Axis, Ints, Map, Result
from sdpa_cli.render import captions
from sdpa_cli.render.colours import Colour, Scale, idle_scale
from sdpa_cli.render.figure.frame import Palette, colour_bar, heading, zoom_for
from sdpa_cli.render.figure.grid import NUMBERED, Side, cell_size, grid
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene, tile

Drawn = tuple[Scene, list[str]]
"""A figure's body, and the notes that go under it."""

THUMBNAIL_CELLS = 64


def heatmap(result: Result, scale: Scale, palette: Palette, top: int) -> Drawn:
    maps, count = result.maps, max(len(result.queries), len(result.keys))
    notes = ["Hatched cells are masked: the model can't look there."]
    notes = notes if any(shown.masked is not None for shown in maps) else []
    scale = replace(scale, rooted=count > 64)  # spread over that many, most weights are tiny
    if maps[1:] and result.focus is None and (count > 20 or len(maps) > 12):
        scale = replace(scale, rooted=True)
        body, start, sheet_notes = _contact_sheet(result, scale, palette)
        notes += sheet_notes
    else:
        if maps[1:] and result.focus is not None:
            body, start = _row_per_map(result, scale, palette, top)
        else:
            panels = [_panel(result, shown, scale, palette, top) for shown in maps]
            body, start = panels[0]
            if maps[1:]:
                named = zip(maps, panels, strict=True)
                titled = [heading(captions.brief(result, m), p, palette) for m, (p, _) in named]
                rows = -(-len(maps) // (6 if count <= 6 else 3 if len(maps) < 10 else 4))
                body, start = tile(titled, -(-len(maps) // rows), 18), start + 19
        if any(isinstance(shape, Box) and shape.kind == "outline" for shape in body.shapes):
            which = "strongest link" if top == 1 else f"{top} strongest links"
            notes.insert(
                0,
                f"Each row attends to the columns{captions.sums(result)}. Outlined: each row's "
                f"{which} to another "
                f"{result.level}.",
            )
    zoom = zoom_for(body)
    height = min(max(body.height - start, 70), 420 * zoom)
    name = "weight" if result.view == "weights" else result.view
    body.beside(colour_bar(scale, height, palette, name, zoom), 12 * zoom, start)
    return body, notes


def label_colours(axis: Axis, palette: Palette) -> list[Colour]:
    by_part = {"special": palette.muted, "generated": palette.accent, "pair": palette.strong}
    return [by_part.get(part, palette.ink) for part in axis.parts]


def paint(result: Result, shown: Map, scale: Scale, palette: Palette) -> Ints:
    """The colour of each cell. Idle columns are grey, on a scale from 0 to 1."""
    colours, idle = scale.colours(shown.weights), result.idle
    colours[:, idle] = idle_scale(palette.theme).colours(shown.weights[:, idle])
    if shown.masked is not None:
        colours[shown.masked] = BLANK
    return colours


def _numbers(weights: Array, scale: Scale) -> list[list[str]]:
    """Two decimals, or three where two would show nearly every cell as .00."""
    decimals = 3 if scale.top < 0.03 else 2
    steps = np.rint(weights.astype(float) * 10**decimals).tolist()
    return [[_written(step, decimals) for step in row] for row in steps]


@lru_cache(maxsize=2048)
def _written(steps: float, decimals: int) -> str:
    return captions.number(steps / 10**decimals, decimals)


def _columns(result: Result, palette: Palette, name: str) -> Side:
    keys = result.keys
    return Side(captions.labels(result, keys), label_colours(keys, palette), name, keys.parts)


def _panel(
    result: Result, shown: Map, scale: Scale, palette: Palette, top: int
) -> tuple[Scene, float]:
    queries, alone = result.queries, len(result.maps) == 1
    count = max(shown.weights.shape)
    cell = cell_size(count) if alone else 22 if count <= 13 else 16
    row_name = "produced" if result.attention == "cross" else "query"
    rows = Side(
        captions.labels(result, queries),
        label_colours(queries, palette),
        row_name * alone,
        queries.parts,
    )
    return grid(
        paint(result, shown, scale, palette),
        rows,
        _columns(result, palette, "attends to (key)" * alone),
        palette,
        cell,
        _numbers(shown.weights, scale) if cell >= 20 else (),
        [link[:2] for link in result.links(shown, top)] if cell >= 13 else (),
    )


def _row_per_map(result: Result, scale: Scale, palette: Palette, top: int) -> tuple[Scene, float]:
    """One word's attention, with a row for each layer or head."""
    names = [captions.brief(result, shown) for shown in result.maps]
    weights = np.concatenate([shown.weights for shown in result.maps])
    word, count = captions.labels(result, result.queries)[0], max(weights.shape)
    links = [(row, link.key) for row, m in enumerate(result.maps) for link in result.links(m, top)]
    return grid(
        np.concatenate([paint(result, shown, scale, palette) for shown in result.maps]),
        Side(names, [palette.ink] * len(names)),
        _columns(result, palette, f'"{word}" attends to'),
        palette,
        cell_size(count),
        _numbers(weights, scale) if count <= NUMBERED else (),
        links if count <= 128 else (),
    )


def _contact_sheet(
    result: Result, scale: Scale, palette: Palette
) -> tuple[Scene, float, list[str]]:
    maps = result.maps
    layers, heads = (
        sorted({numbers[-1] for numbers in side})
        for side in ([m.layers for m in maps], [m.heads for m in maps])
    )
    by_head = len(heads) > 1 and len(layers) > 1
    most = THUMBNAIL_CELLS * (1 if len(maps) > 32 else 2)
    block = -(-max(maps[0].weights.shape) // most)
    rows, columns = (-(-count // block) for count in maps[0].weights.shape)
    cell = max(round(2 * (56 if by_head else 130) / max(rows, columns)) / 2, 1)

    thumbnails = []
    for shown in maps:
        colours = paint(result, shown, scale, palette)
        if block > 1:
            colours = _strongest(colours, np.where(result.idle, 0, shown.weights), block)
        thumbnail = Scene(columns * cell, rows * cell, [Cells(0, 0, cell, cell, colours)])
        if shown.masked is not None:
            thumbnail.shapes.insert(
                0, Box(0, 0, columns * cell, rows * cell, palette.faint, "hatched")
            )
        name = captions.brief(result, shown)
        thumbnails.append(thumbnail if by_head else heading(name, thumbnail, palette, 9))

    sheet, start = Scene(), 17.0
    if by_head:
        sheet.put(tile(thumbnails, len(heads), 5), 46, start)
        width, height = columns * cell + 5, rows * cell + 5
        for place, head in enumerate(heads):
            text = f"head {head}" if width > 42 else str(head)
            sheet.add(Label(46 + (place + 0.5) * width - 2.5, 7, text, 9, palette.ink, 0.5))
        for place, layer in enumerate(layers):
            sheet.add(
                Label(41, start + (place + 0.5) * height - 2.5, f"layer {layer}", 9, palette.ink, 1)
            )
    else:
        sheet = tile(thumbnails, 6, 12)

    notes = ["In each map, rows attend to columns, both in the order of the text."]
    if len(result.keys) <= 64:
        notes.append(f"Columns: {' '.join(captions.labels(result, result.keys))}")
    if block > 1:
        notes.append(f"Each cell shows the largest weight in a block of {block} × {block}.")
    return sheet, start, notes


def _strongest(colours: Ints, weights: Array, block: int) -> Ints:
    """Shrink a map by keeping the strongest cell of each block, so that thin lines survive."""
    rank = np.where(colours == BLANK, -1, weights)
    margins = [(0, -count % block) for count in colours.shape]
    rows, columns = (-(-count // block) for count in colours.shape)
    ranks, shades = (
        np.pad(a, margins, constant_values=BLANK)
        .reshape(rows, block, columns, block)
        .swapaxes(1, 2)
        .reshape(rows, columns, -1)
        for a in (rank, colours)
    )
    return np.take_along_axis(shades, ranks.argmax(axis=2, keepdims=True), axis=2)[..., 0]
