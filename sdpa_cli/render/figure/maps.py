"""Attention maps in a figure, in each of the four styles: heatmap, arcs, links and text."""

import math
from functools import lru_cache

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.describe import maps as map_blocks
from sdpa_cli.errors import InputError
from sdpa_cli.render.colours import Scale, map_scale, sink_scale
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.charts import draw_shaded_text, draw_table
from sdpa_cli.render.figure.layout import (
    GridAxis,
    Palette,
    Panel,
    cell_size,
    colour_bar,
    colour_bar_name,
    grid,
    minus_signs,
    paragraph,
    text_zoom,
    titled,
)
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Curve, Label, Scene, tile
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Ints, Map, MapSet, Mask
from sdpa_cli.types.blocks import Extent, Table

MAX_LABELS = 40_000
LISTED_PASSAGES = 20
THUMBNAIL_CELLS = 64  # along a side
MAX_FAINT_ARCS = 32  # up to this many words, the weaker links are drawn too

_format_weight = lru_cache(maxsize=2048)(formatting.format_weight)  # rounded weights repeat a lot


def draw_maps(result: MapSet, palette: Palette) -> tuple[Scene, list[str]]:
    """The maps in the chosen style, and the notes that go under them."""
    style = map_blocks.figure_style(result, palette.options)
    if style == "heatmap" and not (map_blocks.ranks_passages(result) and len(result.maps) == 1):
        scene, notes = _heatmap_style(result, palette)
    elif style in ("heatmap", "text") and result.has_long_units and not result.signed:
        scene, notes = _passages(result, palette)
    elif style == "text":
        scene, notes = _text_style(result, palette)
    else:
        scene, notes = _link_styles(result, palette)
    shows_head_links = style == "heatmap" and _has_head_links(result, palette)
    notes += captions.notes(result, style != "links", shows_head_links)
    return scene, notes


def _has_head_links(result: MapSet, palette: Palette) -> bool:
    return palette.options.top == 1 and bool(result.head_links)


def _cell_colours(
    result: MapSet, weights: Array, masked: Mask, scale: Scale, palette: Palette
) -> Ints:
    """The colours of `weights` [queries, keys]: grey for attention sinks, `BLANK` if masked."""
    colours, is_sink = scale.colours(weights), result.sink_mask
    colours[:, is_sink] = sink_scale(palette.theme).colours(abs(weights[:, is_sink]))
    colours[masked] = BLANK
    return colours


def _named(result: MapSet, scenes: list[Scene], palette: Palette, size: float = 10) -> list[Scene]:
    """Each map's scene under its layer and head, if there are several."""
    if len(scenes) == 1:
        return scenes
    names = (captions.short_title(result, map_) for map_ in result.maps)
    return [titled(name, scene, palette, size) for name, scene in zip(names, scenes, strict=True)]


def _tile_maps(result: MapSet, scenes: list[Scene], palette: Palette) -> Scene:
    """The maps' scenes, in a grid that is about 1.6 times as wide as it is high."""
    across = math.sqrt(1.6 * len(scenes) * scenes[0].height / scenes[0].width)
    return tile(_named(result, scenes, palette), max(round(across), 1), 22)


def _check_label_count(result: MapSet, palette: Palette, labels_per_map: int) -> None:
    if len(result.maps) * labels_per_map > MAX_LABELS:
        raise InputError(
            f"--style {palette.options.style} has too many words to draw here. Choose fewer maps "
            "with -l and -H, lower --top, or use --style heatmap."
        )


# The heatmap style.


def _heatmap_style(result: MapSet, palette: Palette) -> tuple[Scene, list[str]]:
    """One heatmap, a few side by side, or a contact sheet of many, with a colour bar."""
    maps, size = result.maps, max(len(result.queries), len(result.keys))
    is_sheet = len(maps) > 1 and result.focus is None and (size > 20 or len(maps) > 12)
    # Over many words or heads, most weights are tiny beside the largest.
    sqrt = (is_sheet or size > 64) and not result.signed
    scale = map_scale(result, palette.options, palette.theme)._replace(sqrt=sqrt)
    if is_sheet:
        scene, top, notes = _contact_sheet(result, scale, palette)
    else:
        scene, top = _heatmaps(result, scale, palette)
        notes = [captions.cells_caption(result)]
        if scene.has("outline"):
            notes[0] += f" Outlined: each {captions.links_caption(result, palette.options.top)}."
    if any(map_.masked is not None for map_ in maps):
        notes.append("Hatched cells are masked: the model can't look there.")

    name: str = "weight" if result.view == "weights" else result.view
    if result.signed:
        name = colour_bar_name(result.measure, result.ends)
        if scene.has("minus"):
            notes.append("A dash marks a cell that is clearly below 0.")
    zoom = text_zoom(scene)
    height = min(max(scene.height - top, 70), 420 * zoom)
    if _has_head_links(result, palette) and not palette.options.no_notes:
        scene.beside(_head_links(result, top, palette), 4)
        name = "mean weight"
    scene.beside(colour_bar(scale, height, palette, name, zoom), 12 * zoom, top)
    return scene, notes


