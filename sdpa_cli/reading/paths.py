"""The files that the given paths stand for."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.printable import quote
from sdpa_cli.reading.lines import unreadable

RECORD_FOLDER = ".sdpa"
"""Marks a folder that `batch` writes into."""

_OUTPUT = re.compile(r"manifest\.jsonl|index\.html|z*\d+-.*_[0-9a-f]{6}_z*\d{7}.*")
_LITTER = re.compile(r"\..*|~\$.*|Thumbs\.db|desktop\.ini")


class File(NamedTuple):
    path: str
    argument: int  # which of the given paths led to it
    slug: str  # its path below that one, as it appears in the names of outputs
    column: str | None = None


def slug(text: str, length: int) -> str:
    """Lower-case ASCII letters, digits and hyphens: safe in a file name on every system."""
    plain = unicodedata.normalize("NFKD", text[: 4 * length]).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:length].rstrip("-")


def find_files(paths: Sequence[str], column: str | None = None) -> list[File]:
    files: dict[str, File] = {}
    for argument, path in enumerate(paths):
        if path != STANDARD and not os.path.exists(path):
            hint = " For a single text, use `sdpa show`." if " " in path else ""
            raise InputError(f"There is no file or folder {quote(path)}. Check the path.{hint}")
        if path != STANDARD and os.path.isdir(path):
            found = (
                File(str(p), argument, slug(str(p.relative_to(path)), 80)) for p in _walk(path)
            )
            inside = sorted(found, key=lambda file: (file.slug + "_", file.path))
        else:
            inside = [
                File(path, argument, "stdin" if path == STANDARD else slug(Path(path).name, 80))
            ]
        for file in inside:
            files.setdefault(os.path.abspath(file.path), file._replace(column=column))
    if not files:
        raise InputError(f"There are no files to read in {', '.join(paths)}.")
    return list(files.values())


def _walk(folder: str) -> Iterator[Path]:
    """The files below a folder, less hidden ones and those that sdpa wrote."""

    def refuse(problem: OSError) -> None:
        raise unreadable(problem.filename, problem)

    for parent, folders, names in os.walk(folder, onerror=refuse):
        is_output = _OUTPUT.fullmatch if RECORD_FOLDER in folders else lambda name: None
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            path = Path(parent, name)
            if not (_LITTER.fullmatch(name) or is_output(name)) and path.is_file():
                with suppress(OSError):  # `sdpa batch . --json > all.jsonl` mustn't read that file
                    if os.path.samestat(path.stat(), os.fstat(1)):
                        continue
                yield path
