"""Attention maps in a terminal: choose the layout that suits their size and style, and draw it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby, zip_longest

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.describe import maps as map_blocks
from sdpa_cli.formatting import format_weight, plural
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Scale, extent_scale, map_scale, sink_scale
from sdpa_cli.render.terminal.screen import (
    BAR,
    BOLD,
    DIM,
    MASKED,
    Line,
    Screen,
    hang,
    pad,
    pad_all,
    truncate,
    wrap,
)
from sdpa_cli.render.terminal.tables import MapTable, draw_table
from sdpa_cli.render.terminal.text import draw_text_style
from sdpa_cli.text import captions
from sdpa_cli.text.words import is_space_or_punctuation
from sdpa_cli.types import SPECIAL, Link, Map, MapSet
from sdpa_cli.types import blocks as b
from sdpa_cli.types.maps import REPLY

MAX_LINES = 60
"""Without --all, a map that needs more lines than this is summarized."""

SUMMARY_LINKS = 20

# A Braille character is U+2800 plus one bit for each of its 4 × 2 dots.
_DOT_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_ARC_STYLES: list[Style | None] = [None, BAR + DIM, BAR, BAR + BOLD]  # from empty to strongest


class MapPrinter:
    """Draws a result's maps, from the headline to the legend."""

    def __init__(self, result: MapSet, options: RenderOptions, screen: Screen) -> None:
        self.result, self.options, self.screen = result, options, screen
        self.style, self.top = options.style or "heatmap", options.top
        self._shows_head_links = False
        if self.style == "text":
            self.scale = extent_scale(map_blocks.text_extent(result), options, screen.theme)
        else:
            self.scale = map_scale(result, options, screen.theme)

    def draw(self) -> list[Line]:
        result = self.result
        if self._uses_thumbnails():
            return self._thumbnail_sheet()
        if self._needs_summary():
            if len(result.maps) > 1:
                return self._summarize_maps()
            return self._summarize_row() if len(result.queries) == 1 else self._summarize_map()
        if self.style == "text":
            return self._text_style()
        if self.style == "arcs":
            return self._arcs_style()
        if self.style == "links":
            return self._links_style()
        if result.signed:
            return self._signed_heatmap()
        if result.focus is not None or (len(result.queries) == 1 and result.places):
            headline = f"How much {captions.query_name(result)} attends to each {result.level}."
            footer = self._legend(colour_bar=False) + self._focus_links()
            return self._each_map(headline, self._row_bars, footer)
        if map_blocks.ranks_passages(result) and not self.options.all:
            return self._passage_ranking()
        return self._heatmap()

    def notes(self) -> list[str]:
        """Notes on how to read the maps, for the document's footer."""
        is_whole = self._uses_thumbnails() or not self._needs_summary()
        shows_sinks = is_whole and self.style in ("heatmap", "text")
        return captions.notes(self.result, shows_sinks, self._shows_head_links)

    def _uses_thumbnails(self) -> bool:
        """Thumbnails are for more heads than anyone would read as tables, and need 256 colours."""
        result, screen = self.result, self.screen
        if self.style != "heatmap" or result.focus is not None or screen.depth < 256:
            return False
        heads = {(*map_.layers, *map_.heads) for map_ in result.maps if len(map_.heads) == 1}
        return len(heads) > 16 and len(result.keys) * 3 < screen.width

    def _needs_summary(self) -> bool:
        """Whether the maps would run over many screens."""
        result = self.result
        maps, rows, columns = len(result.maps), len(result.queries), len(result.keys)
        size = max(rows, columns)
        if self.options.all or result.signed or (self.style == "text" and maps == 1):
            return False
        if maps > 1:
            return (maps * size if result.has_long_units else size) > MAX_LINES
        if self.style == "heatmap" and rows == 1:
            return columns > MAX_LINES or self.top > 1
        return (size if self.style == "arcs" else rows) > MAX_LINES

    def _each_map(
        self, headline: str, draw: Callable[[Map], list[Line]], footer: list[Line] | None = None
    ) -> list[Line]:
        """The headline, then each map (under its name if there are several), then the footer."""
        result, lines = self.result, self.screen.paragraph(headline)
        for map_ in result.maps:
            name = captions.map_title(result, map_) if len(result.maps) > 1 else ""
            lines += [[], *self.screen.title(name), *draw(map_)]
        return [*lines, [], *(footer or [])] if footer or not result.signed else lines

    def _legend(self, colour_bar: bool, masked: str = MASKED, remark: str = "") -> list[Line]:
        """`masked` is how masked cells are drawn, or empty if they aren't."""
        pieces = [self.screen.colour_bar(self.scale)] if colour_bar else []
        if masked and any(map_.masked is not None for map_ in self.result.maps):
            pieces.append([Segment(f"{masked} masked: the model can't look there", DIM)])
        if remark:
            pieces.append([Segment(remark, DIM)])
        return wrap(pieces, self.screen.width, "   ") if pieces else []

    # The four styles.

    def _heatmap(self) -> list[Line]:
        result, screen = self.result, self.screen
        table = MapTable(result, screen, self.scale, self.top)
        too_wide = f"{plural(len(result.keys), 'column')} don't fit in {screen.width} characters"
        advice = f"For every number: {captions.focus_option(result)}, --json or -o map.html."
        if not table.fits:
            rows, keys = padded_labels(result, screen)
            room = (screen.width - cell_len(rows[0]) - 14) // (cell_len(keys[0]) + 6)
            top = max(self.top, min(room, 3))
            headline = f"{too_wide}, so each {result.level} shows the {top} it attends to most."
            footer = self._legend(bool(screen.depth), masked="") + screen.paragraph(advice)
            return self._each_map(headline, lambda map_: self._links_by_query(map_, top), footer)
        remark = ""
        if result.attention != "cross" and not table.head_links:
            first = f" and the first {result.level}" if result.sink else ""
            remark = f'"Most" leaves out the {result.level} itself{first}.'
        if table.head_links and not table.is_roomy:
            layer, head = table.head_links[0][:2]
            remark = f"L{layer} H{head} is layer {layer}, head {head}."
        footer = self._legend(bool(screen.depth) or not table.has_numbers, remark=remark)
        footer += table.column_legend()
        if not table.has_numbers:
            footer += screen.paragraph(f"{too_wide} as numbers. {advice}")
        return self._each_map(captions.cells_caption(result), table.draw, footer)

    def _signed_heatmap(self) -> list[Line]:
        result, screen = self.result, self.screen
        if len(result.queries) == 1 and (self.options.all or len(result.keys) <= MAX_LINES):
            return self._each_map(f"The row of {captions.query_name(result)}.", self._signed_row)
        table = MapTable(result, screen, self.scale, self.top)
        if table.fits:
            footer = self._legend(colour_bar=False) + table.column_legend()
            if screen.depth or not table.has_numbers:
                footer = screen.labelled_colour_bar(self.scale, result.ends) + footer
            return self._each_map(captions.cells_caption(result), table.draw, footer)
        columns = plural(len(result.keys), "column")
        headline = f"A map of {columns} doesn't fit. -o map.png draws it."
        if result.measure == "effect":  # `why` ranks the effects in a table of its own
            return screen.paragraph(headline)
        return self._each_map(
            f"{headline} These are its largest cells.",
            lambda map_: self._link_table(
                map_blocks.ranked_links(self.result, map_, SUMMARY_LINKS)[:SUMMARY_LINKS]
            ),
        )

    def _passage_ranking(self) -> list[Line]:
        """The passages that a reply attends to, followed by its rows if their numbers fit."""
        result, screen = self.result, self.screen
        grid = MapTable(result, screen, self.scale, self.top)
        max_length = max(min(screen.width - (54 if result.roles else 44), 56), 12)

        def draw(map_: Map) -> list[Line]:
            table = map_blocks.passage_table(result, map_, max(SUMMARY_LINKS, self.top), max_length)
            lines = screen.paragraph(table.title, DIM) if table.title else []
            lines += draw_table(table, self.options, screen)
            return [*lines, [], *grid.draw(map_)] if grid.has_numbers else lines

        headline = f"How much {captions.query_name(result)} attends to each {result.level}"
        if grid.has_numbers:
            footer = self._legend(bool(screen.depth))
            return self._each_map(f"{headline}: as a whole, and then row by row.", draw, footer)
        advice = "To see more: --focus @N for one row, --top N, --all, or -o map.html."
        return self._each_map(f"{headline}.", draw, screen.paragraph(advice))

    def _links_style(self) -> list[Line]:
        result, top = self.result, self.top
        headline = f"Each {captions.links_caption(result, top)}, ranked."
        if not result.signed:
            return self._each_map(
                headline,
                lambda map_: self._link_table(
                    map_blocks.ranked_links(self.result, map_, top), self.scale.top
                ),
            )
        limit, footer = None if self.options.all else MAX_LINES, []
        if limit and len(result.queries) * top > limit:
            footer = self.screen.paragraph(f"These are the first {limit}. --all lists the rest.")
        return self._each_map(
            headline,
            lambda map_: self._link_table(map_blocks.ranked_links(self.result, map_, top)[:limit]),
            footer,
        )

    def _arcs_style(self) -> list[Line]:
        result, screen, top = self.result, self.screen, self.top
        headline = f"From left to right: each {captions.links_caption(result, top)}."
        return self._each_map(headline, lambda m: draw_arcs(result, m, screen, self.scale, top))

    def _text_style(self) -> list[Line]:
        result, screen = self.result, self.screen
        footer = self._legend(bool(screen.depth), "struck out" if screen.depth else MASKED)
        has_copies = len(result.queries) > 1 and not result.has_long_units
        if screen.depth and has_copies and result.keys.labels[-1] == SPECIAL:
            footer += screen.paragraph(f"The grey number is the share of {SPECIAL}.", DIM)
        max_lines = None if self.options.all else MAX_LINES - 15
        return self._each_map(
            map_blocks.text_caption(result),
            lambda map_: draw_text_style(result, map_, screen, self.scale, max_lines),
            footer,
        )

    # One map as a list.

    def _shaded_weight(self, weight: float) -> Segment:
        return Segment(format_weight(weight, 3), self.screen.shade(self.scale, weight))

    def _key_labels(self) -> list[str]:
        """Labels for a list of keys alone, where a passage has room for its speaker and length."""
        result = self.result
        if not result.has_long_units:
            return padded_labels(result, self.screen)[1]
        width = max(min(self.screen.width - (46 if result.roles else 38), 56), 12)
        openings = captions.long_unit_labels(result, result.keys, width - 5)
        columns = [pad_all([truncate(opening, width) for opening in openings])]
        if result.roles:
            speakers = [captions.role_name(result, part) for part in result.keys.parts]
            columns.append(pad_all(speakers))
        lengths = [captions.word_count_phrase(n) for n in captions.word_counts(result.keys)]
        columns.append(pad_all(lengths, ">"))
        return ["  ".join(cells) + " " for cells in zip(*columns, strict=True)]

    def _row_bars(self, map_: Map) -> list[Line]:
        """The only row, with a bar for each key. A grey bar may run off the end of the scale."""
        result, keys, full = self.result, self._key_labels(), self.scale.top
        width = max(min(self.screen.width - cell_len(keys[0]) - 19, 40), 1)
        if result.has_long_units:  # a passage's attention to itself would dwarf the rest
            full = map_blocks.text_extent(result).top or full
        strongest = [link.key for link in result.shown_links(map_, self.top)]
        lines, grey = [], map_blocks.grey_columns(result)
        for key, weight in enumerate(map_.weights[0].tolist()):
            line = [Segment(f"  {keys[key]} ", DIM if grey[key] else BOLD)]
            if map_.mask[0, key]:
                line.append(Segment(f"  {MASKED}", DIM))
            else:
                line.append(Segment(f"{weight:.3f} ", DIM if grey[key] else None))
                line.append(_bar(weight, full, width, grey[key]))
            if key in strongest:
                rank = strongest.index(key) + 1
                line.append(Segment(" ← most" if rank == 1 else f" ← no. {rank}", BOLD))
            elif key in result.own_keys(0):
                line.append(Segment(" itself", DIM))
            lines.append(line)
        return lines

    def _focus_links(self) -> list[Line]:
        """The single heads in which the only row's word has its clearest links."""
        result, links = self.result, self.result.head_links
        if not links:
            return []
        self._shows_head_links = True
        keys = captions.labels(result, result.keys, numbered=True)
        columns = [
            b.TextColumn("", [f"  → {keys[link.key]}" for link in links], "<", "strong"),
            b.TextColumn("", [f"{link.weight:.2f}" for link in links]),
            b.TextColumn("", [f"in head {captions.head_name(*link[:2])}" for link in links], "<"),
        ]
        lead = "That is a mean of many heads. Its clearest links in one head:"
        table = draw_table(b.Table(columns), self.options, self.screen)
        return [*self.screen.paragraph(lead), *table, []]

    def _links_by_query(self, map_: Map, top: int) -> list[Line]:
        """A line for each query, with its `top` links."""
        result, width = self.result, self.screen.width
        rows, keys = padded_labels(result, self.screen)
        links: list[list[Line]] = [[] for _ in rows]
        for query, key, weight in result.shown_links(map_, top):
            links[query].append([self._shaded_weight(weight), Segment(f" {keys[key]}")])
        special = map_.weights[:, result.keys.special].sum(axis=1)
        lines = []
        for query, row in enumerate(rows):
            if result.keys.special.any():
                links[query].append([Segment(f"{format_weight(special[query])} special", DIM)])
            start = [Segment(row, BOLD), Segment(" → ", DIM)]
            lines += hang(start, wrap(links[query], width - cell_len(row) - 3))
        return lines

    def _link_table(self, links: list[Link], full: float = 0) -> list[Line]:
        block = map_blocks.link_table(
            self.result, links, self.scale.top if self.result.signed else full
        )
        if isinstance(block, b.Paragraph):
            return self.screen.paragraph(block.text)
        return draw_table(block, self.options, self.screen)

    def _signed_row(self, map_: Map) -> list[Line]:
        row = [Link(0, key, weight) for key, weight in enumerate(map_.weights[0].tolist())]
        return self._link_table([link for link in row if not map_.mask[0, link.key]])

    # Summaries of maps that are too long to print.

    def _notable_links(self, map_: Map, top: int) -> list[Link]:
        """The strongest links, except to neighbours and punctuation, which say little.

        Each key keeps at most `top` links, so that one popular word can't fill the list.
        """
        result = self.result
        skipped = map_.mask.copy()
        if not result.has_long_units:
            skipped[[is_space_or_punctuation(label) for label in result.queries.labels]] = True
            skipped[:, [is_space_or_punctuation(label) for label in result.keys.labels]] = True
            for query, row in enumerate(skipped):
                if (own_key := result.own_key(query)) is not None:
                    row[max(own_key - 1, 0) : own_key + 2] = True
        links, counts = [], Counter[int]()
        for link in map_blocks.ranked_links(self.result, replace(map_, masked=skipped), top):
            counts[link.key] += 1
            if counts[link.key] <= top:
                links.append(link)
        return links

    def _skipped_links_note(self) -> str:
        if self.result.has_long_units:
            return ""
        is_cross = self.result.attention == "cross"
        return f" (skipping {'' if is_cross else 'neighbours and '}punctuation)"

    def _summarize_map(self) -> list[Line]:
        result, unit, paragraph = self.result, self.result.level, self.screen.paragraph
        links = self._notable_links(result.maps[0], self.top)[: max(SUMMARY_LINKS, self.top)]
        count = max(len(result.queries), int((~result.keys.special).sum()))
        headline = (
            f"{plural(count, unit)} are too many to list, so these are the "
            f"strongest links{self._skipped_links_note()}, {self.top} at most to any {unit}."
        )
        ways = [f"{captions.focus_option(result)} for one row"]
        if not result.rows and any(part in REPLY for part in result.queries.parts):
            ways.insert(0, "--rows reply for the reply's rows")
        if result.level in ("word", "token"):
            ways.append("--level sentence or paragraph for fewer")
        advice = f"To see more: {', '.join(ways)}, --all for every line, or -o map.png."
        return [*paragraph(headline), [], *self._link_table(links), [], *paragraph(advice)]

    def _summarize_row(self) -> list[Line]:
        """The strongest links of the only row, and where the rest of its attention goes."""
        result, map_, paragraph = self.result, self.result.maps[0], self.screen.paragraph
        links = result.shown_links(map_, SUMMARY_LINKS if self.top == 1 else self.top)
        labels = [label.rstrip() for label in self._key_labels()]
        label_width = max((cell_len(labels[link.key]) for link in links), default=0)
        width = max(min(self.screen.width - label_width - 11, 40), 1)
        full = max((link.weight for link in links), default=1) or 1
        bars = [
            [
                Segment(f"  {pad(labels[key], label_width)} ", BOLD),
                Segment(f"{weight:.3f} "),
                _bar(weight, full, width, grey=False),
            ]
            for _, key, weight in links
        ] or [[Segment(map_blocks.NO_LINKS)]]
        lines = [*paragraph(f"What {captions.query_name(result)} attends to most."), [], *bars, []]

        row, own_keys, special = map_.weights[0], result.own_keys(0), result.keys.special
        others = ~special & ~map_.mask[0]
        others[[*own_keys, *(link.key for link in links)]] = False
        rest = []
        if own_keys and not special[own_keys].any():
            rest.append(f"itself {row[own_keys].sum():.3f}")
        if result.sink and result.sink_mask[0] and 0 not in own_keys:
            rest.append(f"the first {result.level} {row[0]:.3f}")
            others[0] = False
        if special.any():
            rest.append(f"special tokens {row[special].sum():.3f}")
        if count := int(others.sum()):
            rest.append(f"{plural(count, f'other {result.level}')} {row[others].sum():.3f}")
        if rest:
            lines += paragraph(f"The rest: {', '.join(rest)}.")
        if count:
            lines += paragraph("To see more: --top N, --all for every line, or --style text.")
        return lines

    def _summarize_maps(self) -> list[Line]:
        """A line of links for each map."""
        result, screen = self.result, self.screen
        maps, one_row = result.maps[:MAX_LINES], len(result.queries) == 1
        rows, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
        if result.has_long_units:  # only their numbers, such as @3
            rows, keys = ([label.partition(" ")[0] for label in side] for side in (rows, keys))
        names = pad_all([f"{captions.short_title(result, map_)}  " for map_ in maps])
        count, lines, linked = max(self.top, 5 if one_row else 3), [], set()
        for name, map_ in zip(names, maps, strict=True):
            links = (
                map_blocks.ranked_links(self.result, map_, count)
                if one_row
                else self._notable_links(map_, 1)
            )[:count]
            linked |= {link.key for link in links}
            pieces = []
            for query, key, weight in links:
                label = f" {keys[key]}" if one_row else f" {rows[query]} → {keys[key]}"
                pieces.append([self._shaded_weight(weight), Segment(label)])
            wrapped = wrap(pieces, screen.width - cell_len(name), "  ")
            lines += hang([Segment(name, BOLD)], wrapped if self.top > 1 else wrapped[:1])
        if result.has_long_units:
            passages = captions.key_labels_with_counts(result)
            legend = [[Segment(passages[key], DIM)] for key in sorted(linked)]
            lines += [[], *wrap(legend, screen.width, "  ")[:12]]

        headline = f"The strongest links of each map{self._skipped_links_note()}."
        if one_row:
            headline = f"What {captions.query_name(result)} attends to most, in each map."
        advice = "To see more: -l and -H for one map, --all for every line, or -o map.png."
        if len(maps) < len(result.maps):
            advice = f"These are the first {len(maps)} of {len(result.maps):,} maps. {advice}"
        return [*screen.paragraph(headline), [], *lines, [], *screen.paragraph(advice)]

    # A thumbnail of every head.

    def _thumbnail_sheet(self) -> list[Line]:
        result, screen = self.result, self.screen
        width = max(len(result.keys), 5) + 1
        across = screen.width // width
        lines = screen.paragraph("Every head, as layer.head. In each, rows attend to columns.")
        lines.append([])
        for _, layer in groupby(result.maps, lambda map_: map_.layers):
            thumbnails = [self._thumbnail(map_, width) for map_ in layer]
            for start in range(0, len(thumbnails), across):
                for row in zip(*thumbnails[start : start + across], strict=True):
                    lines.append([segment for part in row for segment in part])
        remark = f"  {'' if result.signed else 'by square root; '}masked cells are blank"
        lines += [[], [*screen.colour_bar(self.scale), Segment(remark, DIM)]]
        keys = " ".join(captions.labels(result, result.keys))
        return lines + screen.paragraph(f"Columns: {keys}. -l and -H give one head's numbers.", DIM)

    def _thumbnail(self, map_: Map, width: int) -> list[Line]:
        """A map drawn in half blocks, with two rows on each line."""
        scale = self.scale._replace(sqrt=not self.result.signed)
        grey, is_sink, weights = sink_scale(self.screen.theme), self.result.sink_mask, map_.shades
        levels = np.where(is_sink, grey.levels(abs(weights)), scale.levels(weights)).tolist()

        def fill(query: int, key: int) -> Style | None:
            if map_.masked is not None and map_.masked[query, key]:
                return None
            return self.screen.fill(grey if is_sink[key] else scale, levels[query][key])

        keys = range(len(is_sink))
        rows = [[fill(query, key) for key in keys] for query in range(len(levels))]
        lines = [[Segment(captions.head_name(map_.layers[0], map_.heads[0]).ljust(width), BOLD)]]
        for upper, lower in zip_longest(rows[::2], rows[1::2], fillvalue=[None] * len(keys)):
            lines.append([*map(_half_blocks, upper, lower), Segment(" " * (width - len(keys)))])
        return lines