def _head_links(result: MapSet, top: float, palette: Palette) -> Scene:
    """Each word's clearest link in one head, level with its row. The rows start at `top`."""
    queries, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    cell = cell_size(max(len(queries), len(keys)))
    rows, size = GridAxis(queries, groups=result.queries.parts).edges(cell), min(0.7 * cell, 10)
    links = result.head_links
    bars = 2 * size + max(fonts.width(keys[link.key], size, True) for link in links)
    names = bars + 32 + 2.4 * size
    scene = Scene(max(names + 5 * size, 104))
    scene.add(Label(0, top - 9, "clearest link in one head", 8.5, palette.muted))
    for rank, (layer, head, query, key, weight) in enumerate(links):
        y = top + cell / 2 + (rows[query] if result.focus is None else rank * 1.6 * size)
        scene.add(
            Label(0, y, "→", size, palette.muted),
            Label(1.3 * size, y, keys[key], size, palette.text, bold=True),
            Box(bars, y - size / 2, 30 * weight, size, palette.accent),
            Label(
                bars + 30 * weight + 3,
                y,
                formatting.format_weight(weight),
                0.9 * size,
                palette.text,
            ),
            Label(names, y, f"head {captions.head_name(layer, head)}", 0.9 * size, palette.muted),
        )
        scene.height = max(scene.height, y + size)
    return scene


def _heatmaps(result: MapSet, scale: Scale, palette: Palette) -> tuple[Scene, float]:
    """The labelled grids, and how far down their cells start."""
    maps, queries = result.maps, result.queries
    labels = captions.labels(result, queries)
    if result.focus is not None and len(maps) > 1:  # one grid, with a row for each map
        rows = GridAxis([captions.short_title(result, map_) for map_ in maps])
        cell = cell_size(max(len(maps), len(result.keys)))
        panel = _heatmap(result, maps, rows, f'"{labels[0]}" attends to', cell, scale, palette)
        return panel.scene, panel.top

    size = max(len(queries), len(result.keys))
    rows = GridAxis(labels, "", palette.label_colours(queries), queries.parts)
    if len(maps) == 1:
        rows = rows._replace(name="produced" if result.attention == "cross" else "query")
        key_name = "key" if result.measure == "value" else "attends to (key)"
        panel = _heatmap(result, maps, rows, key_name, cell_size(size), scale, palette)
        return panel.scene, panel.top

    cell = 22 if size <= 13 else 16
    panels = [_heatmap(result, [map_], rows, "", cell, scale, palette) for map_ in maps]
    scenes = _named(result, [panel.scene for panel in panels], palette)
    max_across = 6 if len(result.keys) <= 6 else 3 if len(maps) < 10 else 4
    across = math.ceil(len(maps) / math.ceil(len(maps) / max_across))
    return tile(scenes, across, 18), panels[0].top + scenes[0].height - panels[0].scene.height


def _heatmap(
    result: MapSet,
    maps: list[Map],
    rows: GridAxis,
    key_name: str,
    cell: float,
    scale: Scale,
    palette: Palette,
) -> Panel:
    """One grid of the rows of `maps`: either a whole map, or the single rows of several."""
    keys, weights = result.keys, np.concatenate([map_.weights for map_ in maps])
    colours = [_cell_colours(result, map_.shades, map_.mask, scale, palette) for map_ in maps]
    outlined = []
    if cell >= (13 if len(maps) == 1 else 9) and not _has_head_links(result, palette):
        for row, map_ in enumerate(maps):
            links = result.shown_links(map_, palette.options.top)
            outlined += [(row + link.query, link.key) for link in links]
    labels = captions.key_labels_with_counts(result)
    return grid(
        np.concatenate(colours),
        rows,
        GridAxis(labels, key_name, palette.label_colours(keys), keys.parts),
        palette,
        cell,
        _cell_texts(weights, scale) if cell >= 20 else (),
        outlined,
        result.signed,
        weights / scale.top if result.signed else None,
    )


def _cell_texts(weights: Array, scale: Scale) -> list[list[str]]:
    """Two decimals, or three where two would show nearly every cell as .00."""
    if scale.is_signed:
        return [[scale.format(weight) for weight in row] for row in weights.tolist()]
    decimals = 3 if scale.top < 0.03 else 2
    rounded = np.rint(weights.astype(float) * 10**decimals) / 10**decimals
    return [[_format_weight(weight, decimals) for weight in row] for row in rounded.tolist()]


