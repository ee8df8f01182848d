"""Shaded running text in a terminal: the `ShadedText` block, and maps with `--style text`."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli import formatting
from sdpa_cli.describe.maps import passage_text, shaded_text
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import Scale, extent_scale, sink_scale
from sdpa_cli.render.terminal.screen import (
    BOLD,
    DIM,
    MASKED,
    Line,
    Screen,
    line_width,
    pad_all,
    truncate,
    wrap,
)
from sdpa_cli.types import SPECIAL, Array, Map, MapSet
from sdpa_cli.types.blocks import ShadedText, TextSpan

STRUCK_OUT, OWN_WORD = Style(dim=True, strike=True), Style(bold=True, underline=True)
CONTEXT_WORDS = 6  # an excerpt keeps this many on either side of a strong word
EXCERPT_NOTE = "Only the parts with the most attention are shown. --all prints the whole text."


def draw_shaded_text(text: ShadedText, options: RenderOptions, screen: Screen) -> list[Line]:
    """Without colours, each span is followed by its value instead."""
    scale = extent_scale(text.extent, options, screen.theme)
    paragraphs: list[list[Line]] = [[]]
    for span in text.spans:
        if "\n" in span.gap:
            paragraphs.append([])
        if span.speaker:
            paragraphs[-1].append([Segment(f"{span.speaker}:", BOLD)])
        words = span.text.split(" ")
        if span.value is None:
            paragraphs[-1] += [[Segment(word, DIM)] for word in words]
        elif style := screen.shade(scale, span.value):
            paragraphs[-1] += [[Segment(f" {word} ", style)] for word in words]
        else:
            words[-1] += f"({formatting.format_signed(span.value, scale.top)})"
            paragraphs[-1] += [[Segment(word)] for word in words]
    lines = [line for words in paragraphs for line in wrap(words, screen.width)]
    return [*lines, [], *screen.labelled_colour_bar(scale, text.ends)] if screen.depth else lines


def draw_text_style(
    result: MapSet, map_: Map, screen: Screen, scale: Scale, max_lines: int | None
) -> list[Line]:
    """A shaded copy of the text for each query. A long text is cut to about `max_lines`."""
    if result.has_long_units and not result.signed:
        return _draw_passages(result, map_, screen, scale, max_lines)
    spans = shaded_text(result, map_).spans
    copies = [
        spans[start : start + len(result.keys)] for start in range(0, len(spans), len(result.keys))
    ]
    names = pad_all([truncate(copy[0].speaker, min(screen.width // 5, 24)) for copy in copies], ">")
    lines: list[Line] = []
    for name, copy in zip(names, copies, strict=True):
        label = name and f"{name} │ "
        words = shaded_words(copy, screen, scale, is_short=len(result.queries) > 1)
        inner = screen.narrowed(cell_len(label))
        first, *more = wrap(words, inner.width)
        if max_lines and len(copies) == 1 and len(more) >= max_lines:
            weights = np.array([abs(span.value or 0) * (span.mark != "sink") for span in copy])
            first, *more = _excerpts(words, weights, inner.width, max_lines)
            more += [[], *inner.paragraph(EXCERPT_NOTE, DIM)]
        margin = Segment(" " * (cell_len(label) - 2) + "│ " if label else "", BOLD)
        lines += [[Segment(label, BOLD), *first], *([margin, *rest] for rest in more)]
    return lines


def shaded_words(
    spans: Sequence[TextSpan], screen: Screen, scale: Scale, is_short: bool
) -> list[Line]:
    """One copy of a text. Without colours, each word is followed by its weight instead."""
    grey, words = sink_scale(screen.theme), []
    for label, weight, _, _, mark in spans:
        style: Style | None = STRUCK_OUT
        if weight is not None:
            style = (
                screen.shade(grey, abs(weight)) if mark == "sink" else screen.shade(scale, weight)
            )
        if not screen.depth:
            label += f"({MASKED if weight is None else scale.format(weight)})"
        elif label == SPECIAL and is_short:  # so that each copy fits on one line
            label = f"[{scale.format(weight or 0)}]"
        words.append([Segment(label, OWN_WORD + style if mark == "own" else style)])
    return words


def _excerpts(words: list[Line], weights: Array, width: int, max_lines: int) -> list[Line]:
    """The strongest words in their context, with an ellipsis where others are left out."""
    mean_width = sum(map(line_width, words)) / len(words) + 1
    kept = np.zeros(len(words), bool)
    for word in np.argsort(-weights, kind="stable").tolist():
        if kept.sum() * mean_width > 0.7 * max_lines * width:
            break
        kept[max(word - CONTEXT_WORDS, 0) : word + CONTEXT_WORDS + 1] = True
    pieces: list[Line] = []
    for is_kept, run in groupby(range(len(words)), kept.__getitem__):
        pieces += [words[word] for word in run] if is_kept else [[Segment("…", DIM)]]
    return wrap(pieces, width)


def _draw_passages(
    result: MapSet, map_: Map, screen: Screen, scale: Scale, max_lines: int | None
) -> list[Line]:
    """All passages if they fit into `max_lines`, and otherwise the starts of the strongest."""

    def draw(spans: Sequence[TextSpan]) -> list[Line]:
        paragraphs: list[list[Line]] = [[]]
        for text, value, gap, speaker, _ in spans:
            paragraphs += [[] for _ in range(min(gap.count("\n"), 2))]
            paragraphs[-1] += [[Segment(f"{speaker}: ", BOLD)]] if speaker else []
            style = DIM if value is None else screen.shade(scale, value)
            paragraphs[-1] += [[Segment(f"{word} ", style)] for word in text.split(" ")]
        return [line for words in paragraphs for line in wrap(words, screen.width, "")]

    lines = draw(passage_text(result, map_).spans)
    if not max_lines or len(lines) <= max_lines:
        return lines
    count = min(len(result.keys), max_lines // 2)
    max_length = max(int((max_lines / count - 0.5) * screen.width) - 34, 20)
    spans = passage_text(result, map_, max_length).spans
    by_weight = sorted(range(len(spans)), key=lambda index: -(spans[index].value or 0))
    kept = [spans[index]._replace(gap="\n") for index in sorted(by_weight[:count])]
    return [*draw(kept)[1:], [], *screen.paragraph(EXCERPT_NOTE, DIM)]
