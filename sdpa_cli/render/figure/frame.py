"""What goes around every figure: title, notes and colour bar; and the way out to bytes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.options import RenderOptions, Theme
from sdpa_cli.render.colours import Colour, Scale, ramp
from sdpa_cli.render.figure import fonts
from sdpa_cli.render.figure.scene import Box, Cells, Label, Scene
from sdpa_cli.render.formats import Encoded

MARGIN = 16


@dataclass(frozen=True)
class Palette:
    theme: Theme
    paper: Colour
    ink: Colour
    muted: Colour
    faint: Colour
    strong: Colour  # bars and lines
    accent: Colour  # the strongest link, and generated words


PALETTES = {
    "light": Palette("light", 0xFFFFFF, 0x1B1F27, 0x626975, 0xBFC4CC, 0x2468AB, 0xD4590B),
    "dark": Palette("dark", 0x121419, 0xECEEF2, 0x9DA4B0, 0x596070, 0x4FC1B5, 0xFF9147),
}


def palette_of(render_options: RenderOptions) -> Palette:
    return PALETTES[render_options.theme or "light"]


def paragraph(
    text: str, width: float, size: float, colour: Colour, bold: bool = False, most: int = 99
) -> Scene:
    """Text broken into at most `most` lines that fit a width."""
    lines, used = [""], 0.0
    for word in _pieces(text, width, size, bold):
        needed = fonts.width(word, size, bold) + 0.38 * size
        if used and used + needed > width + 0.38 * size:
            lines.append("")
            used = 0
        lines[-1] += f" {word}" if used else word
        used += needed
        if len(lines) > most:
            lines[most - 1 :] = [lines[most - 1].rpartition(" ")[0] + " …"]
            break
    labels = [
        Label(0, (n + 0.5) * 1.35 * size, line, size, colour, bold=bold)
        for n, line in enumerate(lines)
    ]
    return Scene(width, len(lines) * 1.35 * size, list(labels))


def _pieces(text: str, width: float, size: float, bold: bool) -> Iterable[str]:
    """Words, with any that is wider than a line cut up."""
    for word in text.split():
        parts = math.ceil(fonts.width(word, size, bold) / width)
        if parts <= 1 or len(word) == 1:
            yield word
        else:
            half = len(word) // 2
            yield from _pieces(f"{word[:half]} {word[half:]}", width, size, bold)


def heading(text: str, scene: Scene, palette: Palette, size: float = 10) -> Scene:
    """A scene with a line of text above it."""
    whole = Scene(fonts.width(text, size, True), 1.9 * size)
    whole.add(Label(0, 0.7 * size, text, size, palette.ink, bold=True))
    whole.below(scene)
    return whole


def zoom_for(scene: Scene) -> float:
    """How much larger a big figure's lettering must be, to be read when all of it is in view."""
    return float(np.clip(round(math.sqrt(scene.width * scene.height) / 700 * 2) / 2, 1, 5))


def between_ends(measure: str, ends: tuple[str, str]) -> str:
    """The name of a colour bar, with what its ends mean if that is known."""
    return f"{ends[0]} ← {measure} → {ends[1]}" if any(ends) else measure


def colour_bar(scale: Scale, height: float, palette: Palette, name: str, zoom: float = 1) -> Scene:
    width, size = 9 * zoom, 8 * zoom
    steps = ramp(scale.ramp)[::-4, None]
    bar = Scene(0, height, [Cells(0, 0, width, height / len(steps), steps)])
    ticks = _ticks(scale, height / zoom)
    for value in ticks:
        y = height * (1 - int(scale.levels(value)) / 255)
        text = scale.top_label if value == scale.top else f"{value:.3g}".replace("-", "−", 1)
        bar.add(
            Box(width, min(y, height - 0.5), 2.5 * zoom, 0.5 * zoom, palette.muted),
            Label(width + 5 * zoom, y, text, size, palette.muted),
        )
        bar.width = max(bar.width, width + 5 * zoom + fonts.width(text, size))
    if scale.rooted:
        name += " (√ scale)"
    bar.height = max(height, fonts.width(name, size))
    bar.add(Label(bar.width + 9 * zoom, bar.height / 2, name, size, palette.muted, 0.5, 90))
    bar.width += 15 * zoom
    return bar


def _ticks(scale: Scale, height: float) -> list[float]:
    """Both ends, and the round numbers between them that there is room for."""
    span = scale.top - scale.bottom
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
    inner = np.arange(math.ceil(scale.bottom / step), scale.top / step) * step
    ticks = [scale.bottom]
    for value in [*([step / 4] if scale.rooted else []), *inner.tolist()]:
        last, this = scale.levels([ticks[-1], value]).tolist()
        if min(this - last, 255 - this) / 255 * height > 12:
            ticks.append(value)
    return [*ticks, scale.top]


def framed(
    body: Scene, palette: Palette, title: str, subtitle: str, notes: Sequence[str], zoom: float
) -> Scene:
    zoom, title = max(zoom, zoom_for(body)), title.strip()
    inner = Scene()
    on_one_line = fonts.width(title, 12 * zoom, bold=True) + 2 * title.count(" ")
    width = max(body.width, 340, on_one_line if on_one_line < 470 else 0)
    if title:
        inner.below(paragraph(title, width, 12 * zoom, palette.ink, bold=True, most=2))
    inner.below(paragraph(subtitle, width, 8.5 * zoom, palette.muted), 1)
    inner.below(body, 12 * zoom)
    for index, note in enumerate(notes):
        inner.below(paragraph(note, width, 7.5 * zoom, palette.muted), 1 if index else 12 * zoom)
    whole = Scene(inner.width + 2 * MARGIN * zoom, inner.height + 2 * MARGIN * zoom)
    whole.put(inner, MARGIN * zoom, MARGIN * zoom)
    return whole


def encode(scene: Scene, render_options: RenderOptions, suffix: str) -> Encoded:
    warning = fonts.warning(label.text for label in scene.labels())
    notices = [Notice("fonts", warning, general=True)] if warning else []
    if suffix == "png":
        from sdpa_cli.render.figure import png

        return Encoded(
            png.encode(scene, palette_of(render_options).paper, render_options.dpi), notices
        )
    from sdpa_cli.render.figure import vector

    return Encoded(vector.encode(scene, palette_of(render_options).paper, suffix), notices)
