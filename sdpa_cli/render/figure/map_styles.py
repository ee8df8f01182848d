"""Maps as a figure, in the style that was asked for."""

import math

from sdpa_cli.errors import InputError
from sdpa_cli.records import MapSet
from sdpa_cli.records.blocks import Extent
from sdpa_cli.render import shading
from sdpa_cli.render.colours import scale_for, scale_of
from sdpa_cli.render.figure import arcs, frame
from sdpa_cli.render.figure.heatmap import heatmap
from sdpa_cli.render.figure.scene import Scene, tile
from sdpa_cli.render.figure.shaded import shaded_text
from sdpa_cli.settings import Look
from sdpa_cli.text import captions

MOST_LABELS = 40_000
_PANELS = {"arcs": arcs.arcs, "links": arcs.ranked, "text": shaded_text}


def draw_maps(result: MapSet, look: Look) -> tuple[Scene, list[str]]:
    """The scene, and the notes that go under it."""
    if look.style == "heatmap":
        palette = frame.palette_of(look)
        body, notes = heatmap(result, scale_of(result, look, palette.theme), palette, look.top)
    else:
        body, notes = _panels(result, look)
    return body, notes + captions.notes(result, idle_shown=look.style != "links")


def _panels(result: MapSet, look: Look) -> tuple[Scene, list[str]]:
    if len(result.maps) * len(result.keys) * look.top > MOST_LABELS:
        raise InputError(
            f"--style {look.style} has too many words to draw here. Choose fewer maps with -l and "
            "-H, lower --top, or use --style heatmap."
        )
    palette = frame.palette_of(look)
    if look.style == "text":
        extent = shading.extent(result)
    else:
        found = (link for shown in result.maps for link in result.links(shown, look.top))
        weights = (link.weight for link in found if not result.idle[link.key])
        extent = Extent(max(weights, default=0))
    scale = scale_for(extent, look, palette.theme)

    panels = [_PANELS[look.style](result, m, scale, palette, look.top) for m in result.maps]
    body = panels[0]
    if panels[1:]:
        named = zip(result.maps, panels, strict=True)
        titled = [frame.heading(captions.brief(result, m), panel, palette) for m, panel in named]
        across = math.sqrt(1.6 * len(panels) * body.height / body.width)
        body = tile(titled, max(round(across), 1), 22)

    strongest = captions.strongest(result, look.top)
    notes = [f"Each {strongest}, ranked."]
    if look.style == "arcs":
        notes = [
            f"Coloured: each {strongest}. The number is the largest; widths follow the weights."
        ]
    elif look.style == "text":
        zoom = frame.zoom_for(body)
        height = min(max(body.height - 3, 60), 200 * zoom)
        measure = "× usual" if shading.is_relative(result) else "weight"
        body.beside(frame.colour_bar(scale, height, palette, measure, zoom), 14, 3)
        note = shading.explanation(result)
        if len(result.queries) <= shading.MOST_COPIES:
            if result.attention != "cross":
                note += " That word itself is outlined."
            if any(shown.masked is not None for shown in result.maps):
                note += " Struck-out words are masked."
        notes = [note]
    return body, notes