def _half_blocks(upper: Style | None, lower: Style | None) -> Segment:
    """One character whose halves have the background colours of two cells."""
    if upper:
        return Segment("▀", Style(color=upper.bgcolor, bgcolor=lower.bgcolor if lower else None))
    return Segment("▄", Style(color=lower.bgcolor)) if lower else Segment(" ")


def _bar(weight: float, full: float, width: int, grey: bool) -> Segment:
    """A bar of `width` characters at the weight `full`. A larger weight ends in »."""
    text = "▇" * round(min(weight / full, 1) * width) + ("»" if weight > full else "")
    return Segment(text, DIM if grey else BAR)


def padded_labels(
    result: MapSet, screen: Screen, numbered: bool = True
) -> tuple[list[str], list[str]]:
    """The labels of the queries and of the keys, each list padded to one width."""
    width = min(screen.width // 3, 32) if result.has_long_units else min(screen.width // 5, 24)
    rows, keys = (
        [truncate(label, width) for label in captions.labels(result, axis, numbered)]
        for axis in (result.queries, result.keys)
    )
    return pad_all(rows, "<" if result.has_long_units else ">"), pad_all(keys)


# The arcs style: curves between two columns of words, drawn in Braille dots


def draw_arcs(result: MapSet, map_: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    rows, keys = padded_labels(result, screen, numbered=False)
    width = max(min(screen.width - cell_len(rows[0] + keys[0]) - 7 - result.signed, 40), 2)
    first = result.own_key(0) or 0  # each query stands level with its own key
    height = max(first + len(rows), len(keys))
    dots, strength = np.zeros((height, width), int), np.zeros((height, width), int)
    numbers: dict[int, str] = {}  # each query's largest weight
    for query, key, weight in result.shown_links(map_, top):
        along = np.linspace(0, 1, 4 * (width + 2 * abs(key - query - first)))
        smoothstep = along * along * (3 - 2 * along)
        x = np.rint(along * (2 * width - 1)).astype(int)
        y = np.rint((query + first + smoothstep * (key - query - first)) * 4 + 1).astype(int)
        np.bitwise_or.at(dots, (y // 4, x // 2), _DOT_BITS[y % 4, x % 2])
        np.maximum.at(strength, (y // 4, x // 2), 1 + scale.magnitude(weight) * 3 // 256)
        numbers.setdefault(query, scale.format(weight, f"{weight:.2f}"))

    lines = []
    for line in range(height):
        query = line - first
        label = rows[query] if 0 <= query < len(rows) else " " * cell_len(rows[0])
        number = f" {numbers.get(query, ''):>{4 + result.signed}} "
        curves = [
            Segment(chr(0x2800 + bits) if bits else " ", _ARC_STYLES[level])
            for bits, level in zip(dots[line].tolist(), strength[line].tolist(), strict=True)
        ]
        lines.append([Segment(label, BOLD), Segment(number), *Segment.simplify(curves)])
        if line < len(keys):
            lines[-1].append(Segment(f" {keys[line]}", DIM if result.sink_mask[line] else BOLD))
    return lines
