"""Results as data: JSON, CSV and NPZ."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sdpa_cli.records import Array, Map, Report, Result, Source, Working
from sdpa_cli.render.captions import model_name, ranges
from sdpa_cli.settings import Look

SCHEMA = 1
CSV_COLUMNS = (
    *("model", "file", "line", "place", "view", "layers", "heads"),
    *("query_index", "query", "key_index", "key", "weight", "masked"),
)


def json_line(record: dict[str, Any]) -> bytes:
    line = json.dumps(record, ensure_ascii=False, allow_nan=False)
    for separator in "\x85\u2028\u2029":  # some readers break lines at these
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line.encode(errors="backslashreplace") + b"\n"


def rounded(numbers: Array) -> Any:
    """To six decimals. A float64 beyond 1e15 has none, and scaling it up could overflow."""
    exact = numbers.astype(float)
    return np.where(np.abs(exact) < 1e15, exact.clip(-1e15, 1e15).round(6), exact).tolist()


def describe(result: Result) -> dict[str, Any]:
    """All of a result but its maps."""
    record: dict[str, Any] = {"schema": SCHEMA}
    if result.source:
        record["source"] = result.source.as_record()
    return record | {
        "model": result.model,
        "revision": result.revision,
        **{str(part): string for part, string in result.strings.items()},
        "view": result.view,
        "level": result.level,
        "special": result.special,
        "attention": result.attention,
        "causal": result.causal,
        "sink": result.sink,
        "focus": result.focus,
        "queries": result.queries.labels,
        "keys": result.keys.labels,
        "query_spans": result.queries.spans,
        "key_spans": result.keys.spans,
        "query_parts": result.queries.parts,
        "key_parts": result.keys.parts,
    }


def as_json(result: Result, look: Look) -> bytes:
    maps = [_map_record(result, shown, look.top) for shown in result.maps]
    return json_line(describe(result) | {"maps": maps, "warnings": result.warnings})


def _map_record(result: Result, shown: Map, top: int) -> dict[str, Any]:
    record = {"layers": shown.layers, "heads": shown.heads, "weights": rounded(shown.weights)}
    if shown.masked is not None:
        record["masked"] = shown.masked.astype(int).tolist()
    record["links"] = [
        {
            "query": result.queries.labels[query],
            "key": result.keys.labels[key],
            "query_index": query,
            "key_index": key,
            "weight": round(weight, 6),
        }
        for query, key, weight in result.links(shown, top)
    ]
    return record


def working_as_json(working: Working) -> bytes:
    record: dict[str, Any] = {"schema": SCHEMA, "queries": working.queries, "keys": working.keys}
    if head := working.head:
        record = describe(head.result) | {
            "layer": head.site.index,
            "head": head.index,
            "key_head": head.key_head,
            "ids": head.ids,
            "embeddings": rounded(head.embeddings),
            "x": rounded(head.x),
        }
    record["focus"] = working.row if working.focused else None
    record |= {name: rounded(getattr(working, name)) for name in ("q", "k", "v", "dot")}
    record["scale"] = working.scale
    if working.bias is not None:
        record["bias"] = rounded(working.bias)
    if working.softcap is not None:
        record["softcap"] = working.softcap
    if working.mask is not None:
        record["mask"] = working.mask.tolist()
    record["scores"] = [
        [None if s == -np.inf else s for s in row] for row in rounded(working.scores)
    ]
    record |= {"weights": rounded(working.weights), "output": rounded(working.output)}
    return json_line(record | {"warnings": working.warnings})


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_table(rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode(errors="backslashreplace")


def as_csv(result: Result, look: Look) -> bytes:
    """Long form: a line for each map, query and key."""
    file, *place = result.source or ("", "", "")
    shared = as_text(model_name(result.model)), as_text(file), *place, result.view
    queries, keys = ([as_text(w) for w in axis.labels] for axis in (result.queries, result.keys))
    pieces = [csv_table([CSV_COLUMNS])]
    for shown in result.maps:
        # Two dots, since a spreadsheet takes 4-7 for a date.
        scope = [ranges(numbers, "..").replace(",", " ") for numbers in (shown.layers, shown.heads)]
        masked = np.zeros(shown.weights.shape) if shown.masked is None else shown.masked
        hidden = masked.astype(int).tolist()
        pieces.append(
            csv_table(
                (*shared, *scope, i, queries[i], j, keys[j], f"{weight:.6f}", hidden[i][j])
                for i, row in enumerate(shown.weights.tolist())
                for j, weight in enumerate(row)
            )
        )
    return b"".join(pieces)


def report_as_json(report: Report) -> bytes:
    rows = [
        {k: round(v, 6) if isinstance(v, float) else v for k, v in row.items()}
        for row in report.rows
    ]
    record = {"schema": SCHEMA, "model": report.model, **report.facts}
    return json_line(record | {"rows": rows, "warnings": report.warnings})


def report_as_csv(report: Report) -> bytes:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return as_text(value)
        return (
            f"{value:.6f}"
            if isinstance(value, float)
            else int(value)
            if isinstance(value, bool)
            else value
        )

    rows = ([*map(cell, row.values()), as_text(model_name(report.model))] for row in report.rows)
    return csv_table([[*report.rows[0], "model"], *rows])


def as_npz(result: Result, look: Look) -> bytes:
    """Full precision, and no pickle. `meta` is the JSON record, less the numbers."""
    maps = [{"layers": shown.layers, "heads": shown.heads} for shown in result.maps]
    meta = json_line(describe(result) | {"maps": maps, "warnings": result.warnings})
    arrays: dict[str, Any] = {
        "weights": np.stack([shown.weights for shown in result.maps]),
        "queries": np.array(result.queries.labels, str),
        "keys": np.array(result.keys.labels, str),
        "meta": np.array(meta.decode().strip()),
    }
    if any(shown.masked is not None for shown in result.maps):
        clear = np.zeros(result.maps[0].weights.shape, bool)
        arrays["masked"] = np.stack([clear if m.masked is None else m.masked for m in result.maps])
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def failure(source: Source, problem: str) -> bytes:
    return json_line({"schema": SCHEMA, "source": source.as_record(), "error": problem})


STREAMS = ("json", "csv", "table")
"""The formats in which several results can follow one another."""


def in_stream(name: str, content: bytes, first: bool) -> bytes:
    """After the first result, CSV has no header and a table has a blank line before it."""
    if first or name == "json":
        return content
    return content.partition(b"\n")[2] if name == "csv" else b"\n" + content
