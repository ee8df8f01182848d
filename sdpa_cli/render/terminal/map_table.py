"""A map as a table: with numbers while they fit, then as bare cells.

Rich's Table isn't used: when it runs out of room it drops digits and whole columns without a word.
"""

from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli import formatting
from sdpa_cli.render.colours import Scale, idle_scale
from sdpa_cli.render.terminal.screen import (
    BOLD,
    DIM,
    MASKED,
    Line,
    Screen,
    cut,
    flow,
    pad,
    width_of,
)
from sdpa_cli.text import captions
from sdpa_cli.types import SPECIAL, Map, MapSet, Part

TALLEST_HEADER = 7


class Heading(NamedTuple):
    column: int
    room: int
    text: str
    style: Style | None


class MapTable:
    """The layout that all of a result's maps share. `cell` is 0 if none fits the screen."""

    def __init__(self, result: MapSet, screen: Screen, scale: Scale, top: int) -> None:
        self.result, self.screen, self.scale, self.top = result, screen, scale, top
        self.rows = [cut(label, 16) for label in captions.labels(result, result.queries)]
        self.columns = [cut(label, 16) for label in captions.labels(result, result.keys)]
        self.targets = [cut(label, 18) for label in captions.labels(result, result.keys, True)]
        if result.has_long_units:
            self._name_long_units()
        self.idle: list[bool] = result.idle.tolist()
        self.label_width = max(map(cell_len, self.rows))
        linked = {link.key for shown in result.maps for link in result.shown_links(shown, top)}
        self.target_width = max((cell_len(self.targets[key]) for key in linked), default=0)

        widest = min(max(7, *(cell_len(c) + 1 for c in self.columns if c != SPECIAL)), 8)
        # Cell width, width of the last column, and whether the columns go by numbers.
        last = len(SPECIAL) + 2 if self.columns[-1] == SPECIAL else 0
        choices = [
            (cell, max(cell, end), False) for cell in range(widest, 3, -1) for end in (last, 0)
        ]
        # A sign takes a place. Idle columns lie off the scale, so their numbers may be longer.
        self._narrowest = 4
        if scale.is_signed:
            largest = max(float(abs(shown.weights).max()) for shown in result.maps)
            self._narrowest = max(5, 1 + len(formatting.signed(largest, scale.top)))
            choices = [choice for choice in choices if choice[0] >= self._narrowest]
        choices += [(cell, cell, True) for cell in (6, 5, 4, 3, 2, 1)]
        for cell, last, numbered in choices:
            self.cell, self.numbered = cell, numbered
            self.widths = [cell] * (len(self.columns) - 1) + [last]
            if self._fits():
                return
        self.cell = 0

    def _name_long_units(self) -> None:
        """A row has the start of its unit and its length. A column goes by its number alone."""
        result, most = self.result, max(min(self.screen.width // 3, 30), 8)
        starts = [cut(label, most) for label in captions.labels(result, result.queries)]
        if result.roles:
            speakers = [captions.speaker(result, part) for part in result.queries.parts]
            room = max(map(cell_len, speakers)) + 1
            starts = [pad(who, room) + start for who, start in zip(speakers, starts, strict=True)]
        counts = [f"({n})" if n else "" for n in captions.lengths(result.queries)]
        left, right = max(map(cell_len, starts)), max(map(len, counts))
        self.rows = [f"{pad(a, left)} {n:>{right}}" for a, n in zip(starts, counts, strict=True)]
        self.columns = self.targets = [label.partition(" ")[0] for label in self.columns]

    @property
    def has_numbers(self) -> bool:
        return self.cell >= self._narrowest

    def _fits(self) -> bool:
        self.digits = len(str(max(len(self.rows), len(self.columns)) - 1)) if self.numbered else 0
        self._counts_rows = self.numbered and not self.result.has_long_units
        self.left = self.label_width + 1 + (self.digits + 1 if self._counts_rows else 0)
        self.end = self.left + sum(self.widths) + 2
        if self.end + self.target_width + 1 + len(self._number(self.scale.top)) > self.screen.width:
            return False
        self.header = staircase(self._headings())
        widest = max(map(width_of, self.header))
        return len(self.header) <= TALLEST_HEADER and widest <= self.screen.width

    def _headings(self) -> list[Heading]:
        step = 1 if not self.numbered or self.cell > self.digits else 5
        headings = [
            Heading(
                self.left + index * self.cell,
                self.widths[index] if step == 1 else 0,
                str(index) if self.numbered else label,
                DIM if self.idle[index] else _style_of(self.result.keys.parts[index]),
            )
            for index, label in enumerate(self.columns)
            if index % step == 0
        ]
        title = "attends most to"
        if self.scale.is_signed:
            title = "matters most" if self.result.measure == "effect" else "largest"
        if self.end + len(title) > self.screen.width:
            title = "most"
        return [*headings, Heading(self.end, 0, title, DIM)]

    def _number(self, weight: float) -> str:
        if self.scale.is_signed:
            return formatting.signed(weight, self.scale.top)
        if self.cell >= 6:
            return f"{weight:.3f}"
        return formatting.short(weight, 3 if self.cell == 5 else 2)

    def draw(self, shown: Map) -> list[Line]:
        links: list[list[Line]] = [[] for _ in self.rows]
        for query, key, weight in self.result.shown_links(shown, self.top):
            target = Segment(
                pad(self.targets[key], self.target_width), DIM if self.idle[key] else BOLD
            )
            links[query].append([target, Segment(f" {self._number(weight)}")])

        lines, grey = list(self.header), idle_scale(self.screen.theme)
        levels = {False: self.scale.levels(shown.weights), True: grey.levels(abs(shown.weights))}
        parts = self.result.queries.parts
        for row, weights in enumerate(shown.weights.tolist()):
            if row and parts[row] == "pair" and "pair" not in parts[:row]:
                lines.append([])
            own = self.result.own_key(row) if self.result.rows else None
            number = f"{row if own is None else own:>{self.digits}} "
            line = [Segment(number, DIM)] if self._counts_rows else []
            label = pad(self.rows[row], self.label_width, ">")
            line += [Segment(label, _style_of(parts[row])), Segment(" ")]
            for column, (weight, idle) in enumerate(zip(weights, self.idle, strict=True)):
                scale, level = grey if idle else self.scale, int(levels[idle][row, column])
                if shown.masked is not None and shown.masked[row, column]:
                    line.append(Segment(pad(MASKED, self.widths[column], "^"), DIM))
                elif self.has_numbers:
                    text = pad(self._number(weight), self.widths[column], "^")
                    line.append(Segment(text, self.screen.fill(scale, level)))
                else:
                    line.append(self.screen.swatch(scale, level, self.cell))
            first, *more = flow(links[row], self.screen.width - self.end, "  ")
            lines.append([*line, Segment("  "), *first])
            lines += [[Segment(" " * self.end), *rest] for rest in more]
        return lines

    def key(self) -> list[Line]:
        """What the numbers over the columns stand for."""
        if self.result.has_long_units:
            return self._long_key()
        if not self.numbered:
            return []
        shared = len(self.rows) if self.columns[: len(self.rows)] == self.rows else 0
        pieces = [[Segment(f"{i} {label}", DIM)] for i, label in enumerate(self.columns)][shared:]
        lead = "Columns:"
        if shared:
            lead = "Columns are numbered as the rows" + ("; then" if pieces else ".")
        return flow([[Segment(lead, DIM)], *pieces], self.screen.width)

    def _long_key(self) -> list[Line]:
        """The units that no row names."""
        result = self.result
        named = {key for row in range(len(self.rows)) for key in result.own_keys(row)}
        pieces = [
            [Segment(f"Column {key} is {name}." if self.numbered and name[0] != "@" else name)]
            for key, name in enumerate(captions.with_lengths(result))
            if key not in named and (self.numbered or name[0] == "@")
        ]
        if len(pieces) <= 20:
            return pieces
        return flow(pieces, self.screen.width, "  ")


def _style_of(part: Part) -> Style:
    return BOLD + Style(italic=True) if part == "pair" else BOLD


def staircase(headings: list[Heading]) -> list[Line]:
    """A heading wider than its column steps up above those that it covers, with a line down."""
    placed: list[tuple[int, int, Heading]] = []  # height, first column, heading; right to left
    for heading in reversed(headings):
        size = cell_len(heading.text)
        start = heading.column + ((heading.room - size) // 2 if size < heading.room else 0)
        covered = [height for height, column, _ in placed[-20:] if column <= start + size]
        placed.append((max(covered, default=-1) + 1, start, heading))

    lines = []
    for level in range(max(height for height, _, _ in placed), -1, -1):
        line: Line = []
        used = 0
        for height, start, heading in reversed(placed):
            if height >= level:
                piece = (
                    Segment(heading.text, heading.style) if height == level else Segment("│", DIM)
                )
                line += [Segment(" " * (start - used)), piece]
                used = start + cell_len(piece.text)
        lines.append(line)
    return lines
