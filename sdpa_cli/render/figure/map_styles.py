"""Maps as a figure, in the style that was asked for."""

import math

from sdpa_cli.errors import InputError
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import passages, shading
from sdpa_cli.render.colours import scale_for, scale_of
from sdpa_cli.render.figure import arcs, frame
from sdpa_cli.render.figure.charts import draw_table
from sdpa_cli.render.figure.heatmap import heatmap
from sdpa_cli.render.figure.passage import draw_shaded_text
from sdpa_cli.render.figure.scene import Scene, tile
from sdpa_cli.render.figure.shaded import shaded_text
from sdpa_cli.text import captions
from sdpa_cli.types import MapSet
from sdpa_cli.types.blocks import Extent

MOST_LABELS = 40_000
TABLED = 20  # passages
_PANELS = {"arcs": arcs.arcs, "links": arcs.ranked, "text": shaded_text}


def draw_maps(result: MapSet, render_options: RenderOptions) -> tuple[Scene, list[str]]:
    """The scene, and the notes that go under it."""
    is_asked = (
        render_options.style == "heatmap"
        and passages.are_asked_about(result)
        and not result.maps[1:]
    )
    if not result.signed and (
        is_asked or (render_options.style == "text" and result.has_long_units)
    ):
        body, notes = _passages(result, render_options)
    elif render_options.style == "heatmap":
        palette = frame.palette_of(render_options)
        body, notes = heatmap(
            result, scale_of(result, render_options, palette.theme), palette, render_options.top
        )
    else:
        body, notes = _panels(result, render_options)
    return body, notes + captions.notes(result, idle_shown=render_options.style != "links")


def _passages(result: MapSet, render_options: RenderOptions) -> tuple[Scene, list[str]]:
    """The text itself, shaded; and under it, the length and the share of each unit."""
    _check_size(result, render_options, sum(len(label.split()) for label in result.keys.labels))
    palette, panels = frame.palette_of(render_options), []
    for shown in result.maps:
        panel = draw_shaded_text(passages.running_text(result, shown, bare=True), render_options)
        table = passages.table(result, shown, max(TABLED, render_options.top), 44)
        bars = draw_table(table, render_options)
        panel.below(frame.heading(table.title, bars, palette) if table.title else bars, 14)
        name = captions.brief(result, shown)
        panels.append(frame.heading(name, panel, palette) if result.maps[1:] else panel)
    note = f"{shading.explanation(result)} Grey text is off the colour scale."
    return tile(panels, math.ceil(math.sqrt(len(panels))), 22), [note]


def _check_size(result: MapSet, render_options: RenderOptions, words: int) -> None:
    if len(result.maps) * words > MOST_LABELS:
        raise InputError(
            f"--style {render_options.style} has too many words to draw here. Choose fewer maps "
            "with -l and -H, lower --top, or use --style heatmap."
        )


def _panels(result: MapSet, render_options: RenderOptions) -> tuple[Scene, list[str]]:
    _check_size(result, render_options, len(result.keys) * render_options.top)
    palette = frame.palette_of(render_options)
    if render_options.style == "text":
        extent = shading.extent(result)
    else:
        found = (
            link for shown in result.maps for link in result.shown_links(shown, render_options.top)
        )
        weights = (abs(link.weight) for link in found if not result.idle[link.key])
        extent = Extent(max(weights, default=0), "signed" if result.signed else "share")
    scale = scale_for(extent, render_options, palette.theme)

    panels = [
        _PANELS[render_options.style](result, m, scale, palette, render_options.top)
        for m in result.maps
    ]
    body = panels[0]
    if panels[1:]:
        named = zip(result.maps, panels, strict=True)
        titled = [frame.heading(captions.brief(result, m), panel, palette) for m, panel in named]
        across = math.sqrt(1.6 * len(panels) * body.height / body.width)
        body = tile(titled, max(round(across), 1), 22)

    if render_options.style == "text":
        zoom = frame.zoom_for(body)
        height = min(max(body.height - 3, 60), 200 * zoom)
        measure = "× usual" if shading.is_relative(result) else "weight"
        if result.signed:
            measure = frame.between_ends(result.measure, result.ends)
        body.beside(frame.colour_bar(scale, height, palette, measure, zoom), 14, 3)
    return body, [_explanation(result, render_options)]


def _explanation(result: MapSet, render_options: RenderOptions) -> str:
    strongest = captions.strongest(result, render_options.top)
    if render_options.style == "links":
        return f"Each {strongest}, ranked."
    if render_options.style == "arcs" and result.signed:
        return f"Each {strongest}. Orange is below 0."
    if render_options.style == "arcs":
        return f"Coloured: each {strongest}. The number is the largest; widths follow the weights."
    note = shading.explanation(result)
    if not shading.is_merged(result):
        if result.attention != "cross":
            note += " That word itself is outlined."
        if any(shown.masked is not None for shown in result.maps):
            note += " Struck-out words are masked."
    return note
