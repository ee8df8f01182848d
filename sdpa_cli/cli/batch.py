"""`sdpa batch`"""

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from sdpa_cli import files, messages
from sdpa_cli.cli.options import Destination, ModelChoice
from sdpa_cli.errors import Exit, InputError
from sdpa_cli.printable import plural, quote
from sdpa_cli.settings import Feeding, Look, Reading, Selection


def batch(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    choice: ModelChoice,
    reading: Reading,
    feeding: Feeding,
    selection: Selection,
    look: Look,
    to: Destination,
    jobs: int | None = None,
    shard: str | None = None,
    force: bool = False,
) -> None:
    """The attention of every text in these files and folders.

    Writes a PNG for each text into the folder -o (default: sdpa-out), with manifest.jsonl and a gallery, index.html. -f takes several formats, such as png,json. With --json and no -o, it streams JSON Lines instead. If it is stopped, the same command finishes the job.

    \b
    Examples:
      sdpa batch sample_texts/ -o out/
      sdpa batch book.txt --split sentence -f png,json -o out/
      sdpa batch reviews.csv --column body -f csv -o - > links.csv
      tail -f log | sdpa batch - --json
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.batch.outputs import GALLERY, claim
    from sdpa_cli.batch.run import Batch
    from sdpa_cli.batch.workers import Recipe
    from sdpa_cli.cli.steps import check_look, get_model
    from sdpa_cli.cores import available
    from sdpa_cli.pipeline.plan import plan
    from sdpa_cli.reading.corpus import find_files

    output, formats = _destination(to)
    part, inputs = _shard(shard or "0/1"), find_files(paths, reading.column)
    check_look(look)
    with claim(output, part) if output else nullcontext() as folder:
        model = get_model(choice)
        recipe = Recipe(model, plan(model, feeding, selection), look, formats)
        job = Batch(recipe, inputs, reading, folder, part, force)
        job.run(jobs or available(), with_bar=bool(output) or not sys.stdout.isatty())

    counts = [f"{plural(job.written, 'text')} written"]
    counts += [f"{job.skipped:,} already done"] * bool(job.skipped)
    counts += [f"{job.failed:,} failed"] * bool(job.failed)
    counts += [f"{plural(job.removed, 'file')} removed whose text has gone"] * bool(job.removed)
    if output or job.failed:
        messages.note(", ".join(counts) + (f". See {output / GALLERY}" if output else "."))
    if job.failed:
        raise typer.Exit(Exit.SOME_FAILED)


def _destination(to: Destination) -> tuple[Path | None, list[str]]:
    """The output folder, or None for standard output; and the formats."""
    from sdpa_cli.render import formats
    from sdpa_cli.render.data import STREAMS

    asked = [*(to.format.split(",") if to.format else []), *["json"] * to.json]
    names = list(dict.fromkeys(map(formats.named, asked)))
    if to.output == files.STANDARD or (to.output is None and names == ["json"]):
        if len(names) != 1 or names[0] not in STREAMS:
            raise InputError(
                f"Standard output takes one format of {', '.join(STREAMS)}. Name it with -f."
            )
        return None, names
    output = to.output or "sdpa-out"
    looks_like_file = formats.of_suffix(output) and not output.endswith(("/", os.sep))
    if os.path.isfile(output) or (looks_like_file and not os.path.isdir(output)):
        raise InputError(
            f"In batch, -o names a folder, and {output} names a file. "
            "For one file, use --json (or -f csv -o -) and redirect it with >."
        )
    return Path(output), names or ["png"]


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, not {quote(text)}.")
    return int(found[1]), int(found[2])
