"""The explorer's three panes: the heads, the map and the sentence."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from sdpa_cli.explorer.session import ALL, Session
from sdpa_cli.render import captions
from sdpa_cli.render.colours import Scale, idle_scale, scale_of, scale_to
from sdpa_cli.render.shading import Shading
from sdpa_cli.render.terminal.screen import BOLD, DIM, MASKED, Line, Screen, cut, flow, pad
from sdpa_cli.render.terminal.text import shaded_words
from sdpa_cli.settings import Look

CHOSEN = Style(bold=True, color="#000000", bgcolor="#ff9147")
POINTED = Style(bold=True, color="#ff9147")


def window(chosen: int, count: int, room: int, first: int) -> range:
    """As many as there is room for, scrolled no further from `first` than it takes to show one."""
    room = max(room, 1)
    first = max(min(first, chosen, count - room), chosen - room + 1, 0)
    return range(first, min(first + room, count))


def spot(*place: int) -> Style:
    """Marks text with what a click on it chooses."""
    return Style(meta={"place": place})


class Pane(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1, 0)"),
        Binding("down", "move(1, 0)"),
        Binding("left", "move(0, -1)"),
        Binding("right", "move(0, 1)"),
        Binding("pageup", "move(-10, 0)"),
        Binding("pagedown", "move(10, 0)"),
    ]

    class Moved(Message):
        """The session has changed, so every pane is out of date."""

    def __init__(self, current: Callable[[], Session], look: Look) -> None:
        super().__init__()
        self.current, self.look = current, look
        self.lines: list[Line] = []
        self.rows = self.columns = range(0)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        raise NotImplementedError

    def place(self, session: Session) -> tuple[int, int]:
        return session.query, session.key

    def go(self, session: Session, row: int, column: int) -> None:
        session.choose_words(row, column)

    def redraw(self) -> None:
        screen = Screen(max(self.size.width, 8), 16_777_216, self.look.theme or "dark")
        self.lines = self.draw(self.current(), screen)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        return (
            Strip(line)
            .apply_style(self.rich_style)
            .adjust_cell_length(self.size.width, self.rich_style)
        )

    def on_resize(self) -> None:
        self.redraw()

    def action_move(self, down: int, right: int) -> None:
        row, column = self.place(self.current())
        self.go(self.current(), row + down, column + right)
        self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        if place := event.style.meta.get("place"):
            self.go(self.current(), *place)
            self.post_message(self.Moved())

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1, 0)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1, 0)


class Heads(Pane):
    """Layers down and heads across, coloured by the weight between the two chosen words."""

    ranking = False

    def place(self, session: Session) -> tuple[int, int]:
        return session.layer, session.head

    def go(self, session: Session, row: int, column: int) -> None:
        session.choose_head(row, column)

    def ranked(self) -> list[tuple[int, int]]:
        weights = self.current().pair_weights()
        return [
            divmod(n, weights.shape[1])
            for n in np.argsort(-weights, axis=None, kind="stable").tolist()
        ]

    def action_move(self, down: int, right: int) -> None:
        if self.ranking:
            order, (layer, head) = self.ranked(), self.place(self.current())
            rank = order.index((layer, head)) + down + right if (layer, head) in order else 0
            best = order[min(max(rank, 0), len(order) - 1)]
            down, right = best[0] - layer, best[1] - head
        super().action_move(down, right)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        weights = session.pair_weights()
        scale = scale_to(float(weights.max()), self.look, screen.theme)
        self.border_title = "heads, ranked" if self.ranking else "layers ↓ heads →"
        result = session.result
        if result.view == "rollout":  # which single heads don't have
            self.border_title = "heads, by raw weight"
        query = cut(captions.labels(result, result.queries)[session.query], 6)
        key = cut(captions.labels(result, result.keys)[session.key], 6)
        self.border_subtitle = Text(f"{query} → {key} 0–{captions.number(scale.top)}")
        if self.ranking:
            return self._list(session, screen, scale)

        self.rows = window(
            session.layer + 1, session.layers + 1, self.size.height - 1, self.rows.start
        )
        self.columns = window(
            session.head + 1, session.heads + 1, (screen.width - 4) // 2, self.columns.start
        )
        layers, heads = ([n - 1 for n in span] for span in (self.rows, self.columns))
        lines = [
            [
                Segment("    "),
                *(
                    Segment(
                        "∗ " if h == ALL else f"{h:<2}" if h % 2 == 0 else "  ",
                        POINTED if h == session.head else DIM,
                    )
                    for h in heads
                ),
            ]
        ]
        for layer in layers:
            lines.append(
                [
                    Segment(
                        "all " if layer == ALL else f"{layer:>3} ",
                        POINTED if layer == session.layer else DIM,
                    )
                ]
            )
            for head in heads:
                weight = weights[slice(None) if layer == ALL else layer][
                    ..., slice(None) if head == ALL else head
                ].mean()
                is_chosen = (layer, head) == self.place(session)
                style = CHOSEN if is_chosen else screen.fill(scale, int(scale.levels(weight)))
                lines[-1].append(
                    Segment(
                        "[]" if is_chosen else "· " if ALL in (layer, head) else "  ",
                        spot(layer, head) + style,
                    )
                )
        return lines

    def _list(self, session: Session, screen: Screen, scale: Scale) -> list[Line]:
        order, weights, chosen = self.ranked(), session.pair_weights(), self.place(session)
        self.rows = window(
            order.index(chosen) if chosen in order else 0,
            len(order),
            self.size.height,
            self.rows.start,
        )
        return [
            [
                Segment(f"{rank + 1:>3} ", DIM),
                Segment(
                    "{}.{}".format(*order[rank]).center(7),
                    spot(*order[rank]) + (CHOSEN if order[rank] == chosen else BOLD),
                ),
                Segment(
                    f" {weights[order[rank]]:.3f} ",
                    spot(*order[rank])
                    + screen.fill(scale, int(scale.levels(weights[order[rank]]))),
                ),
            ]
            for rank in self.rows
        ]


class Matrix(Pane):
    """The map, scrolled to keep the chosen cell in view."""

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        result, shown = session.result, session.result.maps[0]
        scale, grey, idle = (
            scale_of(result, self.look, screen.theme),
            idle_scale(screen.theme),
            result.idle,
        )
        queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
        left = min(max(map(cell_len, queries)), max(screen.width // 6, 4))
        cell = min(max((screen.width - left - 1) // len(keys), 2), 8)
        self.rows = window(session.query, len(queries), self.size.height - 1, self.rows.start)
        self.columns = window(
            session.key, len(keys), (screen.width - left - 1) // cell, self.columns.start
        )
        self.border_title = "rows attend to columns" + ", in %" * (cell == 3)
        scrolls = len(self.rows) < len(queries) or len(self.columns) < len(keys)
        self.border_subtitle = "more beyond the edges · " * scrolls + f"0 to {scale.top:.2f}"

        def heading(key: int) -> Segment:
            text = set_cell_size(keys[key], cell - 1).rstrip()
            return Segment(
                pad(text, cell, "^"), POINTED if key == session.key else DIM if idle[key] else None
            )

        lines = [[Segment(" " * (left + 1)), *map(heading, self.columns)]]
        for query in self.rows:
            label = pad(cut(queries[query], left), left, ">") + " "
            lines.append(
                [
                    Segment(
                        label,
                        spot(query, session.key) + (POINTED if query == session.query else None),
                    )
                ]
            )
            for key in self.columns:
                weight, on = float(shown.weights[query, key]), grey if idle[key] else scale
                text = (
                    f"{weight * 100:2.0f}".replace("100", "1.")
                    if cell == 3
                    else captions.number(weight) * (cell > 3)
                )
                style = screen.fill(on, int(on.levels(weight)))
                if shown.masked is not None and shown.masked[query, key]:
                    text, style = MASKED, DIM
                if (query, key) == self.place(session):
                    text, style = text or "[]", CHOSEN
                lines[-1].append(Segment(pad(text, cell, "^"), spot(query, key) + style))
        return lines


class Sentence(Pane):
    """The text, shaded by what the chosen word attends to."""

    def go(self, session: Session, row: int, column: int) -> None:
        session.choose_words(row, column)
        if session.result.attention != "cross":
            session.aim()

    def action_move(self, down: int, right: int) -> None:
        super().action_move(down + right, 0)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        result, shown, query = session.result, session.result.maps[0], session.query
        weights = shown.weights[query]
        masked = np.zeros(len(weights), bool) if shown.masked is None else shown.masked[query]
        scale = scale_to(float(weights[~result.idle].max(initial=0)), self.look, screen.theme)
        words = shaded_words(result, Shading(query, weights, masked), screen, scale)
        is_cross = result.attention == "cross"
        pieces = [
            [Segment(word.text, spot(*((query, key) if is_cross else (key, key))) + word.style)]
            for key, (word,) in enumerate(words)
        ]
        follow = session.key if is_cross else query
        lines, line = flow(pieces, screen.width), len(flow(pieces[: follow + 1], screen.width)) - 1
        self.rows = window(line, len(lines), self.size.height, self.rows.start)
        return [lines[row] for row in self.rows]
