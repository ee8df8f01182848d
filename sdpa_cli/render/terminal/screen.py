"""A terminal's width and colour depth, and helpers that fit styled text to it."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.color import ColorSystem
from rich.segment import Segment
from rich.style import Style

from sdpa_cli.files import is_terminal
from sdpa_cli.options import RenderOptions, Theme
from sdpa_cli.render.colours import Scale, as_hex, colour_map, text_colour
from sdpa_cli.types.blocks import Tone

Line = list[Segment]
"""Pieces of text, each with its style. The text is never parsed as Rich markup."""

Depth = Literal[0, 16, 256, 16_777_216]
"""How many colours a terminal has."""

BOLD, DIM = Style(bold=True), Style(dim=True)
TONES: dict[Tone, Style | None] = {"plain": None, "strong": BOLD, "faint": DIM}
# Bars use the terminal's own palette, so that they suit any background.
BAR, NEGATIVE_BAR = Style(color="cyan"), Style(color="yellow")
MASKED = "×"
SHADES, SIGNED_SHADES = "·░▒▓█", "▼▽·△▲"

# The colour maps as ANSI colour numbers. With so few colours, rounding each level to the nearest
# one would jump about in hue and lightness.
_ANSI_MAPS = {
    (256, "dark"): (17, 18, 19, 25, 31, 37, 43, 79, 115, 151, 193, 229),
    (256, "light"): (231, 195, 159, 123, 117, 81, 75, 33, 26, 19, 17),
    (16, "dark"): (0, 4, 6, 14, 15),
    (16, "light"): (15, 14, 6, 4, 0),
    (256, "dark signed"): (215, 172, 130, 94, 236, 24, 25, 32, 117),
    (256, "light signed"): (130, 172, 215, 223, 255, 153, 117, 32, 25),
    (16, "dark signed"): (11, 3, 0, 4, 14),
    (16, "light signed"): (3, 11, 15, 14, 4),
}
_DARK_ANSI = {0, 4, 17, 18, 19, 24, 25, 26, 94, 130, 236}  # these need white text


class Screen(NamedTuple):
    width: int = 120
    depth: Depth = 0
    theme: Theme = "dark"
    can_pause: bool = False  # someone is there to press a key

    @classmethod
    def of_stdout(cls, options: RenderOptions) -> "Screen":
        """Detect the terminal. Importing Rich's Console for this would add 20 ms to each `show`."""
        term, columns = os.environ.get("TERM", ""), os.environ.get("COLUMNS", "")
        width = int(columns) if columns.isdecimal() else 0
        for stream in (sys.stdout, sys.stderr):
            if not width and is_terminal(stream):
                width = os.get_terminal_size(stream.fileno()).columns
        depth: Depth
        is_forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        has_colour = is_forced or (is_terminal(sys.stdout) and term != "dumb")
        if os.environ.get("NO_COLOR") or not has_colour:
            depth = 0
        elif os.environ.get("COLORTERM") in ("truecolor", "24bit") or "WT_SESSION" in os.environ:
            depth = 16_777_216
        else:
            depth = 256 if term.endswith(("256color", "kitty", "ghostty", "alacritty")) else 16
        can_pause = sys.stdin.isatty() and is_terminal(sys.stdout) and not options.all
        return cls(max(width or 80, 20), depth, options.theme or "dark", can_pause)

    def narrowed(self, by: int) -> "Screen":
        return self._replace(width=self.width - by)

    def fill(self, scale: Scale, level: int) -> Style | None:
        """The style of a cell at a level (0 to 255) of `scale`. None if there are no colours."""
        return _cell_style(self.depth, scale.cmap, level) if self.depth else None

    def shade(self, scale: Scale, value: float) -> Style | None:
        """The style of a cell that holds `value`."""
        return self.fill(scale, int(scale.levels(value)))

    def swatch(self, scale: Scale, level: int, width: int) -> Segment:
        """A cell without a number: a colour, or a shading character if there are no colours."""
        if style := self.fill(scale, level):
            return Segment(" " * width, style)
        shades = SIGNED_SHADES if scale.is_signed else SHADES
        return Segment(shades[level * len(shades) // 256] * width)

    def colour_bar(self, scale: Scale, steps: int = 16) -> Line:
        swatches = [self.swatch(scale, step * 255 // (steps - 1), 1) for step in range(steps)]
        return [Segment(f"{scale.bottom_label} "), *swatches, Segment(f" {scale.top_label}")]

    def labelled_colour_bar(self, scale: Scale, ends: tuple[str, str]) -> list[Line]:
        """A colour bar between the two labels that say what its ends mean."""
        low, high = ([Segment(end, DIM)] for end in ends)
        return wrap([low, self.colour_bar(scale, 15), high], self.width)

    def paragraph(self, text: str, style: Style | None = None) -> list[Line]:
        words = [[Segment(word, style)] for word in text.split(" ")]
        return [list(Segment.simplify(line)) for line in wrap(words, self.width)]

    def title(self, text: str) -> list[Line]:
        """A bold paragraph, or no lines if `text` is empty."""
        return self.paragraph(text, BOLD) if text else []

    def encode(self, lines: Iterable[Line]) -> bytes:
        """The lines as UTF-8, with ANSI escape codes if there are colours."""
        systems = {16: ColorSystem.STANDARD, 256: ColorSystem.EIGHT_BIT}
        system = systems.get(self.depth, ColorSystem.TRUECOLOR) if self.depth else None
        rows = []
        for line in lines:
            pieces = [style.render(t, color_system=system) if style else t for t, style, _ in line]
            rows.append("".join(pieces).rstrip(" ") + "\n")
        return "".join(rows).encode()


@cache
def _cell_style(depth: Depth, cmap: str, level: int) -> Style:
    """Set both text and background, so that the cell is readable on a dark or a light terminal."""
    if steps := _ANSI_MAPS.get((depth, cmap)):
        number = steps[level * len(steps) // 256]
        black, white = (0, 15) if depth == 16 else (16, 231)
        text = white if number in _DARK_ANSI else black
        return Style(color=f"color({text})", bgcolor=f"color({number})")
    if depth == 16 and cmap.endswith("grey"):
        return DIM
    background = int(colour_map(cmap)[level])
    text = 0xC4C4C4 if cmap == "dark grey" and level < 150 else text_colour(background)
    return Style(color=as_hex(text), bgcolor=as_hex(background))


def line_width(line: Line) -> int:
    return sum(cell_len(piece.text) for piece in line)


def truncate(text: str, width: int) -> str:
    """Cut `text` to `width` columns, ending in an ellipsis if anything was cut."""
    return text if cell_len(text) <= width else chop_cells(text, max(width - 1, 2))[0] + "…"


def pad(text: str, width: int, align: Literal["<", "^", ">"] = "<") -> str:
    spare = max(width - cell_len(text), 0)
    before = {"<": 0, "^": spare // 2, ">": spare}[align]
    return " " * before + text + " " * (spare - before)


def pad_all(texts: list[str], align: Literal["<", ">"] = "<") -> list[str]:
    """Pad every text to the width of the widest."""
    width = max(map(cell_len, texts))
    return [pad(text, width, align) for text in texts]


def wrap(pieces: Iterable[Line], width: int, gap: str = " ") -> list[Line]:
    """Word-wrap `pieces` into lines. A piece is split only if it is wider than a line."""
    lines: list[Line] = [[]]
    used = 0
    for whole in pieces:
        parts = [whole]
        if line_width(whole) > width:
            parts = [
                [Segment(t, style)] for text, style, _ in whole for t in chop_cells(text, width)
            ]
        for part in parts:
            size = line_width(part)
            if lines[-1] and used + len(gap) + size > width:
                lines.append([])
                used = 0
            if lines[-1]:
                lines[-1].append(Segment(gap))
                used += len(gap)
            lines[-1] += part
            used += size
    return lines


def hang(start: Line, lines: list[Line]) -> list[Line]:
    """Put `start` before the first of `lines`, and indent the others to match."""
    indent = Segment(" " * line_width(start))
    return [start + lines[0], *([indent, *line] for line in lines[1:])]
