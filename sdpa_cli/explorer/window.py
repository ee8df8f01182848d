"""The explorer's screen and its keys."""

import os
from itertools import count
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.explorer.overview import Overview
from sdpa_cli.explorer.pane import Pane
from sdpa_cli.explorer.session import Session
from sdpa_cli.explorer.word_panes import MapPane, Sentence
from sdpa_cli.printable import printable
from sdpa_cli.settings import Look
from sdpa_cli.text import captions

KEYS = {
    "←↑↓→": "move",
    "tab": "pane",
    "r": "rank",
    "v": "view",
    "l": "level",
    "s": "special",
    "e": "edit",
    "w": "save",
    "q": "quit",
}


class Explorer(App[None]):
    CSS_PATH = "window.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Overview"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "rank"),
        Binding("v", "switch('view')"),
        Binding("l", "switch('level')"),
        Binding("s", "switch('special')"),
        Binding("e", "edit"),
        Binding("w", "save"),
        Binding("escape", "dismiss_prompt"),
        Binding("q", "quit"),
        Binding("ctrl+c", "interrupt", priority=True),
    ]

    def __init__(self, session: Session, look: Look) -> None:
        super().__init__()
        self.session, self.look = session, look
        self._saving = False
        self._may_replace: str | None = None

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        with Horizontal():
            yield Overview(lambda: self.session, self.look)
            yield MapPane(lambda: self.session, self.look)
        yield Sentence(lambda: self.session, self.look)
        yield Static(id="readout")
        yield Input(select_on_focus=False)
        keys = (
            part for key, does in KEYS.items() for part in ((key, "bold #ff9147"), f" {does}  ")
        )
        yield Static(Text.assemble(*keys)[:-2], id="keys")

    def on_mount(self) -> None:
        self.theme = f"textual-{self.look.theme or 'dark'}"
        self.query_one(Overview).styles.width = max(2 * self.session.heads + 8, 27)
        self.show_state()

    def on_pane_moved(self) -> None:
        self.show_state()

    def show_state(self, message: str = "") -> None:
        session, result = self.session, self.session.result
        shown = result.maps[0]
        settings = (
            f" · {result.level}s · special: {session.selection.special} · {captions.origin(result)}"
        )
        self.query_one("#status", Static).update(
            Text.assemble((captions.scope(result, shown), "bold"), (settings, "dim"))
        )

        query = captions.labels(result, result.queries, True)[session.query]
        key = captions.labels(result, result.keys, True)[session.key]
        hidden = shown.masked is not None and shown.masked[session.query, session.key]
        weight = "masked" if hidden else f"{shown.weights[session.query, session.key]:.3f}"
        warnings = " ".join(notice.text for notice in result.notices)
        remark = printable(message or warnings), "bold" if message else "dim"
        self.query_one("#readout", Static).update(
            Text.assemble((f"{query} → {key}  {weight}  ", "bold #ff9147"), remark)
        )
        for pane in self.query(Pane):
            pane.redraw()

    def action_rank(self) -> None:
        heads = self.query_one(Overview)
        heads.ranking, heads.rows = not heads.ranking, range(0)
        if heads.ranking:
            self.session.choose_head(*heads.ranked()[0])
        heads.focus()
        self.show_state()

    def action_switch(self, setting: str) -> None:
        self.show_state(self.session.switch(setting) or "")

    def action_edit(self) -> None:
        self._prompt("Text", " ".join(self.session.text.split()), saving=False)

    def action_save(self) -> None:
        names = (f"attention-{n}.png" if n > 1 else "attention.png" for n in count(1))
        unused = next(name for name in names if not os.path.exists(name))
        self._prompt("Save as (png, svg, pdf, html, json, csv, npz, txt)", unused, saving=True)

    def action_dismiss_prompt(self) -> None:
        self.query_one(Input).display = False
        self.query_one(Overview).focus()
        self.show_state()

    def action_interrupt(self) -> None:
        self.exit(return_code=Exit.INTERRUPTED)

    def _prompt(self, title: str, value: str, saving: bool) -> None:
        self._saving, self._may_replace, box = saving, None, self.query_one(Input)
        box.border_title, box.border_subtitle = title, "enter accepts, esc cancels"
        box.value, box.cursor_position, box.display = value, len(value), True
        box.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        path = os.path.expanduser(event.value.strip())
        try:
            if not self._saving:
                self.session, message = self.session.with_text(event.value), ""
            elif os.path.exists(path) and self._may_replace != path:
                self._may_replace = path
                self.show_state(f"{path} exists. Enter again replaces it.")
                return
            else:
                message = " ".join([f"Wrote {path}.", *self.session.save(path, self.look)])
        except SdpaError as problem:
            self.show_state(str(problem))
            return
        self.action_dismiss_prompt()
        self.show_state(message)
