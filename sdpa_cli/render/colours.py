"""Colour scales. Lightness changes one way along each ramp, so they suit colour-blind readers."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sdpa_cli import formatting
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.options import RenderOptions, Theme
from sdpa_cli.types import Ints, MapSet
from sdpa_cli.types.blocks import Extent

Colour = int  # 0xRRGGBB

_RAMPS = {
    "light": (0xF1F8F4, 0xC9E9D9, 0x82CDC6, 0x3FA2C2, 0x2468AB, 0x12306B),
    "dark": (0x1B2140, 0x24468A, 0x1F7BA6, 0x2FB0A6, 0x92D98D, 0xF6F0A0),
    "light idle": (0xF3F3F3, 0x8C8C8C),
    "dark idle": (0x26272B, 0x77787C),
    "light signed": (0xB4520E, 0xF0B070, 0xF6F6F4, 0x82B8DC, 0x1C5A9E),
    "dark signed": (0xF5A552, 0x8F5425, 0x2A2B31, 0x2A629A, 0x79BDF2),
}


@cache
def ramp(name: str) -> Ints:
    """256 colours: one of the ramps above, or any of matplotlib's colour maps."""
    if name in _RAMPS:
        stops = np.array([channels(stop) for stop in _RAMPS[name]])
        places = np.linspace(0, 255, len(stops))
        rgb = np.stack([np.interp(np.arange(256), places, channel) for channel in stops.T], axis=1)
    else:
        from difflib import get_close_matches

        from matplotlib import colormaps

        if name not in colormaps:
            close = get_close_matches(name, list(colormaps), 3) or ["viridis", "magma", "Blues"]
            raise InputError(f"--cmap {quote(name)} isn't a colour map. Try {', '.join(close)}.")
        rgb = colormaps[name](np.linspace(0, 1, 256))[:, :3] * 255
    colours: Ints = np.rint(rgb).astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return colours


def channels(colour: Colour) -> tuple[int, int, int]:
    return colour >> 16, colour >> 8 & 255, colour & 255


def blended(colour: Colour, other: Colour, share: float) -> Colour:
    pairs = zip(channels(colour), channels(other), strict=True)
    red, green, blue = (round(own + share * (theirs - own)) for own, theirs in pairs)
    return red << 16 | green << 8 | blue


def as_hex(colour: Colour) -> str:
    return f"#{colour:06x}"


@cache
def ink_on(colour: Colour) -> Colour:
    """Black or white, whichever stands out more."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in channels(colour))
    return 0x000000 if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.24 else 0xFFFFFF


class Scale(NamedTuple):
    """Places numbers from `bottom` to `top` on a ramp."""

    ramp: str
    top: float = 1.0
    bottom: float = 0.0
    rooted: bool = False  # colour follows the square root, which brings out faint patterns
    clipped: bool = False  # some numbers lie above the top

    def levels(self, values: ArrayLike) -> Ints:
        share = np.clip((np.asarray(values) - self.bottom) / (self.top - self.bottom), 0, 1)
        levels: Ints = np.rint((np.sqrt(share) if self.rooted else share) * 255).astype(np.uint8)
        return levels

    @property
    def top_label(self) -> str:
        if self.is_signed:
            return f"+{self.top:.3g}"
        return f"≥{self.top:.3g}" if self.clipped else f"{self.top:.3g}"

    @property
    def bottom_label(self) -> str:
        return f"{self.bottom:.3g}".replace("-", "−", 1)

    @property
    def is_signed(self) -> bool:
        return self.bottom < 0

    def written(self, number: float, unsigned: str) -> str:
        """With its sign on a signed scale, and else as the caller would write a weight."""
        return formatting.signed(number, self.top) if self.is_signed else unsigned

    def strength(self, number: float) -> int:
        """From 0 to 255, whatever its sign."""
        return (
            min(round(255 * abs(number) / self.top), 255)
            if self.is_signed
            else int(self.levels(number))
        )

    def bold_colour(self, number: float, palest: int) -> Colour:
        """For a line or a bar, which mustn't fade into the paper."""
        level = palest + self.strength(number) * (255 - palest) // 255
        if self.is_signed:
            level = 127 - level // 2 if number < 0 else 128 + level // 2
        return int(ramp(self.ramp)[level])

    def colours(self, values: ArrayLike) -> Ints:
        return ramp(self.ramp)[self.levels(values)]


def scale_for(extent: Extent, render_options: RenderOptions, theme: Theme) -> Scale:
    if extent.kind == "signed":
        top = extent.top or 1.0
        return Scale(f"{theme} signed", top, -top)
    top = (render_options.vmax if extent.kind == "share" else None) or extent.top or 1.0
    return Scale(render_options.cmap or theme, top, clipped=extent.top > top)


def scale_of(result: MapSet, render_options: RenderOptions, theme: Theme) -> Scale:
    """One scale for all of a result's maps, spanning its word cells."""
    sizes = (np.abs(shown.weights).max(axis=0)[~result.idle] for shown in result.maps)
    largest = result.top or max(float(columns.max(initial=0)) for columns in sizes)
    return scale_for(Extent(largest, "signed" if result.signed else "share"), render_options, theme)


def idle_scale(theme: Theme) -> Scale:
    return Scale(f"{theme} idle")
