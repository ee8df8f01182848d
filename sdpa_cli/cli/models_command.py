"""`sdpa models`"""

from typing import Annotated

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.options import ModelOptions, RenderOptions


@command(place=("Check a model", 2))
def models(
    destination: Annotated[Destination, Only("json")],
    choice: Annotated[ModelOptions, Only("revision tokenizer base")],
    name: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="An alias, a Hub id or a folder.")
    ] = None,
) -> None:
    """What can I run, what is on my disk, and how will this model run?

    The list needs no network. For one model that isn't here, no weights are fetched.

    \b
    Examples:
      sdpa models
      sdpa models bert
      sdpa models ./my-fine-tuned-model --json
    """
    from sdpa_cli.api import catalogue
    from sdpa_cli.cli.outlet import Outlet

    answer = catalogue(name, choice.revision, tokenizer=choice.tokenizer, base=choice.base)
    Outlet(destination, RenderOptions(), ("table", "json")).deliver(answer)
