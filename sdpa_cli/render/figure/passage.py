"""Running text, each stretch on the colour of its number."""

from itertools import accumulate, takewhile

from sdpa_cli import formatting
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Scale, ink_on, ramp, scale_for
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.scene import Box, Cells, Label, Scene
from sdpa_cli.types.blocks import ShadedText


def draw_shaded_text(text: ShadedText, render_options: RenderOptions) -> Scene:
    """A few words are large and have their numbers. A long text is small, in wider lines."""
    palette = frame.palette_of(render_options)
    scale = scale_for(text.extent, render_options, palette.theme)
    count = sum(len(stretch.text.split(" ")) for stretch in text.spans)
    is_short = count == len(text.spans) <= 100
    size = 13 if count <= 14 else 10.5 if count <= 500 else 8
    height, room = 1.75 * size, 520 if count <= 500 else 900
    step = height + (14 if is_short else 1.5)

    speakers = {stretch.speaker for stretch in text.spans if stretch.speaker}
    left = max((fonts.width(speaker, 9, True) + 12 for speaker in speakers), default=0.0)

    scene, x, y = Scene(), left, 0.0
    for stretch in text.spans:
        if "\n" in stretch.gap and x > left:
            x, y = left, y + step + (size / 2 if stretch.gap.count("\n") > 1 else 0)
        elif x > left:
            x += 3 if stretch.gap else 1
        if stretch.speaker:
            if y:
                scene.add(Box(0, y, room, 0.5, palette.faint))
                y += size / 2
            scene.add(Label(0, y + height / 2, stretch.speaker, 9, palette.muted, bold=True))
        colour = palette.paper if stretch.value is None else int(scale.colours(stretch.value))
        ink = palette.muted if stretch.value is None else ink_on(colour)
        rest = stretch.text
        while rest:
            if is_short:
                word, rest = rest, ""
                width = max(fonts.width(word, size) + 0.6 * size, 22)
                if x > left and x + width > room:
                    x, y = left, y + step
            else:  # a stretch may run on over several lines
                if x > left and x + fonts.width(rest.partition(" ")[0], size) + size > room:
                    x, y = left, y + step
                word, rest = _line_of(rest, size, room - x, room - left)
                width = fonts.width(word, size) + 0.35 * size
            scene.add(Box(x, y, width, height, colour))
            scene.add(Label(x + width / 2, y + height / 2, word, size, ink, 0.5))
            if is_short and stretch.value is not None:
                number = formatting.signed(stretch.value, scale.top)
                scene.add(Label(x + width / 2, y + height + 6, number, 7.5, palette.muted, 0.5))
            x += width
            scene.width = max(scene.width, x)
    scene.height = y + step
    if len(speakers) > 1:
        scene.width = max(scene.width, room)
    scene.below(_key(scale, text.ends, palette), 8)
    return scene


def _line_of(text: str, size: float, free: float, whole: float) -> tuple[str, str]:
    """The words that fit into `free`, at least one, and the rest. No line exceeds `whole`."""
    words = text.split(" ")
    widths = accumulate(fonts.width(f"{word} ", size) for word in words)
    count = sum(1 for _ in takewhile(lambda width: width + size / 2 <= free, widths)) or 1
    line = " ".join(words[:count])
    if (width := fonts.width(line, size)) > whole:  # some scripts have no spaces
        line = line[: max(int(0.95 * len(line) * whole / width), 1)]
    return line, text[len(line) :].lstrip(" ")


def _key(scale: Scale, ends: tuple[str, str], palette: Palette) -> Scene:
    low, high = f"{ends[0]}  {scale.bottom_label}", f"{scale.top_label}  {ends[1]}"
    start, steps = fonts.width(low, 8.5) + 5, ramp(scale.ramp)[None, ::4]
    scene = Scene(start + 96 + 5 + fonts.width(high, 8.5), 12)
    scene.add(
        Label(0, 6, low, 8.5, palette.muted),
        Cells(start, 2, 1.5, 8, steps),
        Label(start + 96 + 5, 6, high, 8.5, palette.muted),
    )
    return scene
