"""Maps on a terminal: choose the form that fits, and caption it."""

from collections.abc import Callable
from functools import partial

from rich.segment import Segment

from sdpa_cli.formatting import plural
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import passages, shading
from sdpa_cli.render.colours import Scale, scale_for, scale_of
from sdpa_cli.render.terminal import digest, lists, thumbnails
from sdpa_cli.render.terminal.columns import draw_table
from sdpa_cli.render.terminal.map_table import MapTable
from sdpa_cli.render.terminal.screen import BOLD, DIM, MASKED, Line, Screen, flow
from sdpa_cli.text import captions
from sdpa_cli.types import SPECIAL, Link, Map, MapSet
from sdpa_cli.types.blocks import Table

Form = Callable[[MapSet, Map, Screen, Scale, int], list[Line]]


def draw_maps(
    result: MapSet, render_options: RenderOptions, screen: Screen
) -> tuple[list[Line], list[str]]:
    """The lines, from headline to legend; and the notes that go at the foot."""
    scale = scale_of(result, render_options, screen.theme)
    if render_options.style == "text":
        extent = passages.extent if result.has_long_units and not result.signed else shading.extent
        scale = scale_for(extent(result), render_options, screen.theme)
    notes = captions.notes(result, idle_shown=render_options.style in ("heatmap", "text"))
    if (
        render_options.style == "heatmap"
        and result.focus is None
        and thumbnails.suits(result, screen)
    ):
        return _sheet(result, screen, scale), notes

    if digest.is_needed(result, render_options):
        return digest.draw(result, render_options, screen, scale), captions.notes(
            result, idle_shown=False
        )

    headline, body, footer = _form(result, render_options, screen, scale)
    lines = screen.prose(headline)
    for shown in result.maps:
        title = screen.prose(captions.scope(result, shown), BOLD) if len(result.maps) > 1 else []
        if drawn := body(shown):
            lines += [[], *title, *drawn]
    return [*lines, [], *footer] if footer or not result.signed else lines, notes


def _sheet(result: MapSet, screen: Screen, scale: Scale) -> list[Line]:
    words = " ".join(captions.labels(result, result.keys))
    shaping = "" if result.signed else "by square root; "
    return [
        *screen.prose("Every head, as layer.head. In each, rows attend to columns."),
        [],
        *thumbnails.contact_sheet(result, screen, scale._replace(rooted=not result.signed)),
        [],
        [*screen.legend(scale), Segment(f"  {shaping}masked cells are blank", DIM)],
        *screen.prose(f"Columns: {words}. -l and -H give one head's numbers.", DIM),
    ]


def _form(
    result: MapSet, render_options: RenderOptions, screen: Screen, scale: Scale
) -> tuple[str, Callable[[Map], list[Line]], list[Line]]:
    """The headline, the function that draws one map, and the legend."""

    def drawing(form: Form, top: int = render_options.top) -> Callable[[Map], list[Line]]:
        return lambda shown: form(result, shown, screen, scale, top)

    strongest = captions.strongest(result, render_options.top)
    if result.signed and render_options.style in ("heatmap", "links"):
        return _signed_form(result, render_options, screen, scale)
    if render_options.style == "links":
        return f"Each {strongest}, ranked.", drawing(lists.ranked), []
    if render_options.style == "arcs":
        from sdpa_cli.render.terminal.braille import arcs

        return f"From left to right: each {strongest}.", drawing(arcs), []
    if render_options.style == "text":
        legend = _legend(
            result, screen, scale, bool(screen.depth), "struck out" if screen.depth else MASKED
        )
        is_numbered = len(result.queries) > 1 and not result.has_long_units
        if screen.depth and is_numbered and result.keys.labels[-1] == SPECIAL:
            legend += screen.prose(f"The grey number is the share of {SPECIAL}.", DIM)
        most = None if render_options.all else digest.SCREENFUL - 15
        from sdpa_cli.render.terminal.running_text import shaded_text

        body = partial(shaded_text, result, screen=screen, scale=scale, most=most)
        return shading.explanation(result), body, legend
    if result.focus is not None or (len(result.queries) == 1 and result.places):
        headline = f"How much {captions.asker(result)} attends to each {result.level}."
        return headline, drawing(lists.one_row), _legend(result, screen, scale, False)

    grid = MapTable(result, screen, scale, render_options.top)
    if passages.are_asked_about(result) and not render_options.all:
        return _passage_form(result, render_options, screen, grid)
    too_many = f"{plural(len(result.keys), 'column')} don't fit in {screen.width} characters"
    everything = f"For every number: {captions.focus_option(result)}, --json or -o map.html."
    if not grid.cell:
        top = max(render_options.top, min(lists.room_for_links(result, screen), 3))
        headline = f"{too_many}, so each {result.level} shows the {top} it attends to most."
        footer = _legend(result, screen, scale, bool(screen.depth), "") + screen.prose(everything)
        return headline, drawing(lists.per_word, top), footer
    aside = ""
    if result.attention != "cross":
        first = f", or on the first {result.level}," if result.sink else ""
        aside = f"A {result.level}'s weight on itself{first} doesn't count for \"most\"."
    footer = _legend(
        result, screen, scale, bool(screen.depth) or not grid.has_numbers, remark=aside
    )
    footer += grid.key()
    if not grid.has_numbers:
        footer += screen.prose(f"{too_many} as numbers. {everything}")
    return captions.rows_and_columns(result), grid.draw, footer


