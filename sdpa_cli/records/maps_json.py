"""The JSON form of maps and their axes: writing it, and reading it back with checks.

The readers raise KeyError, TypeError or ValueError for a malformed record.
"""

from dataclasses import replace
from typing import get_args

import numpy as np

from sdpa_cli.options import Level, Rows, Special, View
from sdpa_cli.records.base import read_roles, read_strings, roles_json
from sdpa_cli.records.json_form import Json
from sdpa_cli.types import Axis, Kind, Map, MapAxes, MapSet
from sdpa_cli.types.maps import HeadLink, SecondSide

_CHOICES = {"view": View, "special": Special, "level": Level, "attention": Kind}


def axes_record(axes: MapAxes) -> Json:
    return {
        "model": axes.model,
        "revision": axes.revision,
        **axes.strings,
        **roles_json(axes.roles),
        "view": axes.view,
        "level": axes.level,
        "special": axes.special,
        "attention": axes.attention,
        "causal": axes.causal,
        "sink": axes.sink,
        "focus": axes.focus,
        "rows_of": axes.rows,
        "places": axes.places,
        "queries": axes.queries.labels,
        "keys": axes.keys.labels,
        "query_spans": axes.queries.spans,
        "key_spans": axes.keys.spans,
        "query_parts": axes.queries.parts,
        "key_parts": axes.keys.parts,
        "query_tokens": axes.query_tokens,
    }


def map_header(attention: Map) -> Json:
    """Return a map's record without its matrices."""
    record: Json = {"layers": attention.layers, "heads": attention.heads}
    if attention.pairs:
        record["pairs"] = [list(pair) for pair in attention.pairs]
    if attention.kept is not None:  # it can be tiny, so it gets seven significant digits
        record["kept"] = [float(f"{share:.7g}") for share in attention.kept.tolist()]
    return record


def head_link_record(axes: MapAxes, link: HeadLink) -> Json:
    return {
        "query": axes.queries.labels[link.query],
        "key": axes.keys.labels[link.key],
        "query_index": link.query,
        "key_index": link.key,
        "layer": link.layer,
        "head": link.head,
        "weight": round(link.weight, 6),
    }


def _read_head_link(entry: Json, shape: tuple[int, int]) -> HeadLink:
    layer, head, query, key = (int(entry[n]) for n in ("layer", "head", "query_index", "key_index"))
    if not (0 <= query < shape[0] and 0 <= key < shape[1] and 0 <= entry["weight"] <= 1.001):
        raise ValueError("one of its head_links lies outside its map")
    return HeadLink(layer, head, query, key, float(entry["weight"]))


def read_axes(record: Json) -> MapAxes:
    """Reverse `axes_record`."""
    queries, keys = _read_axis(record, "queries", "query"), _read_axis(record, "keys", "key")
    record = {"special": "keep" if queries.special.any() else "column"} | record
    for name, choices in _CHOICES.items():
        if record[name] not in get_args(choices):
            raise ValueError(f"its {name} is {record[name]!r}")
    focus = record.get("focus")
    if focus is not None and focus not in range(len(keys)) and record["attention"] != "cross":
        raise ValueError("it has a focus outside its text")
    strings, roles = read_strings(record), read_roles(record)
    for axis in (queries, keys):
        if any(
            span and part not in strings for span, part in zip(axis.spans, axis.parts, strict=True)
        ):
            raise ValueError("a span is in a part that it lacks")
    return MapAxes(
        model=str(record["model"]),
        revision=record.get("revision") and str(record["revision"]),
        strings=strings,
        roles=roles,
        view=record["view"],
        level=record["level"],
        special=record["special"],
        attention=record["attention"],
        causal=bool(record["causal"]),
        queries=queries,
        keys=keys,
        focus=None if focus is None else int(focus),
        rows=record.get("rows_of") if record.get("rows_of") in get_args(Rows) else None,
        places=_read_places(record, len(queries), len(keys)),
        query_tokens=_read_query_tokens(record, len(queries)),
        sink=bool(record.get("sink")),
    )


def read_maps(record: Json) -> MapSet:
    axes, entries = read_axes(record), record["maps"]
    if not entries:
        raise ValueError("it has no maps")
    shape = len(axes.queries), len(axes.keys)
    maps = axes.with_maps([_read_map(entry, shape) for entry in entries])
    if "head_links" in record:
        links = [_read_head_link(entry, shape) for entry in record["head_links"]]
        maps = replace(maps, head_links=links, stores_head_links=True)
    if "key_sides" in record:
        return replace(maps, other=_read_second_side(record, axes)).as_changes()
    return maps.as_values() if any(one.weights.min() < 0 for one in maps.maps) else maps


def _read_second_side(record: Json, first: MapAxes) -> SecondSide:
    key_sides = list(record["key_sides"])
    if len(key_sides) != len(first.keys) or not set(key_sides) <= {"both", "first", "second"}:
        raise ValueError("its key_sides don't match its keys")
    side = record["compared"]["second"] if "compared" in record else record  # a mean has only one
    strings = {part: str(side[part]) for part in first.strings if part in side or part == "text"}
    revision = side["revision"] and str(side["revision"])
    return SecondSide(str(side["model"]), revision, strings, key_sides)


def _read_axis(record: Json, name: str, prefix: str) -> Axis:
    labels = [str(label) for label in record[name]]
    spans = [span and (int(span[0]), int(span[1])) for span in record[f"{prefix}_spans"]]
    parts = record.get(f"{prefix}_parts") or ["text" if span else "special" for span in spans]
    if not 0 < len(labels) == len(spans) == len(parts):
        raise ValueError(f"its {name} and their spans differ in number")
    return Axis(labels, spans, [str(part) for part in parts])


def _read_places(record: Json, rows: int, columns: int) -> list[int] | None:
    if record.get("places") is None:
        return None
    places = [int(place) for place in record["places"]]
    is_inside = record["attention"] == "cross" or all(0 <= place < columns for place in places)
    if not (places and is_inside) or rows != (len(places) if record.get("focus") is None else 1):
        raise ValueError("its places don't match its rows")
    return places


def _read_query_tokens(record: Json, rows: int) -> list[int] | None:
    if record.get("query_tokens") is None:
        return [1] * rows if record["level"] == "token" else None
    counts = [int(count) for count in record["query_tokens"]]
    if len(counts) != rows or min(counts) < 1:
        raise ValueError("its query_tokens don't match its rows")
    return counts


def _read_map(entry: Json, shape: tuple[int, int]) -> Map:
    weights = np.asarray(entry["weights"])
    weights = weights if weights.dtype == np.float32 else weights.astype(float)
    masked = np.asarray(entry.get("masked", np.zeros(shape)), bool)
    layers, heads = ([int(n) for n in entry[name]] for name in ("layers", "heads"))
    if not weights.shape == masked.shape == shape or not (layers and heads):
        raise ValueError(f"a map of shape {weights.shape} has labels for {shape}")
    if not np.isfinite(weights).all():
        raise ValueError("a weight isn't a number")
    kept = np.array(entry["kept"], weights.dtype).reshape(shape[0]) if "kept" in entry else None
    pairs = [(int(layer), int(head)) for layer, head in entry.get("pairs", ())] or None
    return Map(layers, heads, weights, masked if masked.any() else None, kept=kept, pairs=pairs)
