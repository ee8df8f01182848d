"""A map as a list: one word's row as bars, each word's strongest links, or all links ranked."""

from typing import Literal

from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli import formatting
from sdpa_cli.render import passages
from sdpa_cli.render.colours import Scale
from sdpa_cli.render.terminal.screen import (
    BAR,
    BOLD,
    DIM,
    MASKED,
    Line,
    Screen,
    bar,
    cut,
    flow,
    pad,
)
from sdpa_cli.text import captions
from sdpa_cli.types import Link, Map, MapSet
from sdpa_cli.types import blocks as b


def names(result: MapSet, screen: Screen, numbered: bool = True) -> tuple[list[str], list[str]]:
    """The labels of rows and of columns, each padded to one width."""
    most = min(screen.width // 3, 32) if result.has_long_units else min(screen.width // 5, 24)
    rows = [cut(label, most) for label in captions.labels(result, result.queries, numbered)]
    columns = [cut(label, most) for label in captions.labels(result, result.keys, numbered)]
    left, right = max(map(cell_len, rows)), max(map(cell_len, columns))
    side: Literal["<", ">"] = "<" if result.has_long_units else ">"
    return [pad(row, left, side) for row in rows], [pad(column, right) for column in columns]


def _key_names(result: MapSet, screen: Screen) -> list[str]:
    """Where only columns are listed, a long unit has room for more, and for its length."""
    if not result.has_long_units:
        return names(result, screen)[1]
    most = max(min(screen.width - (46 if result.roles else 38), 56), 12)
    starts = [cut(name, most) for name in captions.openings(result, result.keys, most - 5)]
    counts = [captions.in_words(n) for n in captions.lengths(result.keys)]
    left, right = max(map(cell_len, starts)), max(map(len, counts))
    if result.roles:
        speakers = [captions.speaker(result, part) for part in result.keys.parts]
        starts = [f"{pad(start, left)}  {who}" for start, who in zip(starts, speakers, strict=True)]
        left = max(map(cell_len, starts))
    pairs = zip(starts, counts, strict=True)
    return [f"{pad(start, left)}  {count:>{right}} " for start, count in pairs]


def targets(result: MapSet, links: list[Link], screen: Screen) -> list[Line]:
    """Some links of the only row, a line for each."""
    keys, idle = _key_names(result, screen), result.idle
    width = max((cell_len(keys[link.key].rstrip()) for link in links), default=0)
    room = max(min(screen.width - width - 11, 40), 1)
    longest = max((link.weight for link in links if not idle[link.key]), default=1) or 1
    return [
        [
            Segment(f"  {pad(keys[key].rstrip(), width)} ", DIM if idle[key] else BOLD),
            Segment(f"{weight:.3f} "),
            Segment(
                bar(weight / longest, room) + "»" * (weight > longest), DIM if idle[key] else BAR
            ),
        ]
        for _, key, weight in links
    ] or [[Segment("It can attend to no other here.")]]


def one_row(result: MapSet, shown: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    """A line for each key. All bars share one scale, so an idle one may run off its end."""
    keys = _key_names(result, screen)
    room = max(min(screen.width - cell_len(keys[0]) - 19, 40), 1)
    if result.has_long_units:  # what a passage gives itself would dwarf the others
        scale = scale._replace(top=passages.extent(result).top or scale.top)
    strongest = [link.key for link in result.shown_links(shown, top)]
    lines = []
    grey = passages.aside(result)
    for key, (weight, idle) in enumerate(zip(shown.weights[0].tolist(), grey, strict=True)):
        line = [Segment(f"  {keys[key]} ", DIM if idle else BOLD)]
        if shown.masked is not None and shown.masked[0, key]:
            line.append(Segment(f"  {MASKED}", DIM))
        else:
            drawn = bar(weight / scale.top, room)
            if weight > scale.top:
                drawn += "»"
            line += [
                Segment(f"{weight:.3f} ", DIM if idle else None),
                Segment(drawn, DIM if idle else BAR),
            ]
        if key in strongest:
            rank = strongest.index(key) + 1
            line.append(Segment(" ← most" if rank == 1 else f" ← no. {rank}", BOLD))
        elif key in result.own_keys(0):
            line.append(Segment(" itself", DIM))
        lines.append(line)
    return lines


def per_word(result: MapSet, shown: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    """A line for each query, in the order of the text."""
    rows, keys = names(result, screen)
    links: list[list[Line]] = [[] for _ in rows]
    for query, key, weight in result.shown_links(shown, top):
        fill = screen.fill(scale, int(scale.levels(weight)))
        links[query].append([Segment(formatting.short(weight, 3), fill), Segment(f" {keys[key]}")])
    special = shown.weights[:, result.keys.special].sum(axis=1)
    lines = []
    for query, row in enumerate(rows):
        lead = [Segment(row, BOLD), Segment(" → ", DIM)]
        indent = cell_len(row) + 3
        if result.keys.special.any():
            links[query].append([Segment(f"{formatting.short(special[query], 2)} special", DIM)])
        first, *more = flow(links[query], screen.width - indent)
        lines += [lead + first, *([Segment(" " * indent), *rest] for rest in more)]
    return lines


def signed_links(
    result: MapSet, links: list[Link], scale: Scale, ranked: bool = True
) -> list[b.Column]:
    """Bars that grow from the middle, so that their side gives their sign."""
    links = sorted(links, key=lambda link: -abs(link.weight)) if ranked else links
    rows, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    values = [link.weight for link in links]
    texts = [formatting.signed(value, scale.top) for value in values]
    return [
        b.Words("", [rows[link.query] for link in links], tone="strong"),
        b.Words("", [f"→ {keys[link.key]}" for link in links], "<", "strong"),
        b.Bars(result.measure, texts, values, b.Extent(scale.top, "signed")),
    ]


def room_for_links(result: MapSet, screen: Screen) -> int:
    rows, keys = names(result, screen)
    return (screen.width - cell_len(rows[0]) - 14) // (cell_len(keys[0]) + 6)


def ranked(result: MapSet, shown: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    """The links of all words, the strongest first."""
    links = sorted(result.shown_links(shown, top), key=lambda link: -link.weight)
    return listed(result, links, screen, scale.top)


def listed(result: MapSet, links: list[Link], screen: Screen, full: float = 0) -> list[Line]:
    """A line for each link. `full` is the weight of a whole bar, unless a link has more."""
    rows, keys = names(result, screen)
    room = max(min(screen.width - cell_len(rows[0] + keys[0]) - 12, 40), 1)
    longest = max([full, *(link.weight for link in links)]) or 1
    return [
        [
            Segment(rows[query], BOLD),
            Segment(" → ", DIM),
            Segment(keys[key], BOLD),
            Segment(f" {weight:.3f} "),
            Segment(bar(weight / longest, room), DIM if result.idle[key] else BAR),
        ]
        for query, key, weight in links
    ] or [[Segment("No word can attend to another word here.")]]
