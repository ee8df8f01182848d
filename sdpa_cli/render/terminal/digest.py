"""A map that would run over many screens, cut down to what is strongest."""

from collections import Counter
from dataclasses import replace

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment

from sdpa_cli import formatting
from sdpa_cli.formatting import plural
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Scale
from sdpa_cli.render.terminal import lists
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, flow, pad
from sdpa_cli.text import captions
from sdpa_cli.text.words import is_filler
from sdpa_cli.types import Link, Map, MapSet
from sdpa_cli.types.maps import REPLY

SCREENFUL = 60
"""The lines that a map may take, unless all are asked for."""
LISTED = 20


def is_needed(result: MapSet, render_options: RenderOptions) -> bool:
    rows, columns = len(result.queries), len(result.keys)
    if (
        render_options.all
        or result.signed
        or (render_options.style == "text" and len(result.maps) == 1)
    ):
        return False
    if len(result.maps) > 1:
        tall = len(result.maps) * max(rows, columns) > SCREENFUL
        return max(rows, columns) > SCREENFUL or (tall and result.has_long_units)
    if render_options.style == "heatmap" and rows == 1:
        return columns > SCREENFUL or render_options.top > 1
    if render_options.style == "arcs":
        return max(rows, columns) > SCREENFUL
    return rows > SCREENFUL


def draw(result: MapSet, render_options: RenderOptions, screen: Screen, scale: Scale) -> list[Line]:
    if len(result.maps) > 1:
        return _many(result, render_options, screen, scale)
    if len(result.queries) == 1:
        return one_row(result, screen, LISTED if render_options.top == 1 else render_options.top)
    shown, unit = result.maps[0], result.level
    links = _telling(result, shown, render_options.top)[: max(LISTED, render_options.top)]
    count = max(len(result.queries), int((~result.keys.special).sum()))
    headline = (
        f"{plural(count, unit)} are too many to list, so these are the "
        f"strongest links{_rule(result)}, {render_options.top} at most to any {unit}."
    )
    ways = [f"{captions.focus_option(result)} for one row"]
    if not result.rows and any(part in REPLY for part in result.queries.parts):
        ways.insert(0, "--rows reply for the reply's rows")
    if result.level in ("word", "token"):
        ways.append("--level sentence or paragraph for fewer")
    return [
        *screen.prose(headline),
        [],
        *lists.listed(result, links, screen),
        [],
        *screen.prose(f"To see more: {', '.join(ways)}, --all for every line, or -o map.png."),
    ]


def one_row(result: MapSet, screen: Screen, top: int) -> list[Line]:
    """The strongest links of the only row, and what is left for the other columns."""
    shown = result.maps[0]
    links, row = result.shown_links(shown, top), shown.weights[0]
    own, special = result.own_keys(0), result.keys.special
    others = ~special if shown.masked is None else ~special & ~shown.masked[0]
    rests = result.sink and bool(result.idle[0]) and 0 not in own
    others[0] &= not rests
    others[[*own, *(link.key for link in links)]] = False
    rest = [f"itself {row[own].sum():.3f}"] if own and not special[own].any() else []
    if rests:
        rest.append(f"the first {result.level} {row[0]:.3f}")
    if special.any():
        rest.append(f"special tokens {row[special].sum():.3f}")
    if others.any():
        rest.append(f"{plural(int(others.sum()), f'other {result.level}')} {row[others].sum():.3f}")
    lines = [
        *screen.prose(f"What {captions.asker(result)} attends to most."),
        [],
        *lists.targets(result, links, screen),
        [],
    ]
    lines += screen.prose(f"The rest: {', '.join(rest)}.") if rest else []
    if others.any():
        lines += screen.prose("To see more: --top N, --all for every line, or --style text.")
    return lines


def _many(
    result: MapSet, render_options: RenderOptions, screen: Screen, scale: Scale
) -> list[Line]:
    """A line for each map."""
    maps, is_one = result.maps[:SCREENFUL], len(result.queries) == 1
    queries, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    if result.has_long_units:
        queries, keys = ([name.partition(" ")[0] for name in side] for side in (queries, keys))
    titles = [captions.brief(result, shown) for shown in maps]
    left, count = max(map(cell_len, titles)) + 2, max(render_options.top, 5 if is_one else 3)
    lines, seen = [], set()
    for title, shown in zip(titles, maps, strict=True):
        links = result.shown_links(shown, count) if is_one else _telling(result, shown, 1)[:count]
        pieces = [
            [
                Segment(formatting.short(weight, 3), screen.fill(scale, int(scale.levels(weight)))),
                Segment(f" {keys[key]}" if is_one else f" {queries[query]} → {keys[key]}"),
            ]
            for query, key, weight in links
        ]
        seen |= {link.key for link in links}
        first, *more = flow(pieces, screen.width - left, "  ")
        lines.append([Segment(pad(title, left), BOLD), *first])
        lines += [[Segment(" " * left), *rest] for rest in more if render_options.top > 1]
    headline = f"The strongest links of each map{_rule(result)}."
    if is_one:
        headline = f"What {captions.asker(result)} attends to most, in each map."
    if result.has_long_units:
        names = captions.with_lengths(result)
        lines += [
            [],
            *flow([[Segment(names[k], DIM)] for k in sorted(seen)], screen.width, "  ")[:12],
        ]
    cut = f"These are the first {len(maps)} of {len(result.maps):,} maps. "
    more_ways = "To see more: -l and -H for one map, --all for every line, or -o map.png."
    footer = (cut if len(maps) < len(result.maps) else "") + more_ways
    return [*screen.prose(headline), [], *lines, [], *screen.prose(footer)]


def _rule(result: MapSet) -> str:
    aside = [] if result.has_long_units else ["punctuation"]
    if result.attention != "cross" and not result.has_long_units:
        aside.insert(0, "neighbours")
    return f" ({', '.join(aside)} aside)" if aside else ""


def _telling(result: MapSet, shown: Map, top: int) -> list[Link]:
    """The strongest first, less those that every text has, which would fill the list.

    So would a word that all others rest on. It keeps only its `top` strongest.
    """
    dull = np.zeros(shown.weights.shape, bool) if shown.masked is None else shown.masked.copy()
    if not result.has_long_units:
        dull[[is_filler(label) for label in result.queries.labels]] = True
        dull[:, [is_filler(label) for label in result.keys.labels]] = True
        for query, row in enumerate(dull):
            if (own := result.own_key(query)) is not None:
                row[max(own - 1, 0) : own + 2] = True
    links, counts = [], Counter[int]()
    for link in sorted(
        result.shown_links(replace(shown, masked=dull), top), key=lambda x: -x.weight
    ):
        counts[link.key] += 1
        if counts[link.key] <= top:
            links.append(link)
    return links
