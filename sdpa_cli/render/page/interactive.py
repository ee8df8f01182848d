"""Maps as one interactive HTML page that needs no network."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.formatting import printable, shorten
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import passages
from sdpa_cli.render.colours import ramp
from sdpa_cli.render.page.assets import assemble, embedded
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Detail, Map, MapSet, Mask
from sdpa_cli.types.blocks import Document

SCRIPTS = (
    "page-data.js",
    "page-state.js",
    "page-paint.js",
    "page-roving.js",
    "page-tiles.js",
    "page-ranking.js",
    "page-words.js",
    "page-heatmap.js",
    "page-arcs.js",
    "page.js",
)
FINE_NUMBERS = 50_000
"""Up to this many weights are kept in 16 bits, and more in 8."""


def interactive_page(result: MapSet, document: Document, render_options: RenderOptions) -> bytes:
    detail = result.detail or Detail.ungrouped(result)
    tokens = detail.tokens
    maps = [*tokens.maps, *(detail.overall.maps if detail.overall else ())]
    units = np.stack([_units(shown, tokens.keys.special) for shown in maps])
    largest = max(1, *(float(shown.weights.max()) for shown in maps))
    bits = 16 if len(maps) * maps[0].weights.size <= FINE_NUMBERS else 8
    title = _title(result, document) if render_options.title is None else document.title
    warnings = [printable(notice.text) for notice in document.notices if not _is_on_sink(notice)]

    payload = {
        "title": title,
        "subject": captions.origin(result),
        "notes": [*captions.notes(tokens, idle_shown=False), *warnings, _precision(bits, largest)],
        "levels": _levels(result, detail),
        "maps": [_tile(result, shown) for shown in maps],
        "averages": result.view == "weights" and not tokens.lacks_kept,
        "rescales": tokens.special == "drop",
        "largest": largest,
        "reply": captions.reply(result),
        "headings": _headings(result),
        "cross": result.attention == "cross",
        "square": not tokens.places and tokens.focus is None and result.attention != "cross",
        "causal": result.causal,
        "view": result.view,
        "caveat": captions.BEST_OF_MANY,
        "together": _together(tokens),
        "own": _own(tokens),
        "sink": result.sink and int((~result.keys.special).sum()) > 1,
        "vmax": render_options.vmax,
        "ramps": {
            name: ramp(
                render_options.cmap if render_options.cmap and "idle" not in name else name
            ).tolist()
            for name in ("light", "dark", "light idle", "dark idle")
        },
        "opening": {
            "level": result.level,
            "special": result.special,
            "word": _opening_row(result, tokens),
            "theme": render_options.theme or "auto",
        },
        "bits": bits,
        "units": _deflated([units.astype("<f8").tobytes()]),
        "weights": _deflated(
            _codes(shown, own[:, tokens.keys.special.astype(int)], bits)
            for shown, own in zip(maps, units, strict=True)
        ),
    }
    before, after = assemble("page", SCRIPTS, title or "Attention")
    return before + embedded(payload) + after


def _is_on_sink(notice: Notice) -> bool:
    """The page's note on grey columns says that. A saved warning has only its words to go by."""
    return notice.code == "sink" or notice.text == captions.NO_START_TOKEN


def _title(result: MapSet, document: Document) -> str:
    if "pair" not in result.strings:
        return shorten(document.title, 160)
    texts = (" ".join(result.strings[part].split()) for part in ("text", "pair"))
    return " / ".join(printable(shorten(text, 80)) for text in texts)


def _headings(result: MapSet) -> dict[str, str]:
    """What to call each text, where there are several."""
    plain = {"text": "first text" if "pair" in result.strings else "text", "pair": "second text"}
    return {part: captions.speaker(result, part) or plain.get(part, "") for part in result.strings}


def _opening_row(result: MapSet, tokens: MapSet) -> int | None:
    return 0 if len(tokens.queries) == 1 else result.focus


