"""Tables in a terminal: the `Table`, `HeadGrid` and `Matrix` blocks, and a map as numbers.

Rich's Table isn't used, because it silently drops digits and whole columns when it lacks room.
"""

import math
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.formatting import format_number, format_weight
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Scale, extent_scale, sink_scale
from sdpa_cli.render.terminal.screen import (
    BAR,
    BOLD,
    DIM,
    MASKED,
    NEGATIVE_BAR,
    TONES,
    Line,
    Screen,
    line_width,
    pad,
    pad_all,
    truncate,
    wrap,
)
from sdpa_cli.text import captions
from sdpa_cli.types import SPECIAL, Map, MapSet, Part
from sdpa_cli.types import blocks as b
from sdpa_cli.types.maps import HeadLink

MAX_HEADER_LINES = 7

SHORT_VECTOR = 8
"""Vectors up to this long are always printed as numbers."""


def draw_table(table: b.Table, options: RenderOptions, screen: Screen) -> list[Line]:
    """Nothing is cut: columns that don't fit move to a second table, which repeats the first."""
    # Shaded cells have a margin of their own.
    gap = 1 if any(isinstance(column, b.ShadedColumn) for column in table.columns) else 2
    texts = [_column_cells(column, table.faint, options, screen) for column in table.columns]
    widths = [cell_len(cells[0].text) + gap for cells in texts]
    spare = screen.width - sum(widths)
    if spare < -gap and len(texts) > 2:
        split = max(sum(end <= screen.width for end in accumulate(widths)), 2)
        above, below = (
            draw_table(table._replace(columns=columns), options, screen)
            for columns in (table.columns[:split], [table.columns[0], *table.columns[split:]])
        )
        return [*above, [], *below]

    bar_count = sum(isinstance(column, b.BarColumn) for column in table.columns)
    columns = []
    for column, cells in zip(table.columns, texts, strict=True):
        columns.append(cells)
        if isinstance(column, b.BarColumn):
            width = min(spare // bar_count - gap, 20 if bar_count == 1 else 16)
            if width >= 2:  # otherwise keep only the numbers
                columns.append(_bar_cells(column, width, table.faint))
    lines = [
        [piece for cell in row for piece in (Segment(" " * gap), cell)][1:]
        for row in zip(*columns, strict=True)
    ]
    return lines if any(column.name for column in table.columns) else lines[1:]


def _column_cells(
    column: b.Column, faint: Collection[int], options: RenderOptions, screen: Screen
) -> list[Segment]:
    """The heading and the cells of a column, padded to one width."""
    cells = [Segment(column.name, DIM)]
    tone = TONES[column.tone] if isinstance(column, b.TextColumn) else None
    for row, text in enumerate(column.texts):
        if isinstance(column, b.ShadedColumn):
            scale = extent_scale(column.extent, options, screen.theme)
            cells.append(Segment(f" {text} ", screen.shade(scale, column.values[row])))
        else:
            cells.append(Segment(text, DIM if row in faint else tone))
    width = max(cell_len(cell.text) for cell in cells)
    align = column.align if isinstance(column, b.TextColumn) else ">"
    return [Segment(pad(cell.text, width, align), cell.style) for cell in cells]


def _bar_cells(column: b.BarColumn, width: int, faint: Collection[int]) -> list[Segment]:
    if column.extent.kind == "signed":
        width -= width % 2  # so that 0 lies between two characters
    cells = [Segment(" " * width)] * (1 + len(column.texts))
    for row, value in enumerate(column.values):
        start, end = (round(share * width) for share in column.extent.bar_span(value))
        style = NEGATIVE_BAR if value < 0 else BAR
        text = (" " * start + "▇" * (end - start)).ljust(width)
        cells[1 + row] = Segment(text, DIM if column.quiet or row in faint else style)
    return cells


class Heading(NamedTuple):
    start: int  # the column's position on the line
    width: int  # of the column; a shorter text is centred in it
    text: str
    style: Style | None


def staggered_header(headings: list[Heading]) -> list[Line]:
    """Column headings. One that would overlap the next moves up, with a line down to its column."""
    placed: list[tuple[int, int, Heading]] = []  # height, start, heading; from right to left
    for heading in reversed(headings):
        size = cell_len(heading.text)
        start = heading.start + max(heading.width - size, 0) // 2
        overlapped = [height for height, other, _ in placed[-20:] if other <= start + size]
        placed.append((max(overlapped, default=-1) + 1, start, heading))

    lines = []
    for level in range(max(height for height, _, _ in placed), -1, -1):
        line: Line = []
        used = 0
        for height, start, heading in reversed(placed):
            if height >= level:
                text, style = (heading.text, heading.style) if height == level else ("│", DIM)
                line += [Segment(" " * (start - used)), Segment(text, style)]
                used = start + cell_len(text)
        lines.append(line)
    return lines


class MapTable:
    """A layout, shared by all of a result's maps, with each row's `top` links on the right.

    It is the roomiest that fits: numbers under the keys' labels, then numbers under the keys'
    indices, then colours alone. `fits` is False if even one character for each key is too wide.
    """

    def __init__(self, result: MapSet, screen: Screen, scale: Scale, top: int) -> None:
        self.result, self.screen, self.scale, self.top = result, screen, scale, top
        self.rows = [truncate(label, 16) for label in captions.labels(result, result.queries)]
        self.columns = [truncate(label, 16) for label in captions.labels(result, result.keys)]
        self.targets = [truncate(label, 18) for label in captions.labels(result, result.keys, True)]
        if result.has_long_units:
            self.rows = self._passage_labels()
            self.columns = self.targets = [label.partition(" ")[0] for label in self.columns]
        self.is_roomy = False  # for a head link's headings to stand on one line
        self.is_sink: list[bool] = result.sink_mask.tolist()
        self.label_width = max(map(cell_len, self.rows))
        self.head_links = result.head_links if top == 1 else ()
        links = [link for map_ in result.maps for link in result.shown_links(map_, top)]
        linked = {link.key for link in self.head_links or links}
        self.target_width = max((cell_len(self.targets[key]) for key in linked), default=0)

        number_width = 4
        if scale.is_signed:  # sinks lie off the scale, so their numbers may be the longest
            largest = max(float(abs(map_.weights).max()) for map_ in result.maps)
            number_width = max(5, 1 + len(scale.format(largest)))
        widest = min(max(7, *(cell_len(c) + 1 for c in self.columns if c != SPECIAL)), 8)
        special_width = len(SPECIAL) + 2 if self.columns[-1] == SPECIAL else 0
        layouts = [  # the arguments of `_try_layout`, the roomiest first
            (cell, max(cell, last), False)
            for cell in range(widest, number_width - 1, -1)
            for last in (special_width, 0)
        ]
        layouts += [(cell, cell, True) for cell in range(6, 0, -1)]
        self.fits = any(self._try_layout(*layout) for layout in layouts)
        self.is_roomy = self.links_start + max(self.target_room, 13) + 20 <= screen.width
        if self.fits and self.head_links and self.is_roomy:
            self.header = staggered_header(self._headings(self.cells_start))
        self.has_numbers = self.fits and self.cell >= number_width

    def _passage_labels(self) -> list[str]:
        """Each row's speaker, first words and length."""
        result, width = self.result, max(min(self.screen.width // 3, 30), 8)
        labels = [truncate(label, width) for label in captions.labels(result, result.queries)]
        if result.roles:
            speakers = pad_all([captions.role_name(result, part) for part in result.queries.parts])
            labels = [f"{speaker} {label}" for speaker, label in zip(speakers, labels, strict=True)]
        counts = captions.word_counts(result.queries)
        lengths = pad_all([f"({n})" if n else "" for n in counts], ">")
        return [f"{label} {n}" for label, n in zip(pad_all(labels), lengths, strict=True)]

    def _try_layout(self, cell: int, last_cell: int, by_index: bool) -> bool:
        """Adopt these column widths and kind of heading, and return whether they fit the screen."""
        self.cell, self.by_index = cell, by_index
        self.widths = [cell] * (len(self.columns) - 1) + [last_cell]
        self.digits = len(str(max(len(self.rows), len(self.columns)) - 1)) if by_index else 0
        self.numbers_rows = by_index and not self.result.has_long_units
        left = self.label_width + 1 + (self.digits + 1 if self.numbers_rows else 0)
        self.cells_start = left
        self.links_start = left + sum(self.widths) + (1 if cell == 4 else 2)
        numbers = [f" {self._number(self.scale.top)}", *map(self._in_head, self.head_links)]
        self.target_room = self.screen.width - self.links_start - max(map(len, numbers))
        self.target_room = min(self.target_room, self.target_width)
        # Beside a head link, a long word may lose its end so that the cells keep their numbers.
        if self.target_room < min(self.target_width, 7 if self.head_links and cell == 4 else 99):
            return False
        self.header = staggered_header(self._headings(left))
        widest = max(map(line_width, self.header))
        return len(self.header) <= MAX_HEADER_LINES and widest <= self.screen.width

    def _headings(self, left: int) -> list[Heading]:
        step = 1 if not self.by_index or self.cell > self.digits else 5
        headings = [
            Heading(
                left + key * self.cell,
                self.widths[key] if step == 1 else 0,
                str(key) if self.by_index else self.columns[key],
                DIM if self.is_sink[key] else _label_style(self.result.keys.parts[key]),
            )
            for key in range(0, len(self.columns), step)
        ]
        if self.head_links and self.is_roomy:
            title = f"{'clearest link':{self._target_column()}}  weight layer  head"
            return [*headings, Heading(self.links_start, 0, title, DIM)]
        title = "largest" if self.scale.is_signed else "attends most to"
        title = "link, weight, head" if self.head_links else title
        if self.links_start + len(title) > self.screen.width:
            title = "link" if self.head_links else "most"
        return [*headings, Heading(self.links_start, 0, title, DIM)]

    def _number(self, weight: float) -> str:
        if self.scale.is_signed:
            return self.scale.format(weight)
        if self.cell >= 6:
            return f"{weight:.3f}"
        return format_weight(weight, 3 if self.cell == 5 else 2)

    def _in_head(self, link: HeadLink) -> str:
        if self.is_roomy:
            return f"  {link.weight:6.2f} {link.layer:5} {link.head:5}"
        return f" {format_weight(link.weight)} L{link.layer} H{link.head}"

    def _target_column(self) -> int:
        return max(self.target_room, 13 * self.is_roomy)

    def draw(self, map_: Map) -> list[Line]:
        links: list[list[Line]] = [[] for _ in self.rows]
        for link in self.head_links:
            target = pad(truncate(self.targets[link.key], self.target_room), self._target_column())
            links[link.query].append([Segment(target, BOLD), Segment(self._in_head(link))])
        if not self.head_links:
            for query, key, weight in self.result.shown_links(map_, self.top):
                target = pad(self.targets[key], self.target_width)
                style = DIM if self.is_sink[key] or not map_.shades[query, key] else BOLD
                links[query].append([Segment(target, style), Segment(f" {self._number(weight)}")])

        lines, grey = list(self.header), sink_scale(self.screen.theme)
        levels = {False: self.scale.levels(map_.shades), True: grey.levels(abs(map_.shades))}
        parts = self.result.queries.parts
        for row, weights in enumerate(map_.weights.tolist()):
            if row and parts[row] == "pair" and "pair" not in parts[:row]:
                lines.append([])
            own_key = self.result.own_key(row) if self.result.rows else None
            index = f"{row if own_key is None else own_key:>{self.digits}} "
            line = [Segment(index, DIM)] if self.numbers_rows else []
            label = pad(self.rows[row], self.label_width, ">")
            line += [Segment(label, _label_style(parts[row])), Segment(" ")]
            for key, (weight, is_sink) in enumerate(zip(weights, self.is_sink, strict=True)):
                scale, level = grey if is_sink else self.scale, int(levels[is_sink][row, key])
                if map_.masked is not None and map_.masked[row, key]:
                    line.append(Segment(pad(MASKED, self.widths[key], "^"), DIM))
                elif self.has_numbers:
                    text = pad(self._number(weight), self.widths[key], "^")
                    line.append(Segment(text, self.screen.fill(scale, level)))
                else:
                    line.append(self.screen.swatch(scale, level, self.cell))
            first, *more = wrap(links[row], self.screen.width - self.links_start, "  ")
            lines.append([*line, Segment(" " * (self.links_start - line_width(line))), *first])
            lines += [[Segment(" " * self.links_start), *rest] for rest in more]
        return lines

    def column_legend(self) -> list[Line]:
        """Name the columns that are headed only by an index, unless a row names them."""
        result, width = self.result, self.screen.width
        if result.has_long_units:
            in_rows = {key for row in range(len(self.rows)) for key in result.own_keys(row)}
            pieces = [
                [Segment(name if name[0] == "@" else f"Column {key} is {name}.")]
                for key, name in enumerate(captions.key_labels_with_counts(result))
                if key not in in_rows and (self.by_index or name[0] == "@")
            ]
            return pieces if len(pieces) <= 20 else wrap(pieces, width, "  ")
        if not self.by_index:
            return []
        shared = len(self.rows) if self.columns[: len(self.rows)] == self.rows else 0
        pieces = [[Segment(f"{i} {label}", DIM)] for i, label in enumerate(self.columns)][shared:]
        intro = "Columns:"
        if shared:
            intro = "Columns are numbered as the rows" + ("; then" if pieces else ".")
        return wrap([[Segment(intro, DIM)], *pieces], width)


def _label_style(part: Part) -> Style:
    return BOLD + Style(italic=True) if part == "pair" else BOLD


# The `HeadGrid` and `Matrix` blocks: numbers if they fit, and otherwise colours


def draw_head_grid(grid: b.HeadGrid, options: RenderOptions, screen: Screen) -> list[Line]:
    scale = extent_scale(grid.extent, options, screen.theme)
    texts = [[grid.extent.cell_text(score) for score in row] for row in grid.scores.tolist()]
    texts = [["·" if text == "0" else text for text in row] for row in texts]
    number_width = 1 + max(len(text) for row in texts for text in row)
    cell = min(max((screen.width - 3) // len(grid.heads), 1), number_width)
    step = {1: 4, 2: 2}.get(cell, 1)  # narrow cells have room for only some headings
    header = "".join(f"{head:>{cell}}".ljust(cell * step) for head in grid.heads[::step])

    lines = [[Segment("   " + header, DIM)]]
    if grid.columns:
        headings = [
            Heading(x, cell - 1, truncate(text, min(screen.width - x, 12)), BOLD)
            for x, text in zip(range(4, screen.width, cell), grid.columns, strict=False)
        ]
        lines = staggered_header(headings)
    for layer, row, levels in zip(grid.layers, texts, scale.levels(grid.shades), strict=True):
        line = [Segment(f"{layer:>2} ", DIM)]
        for text, level in zip(row, levels.tolist(), strict=True):
            if cell == number_width:
                line.append(Segment(text.rjust(cell), screen.fill(scale, level)))
            else:
                line.append(screen.swatch(scale, level, cell))
        lines.append(line)
    axes = f"  layers ↓ {'words' if grid.columns else 'heads'} →"
    if not any(grid.ends):
        return [*lines, [Segment("   "), *screen.colour_bar(scale, 8), Segment(axes, DIM)]]
    return [[Segment(f" {axes}", DIM)], *lines, [], *screen.labelled_colour_bar(scale, grid.ends)]


class MatrixPrinter:
    def __init__(self, matrix: b.Matrix, options: RenderOptions, screen: Screen) -> None:
        self.matrix, self.screen = matrix, screen
        self.scale = extent_scale(matrix.extent, options, screen.theme)
        self.levels = self.scale.levels(matrix.numbers)
        self.decimals = b.decimals_needed(matrix.numbers, matrix.decimals)
        self.columns = matrix.numbers.shape[1]
        self.labels = pad_all([f"{truncate(label, 20)} " for label in matrix.rows], ">")
        self.left = cell_len(self.labels[0])
        self.room = screen.width - self.left

        # A cell holds any of the numbers, and grows to fit its heading while a row still fits.
        finite = matrix.numbers[np.isfinite(matrix.numbers)]
        extremes = (finite.min(initial=0), finite.max(initial=0), -np.inf)
        narrowest = max(len(format_number(number, self.decimals)) for number in extremes) + 1
        preferred = max(narrowest + 1, min(max(map(cell_len, matrix.columns or [""])) + 1, 8))
        self.cell = max(narrowest, min(preferred, self.room // self.columns))

    def draw(self) -> list[Line]:
        """Numbers, wrapped into parts of about equal width, or strips if that takes too many."""
        parts = math.ceil(self.columns / max(self.room // self.cell, 1))
        if parts > self.matrix.max_parts and self.columns > SHORT_VECTOR:
            return self._strips()
        across = math.ceil(self.columns / parts)
        lines: list[Line] = []
        for start in range(0, self.columns, across):
            part = range(start, min(start + across, self.columns))
            if start:
                lines.append([])
            if self.matrix.columns:
                lines += self._header([truncate(self.matrix.columns[j], 14) for j in part])
            for row, label in enumerate(self.labels):
                lines.append([Segment(label, BOLD), *(self._number(row, j) for j in part)])
        return lines

    def _number(self, row: int, column: int) -> Segment:
        number = float(self.matrix.numbers[row, column])
        margin = " " if self.cell > self.decimals + 4 else ""
        text = pad(format_number(number, self.decimals) + margin, self.cell, ">")
        if number == -np.inf:
            return Segment(text, DIM)
        return Segment(text, self.screen.fill(self.scale, int(self.levels[row, column])))

    def _header(self, labels: list[str]) -> list[Line]:
        headings = []
        for index, label in enumerate(labels):
            start = self.left + index * self.cell + 1
            text = truncate(label, self.screen.width - start)
            headings.append(Heading(start, self.cell - 1, text, BOLD))
        return staggered_header(headings)

    def _strips(self) -> list[Line]:
        """Each row's first three numbers, if there is room, and then a character for each one."""
        printed = 3 if self.room > 3 * self.cell + 20 else 0
        count = min(self.columns, self.room - printed * self.cell - 3)
        lines = []
        for row, label in enumerate(self.labels):
            first = [Segment(self._number(row, column).text) for column in range(printed)]
            ellipsis = Segment(" … " if first else "", DIM)
            numbers, levels = self.matrix.numbers[row, :count], self.levels[row, :count].tolist()
            strip = [
                Segment(MASKED, DIM) if number == -np.inf else self._strip_cell(level)
                for number, level in zip(numbers, levels, strict=True)
            ]
            lines.append([Segment(label, BOLD), *first, ellipsis, *strip])
        which = f"the first {count} of {self.columns}" if count < self.columns else f"all {count}"
        legend = [
            Segment(" " * self.left),
            Segment(f"a mark for each number ({which}): {self.scale.bottom:.2g} ", DIM),
            *(self._strip_cell(level) for level in range(0, 256, 31)),
            Segment(f" {self.scale.top:.2g}", DIM),
        ]
        return [*lines, legend]

    def _strip_cell(self, level: int) -> Segment:
        if self.screen.depth > 16:
            return self.screen.swatch(self.scale, level, 1)
        return Segment("▁▂▃▄▅▆▇█"[level // 32])
