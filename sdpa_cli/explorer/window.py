"""The explorer's screen and its keys."""

import os
import time
from itertools import count
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.explorer.help_sheet import HelpSheet
from sdpa_cli.explorer.overview import Overview
from sdpa_cli.explorer.pane import POINTED, Pane
from sdpa_cli.explorer.runner import TextRun
from sdpa_cli.explorer.session import Session
from sdpa_cli.explorer.word_panes import MapPane, Sentence
from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.text import captions

KEYS = {
    "←↑↓→": "move",
    "tab": "pane",
    "n": "next",
    "r": "rank",
    "v": "view",
    "e": "edit",
    "w": "save",
    "?": "help",
    "q": "quit",
}
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Explorer(App[None]):
    CSS_PATH = "window.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Overview"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "next_sight"),
        Binding("question_mark", "help"),
        Binding("r", "rank"),
        Binding("v", "switch('view')"),
        Binding("l", "switch('level')"),
        Binding("s", "switch('special')"),
        Binding("e", "edit"),
        Binding("w", "save"),
        Binding("escape", "give_up"),
        Binding("q", "quit"),
        Binding("ctrl+c", "interrupt", priority=True),
    ]

    def __init__(self, session: Session, render_options: RenderOptions) -> None:
        super().__init__()
        self.session, self.render_options = session, render_options
        self._saving = False
        self._may_replace: str | None = None
        self._run: TextRun | None = None
        self._draft = ""  # an edit that isn't on the screen: it is running, or failed

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        with Horizontal():
            yield Overview(lambda: self.session, self.render_options)
            yield MapPane(lambda: self.session, self.render_options)
        yield Sentence(lambda: self.session, self.render_options)
        yield Static(id="readout")
        yield Static(id="working")
        yield Input(select_on_focus=False)
        keys = (part for key, does in KEYS.items() for part in ((key, POINTED), f" {does}  "))
        yield Static(Text.assemble(*keys)[:-2], id="keys")

    def on_mount(self) -> None:
        self.theme = f"textual-{self.render_options.theme or 'dark'}"
        self.query_one(Overview).styles.width = max(2 * self.session.heads + 8, 27)
        self._watch = self.set_interval(0.1, self._watch_run, pause=True)
        self.show_state(self.session.greeting)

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
            Text.assemble((f"{query} → {key}  {weight}  ", POINTED), remark)
        )
        for pane in self.query(Pane):
            pane.redraw()

    def action_help(self) -> None:
        self.push_screen(HelpSheet())

    def action_next_sight(self) -> None:
        self.show_state(self.session.next_sight())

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
        self._prompt("Text", self._draft or " ".join(self.session.text.split()), saving=False)

    def action_save(self) -> None:
        names = (f"attention-{n}.png" if n > 1 else "attention.png" for n in count(1))
        unused = next(name for name in names if not os.path.exists(name))
        self._prompt("Save as (png, svg, pdf, html, json, csv, npz, txt)", unused, saving=True)

    def action_give_up(self) -> None:
        if self.query_one(Input).display:
            self._close_prompt()
            return
        if self._run:
            self._run.is_wanted = False
        self._draft = ""
        self.show_state()

    def _close_prompt(self) -> None:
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
        if self._saving:
            self._save(os.path.expanduser(event.value.strip()))
            return
        self._run, self._draft = TextRun(event.value, self.session, self._run), event.value
        self._close_prompt()
        self._watch.resume()
        self._watch_run()

    def _save(self, path: str) -> None:
        if os.path.exists(path) and self._may_replace != path:
            self._may_replace = path
            self.show_state(f"{path} exists. Enter again replaces it.")
            return
        try:
            warnings = self.session.save(path, self.render_options)
        except SdpaError as problem:
            self.show_state(str(problem))
            return
        self._close_prompt()
        self.show_state(" ".join([f"Wrote {path}.", *warnings]))

    def _watch_run(self) -> None:
        """Show that an edited text is running, and take its outcome when there is one."""
        run, sign = self._run, self.query_one("#working", Static)
        if run and run.is_wanted and run.outcome is None:
            seconds = time.monotonic() - run.began
            turn = SPINNER[int(seconds * 10) % len(SPINNER)]
            doing = (
                f" Running the new text, {seconds:.0f} s. This is still the old one. Esc gives up."
            )
            sign.update(Text.assemble((turn, POINTED), doing), layout=False)
            sign.display = True
            return
        sign.display = False
        self._watch.pause()
        if run and run.is_wanted and run.outcome:
            self._run = None
            self._take(run.outcome)

    def _take(self, outcome: Session | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            outcome.take_over(self.session)
        except SdpaError as problem:
            self.show_state(f"{problem} The old text stays, and e brings back your edit.")
            return
        self.session, self._draft = outcome, ""
        self.show_state()
