"""What `?` shows."""

from typing import ClassVar

from rich.console import Group
from rich.table import Table
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from sdpa_cli.explorer.pane import POINTED

IDEA = (
    "In each layer, several heads each share out every word's attention over the words of the "
    "text. A weight is one such share, so a row adds up to 1."
)
PANES = {
    "left": "A square for each head, coloured by its weight for the chosen pair of words. "
    "The row “all” and the column ∗ are means.",
    "right": "The map of the chosen head. A row's word attends to the columns.",
    "below": "The text, shaded by what the chosen word attends to.",
}
ACTIONS = {
    "tab": "go to the next pane; or click",
    "←↑↓→": "choose a head, a pair or a word; also page up and down",
    "n": "go to the next link that a single head makes sharply",
    "r": "rank the heads by the chosen pair; again for the squares",
    "v": "view: weights, contribution, rollout",
    "l": "level: words or tokens",
    "s": "special tokens: in one column, dropped or kept",
    "e": "edit the text; esc gives up an edit that is still running",
    "w": "save this view as a figure, a page or data",
    "q": "quit",
}


class HelpSheet(ModalScreen[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll() as sheet:
            sheet.border_title, sheet.border_subtitle = "help", "esc closes"
            yield Static(Group(IDEA, "", _listed(PANES), "", _listed(ACTIONS)))


def _listed(meanings: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style=POINTED, width=5)
    for name, meaning in meanings.items():
        table.add_row(name, meaning)
    return table
