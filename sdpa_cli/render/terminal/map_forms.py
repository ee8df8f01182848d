"""Maps on a terminal: choose the form that fits, and caption it."""

from collections.abc import Callable
from dataclasses import replace

from rich.segment import Segment

from sdpa_cli.printable import plural
from sdpa_cli.records import SPECIAL, Map, MapSet
from sdpa_cli.render import shading
from sdpa_cli.render.colours import Scale, scale_for, scale_of
from sdpa_cli.render.terminal import lists, thumbnails
from sdpa_cli.render.terminal.braille import arcs
from sdpa_cli.render.terminal.map_table import MapTable
from sdpa_cli.render.terminal.running_text import shaded_text
from sdpa_cli.render.terminal.screen import BOLD, DIM, MASKED, Line, Screen, flow
from sdpa_cli.settings import Look
from sdpa_cli.text import captions

Form = Callable[[MapSet, Map, Screen, Scale, int], list[Line]]

EVERYTHING = "For every number: --focus WORD, --json or -o map.html."


def draw_maps(result: MapSet, look: Look, screen: Screen) -> tuple[list[Line], list[str]]:
    """The lines, from headline to legend; and the notes that go at the foot."""
    scale = scale_of(result, look, screen.theme)
    if look.style == "text":
        scale = scale_for(shading.extent(result), look, screen.theme)
    notes = captions.notes(result, idle_shown=look.style in ("heatmap", "text"))
    if look.style == "heatmap" and result.focus is None and thumbnails.suits(result, screen):
        return _sheet(result, screen, scale), notes

    headline, body, footer = _form(result, look, screen, scale)
    lines = screen.prose(headline)
    for shown in result.maps:
        title = screen.prose(captions.scope(result, shown), BOLD) if len(result.maps) > 1 else []
        if drawn := body(shown):
            lines += [[], *title, *drawn]
    return [*lines, [], *footer] if footer or not result.signed else lines, notes


def _sheet(result: MapSet, screen: Screen, scale: Scale) -> list[Line]:
    words = " ".join(captions.labels(result, result.keys))
    return [
        *screen.prose("Every head, as layer.head. In each, rows attend to columns."),
        [],
        *thumbnails.contact_sheet(result, screen, replace(scale, rooted=True)),
        [],
        [*screen.legend(scale), Segment("  by square root; masked cells are blank", DIM)],
        *screen.prose(f"Columns: {words}. -l and -H give one head's numbers.", DIM),
    ]


def _form(
    result: MapSet, look: Look, screen: Screen, scale: Scale
) -> tuple[str, Callable[[Map], list[Line]], list[Line]]:
    """The headline, the function that draws one map, and the legend."""

    def drawing(form: Form, top: int = look.top) -> Callable[[Map], list[Line]]:
        return lambda shown: form(result, shown, screen, scale, top)

    strongest = captions.strongest(result, look.top)
    if look.style == "links":
        return f"Each {strongest}, ranked.", drawing(lists.ranked), []
    if look.style == "arcs":
        return f"From left to right: each {strongest}.", drawing(arcs), []
    if look.style == "text":
        legend = _legend(
            result, screen, scale, bool(screen.depth), "struck out" if screen.depth else MASKED
        )
        if screen.depth and len(result.queries) > 1 and result.keys.labels[-1] == SPECIAL:
            legend += screen.prose(f"The grey number is the share of {SPECIAL}.", DIM)
        return shading.explanation(result), drawing(shaded_text), legend
    if result.focus is not None:
        word = captions.labels(result, result.queries)[0]
        headline = f'How much "{word}" attends to each {result.level}.'
        return headline, drawing(lists.one_row), _legend(result, screen, scale, False)

    grid = MapTable(result, screen, scale, look.top)
    if result.signed:
        return _signed_form(result, screen, grid)
    too_many = f"{plural(len(result.keys), 'column')} don't fit in {screen.width} characters"
    if not grid.cell:
        top = max(look.top, min(lists.room_for_links(result, screen), 3))
        headline = f"{too_many}, so each {result.level} shows the {top} it attends to most."
        footer = _legend(result, screen, scale, bool(screen.depth), "") + screen.prose(EVERYTHING)
        return headline, drawing(lists.per_word, top), footer
    aside = ""
    if result.attention != "cross":
        aside = f"A {result.level}'s weight on itself doesn't count for \"most\"."
    footer = _legend(
        result, screen, scale, bool(screen.depth) or not grid.has_numbers, remark=aside
    )
    footer += grid.key()
    if not grid.has_numbers:
        footer += screen.prose(f"{too_many} as numbers. {EVERYTHING}")
    return captions.rows_and_columns(result), grid.draw, footer


def _signed_form(
    result: MapSet, screen: Screen, grid: MapTable
) -> tuple[str, Callable[[Map], list[Line]], list[Line]]:
    if not grid.cell:
        too_many = (
            f"A map of {plural(len(result.keys), 'column')} doesn't fit. -o map.png draws it."
        )
        return too_many, lambda shown: [], []
    footer = screen.key(grid.scale, result.ends) if screen.depth or not grid.has_numbers else []
    footer += _legend(result, screen, grid.scale, ramp=False) + grid.key()
    return captions.rows_and_columns(result), grid.draw, footer


def _legend(
    result: MapSet, screen: Screen, scale: Scale, ramp: bool, masked: str = MASKED, remark: str = ""
) -> list[Line]:
    pieces = [screen.legend(scale)] if ramp else []
    if masked and any(shown.masked is not None for shown in result.maps):
        pieces.append([Segment(f"{masked} masked: the model can't look there", DIM)])
    if remark:
        pieces.append([Segment(remark, DIM)])
    return flow(pieces, screen.width, "   ") if pieces else []
