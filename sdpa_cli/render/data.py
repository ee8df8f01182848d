"""An answer as data: JSON, CSV and NPZ."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np

from sdpa_cli.formatting import model_name, ranges
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.formats import Encoded
from sdpa_cli.render.shell import spell
from sdpa_cli.types import MapSet, Source
from sdpa_cli.types.blocks import Command
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record

MAP_COLUMNS = (
    *("model", "file", "line", "place", "view", "layers", "heads"),
    *("query_index", "query", "key_index", "key", "weight", "masked"),
)
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")  # such as the label -1, which is no formula


def write(answer: AnalysisResult, render_options: RenderOptions, name: str) -> Encoded:
    if name == "json":
        return Encoded(json_line(answer.record(render_options.top)))
    if name == "npz":
        return Encoded(_npz(answer))
    table = answer.table()
    if isinstance(table, MapSet):
        return Encoded(_maps_as_csv(table))
    return Encoded(_rows_as_csv(table, answer.source))


def json_line(record: Record) -> bytes:
    plain = {key: spell(v) if isinstance(v, Command) else v for key, v in record.items()}
    line = json.dumps(plain, ensure_ascii=False, allow_nan=False)
    for separator in "\x85\u2028\u2029":  # some readers break lines at these
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line.encode(errors="backslashreplace") + b"\n"


def _npz(answer: AnalysisResult) -> bytes:
    """With no pickle: the record is kept as a string of JSON."""
    arrays = answer.arrays()
    arrays["meta"] = np.array(json_line(arrays["meta"]).decode().strip())
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run a text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    if isinstance(value, bool):
        return int(value)
    return f"{value:.6f}" if isinstance(value, float) else value


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    """In Python 3.11, a cell with a lone \\r gets its quotes only if lines end in \\r\\n."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows(rows)
    return "".join(line[:-2] + "\n" for line in lines).encode(errors="backslashreplace")


def _rows_as_csv(rows: list[Record], source: Source | None) -> bytes:
    flat = [_flat(row) for row in rows]
    origin: Record = {}
    if source:
        origin = {"file": _cell(source.file), "line": source.line, "place": source.place}
        origin |= _kept(source, taken=[*origin, *flat[0]])
    lines = ([*origin.values(), *map(_cell, row.values())] for row in flat)
    return _csv([[*origin, *flat[0]], *lines])


def _kept(source: Source | None, taken: Sequence[str]) -> Record:
    """The user's own columns, ready to be written. One whose name is taken gets a prefix."""
    kept: Record = {}
    for own, cell in source.columns.items() if source else ():
        name = str(_cell(" ".join(own.split())))
        while name in taken or name in kept:
            name = f"source_{name}"
        kept[name] = cell if _NEGATIVE.fullmatch(cell) else _cell(cell)
    return kept


def _flat(row: Record) -> Record:
    """A span takes two columns."""
    flat: Record = {}
    for name, value in row.items():
        flat |= {"start": value[0], "end": value[1]} if name == "span" else {name: value}
    return flat


def _maps_as_csv(result: MapSet) -> bytes:
    """Long form: a line for each map, query and key."""
    source = result.source[:3] if result.source else ("", "", "")
    shared = [_cell(value) for value in (model_name(result.model), *source, result.view)]
    queries = [_cell(label) for label in result.queries.labels]
    keys = [_cell(label) for label in result.keys.labels]
    has_pairs = any(shown.pairs for shown in result.maps)
    columns = (*MAP_COLUMNS, "pairs") if has_pairs else MAP_COLUMNS
    kept = _kept(result.source, taken=columns)
    pieces = [_csv([(*columns, *kept)])]
    for shown in result.maps:
        # Two dots, since a spreadsheet takes 4-7 for a date.
        scope = [ranges(numbers, "..").replace(",", " ") for numbers in (shown.layers, shown.heads)]
        pairs = [" ".join(f"{a}.{b}" for a, b in shown.every_head())] if has_pairs else []
        last = [*pairs, *kept.values()]
        masked = np.zeros(shown.weights.shape) if shown.masked is None else shown.masked
        hidden = masked.astype(int).tolist()
        pieces.append(
            _csv(
                (*shared, *scope, i, queries[i], j, keys[j], f"{weight:.6f}", hidden[i][j], *last)
                for i, row in enumerate(shown.weights.tolist())
                for j, weight in enumerate(row)
            )
        )
    return b"".join(pieces)


def failure(source: Source, problem: str) -> bytes:
    return json_line({"schema": SCHEMA, "source": source.as_record(), "error": problem})
