"""The interactive pages. This writes the data that web/page-data.js and web/lesson.js read."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sdpa_cli.describe import maps as map_blocks
from sdpa_cli.formatting import printable, shorten
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.colours import colour_map
from sdpa_cli.render.page.template import fill_template, script_json
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Axis, Detail, Map, MapSet, Mask
from sdpa_cli.types.blocks import Document, Lesson

SCRIPTS = (
    "page-data.js",
    "page-state.js",
    "page-colours.js",
    "page-keyboard.js",
    "page-thumbnails.js",
    "page-ranking.js",
    "page-words.js",
    "page-heatmap.js",
    "page-arcs.js",
    "page.js",
)
MAX_16_BIT_WEIGHTS = 50_000
"""A page with more weights than this stores them in 8 bits."""


def interactive_page(result: MapSet, document: Document, options: RenderOptions) -> bytes:
    """The page holds every head at token level, and pools words and averages heads itself."""
    detail = result.detail or Detail.ungrouped(result)
    tokens = detail.tokens
    maps = [*tokens.maps, *(detail.overall.maps if detail.overall else ())]
    totals = np.stack([_row_totals(map_, tokens.keys.special) for map_ in maps])
    largest = max(1, *(float(map_.weights.max()) for map_ in maps))
    bits = 16 if len(maps) * maps[0].weights.size <= MAX_16_BIT_WEIGHTS else 8
    title = _title(result, document) if options.title is None else document.title
    # The page has its own note on attention sinks. A saved warning has no code, only its text.
    warnings = [
        printable(notice.text)
        for notice in document.notices
        if notice.code != "sink" and notice.text != captions.NO_START_TOKEN
    ]
    is_cross = result.attention == "cross"
    data = {
        "title": title,
        "subject": captions.model_title(result),
        "notes": [*captions.notes(tokens, False), *warnings, _precision_note(bits, largest)],
        "levels": _levels(result, detail),
        "maps": [_thumbnail(result, map_) for map_ in maps],
        "canAverage": result.view == "weights" and not tokens.lacks_kept,
        "renormalize": tokens.special == "drop",
        "largest": largest,
        "reply": captions.reply_line(result),
        "headings": _part_headings(result),
        "rightToLeft": map_blocks.is_right_to_left(result.text),
        "cross": is_cross,
        "rowsAreColumns": not tokens.places and tokens.focus is None and not is_cross,
        "causal": result.causal,
        "view": result.view,
        "meanRow": _mean_row(tokens),
        "queryPassages": np.flatnonzero(
            map_blocks.grey_columns(tokens) & ~tokens.sink_mask
        ).tolist(),
        "sink": result.sink and int((~result.keys.special).sum()) > 1,
        "vmax": options.vmax,
        "minTop": result.top or 0,
        "colourMaps": _colour_maps(options, "light grey", "dark grey"),
        "initial": {
            "level": result.level,
            "special": result.special,
            "word": 0 if len(tokens.queries) == 1 else result.focus,
            "theme": options.theme or "auto",
        },
        "bits": bits,
        "totals": _compress([totals.astype("<f8").tobytes()]),
        "weights": _compress(
            _quantize(map_, total[:, tokens.keys.special.astype(int)], bits)
            for map_, total in zip(maps, totals, strict=True)
        ),
    }
    before, after = fill_template("page", SCRIPTS, title or "Attention")
    return before + script_json(data) + after


def _colour_maps(options: RenderOptions, *others: str) -> dict[str, list[int]]:
    """The colours of each theme, which --cmap replaces, and of the `others`, by name."""
    themes = {theme: colour_map(options.cmap or theme).tolist() for theme in ("light", "dark")}
    return themes | {name: colour_map(name).tolist() for name in others}


def _title(result: MapSet, document: Document) -> str:
    if "pair" not in result.strings:
        return shorten(document.title, 160)
    texts = (" ".join(result.strings[part].split()) for part in ("text", "pair"))
    return " / ".join(printable(shorten(text, 80)) for text in texts)


def _part_headings(result: MapSet) -> dict[str, str]:
    """A heading for each text of a pair, or each turn of a conversation."""
    plain = {"text": "first text" if "pair" in result.strings else "text", "pair": "second text"}
    return {
        part: captions.role_name(result, part) or plain.get(part, "") for part in result.strings
    }


def _mean_row(tokens: MapSet) -> dict[str, Any] | None:
    """With --rows, the text starts out shaded by the mean row. This is each row's share of it."""
    if not tokens.rows or tokens.focus is not None:
        return None
    sizes = tokens.query_tokens or [1] * len(tokens.queries)
    return {"name": f"The {tokens.rows}", "shares": [size / sum(sizes) for size in sizes]}


