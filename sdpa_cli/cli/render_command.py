"""The `sdpa render` command."""

from typing import Annotated

import typer

from sdpa_cli.cli.options import Destination, Only, Option, command
from sdpa_cli.errors import InputError
from sdpa_cli.options import MAP_FORMATS, Level, RenderOptions, Selection, View, non_defaults

HELPS = {
    "view": "rollout derives that view from saved weights. Default: the view that was saved.",
    "level": "{choices}. Pool saved tokens into these units. Default: as saved.",
}
MEAN_OPTIONS = {
    "mean": Option(
        "--mean",
        None,
        "Average many saved head rankings or same-shaped maps, with standard errors.",
    ),
    "group": Option(
        "--group",
        "COLUMN",
        "With --mean: a mean for each value of a column that batch kept. For two values, also "
        "their difference.",
    ),
}


@command(formats=MAP_FORMATS, own={"Input": MEAN_OPTIONS}, helps=HELPS)
def render(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="JSON or NPZ from sdpa, a plain .npy, .npz or .csv, or - for standard input. "
            "With --mean, also the output folder of batch.",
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

    An array has the shape [T,T], [H,T,T] or [L,H,T,T], and is averaged unless -l, -H or --each say otherwise. Negative numbers get a scale centred on 0. A saved result is drawn as its command drew it.

    \b
    Examples:
      sdpa render fox.json -o fox.pdf
      sdpa render attention.npy --labels "[CLS] a quick fox [SEP]" -l 3 --each head
      sdpa batch prompts.csv --ask why --by head -m gpt2 --json | sdpa render - --mean -o heads.pdf
      sdpa render out/ --mean --group label
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli import api
    from sdpa_cli.cli.io import Output

    if group is not None and not mean:
        raise InputError("--group compares the means of groups. Add --mean.")
    if mean and (labels or key_labels):
        raise InputError("--labels is for a plain array, and --mean for saved results. Use one.")
    output = Output(destination, render_options, MAP_FORMATS, inputs=[file, labels, key_labels])
    options = non_defaults(selection, render_options)
    if mean:
        output.write(api.mean(file, group, view=view, level=level, top=top, **options))
    else:
        output.write(*api.reopen(file, labels, key_labels, view, level, top, **options))
