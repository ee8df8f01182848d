"""The answers of `find`, `heads` and `probe` as figures."""

from collections.abc import Sequence

import numpy as np

from sdpa_cli.printable import as_label, quote
from sdpa_cli.records import HeadMap, Report
from sdpa_cli.render import captions, legends
from sdpa_cli.render.colours import Scale, scale_to
from sdpa_cli.render.figure import fonts, frame
from sdpa_cli.render.figure.frame import Palette
from sdpa_cli.render.figure.grid import Side, grid
from sdpa_cli.render.figure.scene import Box, Label, Scene, tile
from sdpa_cli.settings import Look


def lay_out(report: Report, look: Look) -> Scene:
    draw = {"find": _find, "heads": _heads, "probe": _probe}[report.kind]
    subtitle = captions.model_name(report.model)
    if text := report.facts.get("text"):
        subtitle += f" · {quote(text)}"
    body = draw(report, look, frame.palette_of(look))
    outlines = ["Outlined heads have the label that goes with the score."] * (
        report.kind == "heads"
    )
    return frame.framed(body, look, report.title, subtitle, outlines + legends.notes(report))


def _head_map(
    shown: HeadMap,
    scale: Scale,
    palette: Palette,
    cell: float,
    name: str,
    marked: Sequence[tuple[int, int]] = (),
) -> Scene:
    layers, heads = (
        Side(list(map(str, numbers)), [palette.ink] * len(numbers), noun)
        for numbers, noun in ((shown.layers, "layer"), (shown.heads, "head"))
    )
    write = captions.number if scale.top <= 1 else "{:.1f}".format
    numbers = [list(map(write, row)) for row in shown.scores.tolist()] if cell >= 20 else ()
    scene, top = grid(scale.colours(shown.scores), layers, heads, palette, cell, numbers, marked)
    scene.beside(frame.colour_bar(scale, max(scene.height - top, 70), palette, name), 8, top)
    return scene


def _find(report: Report, look: Look, palette: Palette) -> Scene:
    (scores,) = report.maps
    scale = scale_to(float(scores.scores.max()), look, palette.theme)
    marked = [(scores.layers.index(r["layer"]), scores.heads.index(r["head"])) for r in report.rows]
    body = _head_map(
        scores, scale, palette, 24 if len(scores.layers) <= 16 else 20, scores.name, marked
    )

    open_ended = report.facts["to"] is None
    names = [f"{as_label(r['key'])}  " * open_ended + legends.head_name(r) for r in report.rows]
    left = max(fonts.width(name, 10) for name in names) + 8
    ranking = Scene(left + 200, 20 * len(names))
    for place, (name, row) in enumerate(zip(names, report.rows, strict=True)):
        y, length = 20 * place + 10, 120 * row["weight"] / (report.rows[0]["weight"] or 1)
        remark = f"{row['weight']:.3f}" + " neighbour" * row["neighbour"]
        ranking.add(
            Label(left - 7, y, name, 10, palette.ink, 1),
            Box(left, y - 7, length, 14, palette.faint if row["neighbour"] else palette.strong),
            Label(left + length + 4, y, remark, 8.5, palette.muted),
        )
    body.beside(frame.heading("Strongest (outlined in the map)", ranking, palette, 9), 24, 14)
    return body


def _heads(report: Report, look: Look, palette: Palette) -> Scene:
    """One map with its numbers for a sorted score; else a small one for each."""
    panels, sort = [], report.facts["sort"]
    for shown in report.maps:
        if sort not in (None, shown.name):
            continue
        is_share = shown.name not in ("entropy", "distance")
        largest = max(float(shown.scores.max()), 1.01)
        scale = (
            scale_to(1, look, palette.theme)
            if is_share
            else Scale(look.cmap or palette.theme, largest)
        )
        named = [
            (r["layer"], r["head"])
            for r in report.rows
            if is_share and (r["label"] or "").startswith(_LABEL_OF.get(shown.name, shown.name))
        ]
        scene = _head_map(shown, scale, palette, 24 if sort else 13, "", named)
        title = legends.SCORE_NAMES[shown.name]
        panels.append(frame.heading(title, scene, palette))
    return tile(panels, 3 if len(report.maps[0].layers) <= 16 else 5, 16)


_LABEL_OF = {"self": "same", "special": "mostly idle"}


def _probe(report: Report, look: Look, palette: Palette) -> Scene:
    rows, room, step = legends.by_reliability(report), 260, 15
    names = [
        f"{as_label(r['relation'])} ({r['count']:,}{'*' * (r['count'] < legends.FEW_LINKS)})"
        for r in rows
    ]
    left = max(fonts.width(name, 9) for name in names) + 8
    scene = Scene(left + room + 130, 34 + step * len(rows))
    scene.add(
        Box(left, 1, 14, 8, palette.strong),
        Label(left + 18, 5, "accuracy of the best head", 8.5, palette.muted),
        Box(left + 150, -1, 2, 12, palette.accent),
        Label(left + 157, 5, "best fixed offset", 8.5, palette.muted),
    )
    for tick in np.linspace(0, 1, 5).tolist():
        scene.add(Label(left + tick * room, 24, f"{tick:g}", 8, palette.muted, 0.5))
        scene.add(Box(left + tick * room, 31, 0.5, step * len(rows) + 3, palette.faint))
    for place, (name, row) in enumerate(zip(names, rows, strict=True)):
        y, few = 34 + (place + 0.5) * step, row["count"] < legends.FEW_LINKS
        scene.add(
            Label(left - 7, y, name, 9, palette.muted if few else palette.ink, 1),
            Box(left, y - 4.5, room * row["accuracy"], 9, palette.faint if few else palette.strong),
            Box(left + room * row["baseline"] - 1, y - 6.5, 2, 13, palette.accent),
            Label(left + room + 8, y, f"{row['accuracy']:.3f}", 8.5, palette.ink),
            Label(left + room + 66, y, legends.head_name(row), 8.5, palette.ink, 1, bold=True),
            Label(left + room + 74, y, legends.direction(row), 8.5, palette.muted),
        )
    return scene