def _levels(result: MapSet, detail: Detail) -> dict[str, Any]:
    """The rows and columns at each level that the page can switch to."""
    if detail.keys is detail.tokens.keys:
        return {result.level: _level(detail.tokens, detail)}
    return {
        "word": _level(replace(result, level="word"), detail),
        "token": _level(detail.tokens, Detail.ungrouped(detail.tokens)),
    }


def _level(result: MapSet, detail: Detail) -> dict[str, Any]:
    def describe(axis: Axis, token_counts: list[int]) -> dict[str, Any]:
        return {
            "labels": captions.labels(result, axis),
            "names": captions.labels(result, axis, numbered=True),
            "parts": axis.parts,
            "sizes": token_counts,
        }

    columns = describe(detail.keys, detail.key_sizes)
    if result.has_long_units:
        columns["passages"] = _passages(result)
    return {"rows": describe(detail.queries, detail.query_sizes), "columns": columns}


def _passages(result: MapSet) -> list[dict[str, Any] | None]:
    """Each passage's full text, length in words and preceding line breaks; None for other keys."""
    keys = zip(result.keys.labels, captions.word_counts(result.keys), strict=True)
    return [
        {
            "text": f"@{key} {printable(' '.join(label.split()))}",
            "words": words,
            "breaks": min(map_blocks.gap_before(result, key).count("\n"), 2),
        }
        if words
        else None
        for key, (label, words) in enumerate(keys)
    ]


def _thumbnail(result: MapSet, map_: Map) -> dict[str, Any]:
    """A map's position in the grid of thumbnails. None stands for several layers or heads."""
    layer = map_.layers[-1] if result.view == "rollout" or len(map_.layers) == 1 else None
    head = map_.heads[0] if len(map_.heads) == 1 else None
    return {"layer": layer, "head": head, "name": captions.map_title(result, map_)}


def _row_totals(map_: Map, special: Mask) -> Array:
    """[rows, 2]: each row's total weight on words, and on special tokens.

    A weight is stored as a share of one of the two. So a row that attends almost only to special
    tokens keeps its precision when they are dropped.
    """
    weights = map_.unscaled().weights.astype(float)
    return np.stack([weights[:, ~special].sum(axis=1), weights[:, special].sum(axis=1)], axis=1)


def _quantize(map_: Map, totals: Array, bits: int) -> bytes:
    """Encode √(weight / total), which keeps small weights precise. The code 0 means masked."""
    shares = map_.unscaled().weights / np.where(totals > 0, totals, 1)
    codes = 1 + np.rint(np.sqrt(shares.clip(0, 1)) * (2**bits - 2))
    codes[map_.mask] = 0
    return bytes(codes.astype(f"<u{bits // 8}").tobytes())


def _compress(pieces: Iterable[bytes]) -> str:
    """The pieces as one zlib stream, in base64."""
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    compressed = [compressor.compress(piece) for piece in pieces]
    return base64.b64encode(b"".join([*compressed, compressor.flush()])).decode()


def _precision_note(bits: int, largest: float) -> str:
    if largest > 1.02:
        share = "0.002%" if bits == 16 else "0.4%"
        return f"Each number is stored to within {share} of its row's sum. --json has six decimals."
    if bits == 16:
        return "Each token's weight is stored to within 0.00002."
    return (
        "Each token's weight w is stored in 8 bits, to within 0.004 × √w: that is 0.004 at 1, "
        "and 0.0004 at 0.01. --json has six decimals."
    )


def lesson_page(lesson: Lesson, document: Document, options: RenderOptions, appendix: str) -> bytes:
    """The page of `explain` and `compute`. `appendix` is HTML."""
    data = lesson.data | {
        "texts": {
            "title": printable(options.title or ""),
            "subject": document.subject,
            **lesson.texts,
        },
        "notes": [*document.notes, *(printable(notice.text) for notice in document.notices)],
        "theme": options.theme,
        "colourMaps": _colour_maps(options, "light signed", "dark signed"),
    }
    before, after = fill_template("lesson", ("page-keyboard.js", "lesson.js"), document.title)
    before = before.replace(b"<footer", appendix.encode() + b"<footer", 1)
    return before + script_json(data) + after