def _together(tokens: MapSet) -> dict[str, Any] | None:
    """The rows of one part shade the text together, until one of them is pointed at."""
    if not tokens.rows or tokens.focus is not None:
        return None
    sizes = tokens.query_tokens or [1] * len(tokens.queries)
    return {"name": f"The {tokens.rows}", "shares": [size / sum(sizes) for size in sizes]}


def _own(tokens: MapSet) -> list[int]:
    """The asker's own passages, which stay off the colour scale."""
    own: list[int] = np.flatnonzero(passages.aside(tokens) & ~tokens.idle).tolist()
    return own


def _levels(result: MapSet, detail: Detail) -> dict[str, Any]:
    """The labels of each level that the page can switch to."""
    if detail.keys is detail.tokens.keys:
        return {result.level: _level(detail.tokens, detail)}
    return {
        "word": _level(replace(result, level="word"), detail),
        "token": _level(detail.tokens, Detail.ungrouped(detail.tokens)),
    }


def _level(result: MapSet, detail: Detail) -> dict[str, Any]:
    sides = {
        "rows": (detail.queries, detail.query_sizes),
        "columns": (detail.keys, detail.key_sizes),
    }
    level: dict[str, dict[str, Any]] = {
        side: {
            "labels": captions.labels(result, axis),
            "names": captions.labels(result, axis, numbered=True),
            "parts": axis.parts,
            "sizes": sizes,
        }
        for side, (axis, sizes) in sides.items()
    }
    if result.has_long_units:
        level["columns"]["passages"] = _passages(result)
    return level


def _passages(result: MapSet) -> list[dict[str, Any] | None]:
    """Each long unit in full, with its length and the line breaks before it."""
    units = zip(result.keys.labels, captions.lengths(result.keys), strict=True)
    return [
        {
            "text": f"@{key} {printable(' '.join(label.split()))}",
            "words": words,
            "breaks": min(passages.gap_before(result, key).count("\n"), 2),
        }
        if words
        else None
        for key, (label, words) in enumerate(units)
    ]


def _tile(result: MapSet, shown: Map) -> dict[str, Any]:
    """A map's place among the thumbnails: null stands for several layers or heads."""
    layer = shown.layers[-1] if result.view == "rollout" or not shown.layers[1:] else None
    head = None if shown.heads[1:] else shown.heads[0]
    return {"layer": layer, "head": head, "name": captions.scope(result, shown)}


def _units(shown: Map, special: Mask) -> Array:
    """[rows, 2]: what each row gives to all words, and to all special tokens.

    A weight is stored as its share of one of these. So a row that gives nearly all to special
    tokens still has its digits when they are dropped.
    """
    weights = shown.unscaled().weights.astype(float)
    return np.stack([weights[:, ~special].sum(axis=1), weights[:, special].sum(axis=1)], axis=1)


def _codes(shown: Map, units: Array, bits: int) -> bytes:
    """Square roots, so that small shares keep their digits. The code 0 is kept for masked."""
    shares = shown.unscaled().weights / np.where(units > 0, units, 1)
    codes = 1 + np.rint(np.sqrt(shares.clip(0, 1)) * (2**bits - 2))
    if shown.masked is not None:
        codes[shown.masked] = 0
    return bytes(codes.astype(f"<u{bits // 8}").tobytes())


def _deflated(pieces: Iterable[bytes]) -> str:
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    packed = [packer.compress(piece) for piece in pieces]
    return base64.b64encode(b"".join([*packed, packer.flush()])).decode()


def _precision(bits: int, largest: float) -> str:
    if largest > 1.02:
        share = "0.002%" if bits == 16 else "0.4%"
        return f"Each number is stored to within {share} of its row's sum. --json has six decimals."
    if bits == 16:
        return "Each token's weight is stored to within 0.00002."
    return (
        "Each token's weight w is stored in 8 bits, to within 0.004 × √w: that is 0.004 at 1, "
        "and 0.0004 at 0.01. --json has six decimals."
    )
