"""The running text, shaded by attention."""

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from sdpa_cli import numerals
from sdpa_cli.records import SPECIAL, Map, MapSet
from sdpa_cli.render.colours import Scale, idle_scale
from sdpa_cli.render.shading import Shading, shadings
from sdpa_cli.render.terminal.lists import names
from sdpa_cli.render.terminal.screen import BOLD, MARKED, MASKED, Line, Screen, flow
from sdpa_cli.text import captions

STRUCK = Style(dim=True, strike=True)


def shaded_text(result: MapSet, shown: Map, screen: Screen, scale: Scale, top: int) -> list[Line]:
    rows, _ = names(result, screen, numbered=False)
    lines: list[Line] = []
    for shading in shadings(result, shown):
        lead = "" if shading.query is None else f"{rows[shading.query]} │ "
        words = shaded_words(result, shading, screen, scale)
        first, *more = flow(words, screen.width - cell_len(lead))
        under = Segment(" " * (cell_len(lead) - 2) + "│ " if lead else "", BOLD)
        lines += [[Segment(lead, BOLD), *first], *([under, *rest] for rest in more)]
    return lines


def shaded_words(result: MapSet, shading: Shading, screen: Screen, scale: Scale) -> list[Line]:
    """Without colours, each word carries its number instead."""
    own = None if shading.query is None else result.own_key(shading.query)
    grey, idle, words = idle_scale(screen.theme), result.idle, []
    for key, label in enumerate(captions.labels(result, result.keys)):
        weight, on = float(shading.weights[key]), grey if idle[key] else scale
        style = STRUCK if shading.masked[key] else screen.fill(on, int(on.levels(weight)))
        if label == SPECIAL and screen.depth and len(result.queries) > 1:
            label = f"[{numerals.short(weight)}]"  # shorter, so that each copy stays on its line
        if not screen.depth:
            label += f"({MASKED if shading.masked[key] else numerals.short(weight)})"
        words.append([Segment(label, MARKED + style if key == own else style)])
    return words
