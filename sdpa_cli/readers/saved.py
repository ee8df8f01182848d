"""Read the records that sdpa saved as JSON or NPZ, and arrays that other programs saved.

A record is the dict of one result, with its schema number checked. Each result class builds itself
from its record.
"""

import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.files import STDIO
from sdpa_cli.formatting import file_size, plural, shorten
from sdpa_cli.readers import lines
from sdpa_cli.readers.json_rows import json_values
from sdpa_cli.readers.lines import FENCE, Note, display_name, suffix_of
from sdpa_cli.readers.paths import MANIFEST, RECORD_FOLDER
from sdpa_cli.records import SCHEMA, Json
from sdpa_cli.types import Array

NPY = b"\x93NUMPY"

# In bytes, with room for the largest result that sdpa writes in each format.
MAX_ARRAYS = 4_000_000_000
MAX_JSON = 900_000_000
MAX_STREAMED_RECORD = 200_000_000

_ZIP = b"PK"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".npz")
_BETWEEN_RECORDS = re.compile(rf"\s*({FENCE}\w*\s*)?")


def read_saved(path: str) -> bytes:
    """Read a whole file. A large one is refused unless it starts like a result or an array."""

    def limit_for(head: bytes) -> tuple[int, str]:
        if head.startswith((NPY, _ZIP)):
            return MAX_ARRAYS, "That is the limit for arrays. Save fewer layers or heads."
        # A result starts with "schema", or with "attention" if its keys were sorted.
        if re.search(rb'"(schema|attention)"', head.replace(b"\0", b"")):
            return MAX_JSON, "Save fewer maps, or save them as .npz."
        return lines.MAX_ROW, "It isn't a result of sdpa. Save a plain array that large as .npy."

    return lines.read_bytes(path, limit_for)


def parse_records(name: str, content: bytes, note: Note) -> list[Json]:
    """The records in sdpa's NPZ, or in JSON: one, an array, one a line, or as jq prints them."""
    with report_damage(name):
        if content.startswith(_ZIP):
            return [check_schema(name, _parse_npz(content))]
        text, records, at = lines.decode(name, content, note), [], 0
        while (gap := _BETWEEN_RECORDS.match(text, at)) and gap.end() < len(text):
            value, at = json.JSONDecoder().raw_decode(text, gap.end())
            records += value if isinstance(value, list) else [value]
        return [check_schema(name, record) for record in records]


def read_records(path: str, note: Note) -> Iterator[tuple[str, Json]]:
    """Yield the records of a file, pipe or folder one at a time, each as (where it is, record)."""
    if os.path.basename(path) == MANIFEST:
        return _read_batch_folder(Path(path).parent, note)
    if path == STDIO or not os.path.isdir(path):
        return _read_file(path, note)
    if Path(path, MANIFEST).exists():
        return _read_batch_folder(Path(path), note)
    return _read_folder(path, note)


def parse_array(name: str, content: bytes) -> Array | None:
    """The array in a .npy file or in another program's .npz. None for any other content."""
    if content.startswith(NPY):
        return parse_npy(name, content)
    if not content.startswith(_ZIP):
        return None
    with report_damage(name), _open_zip(content) as archive:
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        if "meta" in names:
            return None
        if not all(member.endswith(".npy") for member in archive.namelist()):
            raise InputError(f"{name} is a workbook or another zip archive. Save a .csv or .npy.")
        likely = [key for key in names if key in ("weights", "attention", "attentions")] or names
        if len(likely) != 1:
            raise InputError(
                f"{name} holds {plural(len(names), 'array')}: {shorten(', '.join(names))}. "
                "Save just one, or name the one to draw `weights`."
            )
        return parse_npy(name, archive.read(f"{likely[0]}.npy"))


def parse_npy(name: str, content: bytes) -> Array:
    """The array in a .npy file, as float64."""
    try:
        array: Array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError, MemoryError, RecursionError) as error:
        cause = "is cut off or damaged"
        if "pickle" in str(error):
            cause = "holds pickled objects, which sdpa never loads"
        raise InputError(f"{name} {cause}. Save one array of numbers with numpy.save.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, not real numbers.")
    return array.astype(float, copy=False)


