"""`sdpa heads`"""

from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.options import (
    ROW_FORMATS,
    HeadScore,
    ModelOptions,
    ReadOptions,
    RenderOptions,
    changed,
)

SORT = {"sort": Option("--sort", None, "{choices}. Rank the heads by this score.")}


@command(place=("Study heads", 2), formats=ROW_FORMATS, own={"Which attention": SORT})
def heads(
    choice: ModelOptions,
    reading: ReadOptions,
    render_options: Annotated[RenderOptions, Only("cmap vmax theme title dpi")],
    destination: Destination,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]", help="Files, folders or -. Default: a few built-in paragraphs."
        ),
    ] = None,
    sort: HeadScore | None = None,
    top: int | None = None,
    truncate: bool = False,
) -> None:
    """What does each head of this model do?

    \b
    Examples:
      sdpa heads -m gpt2 --sort induction --top 8
      sdpa heads sample_texts/ -m bert -o atlas.png
    """
    from sdpa_cli.api import load
    from sdpa_cli.cli.outlet import Outlet
    from sdpa_cli.readers.paths import find_files

    files = find_files(paths) if paths else []  # a wrong path is refused before any download
    outlet = Outlet(destination, render_options, ROW_FORMATS, inputs=[file.path for file in files])
    model, options = load(**vars(choice)), changed(reading, render_options)
    outlet.deliver(model.heads(*paths or (), sort=sort, top=top, truncate=truncate, **options))
