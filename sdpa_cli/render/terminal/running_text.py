"""The running text, shaded by attention."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli import formatting
from sdpa_cli.render import passages
from sdpa_cli.render.colours import Scale, idle_scale
from sdpa_cli.render.shading import Shading, shadings
from sdpa_cli.render.terminal.lists import names
from sdpa_cli.render.terminal.screen import BOLD, DIM, MARKED, MASKED, Line, Screen, flow, width_of
from sdpa_cli.text import captions
from sdpa_cli.types import SPECIAL, Array, Map, MapSet
from sdpa_cli.types.blocks import Stretch

STRUCK = Style(dim=True, strike=True)
AROUND = 6  # words on either side of a strong one
CUT = "This is cut down to what gets the most. --all prints the whole text."


def shaded_text(
    result: MapSet, shown: Map, screen: Screen, scale: Scale, most: int | None
) -> list[Line]:
    """A long text keeps to about `most` lines."""
    if result.has_long_units and not result.signed:
        return _passages(result, shown, screen, scale, most)
    rows, _ = names(result, screen, numbered=False)
    lines: list[Line] = []
    copies = shadings(result, shown)
    for shading in copies:
        lead = "" if shading.query is None else f"{rows[shading.query]} │ "
        words, room = shaded_words(result, shading, screen, scale), screen.width - cell_len(lead)
        first, *more = flow(words, room)
        if most and len(copies) == 1 and len(more) >= most:
            weights = np.where(result.idle, 0, np.abs(shading.weights))
            first, *more = _excerpts(words, weights, room, most)
            more += [[], *screen.narrowed(cell_len(lead)).prose(CUT, DIM)]
        under = Segment(" " * (cell_len(lead) - 2) + "│ " if lead else "", BOLD)
        lines += [[Segment(lead, BOLD), *first], *([under, *rest] for rest in more)]
    return lines


def _excerpts(words: list[Line], weights: Array, width: int, most: int) -> list[Line]:
    """The words around the strongest ones, with an ellipsis where others are left out."""
    usual = sum(map(width_of, words)) / len(words) + 1
    wanted = np.zeros(len(words), bool)
    for word in np.argsort(-weights, kind="stable").tolist():
        if wanted.sum() * usual > 0.7 * most * width:
            break
        wanted[max(word - AROUND, 0) : word + AROUND + 1] = True
    pieces: list[Line] = []
    for is_wanted, run in groupby(range(len(words)), wanted.__getitem__):
        pieces += [words[word] for word in run] if is_wanted else [[Segment("…", DIM)]]
    return flow(pieces, width)


def _passages(
    result: MapSet, shown: Map, screen: Screen, scale: Scale, most: int | None
) -> list[Line]:
    def drawn(stretches: Sequence[Stretch]) -> list[Line]:
        paragraphs: list[list[Line]] = [[]]
        for text, value, gap, speaker in stretches:
            paragraphs += [[] for _ in range(min(gap.count("\n"), 2))]
            paragraphs[-1] += [[Segment(f"{speaker}: ", BOLD)]] if speaker else []
            style = DIM if value is None else screen.fill(scale, int(scale.levels(value)))
            paragraphs[-1] += [[Segment(f"{word} ", style)] for word in text.split(" ")]
        return [line for words in paragraphs for line in flow(words, screen.width, "")]

    lines = drawn(passages.running_text(result, shown).spans)
    if not most or len(lines) <= most:
        return lines
    count = min(len(result.keys), most // 2)
    longest = max(int((most / count - 0.5) * screen.width) - 34, 20)
    stretches = passages.running_text(result, shown, longest).spans
    by_weight = sorted(range(len(stretches)), key=lambda n: -(stretches[n].value or 0))
    kept = [stretches[n]._replace(gap="\n") for n in sorted(by_weight[:count])]
    return [*drawn(kept)[1:], [], *screen.prose(CUT, DIM)]


def shaded_words(result: MapSet, shading: Shading, screen: Screen, scale: Scale) -> list[Line]:
    """Without colours, each word carries its number instead."""
    own = [] if shading.query is None else result.own_keys(shading.query)
    grey, idle, words = idle_scale(screen.theme), result.idle, []
    for key, label in enumerate(captions.labels(result, result.keys)):
        weight, on = float(shading.weights[key]), grey if idle[key] else scale
        level = int(on.levels(abs(weight) if idle[key] else weight))
        style = STRUCK if shading.masked[key] else screen.fill(on, level)
        number = scale.written(weight, formatting.short(weight))
        if label == SPECIAL and screen.depth and len(result.queries) > 1:
            label = f"[{number}]"  # shorter, so that each copy stays on its line
        if not screen.depth:
            label += f"({MASKED if shading.masked[key] else number})"
        words.append([Segment(label, MARKED + style if key in own else style)])
    return words
