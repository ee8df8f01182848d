"""Long units as the text itself, shaded; and as a table, with the length and the share of each."""

import numpy as np

from sdpa_cli.formatting import printable, shorten
from sdpa_cli.render.shading import shadings
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Map, MapSet, Mask
from sdpa_cli.types import blocks as b


def are_asked_about(result: MapSet) -> bool:
    """Whether the rows are one asker, such as a reply, and the columns are passages."""
    is_one = len(result.queries) == 1 or result.rows == "reply"
    return result.has_long_units and is_one and not result.signed


def aside(result: MapSet) -> Mask:
    """The columns that stay off the colour scale: the idle ones, and the asker's own."""
    off = result.idle
    if are_asked_about(result):
        off[[key for row in range(len(result.queries)) for key in result.own_keys(row)]] = True
    return off


def extent(result: MapSet) -> b.Extent:
    counted = ~aside(result)
    rows = (shadings(result, shown)[0].weights for shown in result.maps)
    return b.Extent(max(float(row[counted].max(initial=0)) for row in rows))


def running_text(
    result: MapSet, shown: Map, longest: int | None = None, *, bare: bool = False
) -> b.ShadedText:
    """Each unit, cut to `longest` characters, with its share and length unless it is `bare`."""
    (_, weights, masked), keys, off = shadings(result, shown)[0], result.keys, aside(result)
    lengths = captions.lengths(keys)
    stretches: list[b.Stretch] = []
    for key in np.flatnonzero(~keys.special).tolist():
        text = " ".join(keys.labels[key].split())
        text = f"@{key} {printable(shorten(text, longest or len(text)))}"
        if not (masked[key] or bare):
            text += f" ({weights[key]:.3f}, {captions.in_words(lengths[key])})"
        value = None if off[key] or masked[key] else float(weights[key])
        gap = gap_before(result, key) if stretches else ""
        stretches.append(b.Stretch(text, value, gap, speaker(result, key)))
    return b.ShadedText(stretches, extent(result), ("", "attention"))


def speaker(result: MapSet, key: int) -> str:
    """Who speaks, if this unit opens a turn of a conversation."""
    parts = result.keys.parts
    opens = result.roles and (not key or parts[key - 1] != parts[key])
    return captions.speaker(result, parts[key]) if opens else ""


def gap_before(result: MapSet, key: int) -> str:
    """The white space that the text has there. A new part starts a paragraph."""
    keys = result.keys
    before, this = keys.spans[key - 1], keys.spans[key]
    if not (key and before and this) or keys.parts[key - 1] != keys.parts[key]:
        return "\n\n"
    return result.strings.get(keys.parts[key], "")[before[1] : this[0]]


def strongest(weights: Array, among: Mask, most: int) -> list[int]:
    """The columns with the largest weights, the strongest first."""
    keys = np.flatnonzero(among)
    found: list[int] = keys[np.argsort(-weights[keys], kind="stable")][:most].tolist()
    return found


def table(result: MapSet, shown: Map, most: int, length: int) -> b.Table:
    """In the order of the text. `length` is the room for the start of each unit."""
    (_, weights, masked), off = shadings(result, shown)[0], aside(result)
    keys = sorted(strongest(weights, ~masked, most))
    names, shares = captions.openings(result, result.keys, length), weights[keys].tolist()
    columns: list[b.Column] = [
        b.Words(result.level, [names[key] for key in keys], "<", "strong"),
        b.Words("words", captions.lengths(result.keys.take(keys)), tone="faint"),
        b.Bars("attention", [f"{share:.3f}" for share in shares], shares, extent(result)),
    ]
    if result.roles:
        speakers = [captions.speaker(result, result.keys.parts[key]) for key in keys]
        columns.insert(1, b.Words("from", speakers, "<", "faint"))
    title = f"The {most} strongest of {len(weights):,}" if (~masked).sum() > most else ""
    return b.Table(columns, [row for row, key in enumerate(keys) if off[key]], title)
