"""`sdpa render`"""

from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.errors import InputError
from sdpa_cli.options import MAP_FORMATS, Level, RenderOptions, Selection, View, changed

HELPS = {
    "view": "rollout derives that view from saved weights. Default: the view that was saved.",
    "level": "{choices}. Gather saved tokens into these. Default: as saved.",
}
MANY = {
    "mean": Option(
        "--mean",
        None,
        "Average many saved head rankings or same-shaped maps, with standard errors.",
    ),
    "group": Option(
        "--group",
        "COLUMN",
        "With --mean: a mean for each value of a column that batch kept. Two get their difference.",
    ),
}


@command(place=("Process files", 2), formats=MAP_FORMATS, own={"Input": MANY}, helps=HELPS)
def render(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="JSON or NPZ from sdpa, a plain .npy, .npz or .csv, or - for standard input. "
            "With --mean, also a folder of batch.",
        ),
    ],
    selection: Annotated[Selection, Only("layer head each rows focus")],
    render_options: Annotated[RenderOptions, Only("style cmap vmax theme title dpi all")],
    destination: Destination,
    labels: str | None = None,
    key_labels: str | None = None,
    view: View | None = None,
    level: Level | None = None,
    top: int | None = None,
    mean: bool = False,
    group: str | None = None,
) -> None:
    """Draw a saved result, the mean of many, or an array from any other program. No model is loaded.

    An array has the shape [T,T], [H,T,T] or [L,H,T,T], and is averaged unless -l, -H or --each say otherwise. Negative numbers get a scale centred on 0. A saved result keeps the maps that it was saved with.

    \b
    Examples:
      sdpa render fox.json -o fox.pdf
      sdpa render attention.npy --labels "[CLS] a quick fox [SEP]" -l 3 --each head
      sdpa batch prompts.csv --ask why --by head -m gpt2 --json | sdpa render - --mean -o heads.pdf
      sdpa render out/ --mean --group label
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli import api
    from sdpa_cli.cli.outlet import Outlet

    if group is not None and not mean:
        raise InputError("--group compares the means of groups. Add --mean.")
    if mean and (labels or key_labels):
        raise InputError("--labels is for a plain array, and --mean for saved results. Use one.")
    outlet = Outlet(destination, render_options, MAP_FORMATS, inputs=[file, labels, key_labels])
    options = changed(selection, render_options)
    if mean:
        outlet.deliver(api.mean(file, group, view=view, level=level, top=top, **options))
    else:
        outlet.deliver(*api.reopen(file, labels, key_labels, view, level, top, **options))
