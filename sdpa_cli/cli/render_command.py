"""`sdpa render`"""

from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.settings import (
    MAP_FORMATS,
    Level,
    Look,
    Selection,
    View,
    changed,
)

HELPS = {
    "view": "rollout derives that view from saved weights. Default: the view that was saved.",
    "level": "{choices}. Gather saved tokens into these. Default: as saved.",
}


@command(place=5, formats=MAP_FORMATS, helps=HELPS)
def render(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="JSON or NPZ from sdpa, a plain .npy, or - for standard input."
        ),
    ],
    selection: Annotated[Selection, Only("layer head each rows focus")],
    look: Look,
    destination: Destination,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
) -> None:
    """Draw a saved result, or an attention array from any other program. No model is loaded.

    A .npy has the shape [T,T], [H,T,T] or [L,H,T,T], and is averaged unless -l, -H or --each say otherwise. A saved result keeps the maps that it was saved with.

    \b
    Examples:
      sdpa render fox.json -o fox.pdf
      sdpa render attention.npy --labels "[CLS] a quick fox [SEP]" -l 3 --each head
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.api import reopen
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, look, MAP_FORMATS, inputs=[file, labels, key_labels])
    outlet.deliver(*reopen(file, labels, key_labels, view, level, **changed(selection, look)))
