"""Running text, each stretch on the colour of its number."""

from rich.segment import Segment

from sdpa_cli import formatting
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import scale_for
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, flow
from sdpa_cli.types.blocks import ShadedText


def draw_shaded_text(text: ShadedText, render_options: RenderOptions, screen: Screen) -> list[Line]:
    """Without colours, each stretch carries its number instead."""
    scale = scale_for(text.extent, render_options, screen.theme)
    paragraphs: list[list[Line]] = [[]]
    for stretch in text.spans:
        if "\n" in stretch.gap:
            paragraphs.append([])
        if stretch.speaker:
            paragraphs[-1].append([Segment(f"{stretch.speaker}:", BOLD)])
        words = stretch.text.split(" ")
        if stretch.value is None:
            paragraphs[-1] += [[Segment(word, DIM)] for word in words]
        elif screen.depth:
            fill = screen.fill(scale, int(scale.levels(stretch.value)))
            paragraphs[-1] += [[Segment(f" {word} ", fill)] for word in words]
        else:
            words[-1] += f"({formatting.signed(stretch.value, scale.top)})"
            paragraphs[-1] += [[Segment(word)] for word in words]
    lines = [line for words in paragraphs for line in flow(words, screen.width)]
    return [*lines, [], *screen.key(scale, text.ends)] if screen.depth else lines
