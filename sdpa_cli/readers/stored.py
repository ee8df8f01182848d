"""Saved records one at a time, from JSON Lines, a pipe or a folder of `batch`."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.formatting import file_size
from sdpa_cli.readers import saved
from sdpa_cli.readers.decoding import FileDecoder
from sdpa_cli.readers.lines import FENCE, decoded_pieces, whole_lines
from sdpa_cli.readers.paths import MANIFEST, RECORD_FOLDER
from sdpa_cli.readers.streams import display_name, read_chunks, suffix_of, unreadable

Located = tuple[str, dict[str, Any]]
"""The words that say where a record is, and the record."""

LARGEST_RECORD = 200_000_000  # characters
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".npz")


def read_records(path: str, announce: Callable[[str], None]) -> Iterator[Located]:
    if os.path.basename(path) == MANIFEST:
        return _of_batch(Path(path).parent, announce)
    if path == STANDARD or not os.path.isdir(path):
        return _of_file(path, announce)
    if (Path(path) / MANIFEST).exists():
        return _of_batch(Path(path), announce)
    return _of_folder(path, announce)


def _of_batch(folder: Path, announce: Callable[[str], None]) -> Iterator[Located]:
    """The manifest knows which files are current, and which texts failed."""
    for where, entry in _of_file(str(folder / MANIFEST), announce):
        with saved.understanding(where):
            if "error" in entry or "files" not in entry:
                yield where, entry
                continue
            names = [Path(name).name for name in entry["files"] if suffix_of(name) in _SUFFIXES]
        if not names:
            raise InputError(
                f"The text on {where} has no current JSON or NPZ. Run its `sdpa batch` again with "
                "-f json; or with --prune, if the text is gone."
            )
        yield from _of_file(str(folder / min(names)), announce)


def _of_folder(path: str, announce: Callable[[str], None]) -> Iterator[Located]:
    try:
        names = sorted(os.listdir(path))
    except OSError as problem:
        raise unreadable(path, problem) from problem
    if RECORD_FOLDER in names:
        raise InputError(f"{path} has no {MANIFEST} yet. Let its `sdpa batch` run to the end.")
    wanted = [name for name in names if suffix_of(name) in _SUFFIXES and name[0] != "."]
    for name in wanted:
        is_twin = name.endswith(".npz") and os.path.exists(Path(path, name).with_suffix(".json"))
        if not is_twin:
            yield from _of_file(os.path.join(path, name), announce)


def _of_file(path: str, announce: Callable[[str], None]) -> Iterator[Located]:
    name = display_name(path)
    if suffix_of(path) == ".npz":
        for record in saved.as_records(name, saved.read_bytes(path), announce):
            yield name, record
        return
    if suffix_of(path) in (".csv", ".tsv", ".npy", ".txt"):
        raise InputError(
            f"--mean takes saved JSON or NPZ, or a folder of `sdpa batch`, and not {name}. "
            "Pipe in `sdpa batch … --json`."
        )
    for number, text in _pieces_of_json(path, announce):
        where = f"line {number} of {name}"
        with saved.understanding(where):
            try:
                records = list(saved.from_json(text))
            except json.JSONDecodeError as problem:
                raise InputError(
                    f"Line {number + problem.lineno - 1} of {name} isn't whole JSON. If its run "
                    "was cut off, run it again. --mean takes the output of `sdpa batch … --json`."
                ) from problem
        for record in records:
            yield where, record


def _pieces_of_json(path: str, announce: Callable[[str], None]) -> Iterator[tuple[int, str]]:
    """Each line with its number; or a run of lines, where jq has spread a record over them."""
    decoder = FileDecoder(display_name(path), None, announce, remedy="save it as UTF-8")
    pieces = decoded_pieces(read_chunks(path, lambda: None), decoder)
    held: list[str] = []
    start = size = 0
    for number, line, cut in whole_lines(pieces, LARGEST_RECORD):
        if not held:
            if not line.strip() or line.startswith(FENCE):
                continue
            start, size, is_spread = number, 0, line.strip() in ("{", "[")
            ending = line.rstrip().replace("{", "}").replace("[", "]") if is_spread else ""
        held.append(line)
        size += len(line) + 8
        if cut or size > LARGEST_RECORD:
            raise InputError(
                f"The record on line {start} of {display_name(path)} is over "
                f"{file_size(LARGEST_RECORD)}. Save fewer maps, or a folder with -f npz."
            )
        if not is_spread or line.rstrip() == ending:
            yield start, "\n".join(held)
            held = []
    if held:
        yield start, "\n".join(held)