def _passage_form(
    result: MapSet, render_options: RenderOptions, screen: Screen, grid: MapTable
) -> tuple[str, Callable[[Map], list[Line]], list[Line]]:
    """A reply of several rows: those while their numbers fit, and then all of them together."""
    most = max(digest.LISTED, render_options.top)
    length = max(min(screen.width - (54 if result.roles else 44), 56), 12)
    headline = f"How much {captions.asker(result)} attends to each {result.level}"

    def body(shown: Map) -> list[Line]:
        table = passages.table(result, shown, most, length)
        lines = screen.prose(table.title, DIM) if table.title else []
        lines += draw_table(table, render_options, screen)
        return [*lines, [], *grid.draw(shown)] if grid.has_numbers else lines

    if grid.has_numbers:
        legend = _legend(result, screen, grid.scale, bool(screen.depth))
        return f"{headline}: as a whole, and then row by row.", body, legend
    footer = screen.prose("To see more: --focus @N for one row, --top N, --all, or -o map.html.")
    return f"{headline}.", body, footer


def _signed_form(
    result: MapSet, render_options: RenderOptions, screen: Screen, scale: Scale
) -> tuple[str, Callable[[Map], list[Line]], list[Line]]:
    def table(links: list[Link], ranked: bool = True) -> list[Line]:
        if not links:
            return screen.prose("There is no link here.")
        return draw_table(
            Table(lists.signed_links(result, links, scale, ranked)), render_options, screen
        )

    def largest(shown: Map) -> list[Line]:
        links = result.shown_links(
            shown, render_options.top if render_options.style == "links" else digest.LISTED
        )
        links.sort(key=lambda link: -abs(link.weight))
        most = digest.SCREENFUL if render_options.style == "links" else digest.LISTED
        return table(
            links if render_options.all and render_options.style == "links" else links[:most]
        )

    def only_row(shown: Map) -> list[Line]:
        row = [Link(0, key, weight) for key, weight in enumerate(shown.weights[0].tolist())]
        return table(
            [one for one in row if shown.masked is None or not shown.masked[0, one.key]], False
        )

    if render_options.style == "links":
        is_cut = (
            len(result.queries) * render_options.top > digest.SCREENFUL and not render_options.all
        )
        footer = screen.prose(f"These are the first {digest.SCREENFUL}. --all lists the rest.")
        headline = f"Each {captions.strongest(result, render_options.top)}, ranked."
        return headline, largest, footer if is_cut else []
    if len(result.queries) == 1 and (render_options.all or len(result.keys) <= digest.SCREENFUL):
        return f"The row of {captions.asker(result)}.", only_row, []
    grid = MapTable(result, screen, scale, render_options.top)
    if not grid.cell:
        too_many = (
            f"A map of {plural(len(result.keys), 'column')} doesn't fit. -o map.png draws it."
        )
        if result.measure == "effect":  # whose ranking follows
            return too_many, lambda shown: [], []
        return f"{too_many} These are its largest cells.", largest, []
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
