"""The two panes in which words are chosen."""

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from sdpa_cli import formatting
from sdpa_cli.explorer.pane import CHOSEN, POINTED, Pane, spot, window
from sdpa_cli.explorer.session import Session
from sdpa_cli.render.colours import idle_scale, scale_for, scale_of
from sdpa_cli.render.shading import Shading
from sdpa_cli.render.terminal.running_text import shaded_words
from sdpa_cli.render.terminal.screen import DIM, MASKED, Line, Screen, cut, flow, pad
from sdpa_cli.text import captions
from sdpa_cli.types.blocks import Extent


class MapPane(Pane):
    """The map, scrolled to keep the chosen cell in view."""

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        result, shown = session.result, session.result.maps[0]
        scale, grey = scale_of(result, self.render_options, screen.theme), idle_scale(screen.theme)
        idle = result.idle
        queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
        left = min(max(map(cell_len, queries)), max(screen.width // 6, 4))
        cell = min(max((screen.width - left - 1) // len(keys), 2), 8)
        self.rows = window(session.query, len(queries), self.size.height - 1, self.rows.start)
        self.columns = window(
            session.key, len(keys), (screen.width - left - 1) // cell, self.columns.start
        )
        self.border_title = (
            "rows attend to columns, in %" if cell == 3 else "rows attend to columns"
        )
        legend = f"0 to {scale.top:.2f}"
        scrolls = len(self.rows) < len(queries) or len(self.columns) < len(keys)
        self.border_subtitle = f"more beyond the edges · {legend}" if scrolls else legend

        def heading(key: int) -> Segment:
            text = keys[key].partition(" ")[0] if result.has_long_units else keys[key]
            text = set_cell_size(text, cell - 1).rstrip()
            usual = DIM if idle[key] else None
            return Segment(pad(text, cell, "^"), POINTED if key == session.key else usual)

        lines = [[Segment(" " * (left + 1)), *map(heading, self.columns)]]
        for query in self.rows:
            label = pad(cut(queries[query], left), left, ">") + " "
            marked = POINTED if query == session.query else None
            lines.append([Segment(label, spot(query, session.key) + marked)])
            for key in self.columns:
                weight, on = float(shown.weights[query, key]), grey if idle[key] else scale
                text, style = _number(weight, cell), screen.fill(on, int(on.levels(weight)))
                if shown.masked is not None and shown.masked[query, key]:
                    text, style = MASKED, DIM
                if (query, key) == self.place(session):
                    text, style = text or "[]", CHOSEN
                lines[-1].append(Segment(pad(text, cell, "^"), spot(query, key) + style))
        return lines


def _number(weight: float, cell: int) -> str:
    if cell == 3:
        return f"{weight * 100:2.0f}".replace("100", "1.")
    return formatting.short(weight) if cell > 3 else ""


class Sentence(Pane):
    """The text, shaded by what the chosen word attends to."""

    def go(self, session: Session, row: int, column: int) -> None:
        is_key_only = row == session.query and session.row_of(column) is None
        is_click = column != session.key
        session.choose_words(row, column)
        if session.result.attention != "cross" and not (is_key_only and is_click):
            session.aim()

    def action_move(self, down: int, right: int) -> None:
        super().action_move(down + right, 0)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        result, shown, query = session.result, session.result.maps[0], session.query
        weights = shown.weights[query]
        masked = np.zeros(len(weights), bool) if shown.masked is None else shown.masked[query]
        extent = Extent(float(weights[~result.idle].max(initial=0)))
        scale = scale_for(extent, self.render_options, screen.theme)
        words = shaded_words(result, Shading(query, weights, masked), screen, scale)
        is_cross = result.attention == "cross"
        pieces = []
        for key, (word,) in enumerate(words):
            row = None if is_cross else session.row_of(key)
            pieces.append(
                [Segment(word.text, spot(query if row is None else row, key) + word.style)]
            )
        follow = session.key if is_cross or result.places else query
        lines, line = flow(pieces, screen.width), len(flow(pieces[: follow + 1], screen.width)) - 1
        self.rows = window(line, len(lines), self.size.height, self.rows.start)
        return [lines[row] for row in self.rows]
