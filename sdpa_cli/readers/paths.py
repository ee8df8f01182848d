"""Expand the paths that a user gives into the list of files to read."""

import os
import re
import stat
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.files import STDIO
from sdpa_cli.formatting import quote
from sdpa_cli.readers.lines import Note, read_error

RECORD_FOLDER = ".sdpa"
"""Marks a folder that `batch` writes into."""

MANIFEST, GALLERY = "manifest.jsonl", "index.html"

# A file descriptor, such as the shell's `<(command)`: its content differs in every run.
_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d+")
_OUTPUT_NAME = re.compile(r"z*\d+-.*_[0-9a-f]{6}_z*\d{7}.*")
_HIDDEN = re.compile(r"\..*|~\$.*|Thumbs\.db|desktop\.ini")
_ASSET = re.compile(
    r"(?i).*\.(png|jpe?g|gif|webp|avif|svg|ico|mp[34]|mkv|webm|wav|woff2?|ttf|css|js|pyc)"
)
_RESULT_START = re.compile(
    rb'(?s)\{"schema": \d+, "|(model,)?file,line,place,|<!doctype html>.*"generator" content="sdpa"'
    rb"|<!doctype html>.*<title>sdpa gallery<"
)


class File(NamedTuple):
    path: str
    argument: int  # the index of the given path that led to it
    slug: str  # its path below that one, for the names of output files
    column: str | None = None
    folder: str | None = None  # the given folder that it was found in


def slug(text: str, length: int) -> str:
    """Lower-case ASCII letters, digits and hyphens: safe in a file name on every system."""
    plain = unicodedata.normalize("NFKD", text[: 4 * length]).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:length].rstrip("-")


def location_of(path: str) -> str:
    """A canonical form of a path. A symbolic link to a file stays distinct from its target."""
    if path in (STDIO, "/dev/fd/0", "/proc/self/fd/0"):
        return "/dev/stdin"
    if _DESCRIPTOR.fullmatch(absolute := os.path.abspath(path)):
        return absolute
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def is_stream(path: str) -> bool:
    """Whether the path is a pipe or a device, whose content differs each time it is read."""
    return (
        path == STDIO
        or bool(_DESCRIPTOR.fullmatch(os.path.abspath(path)))
        or not os.path.isfile(path)
    )


def is_standard_output(path: str) -> bool:
    """Whether standard output is redirected to this file."""
    try:
        status = os.fstat(0) if path == STDIO else os.stat(path)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(1))
    except OSError:
        return False


def is_result(path: str | Path) -> bool:
    """Whether a file starts like one that sdpa writes."""
    if Path(path).suffix.lower() not in (".html", ".htm", ".csv", ".jsonl", ".ndjson"):
        return False
    try:
        with open(path, "rb") as file:
            return bool(_RESULT_START.match(file.read(1000)))
    except OSError:
        return False


def find_files(
    paths: Sequence[str], column: str | None = None, note: Note = lambda message: None
) -> list[File]:
    """The files in order, each once. A folder stands for all the files below it."""
    files: dict[str, File] = {}
    for argument, path in enumerate(paths):
        if path != STDIO and not os.path.exists(path):
            hint = " For a single text, use `sdpa show`." if " " in path else ""
            raise InputError(f"There is no file or folder {quote(path)}. Check the path.{hint}")
        if path != STDIO and os.path.isdir(path):
            below = list(_walk(path))
            if assets := sum(bool(_ASSET.fullmatch(p.name)) for p in below):
                note(f"In {path}, pictures, sound, fonts and scripts are skipped: {assets:,}.")
            found = (
                File(str(p), argument, slug(str(p.relative_to(path)), 80), folder=path)
                for p in below
                if not _ASSET.fullmatch(p.name)
            )
            inside = sorted(found, key=lambda file: (file.slug + "_", file.path))
        else:
            inside = [File(path, argument, "stdin" if path == STDIO else slug(Path(path).name, 80))]
        for file in inside:
            files.setdefault(location_of(file.path), file._replace(column=column))
    if not files:
        raise InputError(f"There are no files to read in {', '.join(paths)}.")
    return list(files.values())


def _walk(top: str) -> Iterator[Path]:
    """Yield the files below a folder, except hidden ones and those that sdpa wrote.

    Links to folders are followed last, so a folder is read once, and by its own path if it has one.
    """

    def refuse(error: OSError) -> None:
        raise read_error(error.filename, error)

    starts, visited = deque([top]), set[str]()
    above = {str(folder) for folder in Path(top).resolve().parents}
    while starts:
        for parent, folders, names in os.walk(starts.popleft(), onerror=refuse):
            real = os.path.realpath(parent)
            if real in visited or real in above:
                folders.clear()
                continue
            visited.add(real)
            yield from _inputs_among(parent, names, is_output_folder=RECORD_FOLDER in folders)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            starts += filter(os.path.islink, (os.path.join(parent, name) for name in folders))


def _inputs_among(folder: str, names: list[str], is_output_folder: bool) -> Iterator[Path]:
    for name in names:
        is_output = name in (MANIFEST, GALLERY) or _OUTPUT_NAME.fullmatch(name)
        if _HIDDEN.fullmatch(name) or (is_output_folder and is_output):
            continue
        path = Path(folder, name)
        # `sdpa batch . --json > all.jsonl` mustn't read that file.
        if path.is_file() and not is_standard_output(str(path)) and not is_result(path):
            yield path
