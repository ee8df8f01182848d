"""`sdpa render`"""

from typing import Annotated

import typer

from sdpa_cli.cli.options import Destination
from sdpa_cli.settings import Each, Indices, Look, Selection, View


def render(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="JSON or NPZ from sdpa, a plain .npy, or - for standard input."
        ),
    ],
    look: Look,
    to: Destination,
    labels: str | None = None,
    key_labels: str | None = None,
    layer: Indices = "all",
    head: Indices = "all",
    each: Each | None = None,
    view: View | None = None,
    focus: str | None = None,
) -> None:
    """Draw a saved result, or an attention array from any other program. No model is loaded.

    A .npy has the shape [T,T], [H,T,T] or [L,H,T,T], and is averaged unless -l, -H or --each say otherwise. A saved result keeps the maps that it was saved with.

    \b
    Examples:
      sdpa render fox.json -o fox.pdf
      sdpa render attention.npy --labels "[CLS] a quick fox [SEP]" -l 3 --each head
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.cli.steps import get_outlet
    from sdpa_cli.pipeline.saved import reopen
    from sdpa_cli.render.formats import Needs

    outlet = get_outlet(to, look)
    selection = Selection(layer, head, each, focus=focus)
    outlet.deliver_results(
        reopen(file, labels, key_labels, selection, view, Needs([outlet.format]))
    )
