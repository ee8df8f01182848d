"""The explorer's Textual app: its layout, keys and help, and the thread that runs edited texts."""

import os
import time
from itertools import count
from threading import Thread
from typing import ClassVar

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from sdpa_cli.errors import Exit, SdpaError
from sdpa_cli.explorer.panes import ACCENT, HeadPane, MapPane, Pane, TextPane
from sdpa_cli.explorer.session import Session
from sdpa_cli.formatting import printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.text import captions

FOOTER = {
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
HELP_INTRO = (
    "Each layer has several heads. Each head divides every word's attention among the words of "
    "the text. A weight is one such share, so a row adds up to 1."
)
HELP_PANES = {
    "left": "A square for each head, coloured by its weight for the chosen pair of words. "
    "The row “all” and the column ∗ are means.",
    "right": "The map of the chosen head. A row's word attends to the columns.",
    "below": "The text, shaded by what the chosen word attends to.",
}
HELP_KEYS = {
    "tab": "go to the next pane; or click",
    "←↑↓→": "choose a head, a pair or a word; also page up and down",
    "n": "go to the next word's clearest link in a single head",
    "r": "rank the heads by the chosen pair; again for the squares",
    "v": "view: weights, contribution, rollout",
    "l": "level: words or tokens",
    "s": "special tokens: in one column, dropped or kept",
    "e": "edit the text; esc cancels an edit that is still running",
    "w": "save this view as a figure, a page or data",
    "q": "quit",
}
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class HelpScreen(ModalScreen[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        table.add_column(style=ACCENT, width=5)
        for row in (*HELP_PANES.items(), ("", ""), *HELP_KEYS.items()):
            table.add_row(*row)
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "help", "esc closes"
            yield Static(Group(HELP_INTRO, "", table))


class Cancelled(Exception):
    """Stops the forward pass of an edit that is no longer wanted."""


class EditThread(Thread):
    """Runs an edited text while the keys keep working. It is a daemon, so quitting doesn't wait."""

    def __init__(self, text: str, session: Session, previous: "EditThread | None") -> None:
        super().__init__(daemon=True)
        self.text, self.session, self.previous = text, session, previous
        self.start_time, self.is_cancelled = time.monotonic(), False
        self.outcome: Session | Exception | None = None

    def run(self) -> None:
        if self.previous:  # two passes at once would take twice the memory
            self.previous.join()
            self.previous = None
        try:
            self._stop_if_cancelled()
            self.outcome = self.session.run_edit(self.text, self._stop_if_cancelled)
        except Cancelled:
            pass
        except Exception as error:  # raised again in the app's thread
            self.outcome = error

    def _stop_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Cancelled


class Explorer(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "HeadPane"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "next_link"),
        Binding("question_mark", "help"),
        Binding("r", "rank"),
        Binding("v", "cycle('view')"),
        Binding("l", "cycle('level')"),
        Binding("s", "cycle('special')"),
        Binding("e", "edit"),
        Binding("w", "save"),
        Binding("escape", "cancel"),
        Binding("q", "quit"),
        Binding("ctrl+c", "interrupt", priority=True),
    ]

    def __init__(self, session: Session, render_options: RenderOptions) -> None:
        super().__init__()
        self.session, self.render_options = session, render_options
        self._is_saving = False  # whether the input box asks for a path, or for a text
        self._overwrite: str | None = None  # an existing file that the user has been warned of
        self._edit: EditThread | None = None
        self._draft = ""  # an edited text that is still running, or that failed

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        with Horizontal():
            yield HeadPane(self.session, self.render_options)
            yield MapPane(self.session, self.render_options)
        yield TextPane(self.session, self.render_options)
        yield Static(id="readout")
        yield Static(id="working")
        yield Input(select_on_focus=False)
        keys = (part for key, action in FOOTER.items() for part in ((key, ACCENT), f" {action}  "))
        yield Static(Text.assemble(*keys)[:-2], id="keys")

    def on_mount(self) -> None:
        self.theme = f"textual-{self.render_options.theme or 'dark'}"
        self.query_one(HeadPane).styles.width = max(2 * self.session.heads + 8, 27)
        self._edit_timer = self.set_interval(0.1, self._poll_edit, pause=True)
        self.redraw(self.session.greeting)

    def on_pane_moved(self) -> None:
        self.redraw()

    def redraw(self, message: str = "") -> None:
        """Draw the whole screen from the session. `message` is shown in place of its warnings."""
        session, result, shown = self.session, self.session.result, self.session.result.maps[0]
        model = captions.model_title(result)
        settings = f" · {result.level}s · special: {session.selection.special} · {model}"
        status = Text.assemble((captions.map_title(result, shown), "bold"), (settings, "dim"))
        self.query_one("#status", Static).update(status)

        query = captions.labels(result, result.queries, True)[session.query]
        key = captions.labels(result, result.keys, True)[session.key]
        is_masked = shown.mask[session.query, session.key]
        weight = "masked" if is_masked else f"{shown.weights[session.query, session.key]:.3f}"
        warnings = " ".join(notice.text for notice in result.notices)
        remark = printable(message or warnings), "bold" if message else "dim"
        readout = Text.assemble((f"{query} → {key}  {weight}  ", ACCENT), remark)
        self.query_one("#readout", Static).update(readout)
        for pane in self.query(Pane):
            pane.session = session
            pane.redraw()

    def action_help(self) -> None:
        self.push_screen(HelpScreen())

    def action_next_link(self) -> None:
        self.redraw(self.session.next_head_link())

    def action_rank(self) -> None:
        heads = self.query_one(HeadPane)
        heads.is_ranked, heads.rows = not heads.is_ranked, range(0)
        if heads.is_ranked:
            self.session.choose_head(*heads.ranking()[0])
        heads.focus()
        self.redraw()

    def action_cycle(self, setting: str) -> None:
        self.redraw(self.session.cycle(setting))

    def action_edit(self) -> None:
        self._open_input("Text", self._draft or " ".join(self.session.text.split()), saving=False)

    def action_save(self) -> None:
        names = (f"attention-{n}.png" if n > 1 else "attention.png" for n in count(1))
        unused = next(name for name in names if not os.path.exists(name))
        self._open_input("Save as (png, svg, pdf, html, json, csv, npz, txt)", unused, saving=True)

    def action_cancel(self) -> None:
        """Close the input box if it is open, or else cancel the running edit."""
        if self.query_one(Input).display:
            self._close_input()
            return
        if self._edit:
            self._edit.is_cancelled = True
        self._draft = ""
        self.redraw()

    def action_interrupt(self) -> None:
        self.exit(return_code=Exit.INTERRUPTED)

    def _open_input(self, title: str, value: str, saving: bool) -> None:
        self._is_saving, self._overwrite, box = saving, None, self.query_one(Input)
        box.border_title, box.border_subtitle = title, "enter accepts, esc cancels"
        box.value, box.cursor_position, box.display = value, len(value), True
        box.focus()

    def _close_input(self, message: str = "") -> None:
        self.query_one(Input).display = False
        self.query_one(HeadPane).focus()
        self.redraw(message)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self._is_saving:
            self._save(os.path.expanduser(event.value.strip()))
            return
        if self._edit:
            self._edit.is_cancelled = True  # it stops after its current layer
        self._edit, self._draft = EditThread(event.value, self.session, self._edit), event.value
        self._edit.start()
        self._close_input()
        self._edit_timer.resume()
        self._poll_edit()

    def _save(self, path: str) -> None:
        if os.path.exists(path) and self._overwrite != path:
            self._overwrite = path
            self.redraw(f"{path} exists. Enter again replaces it.")
            return
        try:
            warnings = self.session.save(path, self.render_options)
        except SdpaError as error:
            self.redraw(str(error))
        else:
            self._close_input(" ".join([f"Wrote {path}.", *warnings]))

    def _poll_edit(self) -> None:
        """Show a spinner while an edited text runs, and switch to the text when it is done."""
        edit = self._edit if self._edit and not self._edit.is_cancelled else None
        progress = self.query_one("#working", Static)
        if edit and edit.outcome is None:
            seconds = time.monotonic() - edit.start_time
            spinner = SPINNER[int(seconds * 10) % len(SPINNER)]
            note = f" Running the new text, {seconds:.0f} s. This is the old one. Esc cancels."
            progress.update(Text.assemble((spinner, ACCENT), note), layout=False)
            progress.display = True
            return
        progress.display = False
        self._edit_timer.pause()
        if edit and edit.outcome:
            self._edit = None
            self._finish_edit(edit.outcome)

    def _finish_edit(self, outcome: Session | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            outcome.copy_choices(self.session)
        except SdpaError as error:
            self.redraw(f"{error} The old text stays, and e brings back your edit.")
        else:
            self.session, self._draft = outcome, ""
            self.redraw()
