"""Results that sdpa saved as JSON or NPZ, and arrays that other programs saved as .npy."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from tokenize import TokenError
from typing import Any, get_args

import numpy as np

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import file_size, plural, shorten
from sdpa_cli.options import Level, Rows, Special, View
from sdpa_cli.readers.lines import FENCE, LONGEST_ROW, decode
from sdpa_cli.readers.streams import read_all
from sdpa_cli.types import Array, Axis, Kind, Map, MapSet, Part, Source
from sdpa_cli.types.maps import Other
from sdpa_cli.types.result import SCHEMA

NPY = b"\x93NUMPY"

# Bytes: room for the largest result that sdpa writes in each format.
LARGEST_ARRAYS = 4_000_000_000
LARGEST_JSON = 900_000_000

_ZIP = b"PK"
_ARRAY_NAMES = ("weights", "attention", "attentions")
_RESULT_KEY = re.compile(rb'"(schema|attention)"')  # the first as written, and as sorted
_BETWEEN_RECORDS = re.compile(rf"\s*({FENCE}\w*\s*)?")


def read_bytes(path: str) -> bytes:
    advice = "render takes smaller results of `sdpa show` or `sdpa batch`, or a plain .npy array."
    return read_all(path, _limit_for, advice)


def _limit_for(head: bytes) -> int:
    """Only a file that begins like a result is worth holding, if it is large."""
    if head.startswith((NPY, _ZIP)):
        return LARGEST_ARRAYS
    return LARGEST_JSON if _RESULT_KEY.search(head.replace(b"\0", b"")) else LONGEST_ROW


def as_array(name: str, content: bytes) -> Array:
    try:
        array: Array = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError, MemoryError, RecursionError) as problem:
        pickled = "pickle" in str(problem)
        cause = (
            "holds pickled objects, which sdpa never loads" if pickled else "is cut off or damaged"
        )
        raise InputError(f"{name} {cause}. Save one array of numbers with numpy.save.") from problem
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, not real numbers.")
    return array.astype(float)


def foreign_npz(name: str, content: bytes) -> Array | None:
    """The array of an NPZ that isn't sdpa's own: its only one, or the one named for attention."""
    if not content.startswith(_ZIP):
        return None
    with understanding(name), _archive(content) as archive:
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        if "meta" in names:
            return None
        if not all(member.endswith(".npy") for member in archive.namelist()):
            raise InputError(f"{name} is a workbook or another zip archive. Save a .csv or .npy.")
        likely = [one for one in names if one in _ARRAY_NAMES or len(names) == 1]
        if len(likely) != 1:
            raise InputError(
                f"{name} holds {plural(len(names), 'array')}: {shorten(', '.join(names))}. "
                "Save just one, or name the one to draw `weights`."
            )
        return as_array(name, archive.read(f"{likely[0]}.npy"))


def as_records(name: str, content: bytes, announce: Callable[[str], None]) -> list[dict[str, Any]]:
    with understanding(name):
        if content.startswith(_ZIP):
            return [_from_npz(content)]
        return list(from_json(decode(name, content, announce)))


def check_schema(name: str, record: object) -> None:
    if not isinstance(record, dict) or not isinstance(record["schema"], int | float):
        raise ValueError("it isn't an object with a schema number")
    if record["schema"] > SCHEMA:
        raise InputError(f"{name} is from a newer sdpa (schema {record['schema']}). Upgrade.")


@contextmanager
def understanding(name: str) -> Iterator[None]:
    """Around code that takes a saved record apart. Whatever is amiss in it becomes one message."""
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
    ) as problem:
        cause = f"it lacks {problem}" if isinstance(problem, KeyError) else str(problem)
        if isinstance(problem, json.JSONDecodeError):
            cause = f"it stops being JSON on line {problem.lineno}"
        elif isinstance(problem, RecursionError):
            cause = "its brackets are nested too deeply"
        raise InputError(
            f"{name} isn't a whole result of sdpa ({cause}). "
            "render takes its JSON or NPZ, or a plain array as .npy, .npz or .csv."
        ) from problem


def from_json(text: str) -> Iterator[dict[str, Any]]:
    """Records one after another, on a line each or as jq prints them."""
    decoder, place = json.JSONDecoder(), 0
    while True:
        if gap := _BETWEEN_RECORDS.match(text, place):
            place = gap.end()
        if place == len(text):
            return
        value, place = decoder.raw_decode(text, place)
        yield from value if isinstance(value, list) else [value]


def _archive(content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > LARGEST_ARRAYS:
        raise ValueError(f"it unpacks to over {file_size(LARGEST_ARRAYS)}")
    return archive


def _from_npz(content: bytes) -> dict[str, Any]:
    _archive(content).close()
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        if "meta" not in arrays:
            raise KeyError("meta")
        record: dict[str, Any] = json.loads(str(arrays["meta"]))
        for field in {"weights", "masked"} & set(arrays):
            for shown, numbers in zip(record["maps"], arrays[field], strict=True):
                shown[field] = numbers
    return record


def as_result(record: dict[str, Any]) -> MapSet:
    result = _map_set(record)
    if "compared" in record:
        return replace(result, other=_other(record, result)).as_changes()
    return as_plain_numbers(result) if any(m.weights.min() < 0 for m in result.maps) else result


def key_sides(record: dict[str, Any], result: MapSet) -> list[str]:
    sides = list(record["key_sides"])
    if len(sides) != len(result.keys) or not set(sides) <= {"both", "first", "second"}:
        raise ValueError("its key_sides don't match its keys")
    return sides


def _other(record: dict[str, Any], first: MapSet) -> Other:
    side, sides = record["compared"]["second"], key_sides(record, first)
    strings = {part: str(side[part]) for part in first.strings if part in side or part == "text"}
    return Other(str(side["model"]), side["revision"] and str(side["revision"]), strings, sides)


def as_plain_numbers(result: MapSet) -> MapSet:
    """Signed numbers, of which no more is known."""
    meaning = "Each cell is the number for its row and its column."
    return replace(result.as_changes(meaning, ("negative", "positive")), measure="value")


def _map_set(record: dict[str, Any]) -> MapSet:
    queries, keys = _axis(record, "queries", "query"), _axis(record, "keys", "key")
    record.setdefault("special", "keep" if queries.special.any() else "column")
    for field, choices in (
        ("view", View),
        ("special", Special),
        ("level", Level),
        ("attention", Kind),
    ):
        if record[field] not in get_args(choices):
            raise ValueError(f"its {field} is {record[field]!r}")
    source, focus = record.get("source"), record.get("focus")
    if not record["maps"] or not (
        focus is None or focus in range(len(keys)) or record["attention"] == "cross"
    ):
        raise ValueError("it has no maps, or a focus outside its text")
    if not isinstance(record["text"], str):
        raise ValueError("its text isn't a string")
    roles = {str(entry["part"]): str(entry["role"]) for entry in record.get("messages", [])}
    parts = [*roles, *(part for part in ("text", "pair", "target", "generated") if part in record)]
    strings: dict[Part, str] = {part: str(record[part]) for part in parts}
    return MapSet(
        model=str(record["model"]),
        revision=record.get("revision") and str(record["revision"]),
        strings=strings,
        roles=roles,
        view=record["view"],
        level=record["level"],
        attention=record["attention"],
        causal=bool(record["causal"]),
        queries=queries,
        keys=keys,
        maps=[_map(shown, (len(queries), len(keys))) for shown in record["maps"]],
        special=record["special"],
        focus=focus,
        rows=record.get("rows_of") if record.get("rows_of") in get_args(Rows) else None,
        places=_places(record, len(queries), len(keys)),
        query_tokens=_query_tokens(record, len(queries)),
        sink=bool(record.get("sink")),
        source=source and _source(source),
        notices=[Notice("saved", str(warning)) for warning in record.get("warnings", [])],
    )


def _source(source: dict[str, Any]) -> Source:
    columns = {name: str(cell) for name, cell in dict(source.get("columns", {})).items()}
    return Source(str(source["file"]), int(source["line"]), source.get("place", 1), columns)


def _places(record: dict[str, Any], rows: int, columns: int) -> list[int] | None:
    if record.get("places") is None:
        return None
    places = [int(place) for place in record["places"]]
    is_inside = record["attention"] == "cross" or all(0 <= place < columns for place in places)
    if not (places and is_inside) or rows != (len(places) if record.get("focus") is None else 1):
        raise ValueError("its places don't match its rows")
    return places


def _query_tokens(record: dict[str, Any], rows: int) -> list[int] | None:
    if record.get("query_tokens") is None:
        return [1] * rows if record["level"] == "token" else None
    counts = [int(count) for count in record["query_tokens"]]
    if len(counts) != rows or min(counts) < 1:
        raise ValueError("its query_tokens don't match its rows")
    return counts


def _axis(record: dict[str, Any], field: str, noun: str) -> Axis:
    labels = [str(label) for label in record[field]]
    spans = [span and (int(span[0]), int(span[1])) for span in record[f"{noun}_spans"]]
    parts = record.get(f"{noun}_parts") or ["text" if span else "special" for span in spans]
    if not 0 < len(labels) == len(spans) == len(parts):
        raise ValueError(f"its {field} and their spans differ in number")
    return Axis(labels, spans, [str(part) for part in parts])


def _map(record: dict[str, Any], shape: tuple[int, int]) -> Map:
    weights = np.asarray(record["weights"])
    weights = weights if weights.dtype == np.float32 else weights.astype(float)
    masked = np.asarray(record.get("masked", np.zeros(shape)), bool)
    layers, heads = ([int(n) for n in record[field]] for field in ("layers", "heads"))
    if not weights.shape == masked.shape == shape or not (layers and heads):
        raise ValueError(f"a map of shape {weights.shape} has labels for {shape}")
    if not np.isfinite(weights).all():
        raise ValueError("a weight isn't a number")
    kept = np.array(record["kept"], weights.dtype).reshape(shape[0]) if "kept" in record else None
    pairs = [(int(layer), int(head)) for layer, head in record.get("pairs", ())] or None
    return Map(layers, heads, weights, masked if masked.any() else None, kept=kept, pairs=pairs)
