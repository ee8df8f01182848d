"""`sdpa probe`"""

from dataclasses import replace
from typing import Annotated

import typer

from sdpa_cli.cli.options import Destination, ModelChoice, Picture
from sdpa_cli.settings import Reading


def probe(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Labelled links, or - for standard input.")
    ],
    choice: ModelChoice,
    picture: Picture,
    to: Destination,
    column: str | None = None,
    encoding: str | None = None,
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
    from sdpa_cli.cli.steps import get_model, get_outlet
    from sdpa_cli.pipeline import probe as probing
    from sdpa_cli.reading.corpus import find_files
    from sdpa_cli.render.formats import FOR_REPORTS

    outlet = get_outlet(to, picture.look(), FOR_REPORTS)
    find_files([file])  # a wrong path is refused before any download
    report = probing.probe(get_model(choice), file, Reading("line", column, encoding), truncate)
    outlet.deliver_report(replace(report, rows=report.rows[:top]))
