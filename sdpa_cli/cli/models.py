"""`sdpa models`"""

from typing import Annotated

import typer

from sdpa_cli.cli.options import Destination
from sdpa_cli.settings import Look


def models(
    name: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="An alias, a Hub id or a folder.")
    ] = None,
    revision: str | None = None,
    json: bool = False,
) -> None:
    """What can I run, what is on my disk, and what shape is this model?

    The list needs no network. For one model that isn't here, only its config is fetched.

    \b
    Examples:
      sdpa models
      sdpa models bert
      sdpa models ./my-fine-tuned-model --json
    """
    from sdpa_cli.cli.steps import get_outlet
    from sdpa_cli.pipeline import catalogue
    from sdpa_cli.render.data import SCHEMA, json_line
    from sdpa_cli.render.terminal import catalogue as pages

    outlet = get_outlet(Destination(json=json), Look())
    if name is None:
        listing = catalogue.listing()
        outlet.deliver(
            lambda screen: pages.listing(listing, screen),
            lambda: json_line({"schema": SCHEMA, **listing}),
        )
    else:
        facts = catalogue.describe(name, revision)
        outlet.deliver(
            lambda screen: pages.facts(facts, screen),
            lambda: json_line({"schema": SCHEMA, **facts}),
        )
