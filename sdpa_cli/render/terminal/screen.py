"""A terminal's width and colours, and the few ways of putting text on it."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.color import ColorSystem
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.options import RenderOptions, Theme
from sdpa_cli.render.colours import Scale, as_hex, ink_on, ramp
from sdpa_cli.types.blocks import Tone

Line = list[Segment]
"""Pieces of text, each with its style. Nothing in them is ever read as markup."""

Depth = Literal[0, 16, 256, 16_777_216]

BOLD, DIM, MARKED = Style(bold=True), Style(dim=True), Style(bold=True, underline=True)
TONES: dict[Tone, Style | None] = {"plain": None, "strong": BOLD, "faint": DIM}
# Of the terminal's own colours, so that they suit any background.
BAR, NEGATIVE_BAR = Style(color="cyan"), Style(color="yellow")
MASKED = "×"
SHADES, SIGNED_SHADES = "·░▒▓█", "▼▽·△▲"

# With few colours, the nearest match to each of a ramp's would jump about in hue and lightness.
_FEW = {
    (256, "dark"): (17, 18, 19, 25, 31, 37, 43, 79, 115, 151, 193, 229),
    (256, "light"): (231, 195, 159, 123, 117, 81, 75, 33, 26, 19, 17),
    (16, "dark"): (0, 4, 6, 14, 15),
    (16, "light"): (15, 14, 6, 4, 0),
    (256, "dark signed"): (215, 172, 130, 94, 236, 24, 25, 32, 117),
    (256, "light signed"): (130, 172, 215, 223, 255, 153, 117, 32, 25),
    (16, "dark signed"): (11, 3, 0, 4, 14),
    (16, "light signed"): (3, 11, 15, 14, 4),
}
_DARK = {0, 4, 17, 18, 19, 24, 25, 26, 94, 130, 236}


class Screen(NamedTuple):
    width: int = 120
    depth: Depth = 0
    theme: Theme = "dark"

    @classmethod
    def of_stdout(cls, render_options: RenderOptions) -> "Screen":
        """Rich's Console would find the same, but importing it adds a tenth to a whole `show`."""
        term, is_terminal = os.environ.get("TERM", ""), sys.stdout.isatty()
        columns = os.environ.get("COLUMNS", "")
        width = int(columns) if columns.isdecimal() else 0
        for stream in (sys.stdout, sys.stderr):
            if not width and stream.isatty():
                width = os.get_terminal_size(stream.fileno()).columns
        depth: Depth
        is_forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        wanted = is_forced or (is_terminal and term != "dumb")
        if os.environ.get("NO_COLOR") or not wanted:
            depth = 0
        elif os.environ.get("COLORTERM") in ("truecolor", "24bit") or "WT_SESSION" in os.environ:
            depth = 16_777_216
        else:
            depth = 256 if term.endswith(("256color", "kitty", "ghostty", "alacritty")) else 16
        return cls(max(width or 80, 20), depth, render_options.theme or "dark")

    def fill(self, scale: Scale, level: int) -> Style | None:
        """A cell sets both its colours, so that it reads on a dark or a light terminal."""
        return _fill(self.depth, scale.ramp, level) if self.depth else None

    def swatch(self, scale: Scale, level: int, width: int) -> Segment:
        """A cell with no number: its colour, or else a shade."""
        if style := self.fill(scale, level):
            return Segment(" " * width, style)
        shades = SIGNED_SHADES if scale.is_signed else SHADES
        return Segment(shades[level * len(shades) // 256] * width)

    def tint(self, scale: Scale, level: int) -> Style | None:
        """A cell's colour, for drawing with."""
        style = self.fill(scale, level)
        return Style(color=style.bgcolor) if style and style.bgcolor else None

    def legend(self, scale: Scale, steps: int = 16) -> Line:
        bar = [self.swatch(scale, step * 255 // (steps - 1), 1) for step in range(steps)]
        return [Segment(f"{scale.bottom_label} "), *bar, Segment(f" {scale.top_label}")]

    def key(self, scale: Scale, ends: tuple[str, str]) -> list[Line]:
        """A legend between the words that say what its ends mean."""
        low, high = ([Segment(end, DIM)] for end in ends)
        return flow([low, self.legend(scale, 15), high], self.width)

    def prose(self, text: str, style: Style | None = None) -> list[Line]:
        words = [[Segment(word, style)] for word in text.split(" ")]
        return [list(Segment.simplify(line)) for line in flow(words, self.width)]

    def narrowed(self, by: int) -> "Screen":
        return self._replace(width=self.width - by)

    def encode(self, lines: Iterable[Line]) -> bytes:
        systems = {16: ColorSystem.STANDARD, 256: ColorSystem.EIGHT_BIT}
        system = systems.get(self.depth, ColorSystem.TRUECOLOR) if self.depth else None
        rows = []
        for line in lines:
            pieces = [style.render(t, color_system=system) if style else t for t, style, _ in line]
            rows.append("".join(pieces).rstrip(" ") + "\n")
        return "".join(rows).encode()


@cache
def _fill(depth: Depth, name: str, level: int) -> Style:
    if steps := _FEW.get((depth, name)):
        number = steps[level * len(steps) // 256]
        black, white = (0, 15) if depth == 16 else (16, 231)
        return Style(
            color=f"color({white if number in _DARK else black})", bgcolor=f"color({number})"
        )
    if depth == 16 and name.endswith("idle"):
        return DIM
    colour = int(ramp(name)[level])
    ink = 0xC4C4C4 if name == "dark idle" and level < 150 else ink_on(colour)
    return Style(color=as_hex(ink), bgcolor=as_hex(colour))


def width_of(line: Line) -> int:
    return sum(cell_len(piece.text) for piece in line)


def cut(text: str, width: int) -> str:
    """At most `width` columns, with an ellipsis if that isn't all of it."""
    return text if cell_len(text) <= width else chop_cells(text, max(width - 1, 2))[0] + "…"


def pad(text: str, width: int, align: Literal["<", "^", ">"] = "<") -> str:
    spare = max(width - cell_len(text), 0)
    before = {"<": 0, "^": spare // 2, ">": spare}[align]
    return " " * before + text + " " * (spare - before)


def flow(pieces: Iterable[Line], width: int, gap: str = " ") -> list[Line]:
    """Fill lines with these pieces, as with words. Only one wider than a line is split."""
    lines: list[Line] = [[]]
    used = 0
    for whole in pieces:
        for piece in [whole] if width_of(whole) <= width else _chopped(whole, width):
            size = width_of(piece)
            if lines[-1] and used + len(gap) + size > width:
                lines.append([])
                used = 0
            if lines[-1]:
                lines[-1].append(Segment(gap))
                used += len(gap)
            lines[-1] += piece
            used += size
    return lines


def _chopped(line: Line, width: int) -> list[Line]:
    return [[Segment(part, style)] for text, style, _ in line for part in chop_cells(text, width)]


def indented(lines: Iterable[Line], by: int) -> list[Line]:
    return [[Segment(" " * by), *line] for line in lines]


def bar(share: float, width: int) -> str:
    return "▇" * round(min(share, 1) * width)
