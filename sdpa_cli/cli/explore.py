"""`sdpa explore`"""

import os
import sys

import typer

from sdpa_cli.cli.options import ModelChoice, Picture, Text
from sdpa_cli.errors import InputError
from sdpa_cli.settings import Feeding, Indices, Level, Selection, Special, View

OPENING = "Thomas thought the appointment was tomorrow, so he slept in"


def explore(
    choice: ModelChoice,
    feeding: Feeding,
    picture: Picture,
    text: Text = None,
    encoding: str | None = None,
    layer: Indices = "all",
    head: Indices = "all",
    view: View = "weights",
    level: Level = "word",
    special: Special = "column",
    focus: str | None = None,
    cmap: str | None = None,
    vmax: float | None = None,
) -> None:
    """Move through layers, heads and words with the keyboard or the mouse.

    \b
    Examples:
      sdpa explore
      sdpa explore "Thomas knew he was late" -m bert --focus he
    """
    if not sys.stdout.isatty():
        raise InputError("explore needs a terminal. For a pipe or a file, use `sdpa show`.")

    from sdpa_cli.cli.steps import check_look, get_model, get_text
    from sdpa_cli.explorer.app import Explorer
    from sdpa_cli.explorer.session import Session

    check_look(look := picture.look(cmap, vmax))
    words = get_text(text, encoding) if text or not sys.stdin.isatty() else OPENING
    _listen_to_the_terminal()
    model = get_model(choice, may_fall_back=True)
    app = Explorer(
        Session(model, words, feeding, Selection(layer, head, None, view, level, special, focus)),
        look,
    )
    app.run()
    raise typer.Exit(app.return_code or 0)


def _listen_to_the_terminal() -> None:
    """When the text came through a pipe, the keys must still come from the terminal."""
    if not sys.stdin.isatty():
        try:
            os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY), 0)
        except (OSError, AttributeError):
            raise InputError(
                "explore can't read the keyboard. Give the text as an argument."
            ) from None
