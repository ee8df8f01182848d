"""A working as one figure: the chain of matrices from Q and K to the output."""

from itertools import pairwise

import numpy as np

from sdpa_cli.printable import printable, quote
from sdpa_cli.records import Working
from sdpa_cli.render import lesson
from sdpa_cli.render.colours import Scale, signed_scale
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.grid import Side, cell_size, grid
from sdpa_cli.render.figure.scene import BLANK, Box, Cells, Label, Scene
from sdpa_cli.render.lesson import Step
from sdpa_cli.settings import Look

Panel = tuple[Scene, float]
"""A scene, and how far down its first row lies."""

NUMBERED = 14


def lay_out(working: Working, look: Look) -> Scene:
    chain = _Chain(working, look)
    q, k, v = lesson.projections(working)
    dot, *scores = lesson.scoring(working)
    weights, output = lesson.mixing(working)
    # The scores share one colour scale, so that the division shows as a fading.
    chain.scores = signed_scale(
        np.stack([step.numbers for step in (dot, *scores)]), chain.palette.theme
    )

    drawn = [step for step in scores if step.name != "Not scaled"]
    steps = [q, k._replace(sign="·"), dot, *drawn, weights, v._replace(sign="×"), output]
    panels = [(step.sign, chain.panel(step)) for step in steps] + [("", chain.comparison())]
    cuts = [0, max(len(panels) - 4, len(panels) // 2), len(panels)]
    body = Scene()
    for start, end in pairwise(cuts):
        body.below(chain.row(panels[start:end]), 20 * bool(start))

    notes = [
        f"Each row is a token; the outlined one is {quote(working.queries[working.row])}. "
        "Q · K pairs each row of Q with each row of K. Orange is negative and blue positive."
        + " Hatched cells are masked."
        * (working.mask is not None),
        *(step.about for step in scores if step.name != "With bias"),
        *map(printable, working.warnings),
    ]
    text = f"{quote(working.head.result.text)} · " if working.head else ""
    return frame.framed(
        body, look, lesson.formula(working), text + lesson.subject(working), notes, zoom=1.3
    )


class _Chain:
    scores: Scale

    def __init__(self, working: Working, look: Look) -> None:
        self.working, self.look, self.palette = working, look, frame.palette_of(look)
        self.count = max(working.weights.shape)
        self.cell = (
            30
            if self.count <= 8
            else 25
            if self.count <= NUMBERED
            else min(cell_size(self.count), 11)
        )

    def panel(self, step: Step) -> Panel:
        palette, numbers = self.palette, step.numbers
        if step.kind == "weights":
            scale = Scale(self.look.cmap or palette.theme, float(numbers.max()) or 1)
        else:
            scale = self.scores if step.kind == "scores" else signed_scale(numbers, palette.theme)
        colours = scale.colours(numbers)
        if step.name in ("Masked", "Weights") and self.working.mask is not None:
            colours[~self.working.mask] = BLANK

        is_strip = step.kind == "vectors" and numbers.shape[1] > 6
        names = (
            self.working.keys
            if step.kind != "vectors"
            else [""] * (1 if is_strip else numbers.shape[1])
        )
        rows, columns = (Side(labels, [palette.ink] * len(labels)) for labels in (step.rows, names))
        if is_strip:  # an empty grid for the labels, and narrow cells beside them
            scene, top = grid(
                np.full((len(step.rows), 1), palette.paper), rows, columns, palette, self.cell
            )
            left, width = scene.shapes[0].x, max(120, numbers.shape[1] / 2)
            for row in range(len(numbers)):
                height = self.cell - (1 if self.cell >= 9 else 0)
                scene.add(
                    Cells(
                        left,
                        top + row * self.cell,
                        width / numbers.shape[1],
                        height,
                        colours[row : row + 1],
                    )
                )
        else:
            texts = _texts(step) if self.count <= NUMBERED else ()
            scene, top = grid(colours, rows, columns, palette, self.cell, texts)
            left, width = scene.shapes[0].x, numbers.shape[1] * self.cell - 1
        if step.name not in ("K", "V"):
            scene.add(
                Box(
                    left - 1,
                    top + self.working.row * self.cell - 1,
                    width + 2,
                    self.cell + 1,
                    palette.ink,
                    "outline",
                )
            )

        bottom = scene.height
        facts = (
            f"{step.shape}, colours {scale.bottom:.2g} to {scale.top:.2g}"
            if is_strip or self.count > NUMBERED
            else step.shape
        )
        scene.add(
            Label(left + width / 2, bottom + 13, step.name, 12, palette.ink, 0.5, bold=True),
            Label(left + width / 2, bottom + 27, facts, 8.5, palette.muted, 0.5),
        )
        reach = max(width, fonts.width(step.name, 12, True), fonts.width(facts, 8.5))
        scene.width, scene.height = max(scene.width, left + (width + reach) / 2), bottom + 34
        return scene, top

    def comparison(self) -> Panel:
        """The example row with and without the scale, as pairs of bars."""
        working, palette, cell = self.working, self.palette, self.cell
        (own, rival), _ = lesson.comparison(working)
        shown = sorted(np.argsort(-working.weights[working.row], kind="stable")[:NUMBERED].tolist())
        cell = max(cell, 20)
        left = 24 + max(fonts.width(working.keys[key], 10) for key in shown)
        scene, bottom = Scene(left + 135), len(shown) * cell
        pairs = (
            (working.weights[working.row], palette.strong, own),
            (working.rival, palette.faint, rival),
        )
        for place, key in enumerate(shown):
            scene.add(Label(left - 5, (place + 0.5) * cell, working.keys[key], 10, palette.ink, 1))
            for second, (weights, colour, _) in enumerate(pairs):
                y, length = (place + 0.12 + 0.38 * second) * cell, 105 * float(weights[key])
                scene.add(
                    Box(left, y, length, 0.36 * cell, colour),
                    Label(
                        left + length + 3, y + 0.19 * cell, f"{weights[key]:.2f}", 7, palette.muted
                    ),
                )
        scene.add(Label(left, bottom + 13, "Why scale?", 12, palette.ink, bold=True))
        for second, ((_, colour, name), entropy) in enumerate(
            zip(pairs, working.entropies, strict=True)
        ):
            y = bottom + 27 + 12 * second
            scene.add(
                Box(left, y - 3.5, 7, 7, colour),
                Label(left + 11, y, f"{name}: entropy {entropy:.2f}", 8.5, palette.muted),
            )
        scene.height = bottom + 46
        return scene, 0

    def row(self, panels: list[tuple[str, Panel]]) -> Scene:
        """Panels side by side with their first rows level, and a sign between each two."""
        row, level = Scene(), max(top for _, (_, top) in panels)
        middle = level + len(self.working.queries) * self.cell / 2
        for sign, (scene, top) in panels:
            if len(sign) > 1:
                width = max(fonts.width(sign, 10, True), 20) + 14
                row.add(
                    Label(
                        row.width + width / 2,
                        middle - 13,
                        sign,
                        10,
                        self.palette.accent,
                        0.5,
                        bold=True,
                    ),
                    Label(row.width + width / 2, middle + 2, "→", 20, self.palette.accent, 0.5),
                )
                row.width += width
            elif sign:
                row.add(
                    Label(row.width + 14, middle, sign, 20, self.palette.accent, 0.5, bold=True)
                )
                row.width += 28
            row.beside(scene, 0, level - top)
        return row


def _texts(step: Step) -> list[list[str]]:
    largest = np.abs(step.numbers[np.isfinite(step.numbers)]).max(initial=0)
    places = lesson.decimals(step.numbers, 2 if largest < 10 else 1 if largest < 100 else 0)
    return [
        [
            (f"{n:.2g}" if abs(n) >= 1e7 else lesson.written(n, places)).replace("-", "−")
            for n in row
        ]
        for row in step.numbers.tolist()
    ]
