"""How `diff` is shown."""

from dataclasses import replace

import numpy as np

from sdpa_cli.checkpoint.names import IN_MEMORY
from sdpa_cli.formatting import format_fixed, model_name, one_line, printable
from sdpa_cli.records import Json
from sdpa_cli.records.attention import SIDES, Difference, HeadChange
from sdpa_cli.text import captions
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b

LISTED = 5  # heads
MAX_ROW_KEYS = 60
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
    unseen = [b.Paragraph(text)] if (text := _unseen_change(record)) else []
    changes = [float(abs(one.weights).max()) for one in maps.maps]
    largest = max(*changes, *(row.distance for row in record.rows), 0)
    if largest < ROUNDING and record.sides is None:
        but = f", but for rounding of at most {largest:.0e}" if largest else ""
        same = b.Paragraph(f"The attention of the two is the same here{but}.")
        return b.Document(
            title, [b.Section([same, *unseen])], _subject(record), lead, notices=record.notices
        )

    is_one_row = len(maps.queries) == len(maps.maps) == 1 and len(maps.keys) <= MAX_ROW_KEYS
    blocks: list[b.Block] = [maps.with_scale_floor(maps.negligible)]
    if is_one_row and (medium == "terminal" or record.sides is not None):
        blocks = [_row_table(record)]
    elif record.sides is not None:
        blocks = [_two_maps(record, record.sides)]
    else:
        lead.append(b.Paragraph(_conclusion(record)))
    notes = []
    is_brief = record.top == 1 and (
        record.sides is not None or (is_one_row and medium == "terminal")
    )
    if len(record.rows) > 1 and largest >= ROUNDING and not is_brief:
        blocks.append(_head_ranking(record, medium))
        notes.append(
            f"{captions.HEAD_NAMES} Distance is the share of a row's attention that goes "
            f"elsewhere, averaged over the rows."
        )
    if record.first.model != record.second.model and (notes or record.largest_change):
        notes.append("Heads correspond only if one model was derived from the other.")
    lead, suggestion = lead + unseen, None
    if record.largest_change:
        finding = _largest_change(record, record.largest_change)
        if (
            medium != "figure"
            and record.suggestion
            and IN_MEMORY not in record.suggestion.options.values()
        ):
            suggestion = finding, record.suggestion
        else:
            lead.append(b.Paragraph(finding))
    return b.Document(
        title, blocks, _subject(record), lead, notes, record.notices, suggestion=suggestion
    )


def _largest_change(record: Difference, change: HeadChange) -> str:
    maps = record.result
    queries, keys = (captions.labels(maps, axis, True) for axis in (maps.queries, maps.keys))
    return (
        f"Head {captions.head_name(change.layer, change.head)} responds most: there, "
        f"{queries[change.query_index]} → {keys[change.key_index]} goes from {change.first:.2f} "
        f"to {change.second:.2f}."
    )


def _unseen_change(record: Difference) -> str:
    """In a decoder, say that the words before the first changed one can't see it."""
    maps = record.result
    if not (maps.causal and maps.other and _compares_texts(record)):
        return ""
    columns = zip(maps.keys.labels, maps.other.key_sides, strict=True)
    changed = [n for n, (label, side) in enumerate(columns) if side != "both" or "→" in label[1:-1]]
    if not changed or max(maps.places_of(0)) >= changed[0]:
        return ""
    word = captions.labels(maps, maps.keys, True)[changed[0]]
    if maps.focus is None:
        return f"A decoder can't see later words, so the rows above \"{word}\" can't change."
    return f"A decoder can't see later words, so {captions.query_name(maps)} can't see \"{word}\"."


def _row_table(record: Difference) -> b.Table:
    """The only row: its change, and with --side-by-side its weights on each side."""
    maps, (change,) = record.result, record.result.maps
    seen, names = np.flatnonzero(~change.mask[0]), captions.labels(maps, maps.keys, True)
    heading = f"{captions.query_name(maps)} attends to"
    columns: list[b.Column] = [b.TextColumn(heading, [names[key] for key in seen], tone="strong")]
    is_word, changes = ~maps.sink_mask, change.weights[0, seen].tolist()
    texts = [format_fixed(number, 3, plus=abs(number) >= 5e-4) for number in changes]
    if record.sides is None:
        extent = b.Extent(max(maps.largest, 5 * maps.negligible), "signed")
        columns.append(b.BarColumn("second − first", texts, changes, extent))
    else:
        extent = b.Extent(float(record.sides[:, 0, is_word].max(initial=5 * maps.negligible)))
        for name, weights in zip(SIDES, record.sides[:, 0, seen].tolist(), strict=True):
            columns.append(b.BarColumn(name, [f"{n:.3f}" for n in weights], weights, extent))
        columns.append(b.TextColumn("change", texts))
    return b.Table(columns, faint=np.flatnonzero(~is_word[seen]).tolist())


def _two_maps(record: Difference, sides: Array) -> b.Panels:
    """Each side's map with its own words, on one colour scale."""
    joint, panels = record.result, []
    top = float(sides[..., ~joint.sink_mask].max(initial=5 * joint.negligible))
    for number, (name, weights) in enumerate(zip(SIDES, sides, strict=True)):
        queries, keys = (
            replace(axis, labels=[_word_of(label, number) for label in axis.labels])
            for axis in (joint.queries, joint.keys)
        )
        own = replace(joint.maps[0], weights=weights, signed=False)
        maps = replace(joint, maps=[own], queries=queries, keys=keys, top=top)
        panels.append(b.Section([maps], name.capitalize()))
    return b.Panels(panels)


def _word_of(label: str, side: int) -> str:
    """One side's word, of a label such as she→he."""
    words = label.split("→")
    return words[side] if len(words) == 2 and all(words) else label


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
    first, second = ((side.layers, side.heads) for side in record.summaries)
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
    rows, (layers, heads, _) = record.rows[: max(LISTED, record.top)], record.summaries[0]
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
