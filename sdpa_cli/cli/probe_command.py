"""`sdpa probe`"""

from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.options import ROW_FORMATS, ModelOptions, ReadOptions, RenderOptions, changed


@command(place=("Study heads", 3), formats=ROW_FORMATS)
def probe(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Labelled links, or - for standard input.")
    ],
    choice: ModelOptions,
    reading: Annotated[ReadOptions, Only("column encoding")],
    render_options: Annotated[RenderOptions, Only("theme title dpi")],
    destination: Destination,
    truncate: bool = False,
    top: int | None = None,
) -> None:
    """Which head tracks this relation over many labelled sentences?

    FILE is a CoNLL-U treebank, or a CSV or JSON Lines file with text, from, to and optionally relation. from and to name words as --focus does: he, dog#2 or @4. A head is right when one word's strongest other word is its partner.

    \b
    Examples:
      sdpa probe treebank.conllu -m bert
      sdpa probe pronouns.csv -m gpt2 -o probe.png
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.api import load
    from sdpa_cli.cli.outlet import Outlet
    from sdpa_cli.readers.paths import find_files

    outlet = Outlet(destination, render_options, ROW_FORMATS, inputs=[file])
    find_files([file])  # a wrong path is refused before any download
    model = load(**vars(choice))
    outlet.deliver(
        model.probe(file, top=top, truncate=truncate, **changed(reading, render_options))
    )
