"""Maps as one interactive HTML page that needs no network."""

import base64
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from sdpa_cli.printable import printable, shorten
from sdpa_cli.records import Detail, Map, MapSet
from sdpa_cli.records.blocks import Document
from sdpa_cli.render.colours import ramp
from sdpa_cli.render.page.assets import assemble, embedded
from sdpa_cli.settings import Look
from sdpa_cli.text import captions

SCRIPTS = ("page-data.js", "page-draw.js", "page.js")
FINE_NUMBERS = 50_000
"""Up to this many weights are kept in 16 bits, and more in 8."""


def interactive_page(result: MapSet, document: Document, look: Look) -> bytes:
    detail = result.detail or Detail.ungrouped(result)
    tokens = detail.tokens
    maps = [*tokens.maps, *(detail.overall.maps if detail.overall else ())]
    bits = 16 if len(maps) * maps[0].weights.size <= FINE_NUMBERS else 8
    title = shorten(document.title, 160) if look.title is None else document.title
    warnings = [printable(notice.text) for notice in document.notices]

    payload = {
        "title": title,
        "subject": captions.origin(result),
        "notes": [*captions.notes(tokens, idle_shown=False), *warnings, _precision(bits)],
        "levels": _levels(result, detail),
        "maps": [_tile(result, shown) for shown in maps],
        "averages": result.view == "weights",
        "firstOwn": tokens.own_key(0),
        "sink": result.sink,
        "vmax": look.vmax,
        "ramps": {
            name: ramp(look.cmap if look.cmap and "idle" not in name else name).tolist()
            for name in ("light", "dark", "light idle", "dark idle")
        },
        "opening": {
            "level": result.level,
            "special": result.special,
            "word": result.focus if tokens.focus is None else None,
            "theme": look.theme or "auto",
        },
        "bits": bits,
        "weights": _pack(maps, bits),
    }
    before, after = assemble("page", SCRIPTS, title or "Attention")
    return before + embedded(payload) + after


def _levels(result: MapSet, detail: Detail) -> dict[str, Any]:
    """The labels of each level that the page can switch to."""
    if detail.keys is detail.tokens.keys:
        return {result.level: _level(result, detail)}
    return {
        "word": _level(replace(result, level="word"), detail),
        "token": _level(detail.tokens, Detail.ungrouped(detail.tokens)),
    }


def _level(result: MapSet, detail: Detail) -> dict[str, Any]:
    sides = {
        "rows": (detail.queries, detail.query_sizes),
        "columns": (detail.keys, detail.key_sizes),
    }
    return {
        side: {"labels": captions.labels(result, axis), "parts": axis.parts, "sizes": sizes}
        for side, (axis, sizes) in sides.items()
    }


def _tile(result: MapSet, shown: Map) -> dict[str, Any]:
    """A map's place among the thumbnails: null stands for several layers or heads."""
    layer = shown.layers[-1] if result.view == "rollout" or not shown.layers[1:] else None
    head = None if shown.heads[1:] else shown.heads[0]
    return {"layer": layer, "head": head, "name": captions.scope(result, shown)}


def _pack(maps: list[Map], bits: int) -> str:
    """Square roots, so that small weights keep their digits. The code 0 is kept for masked."""
    packer, pieces = zlib.compressobj(strategy=zlib.Z_RLE), []
    for shown in maps:
        codes = 1 + np.rint(np.sqrt(shown.weights.clip(0, 1)) * (2**bits - 2))
        if shown.masked is not None:
            codes[shown.masked] = 0
        pieces.append(packer.compress(codes.astype(f"<u{bits // 8}").tobytes()))
    return base64.b64encode(b"".join([*pieces, packer.flush()])).decode()


def _precision(bits: int) -> str:
    if bits == 16:
        return "Each token's weight is stored to within 0.00002."
    return (
        "Each token's weight w is stored in 8 bits, to within 0.004 × √w: that is 0.004 at 1, "
        "and 0.0004 at 0.01. --json has six decimals."
    )
