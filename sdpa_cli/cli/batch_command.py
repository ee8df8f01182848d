"""`sdpa batch`"""

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from sdpa_cli import files
from sdpa_cli.cli.batch_options import HELPS, LAYOUT, OWN, columns_as_text, extras_of
from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.errors import Exit, InputError
from sdpa_cli.formatting import quote
from sdpa_cli.messages import STDERR
from sdpa_cli.options import (
    MAP_FORMATS,
    ROW_FORMATS,
    Ask,
    InputOptions,
    ModelOptions,
    ReadOptions,
    RenderOptions,
    Selection,
    TargetOptions,
    WhyOptions,
    changed,
)


@command(place=("Process files", 1), formats=MAP_FORMATS, own=OWN, helps=HELPS, layout=LAYOUT)
def batch(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    choice: ModelOptions,
    reading: ReadOptions,
    input_options: Annotated[
        InputOptions, Only("pair bos chat system generate target attention truncate")
    ],
    selection: Selection,
    target_options: Annotated[TargetOptions, Only("task like answer versus")],
    why_options: Annotated[WhyOptions, Only("by against top")],
    render_options: Annotated[RenderOptions, Only("style cmap vmax theme title dpi all")],
    destination: Destination,
    ask: Ask = "show",
    set_: list[str] | None = None,
    keep: list[str] | None = None,
    from_: str | None = None,
    to: str | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    force: bool = False,
    prune: bool = False,
) -> None:
    """Put one question to every text in these files and folders.

    Writes a PNG for each text into the folder -o (default: sdpa-out), with manifest.jsonl and a gallery, index.html. -f takes several formats, such as png,json. With --json and no -o, it streams JSON Lines instead. --ask predict with no -o or -f lists the answers, and writes JSON in place of PNG. If it is stopped, the same command finishes the job.

    \b
    Examples:
      sdpa batch sample_texts/ -o out/
      sdpa batch book.txt --split sentence -f png,json -o out/
      sdpa batch reviews.csv --column body -f csv -o - > links.csv
      sdpa batch reviews.csv -m sst2 --ask predict --keep id,label
      sdpa batch pairs.csv -m reranker --ask why --set pair=passage
      tail -f log | sdpa batch - --json
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.api import load
    from sdpa_cli.batch.claiming import claim
    from sdpa_cli.batch.run import Batch
    from sdpa_cli.cli.outlet import check_look
    from sdpa_cli.cores import workers
    from sdpa_cli.readers.paths import GALLERY, find_files

    words = {name: word for name, word in (("from_", from_), ("to", to)) if word is not None}
    options = changed(input_options, selection, target_options, why_options, render_options) | words
    extras = extras_of(ask, options, keep or [], set_ or [])
    if ask == "predict":
        options.pop("all", None)  # it lengthens the list, and so must redo no text
    is_listed = ask == "predict" and destination == Destination()
    output, formats = _destination(destination, ask, usual="json" if is_listed else "png")
    part, inputs = _shard(shard or "0/1"), find_files(paths, reading.column)
    if prune:
        _check_pruning(output, part)
    if not output:
        _refuse_own_output([file.path for file in inputs])
    check_look(render_options)
    for warning in columns_as_text(options, inputs[0], reading, extras):
        STDERR.warn(warning)
    with claim(output, part) if output else nullcontext() as folder:
        model = load(**vars(choice))
        bulk = model.bulk_of(ask, formats, options, list(extras.options))
        job = Batch(bulk, inputs, reading, folder, part, force, prune, extras, is_listed)
        job.run(workers(jobs), with_bar=bool(output) or not sys.stdout.isatty())
        records = [folder.record_of(name) for name in job.names] if folder else []

    _list([record for record in records if "summary" in record], render_options)
    if output:
        STDERR.note(f"{job.summary()}. See {output / GALLERY}")
    elif job.failed:
        STDERR.note(f"{job.summary()}.")
    if job.failed:
        raise typer.Exit(Exit.SOME_FAILED)


def _list(records: list[dict[str, Any]], render_options: RenderOptions) -> None:
    from sdpa_cli.api import Result
    from sdpa_cli.batch.roll import Roll
    from sdpa_cli.cli.outlet import Outlet

    if records:
        roll = Roll(records, is_whole=render_options.all or not sys.stdout.isatty())
        Outlet(Destination(), render_options, roll.formats).deliver(
            Result(roll, render_options, STDERR)
        )


def _destination(asked: Destination, ask: Ask, usual: str) -> tuple[Path | None, list[str]]:
    """The output folder, or None for standard output; and the formats."""
    from sdpa_cli.render import formats
    from sdpa_cli.render.formats import STREAMS

    given = asked.format.split(",") if asked.format else []
    if asked.json:
        given.append("json")
    offered = MAP_FORMATS if ask == "show" else ROW_FORMATS
    names = list(dict.fromkeys(formats.named(name, offered) for name in given))
    if asked.output == files.STANDARD or (asked.output is None and names == ["json"]):
        if len(names) != 1 or names[0] not in STREAMS:
            raise InputError(
                f"Standard output takes one format of {', '.join(STREAMS)}. Name it with -f."
            )
        return None, names
    output = asked.output or "sdpa-out"
    looks_like_file = formats.of_suffix(output) and not output.endswith(("/", os.sep))
    if os.path.isfile(output) or (looks_like_file and not os.path.isdir(output)):
        raise InputError(
            f"In batch, -o names a folder, and {output} names a file. "
            "For one file, use --json (or -f csv -o -) and redirect it with >. "
            "For a file of each text, name a folder and add -f, such as -f npz."
        )
    return Path(output), names or [usual]


def _check_pruning(output: Path | None, shard: tuple[int, int]) -> None:
    if not output:
        raise InputError("--prune clears an output folder, and this run has none. Name it with -o.")
    if shard[1] > 1:
        raise InputError(
            "--prune can't tell what other shards are about to redo. "
            "When they have ended, run the command once with --prune and without --shard."
        )


def _refuse_own_output(paths: list[str]) -> None:
    from sdpa_cli.readers.paths import is_standard_output
    from sdpa_cli.readers.streams import display_name

    for path in paths:
        if is_standard_output(path):
            raise InputError(
                f"The output is sent to an input ({display_name(path)}), so batch would read its "
                "own results. Redirect it to another file."
            )


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, not {quote(text)}.")
    return int(found[1]), int(found[2])
