"""What the explorer's panes share: keys, clicks and scrolling."""

from collections.abc import Callable
from typing import ClassVar

from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from sdpa_cli.explorer.session import Session
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.terminal.screen import Line, Screen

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

    def __init__(self, current: Callable[[], Session], render_options: RenderOptions) -> None:
        super().__init__()
        self.current, self.render_options = current, render_options
        self.lines: list[Line] = []
        self.rows = self.columns = range(0)

    def draw(self, session: Session, screen: Screen) -> list[Line]:
        """Each pane draws itself from the session."""
        raise NotImplementedError

    def place(self, session: Session) -> tuple[int, int]:
        return session.query, session.key

    def go(self, session: Session, row: int, column: int) -> None:
        session.choose_words(row, column)

    def redraw(self) -> None:
        screen = Screen(max(self.size.width, 8), 16_777_216, self.render_options.theme or "dark")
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
