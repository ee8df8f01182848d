"""`sdpa heads`"""

from dataclasses import replace
from typing import Annotated

import typer

from sdpa_cli.cli.options import Destination, ModelChoice, Picture
from sdpa_cli.settings import Reading, Score


def heads(
    choice: ModelChoice,
    reading: Reading,
    picture: Picture,
    to: Destination,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]", help="Files, folders or -. Default: a few built-in paragraphs."
        ),
    ] = None,
    sort: Score | None = None,
    top: int | None = None,
    truncate: bool = False,
    cmap: str | None = None,
    vmax: float | None = None,
) -> None:
    """What does each head of this model do?

    \b
    Examples:
      sdpa heads -m gpt2 --sort induction --top 8
      sdpa heads sample_texts/ -m bert -o atlas.png
    """
    from sdpa_cli.cli.steps import get_model, get_outlet
    from sdpa_cli.pipeline import heads as surveying
    from sdpa_cli.reading.corpus import find_files
    from sdpa_cli.render.formats import FOR_REPORTS

    outlet = get_outlet(to, picture.look(cmap, vmax), FOR_REPORTS)
    files = find_files(paths) if paths else []
    report = surveying.heads(get_model(choice), files, reading, truncate, sort)
    outlet.deliver_report(replace(report, rows=report.rows[:top]))
