"""Many maps at a glance: a contact sheet of thumbnails."""

import math
from typing import Any

import numpy as np

from sdpa_cli.render.colours import Scale
from sdpa_cli.render.figure.frame import Palette, heading
from sdpa_cli.render.figure.paint import minus_signs, paint
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene, tile
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet

THUMBNAIL_CELLS = 64


def contact_sheet(result: MapSet, scale: Scale, palette: Palette) -> tuple[Scene, float, list[str]]:
    """The sheet, how far down its thumbnails start, and its notes."""
    maps = result.maps
    layers = sorted({shown.layers[-1] for shown in maps})
    heads = sorted({shown.heads[-1] for shown in maps})
    by_head = len(heads) > 1 and len(layers) > 1 and len(maps) == len(layers) * len(heads)
    most = THUMBNAIL_CELLS * (1 if len(maps) > 32 else 2)
    block = math.ceil(max(maps[0].weights.shape) / most)
    rows, columns = (math.ceil(count / block) for count in maps[0].weights.shape)
    cell = max(round(2 * (56 if by_head else 130) / max(rows, columns)) / 2, 1)

    thumbnails = []
    for shown in maps:
        colours = paint(result, shown, scale, palette)
        weights = shown.weights
        if block > 1:
            sizes = np.where(colours == BLANK, -1, np.where(result.idle, 0, np.abs(weights)))
            colours, weights = (_strongest(own, sizes, block) for own in (colours, weights))
        thumbnail = Scene(columns * cell, rows * cell, [Cells(0, 0, cell, cell, colours)])
        if result.signed and cell >= 2:
            edges = [cell * n for n in range(max(rows, columns))]
            thumbnail.add(*minus_signs(-weights / scale.top, colours, edges, edges, cell))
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


def _strongest(cells: Any, sizes: Array, block: int) -> Any:
    """Shrink a map by keeping the strongest cell of each block, so that thin lines survive."""
    winners = _in_blocks(sizes, block).argmax(axis=2, keepdims=True)
    return np.take_along_axis(_in_blocks(cells, block), winners, axis=2)[..., 0]


def _in_blocks(cells: Any, block: int) -> Any:
    """[rows, columns] → [rows of blocks, columns of blocks, the cells of a block]"""
    padded = np.pad(cells, [(0, -count % block) for count in cells.shape], constant_values=BLANK)
    rows, columns = (count // block for count in padded.shape)
    return padded.reshape(rows, block, columns, block).swapaxes(1, 2).reshape(rows, columns, -1)