@contextmanager
def report_damage(name: str) -> Iterator[None]:
    """Turn any error from reading a malformed record into one InputError that gives its cause."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        OverflowError,
        RecursionError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, json.JSONDecodeError):
            cause = f"line {error.lineno} isn't valid JSON"
        elif isinstance(error, RecursionError):
            cause = "its brackets are nested too deeply"
        raise InputError(
            f"{name} isn't a whole result of sdpa ({cause}). "
            "render takes its JSON or NPZ, or a plain array as .npy, .npz or .csv."
        ) from error


def is_failure(record: Json) -> bool:
    """Whether `batch` wrote this for a text that failed. In a mean, "error" is a number."""
    return isinstance(record.get("error"), str)


def check_schema(name: str, record: Any) -> Json:
    """Return the record, if it is an object whose schema this version reads."""
    with report_damage(name):
        if not isinstance(record, dict) or not isinstance(record["schema"], int | float):
            raise ValueError("it isn't an object with a schema number")
    if record["schema"] > SCHEMA:
        raise InputError(f"{name} is from a newer sdpa (schema {record['schema']}). Upgrade.")
    return record


def _open_zip(content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_ARRAYS:
        raise ValueError(f"it unpacks to over {file_size(MAX_ARRAYS)}")
    return archive


def _parse_npz(content: bytes) -> Json:
    """sdpa's NPZ has the record as JSON under `meta`, and the maps' arrays stacked beside it."""
    with _open_zip(content), np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        if "meta" not in arrays:
            raise KeyError("meta")
        record: Json = json.loads(str(arrays["meta"]))
        for field in {"weights", "masked"} & set(arrays):
            for saved_map, numbers in zip(record["maps"], arrays[field], strict=True):
                saved_map[field] = numbers
    return record


def _read_batch_folder(folder: Path, note: Note) -> Iterator[tuple[str, Json]]:
    """Follow the manifest, which lists the current files and the texts that failed."""
    manifest = str(folder / MANIFEST)
    repeated = _texts_read_again(manifest)
    for where, entry in _read_json(manifest, note):
        with report_damage(where):
            if entry.get("input_gone") and entry["text"] in repeated:
                yield where, {"schema": SCHEMA, "repeated": True}
                continue
            if "error" in entry or "files" not in entry:
                yield where, check_schema(where, entry)
                continue
            names = [Path(name).name for name in entry["files"] if suffix_of(name) in _SUFFIXES]
        if not names:
            raise InputError(
                f"The text on {where} has no current JSON or NPZ. Run its `sdpa batch` again with "
                "-f json and without --only; or with --prune, if the text is gone."
            )
        yield from _read_file(str(folder / min(names)), note)


def _texts_read_again(manifest: str) -> set[str]:
    """The texts of inputs that have gone, which a present input has too, as after a renaming."""

    def texts(gone: bool) -> Iterator[str]:
        for where, entry in _read_json(manifest, lambda message: None):
            with report_damage(where):
                if bool(entry.get("input_gone")) == gone and "text" in entry:
                    yield str(entry["text"])

    of_gone = set(texts(gone=True))
    return of_gone and of_gone.intersection(texts(gone=False))


def _read_folder(path: str, note: Note) -> Iterator[tuple[str, Json]]:
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise lines.read_error(path, error) from error
    if RECORD_FOLDER in names:
        raise InputError(f"{path} has no {MANIFEST} yet. Let its `sdpa batch` run to the end.")
    for name in names:
        is_duplicate = name.endswith(".npz") and Path(path, name).with_suffix(".json").exists()
        if suffix_of(name) in _SUFFIXES and not name.startswith(".") and not is_duplicate:
            yield from _read_file(os.path.join(path, name), note)


def _read_file(path: str, note: Note) -> Iterator[tuple[str, Json]]:
    name = display_name(path)
    if suffix_of(path) in (".csv", ".tsv", ".npy", ".txt"):
        raise InputError(
            f"--mean takes saved JSON or NPZ, or a folder of `sdpa batch`, and not {name}. "
            "Pipe in `sdpa batch … --json`."
        )
    if suffix_of(path) == ".npz":
        return ((name, record) for record in parse_records(name, read_saved(path), note))
    return ((where, check_schema(where, record)) for where, record in _read_json(path, note))


def _read_json(path: str, note: Note) -> Iterator[tuple[str, Any]]:
    name = display_name(path)

    def whole_lines() -> Iterator[lines.Line]:  # so that a long record is parsed only once
        for line in lines.join_pieces(lines.read_lines(path, None, note), MAX_STREAMED_RECORD):
            if line.partial:
                raise InputError(
                    f"The record on line {line.number} of {name} is over "
                    f"{file_size(MAX_STREAMED_RECORD)}. Save fewer maps, or a folder with -f npz."
                )
            if not line.text.startswith(FENCE):
                yield line

    with report_damage(name):
        for number, value in json_values(
            name, whole_lines(), MAX_STREAMED_RECORD, json.JSONDecoder()
        ):
            yield f"line {number} of {name}", value