def _contact_sheet(
    result: MapSet, scale: Scale, palette: Palette
) -> tuple[Scene, float, list[str]]:
    """A thumbnail of each map. Returns the scene, how far down its cells start, and notes."""
    maps = result.maps
    layers = sorted({map_.layers[-1] for map_ in maps})
    heads = sorted({map_.heads[-1] for map_ in maps})
    is_grid = len(heads) > 1 and len(layers) > 1 and len(maps) == len(layers) * len(heads)
    block = math.ceil(max(maps[0].weights.shape) / (THUMBNAIL_CELLS * (1 if len(maps) > 32 else 2)))
    rows, columns = (math.ceil(count / block) for count in maps[0].weights.shape)
    cell = max(round(2 * (56 if is_grid else 130) / max(rows, columns)) / 2, 1)

    thumbnails = []
    for map_ in maps:
        weights = map_.weights
        colours = _cell_colours(result, weights, map_.mask, scale, palette)
        if block > 1:
            sizes = np.where(colours == BLANK, -1, np.where(result.sink_mask, 0, np.abs(weights)))
            kept = _max_pool_indices(sizes, block)
            colours, weights = colours[kept], weights[kept]
        thumbnail = Scene(columns * cell, rows * cell)
        if map_.masked is not None:
            thumbnail.add(Box(0, 0, thumbnail.width, thumbnail.height, palette.faint, "hatched"))
        thumbnail.add(Cells(0, 0, cell, cell, colours))
        if result.signed and cell >= 2:
            edges = [cell * index for index in range(max(rows, columns))]
            thumbnail.add(*minus_signs(weights / scale.top, colours, edges, edges, cell))
        thumbnails.append(thumbnail)

    sheet, top = Scene(), 17.0
    if is_grid:
        sheet.put(tile(thumbnails, len(heads), 5), 46, top)
        width, height = columns * cell + 5, rows * cell + 5
        for column, head in enumerate(heads):
            text = f"head {head}" if width > 42 else str(head)
            sheet.add(Label(46 + (column + 0.5) * width - 2.5, 7, text, 9, palette.text, 0.5))
        for row, layer in enumerate(layers):
            y = top + (row + 0.5) * height - 2.5
            sheet.add(Label(41, y, f"layer {layer}", 9, palette.text, 1))
    else:
        sheet = tile(_named(result, thumbnails, palette, 9), 6, 12)

    notes = ["In each map, rows attend to columns, both in the order of the text."]
    if len(result.keys) <= 64:
        notes.append(f"Columns: {' '.join(captions.labels(result, result.keys))}")
    if block > 1:
        notes.append(f"Each cell shows the largest weight in a block of {block} × {block}.")
    return sheet, top, notes


