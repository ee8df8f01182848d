"""How `diff` is shown."""

import numpy as np

from sdpa_cli.formatting import model_name, one_line, printable
from sdpa_cli.records import Json
from sdpa_cli.records.attention import SIDES, Difference
from sdpa_cli.text import captions
from sdpa_cli.types import blocks as b

LISTED = 5  # heads
ROUNDING = 1e-5  # smaller changes may be floating-point error
SMALL_DISTANCE = 0.02  # the scale of distances reaches at least this far
EXCERPT = 120  # characters of each text in the heading


def manifest_fields(record: Difference) -> Json:
    return {"summary": _conclusion(record)}


def _compares_texts(record: Difference) -> bool:
    return record.first.text != record.second.text


def document(record: Difference, medium: b.Medium) -> b.Document:
    maps, title, lead = record.result, "", _side_lines(record)
    if medium != "terminal":
        title = "What changed" if _compares_texts(record) else one_line(maps.text, 400)
    changes = [float(abs(one.weights).max()) for one in maps.maps]
    if (largest := max(*changes, *(row.distance for row in record.rows), 0)) < ROUNDING:
        but = f", but for rounding of at most {largest:.0e}" if largest else ""
        same = b.Paragraph(f"The attention of the two is the same here{but}.")
        return b.Document(title, [same], _subject(record), lead, notices=record.notices)

    blocks: list[b.Block] = [maps.with_scale_floor(maps.negligible)]
    notes = []
    if len(record.rows) > 1:
        blocks.append(_head_ranking(record, medium))
        notes.append(
            f"{captions.HEAD_NAMES} Distance is the share of a row's attention that goes "
            f"elsewhere, averaged over the rows."
        )
        if record.first.model != record.second.model:
            notes[0] += " Heads correspond only if one model was derived from the other."
    lead.append(b.Paragraph(_conclusion(record)))
    return b.Document(title, blocks, _subject(record), lead, notes, record.notices)


def _conclusion(record: Difference) -> str:
    maps = record.result
    if maps.largest < maps.negligible:
        return f"No weight on a {maps.level} changes by as much as {maps.negligible:.2g} here."
    links = [(link, one) for one in maps.maps for link in maps.links(one, 1, maps.sink_mask)]
    if not links:
        return "Only the rows of special tokens change."
    link, where = max(links, key=lambda found: abs(found[0].weight))
    queries, keys = (captions.labels(maps, axis, True) for axis in (maps.queries, maps.keys))
    scope = f" in {captions.short_title(maps, where)}" if len(maps.maps) > 1 else ""
    return (
        f'The largest change: "{queries[link.query]}" attends {abs(link.weight):.3f} '
        f'{"more" if link.weight > 0 else "less"} to "{keys[link.key]}"{scope}.'
    )


def _side_lines(record: Difference) -> list[b.Paragraph]:
    """Say what each side is, and what it predicts or replies."""
    first, second = sides = record.first, record.second
    names = [model_name(side.model) for side in sides]
    if _compares_texts(record):
        names = [f'"{excerpt}"' for excerpt in _excerpts(first.text, second.text)]
    lines = []
    for label, name, side, prediction in zip(SIDES, names, sides, record.predictions, strict=True):
        line = f"{label.capitalize()}: {name}"
        if first.model == second.model and first.revision != second.revision:
            line += f" at {printable(side.revision or '')[:10]}"
        lines.append(b.Paragraph(line, "strong"))
        if prediction:
            lines.append(b.Paragraph(f"It answers {printable(prediction['summary'])}."))
        elif side.reply is not None:
            lines.append(b.Paragraph(f"Its reply: {one_line(side.reply, 200)}"))
    return lines


def _subject(record: Difference) -> str:
    first, second = ((side.layers, side.heads) for side in record.sides)
    if first != second:
        return (
            f"{record.result.view} of the first's {captions.layers_and_heads(*first)}, "
            f"and of the second's {captions.layers_and_heads(*second)}"
        )
    subject = captions.result_title(record.result)
    if _compares_texts(record):
        return subject
    return subject.removeprefix(model_name(record.model)).lstrip(" ·")


def _head_ranking(record: Difference, medium: b.Medium) -> b.Block:
    rows, (layers, heads, _) = record.rows[: max(LISTED, record.top)], record.sides[0]
    distances = [row.distance for row in rows]
    extent = b.Extent(max(distances[0], SMALL_DISTANCE), "amount")
    names = [captions.head_name(row.layer, row.head) for row in rows]
    bars = b.BarColumn("distance", [f"{n:.3f}" for n in distances], distances, extent)
    table = b.Table(
        [b.TextColumn("head", names, tone="strong"), bars], title="The heads that moved most"
    )
    if medium == "terminal" or np.isnan(record.distances).any():
        return table
    marked = [(row.layer, row.head) for row in rows]
    grid = b.HeadGrid(record.distances, layers, heads, extent, "distance", "Every head", marked)
    return b.Panels([grid, table])


def _excerpts(first: str, second: str) -> list[str]:
    """Shorten two texts so that both still show the place where they first differ."""
    texts = [" ".join(text.split()) for text in (first, second)]
    pairs = enumerate(zip(*texts, strict=False))
    shared = next((i for i, (one, other) in pairs if one != other), min(map(len, texts)))
    if shared < EXCERPT * 3 // 4 or max(map(len, texts)) <= EXCERPT:
        return [one_line(text, EXCERPT) for text in texts]
    start = texts[0].find(" ", shared - EXCERPT // 2, shared) + 1 or shared - EXCERPT // 2
    return [one_line(f"…{text[start:]}", EXCERPT) for text in texts]
