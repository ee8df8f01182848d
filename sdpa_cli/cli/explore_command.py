"""`sdpa explore`"""

import os
import sys
from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, TextArgument, command
from sdpa_cli.errors import InputError
from sdpa_cli.options import InputOptions, ModelOptions, RenderOptions, Selection

OPENING = "Thomas thought the appointment was tomorrow, so he slept in"


@command(place=("Study heads", 4))
def explore(
    choice: ModelOptions,
    input_options: InputOptions,
    selection: Annotated[Selection, Only("layer head view level special rows focus")],
    render_options: Annotated[RenderOptions, Only("cmap vmax theme title dpi")],
    text: TextArgument = None,
    encoding: str | None = None,
) -> None:
    """Move through layers, heads and words with the keyboard or the mouse.

    \b
    Examples:
      sdpa explore
      sdpa explore "Thomas knew he was late" -m bert --focus he
    """
    if not sys.stdout.isatty():
        raise InputError("explore needs a terminal. For a pipe or a file, use `sdpa show`.")

    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import check_look
    from sdpa_cli.explorer.session import Session
    from sdpa_cli.explorer.window import Explorer

    check_look(render_options)
    words = OPENING
    if text or input_options.messages is not None or not sys.stdin.isatty():
        words, input_options = get_prompt(text, input_options, encoding)
    _listen_to_the_terminal()
    model = load(**vars(choice), may_fall_back=True)
    app = Explorer(Session(model, words, input_options, selection), render_options)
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