def _max_pool_indices(sizes: Array, block: int) -> tuple[Ints, Ints]:
    """The row and column of the largest of `sizes` [rows, columns] in each block × block square.

    Indexing a map with them shrinks it and keeps its thin lines, which averaging would fade.
    """
    padded = np.pad(sizes, [(0, -count % block) for count in sizes.shape], constant_values=-np.inf)
    rows, columns = (count // block for count in padded.shape)
    blocks = padded.reshape(rows, block, columns, block).swapaxes(1, 2).reshape(rows, columns, -1)
    down, across = np.divmod(blocks.argmax(axis=2), block)
    return np.arange(rows)[:, None] * block + down, np.arange(columns) * block + across


# The arcs and links styles, which show each query's --top links.


def _link_styles(result: MapSet, palette: Palette) -> tuple[Scene, list[str]]:
    top = palette.options.top
    _check_label_count(result, palette, len(result.keys) * top)
    weights = (abs(link.weight) for map_ in result.maps for link in result.shown_links(map_, top))
    scale = palette.scale(Extent(max(weights, default=0), "signed" if result.signed else "share"))
    draw = _ranked_links if palette.options.style == "links" else _arcs
    scenes = [draw(result, map_, scale, palette) for map_ in result.maps]

    strongest = captions.links_caption(result, top)
    if palette.options.style == "links":
        note = f"Each {strongest}, ranked."
    elif result.signed:
        note = f"Each {strongest}. Orange is below 0."
    else:
        note = f"Coloured: each {strongest}, with its weight. A wider line has more weight."
    return _tile_maps(result, scenes, palette), [note]


def _arcs(result: MapSet, map_: Map, scale: Scale, palette: Palette) -> Scene:
    """Queries on the left and keys on the right, joined by curves."""
    queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
    count = max(len(queries), len(keys))
    step, size = (22, 11) if count <= 16 else (15, 9.5) if count <= 64 else (10, 7.5)
    query_name, key_name = "query", "attends to (key)"
    left = max(fonts.width(query_name, 8), *(fonts.width(q, size, True) for q in queries)) + 2
    start, span = left + (4.2 if result.signed else 3.1) * size, min(max(170, 3 * count), 600)
    key_width = max(fonts.width(key_name, 8), *(fonts.width(key, size, True) for key in keys))
    scene = Scene(start + span + 8 + key_width, 16 + count * step)
    key_y = 16 + (np.arange(len(keys)) + 0.5) * step
    query_y = 16 + (np.arange(len(queries)) + 0.5 + (result.own_key(0) or 0)) * step
    if result.attention == "cross":  # centre the shorter column
        query_y += (count - len(queries)) / 2 * step
        key_y += (count - len(keys)) / 2 * step

    def add_arc(query: int, key: int, colour: int, opacity: float) -> None:
        share = float(min(abs(map_.weights[query, key]) / scale.top, 1))
        drop, width = key_y[key] - query_y[query], max(share * step / 4, 0.25)
        points = np.array([[0, 0], [span / 2, 0], [span / 2, drop], [span, drop]])
        scene.add(Curve(start, query_y[query], points, width, colour, opacity))

    if (count <= MAX_FAINT_ARCS or len(queries) == 1) and not result.signed:  # grey has no sign
        is_noticeable = (map_.weights > 0.03 * scale.top) & ~result.sink_mask
        for query, key in np.argwhere(is_noticeable).tolist():
            add_arc(query, key, palette.muted, 0.3 if len(queries) == 1 else 0.13)
    links = sorted(result.shown_links(map_, palette.options.top), key=lambda link: abs(link.weight))
    for query, key, weight in links:
        add_arc(query, key, scale.line_colour(weight, 110), 0.9)

    largest, linked = {link.query: link.weight for link in links}, {link.key for link in links}
    scene.add(Label(left, 5, query_name, 8, palette.muted, 1))
    scene.add(Label(start + span + 6, 5, key_name, 8, palette.muted))
    for query, colour in enumerate(palette.label_colours(result.queries)):
        scene.add(Label(left, query_y[query], queries[query], size, colour, 1))
        if query in largest:
            number = scale.format(largest[query])
            scene.add(Label(start - 5, query_y[query], number, size * 0.85, palette.muted, 1))
    for key, colour in enumerate(palette.label_colours(result.keys)):
        scene.add(Label(start + span + 6, key_y[key], keys[key], size, colour, bold=key in linked))
        if result.sink_mask[key]:  # its arcs would hide all others, so it gets a number instead
            mean = f"{map_.weights[:, key].mean():{'+' * result.signed}.0%} on average"
            x = start + span + 12 + fonts.width(keys[key], size)
            scene.add(Label(x, key_y[key], mean, size * 0.75, palette.muted))
            scene.width = max(scene.width, x + fonts.width(mean, size * 0.75))
    return scene


def _ranked_links(result: MapSet, map_: Map, scale: Scale, palette: Palette) -> Scene:
    """The table of links, in several columns if there are many."""
    links = map_blocks.ranked_links(result, map_, palette.options.top)
    size = math.ceil(len(links) / max(round((len(links) / 14) ** 0.5), 1)) or 1
    scenes = []
    for start in range(0, len(links) or 1, size):
        block = map_blocks.link_table(result, links[start : start + size], scale.top)
        if isinstance(block, Table):
            scenes.append(draw_table(block, palette))
        else:
            scenes.append(paragraph(block.text, 400, 10, palette.text))
    return tile(scenes, len(scenes), 16)


# The text style.


def _passages(result: MapSet, palette: Palette) -> tuple[Scene, list[str]]:
    """The shaded passages, and under them a table of their lengths and weights."""
    _check_label_count(result, palette, sum(len(label.split()) for label in result.keys.labels))
    scenes = []
    for map_ in result.maps:
        scene = draw_shaded_text(map_blocks.passage_text(result, map_, numbers=False), palette)
        table = map_blocks.passage_table(
            result, map_, max(LISTED_PASSAGES, palette.options.top), 44
        )
        scene.below(titled(table.title, draw_table(table, palette), palette), 14)
        scenes.append(scene)
    note = f"{map_blocks.text_caption(result)} Grey text is off the colour scale."
    return tile(_named(result, scenes, palette), math.ceil(math.sqrt(len(scenes))), 22), [note]


def _text_style(result: MapSet, palette: Palette) -> tuple[Scene, list[str]]:
    _check_label_count(result, palette, len(result.keys) * palette.options.top)
    copies = [
        draw_shaded_text(map_blocks.shaded_text(result, map_), palette) for map_ in result.maps
    ]
    scene = _tile_maps(result, copies, palette)
    note = map_blocks.text_caption(result)
    if not map_blocks.merges_rows(result):
        if result.attention != "cross":
            note += " That word itself is outlined."
        if any(map_.masked is not None for map_ in result.maps):
            note += " Struck-out words are masked."
    return scene, [note]
