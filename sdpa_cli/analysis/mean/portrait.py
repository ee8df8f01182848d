"""How a mean looks: its heads as a grid or its maps, and the largest as bars with their errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sdpa_cli.analysis.mean.moments import FEW_TEXTS, Estimate, Estimates
from sdpa_cli.formatting import as_label, model_name, plural
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapSet
from sdpa_cli.types import blocks as b

if TYPE_CHECKING:
    from sdpa_cli.analysis.mean.average import Average, MeanHeads, MeanMaps

LISTED = 10
BARRED = 3  # groups, beyond which their numbers get no bars


def portrait(average: "Average", medium: b.Medium) -> b.Document:
    blocks: list[b.Block] = []
    notes = []
    if average.by_cell:
        blocks += _maps(average, average.by_cell)
        if not average.by_head:
            blocks.append(_links(average, average.by_cell, medium))
    if average.by_head:
        blocks += _heads(average, average.by_head, medium)
        notes = [f"{_meaning(average)} {captions.HEAD_NAMES}"]
        if medium != "terminal" and _makes_a_grid(average.by_head):
            notes[0] += " The listed heads are outlined."
    if average.texts > 1:
        errors = "± is" if medium == "terminal" else "± and the whiskers are"
        notes.append(f"{errors} one standard error of the mean over texts.")
        if average.difference:
            notes[-1] += " That of the difference takes the groups for independent samples."
    notes += _luck(average)
    return b.Document(_title(average), blocks, _subject(average), (), notes, average.notices)


def _name(group: str) -> str:
    return as_label(group) if group.strip() else "(empty)"


def _minus(estimates: Estimates) -> str:
    return " − ".join(map(_name, reversed(estimates.groups)))


def _title(average: "Average") -> str:
    if len(average.groups) > 1:
        what = "heads" if average.by_head else "links"
        return f"Which {what} differ most by {as_label(average.group or '')}?"
    titles = {
        "why": "Which heads matter",
        "find": "Which heads make the link",
        "diff": "What changes",
    }
    over = plural(average.texts, "text")
    if average.question in titles:
        return f"{titles[average.question]}, over {over}?"
    return f"The mean attention of {over}"


def _subject(average: "Average") -> str:
    models = dict.fromkeys(average.settings.get("models") or [average.model])
    parts = [" → ".join(model_name(str(model)) for model in models)]
    if average.by_cell and len(models) == 1:
        parts = [captions.subject(average.by_cell.result)]
    counts = [f"{_name(name)}: {plural(own.texts, 'text')}" for name, own in average.groups.items()]
    return " · ".join(parts + counts)


def _meaning(average: "Average") -> str:
    asked = average.settings
    if average.question == "diff":
        return "Distance: the share of a row's attention that moves between the two sides."
    if average.question == "find":
        target = "the --to word" if asked.get("to") else "its strongest other word, whichever it is"
        return f"{average.measure.capitalize()}: what the --from word gives to {target}."
    score = "the answer's log-odds"
    if asked.get("task") in ("score", "similarity"):
        score = "the score"
    elif asked.get("versus"):
        score += " against the other answer"
    how = "patched from the --against text" if asked.get("against") else "zeroed"
    return f"Effect: the fall in {score} when that head alone is {how}."


def _luck(average: "Average") -> list[str]:
    count = len(average.by_head.pairs) if average.by_head else 0
    if average.by_cell and not average.by_head:
        count = int((_sizes(average.by_cell) >= 0).sum())
    if count < 2:
        return []
    unit = "head" if average.by_head else "link"
    if count <= (average.top or LISTED) and count < 10:  # all are listed, so none was chosen here
        return [f"If these {unit}s were picked on these same texts, that flatters them."]
    note = (
        f"These are the largest of {plural(count, unit)}, chosen "
        "and measured on the same texts, which flatters them."
    )
    if average.texts > 1 and count >= 10 and (average.difference or average.question == "why"):
        # The median of the largest |z| among so many independent ones.
        reach = NormalDist().inv_cdf((1 + 0.5 ** (1 / count)) / 2)
        note += f" Among so many, luck alone can put a {unit} about {reach:.0f} errors from 0"
        fewest = min((own.texts for own in average.groups.values()), default=average.texts)
        note += "." if fewest >= FEW_TEXTS else ", and further with few texts."
    return [f"{note} Check them on other texts."]


def _extent(numbers: ArrayLike, signed: bool) -> b.Extent:
    return b.Extent(float(np.abs(numbers).max()) or 1, "signed" if signed else "amount")


def _makes_a_grid(heads: "MeanHeads") -> bool:
    return len(heads.pairs) >= max(len(heads.layers) * len(heads.heads), 2)


def _heads(average: "Average", heads: "MeanHeads", medium: b.Medium) -> list[b.Block]:
    estimates, places = heads.estimates, heads.ranked()[: average.top or LISTED]
    marked = [heads.pairs[place] for place in places]
    names = b.Words("head", [captions.head_name(*pair) for pair in marked], tone="strong")
    table = b.Table([names, *_columns(estimates, places, average.measure, medium)])
    if not _makes_a_grid(heads):
        return [table]

    measure, ends = f"mean {average.measure}", ("", "")
    numbers, signed = estimates.overall.mean, average.question == "why"
    if difference := estimates.difference:
        first, second = map(_name, estimates.groups)
        numbers, signed = difference.mean, True
        measure, ends = "difference", (f"higher in {first}", f"higher in {second}")
    elif len(estimates.groups) > 2:
        numbers, signed, measure = estimates.sizes, False, "highest group less lowest"
    elif signed:
        ends = "against", "for the answer"
    extent = _extent(numbers, signed=signed)
    grid = b.HeadGrid(
        heads.grid(numbers), heads.layers, heads.heads, extent, measure, marked=marked, ends=ends
    )
    if medium == "terminal":
        return [grid._replace(title=measure.capitalize()), table]
    return [grid, table] if len(estimates.groups) > 1 else [b.Panels([grid, table])]


def _columns(
    estimates: Estimates, places: Sequence[Any], measure: str, medium: b.Medium
) -> list[b.Column]:
    """The groups share one scale, and their difference has its own."""
    series = estimates.groups
    if len(series) < 2:
        digits = _decimals(estimates.overall, places)
        return [_bars(f"mean {measure}", estimates.overall, places, digits)]
    difference = estimates.difference
    digits = max(_decimals(own, places) for own in (*series.values(), difference) if own)
    bars = [_bars(_name(name), own, places, digits) for name, own in series.items()]
    kinds = {column.extent.kind for column in bars}
    shared = _extent([column.extent.top for column in bars], signed="signed" in kinds)
    columns: list[b.Column] = [
        b.Words(column.name, column.texts)
        if medium == "terminal" or len(bars) > BARRED
        else column._replace(extent=shared, quiet=bool(difference))
        for column in bars
    ]
    if difference:
        columns.append(_bars(_minus(estimates), difference, places, digits, signed=True))
    return columns


def _at(estimate: Estimate, places: Sequence[Any]) -> tuple[Array, Array]:
    means, errors = (np.array([own[place] for place in places]) for own in estimate[:2])
    return means, errors


def _decimals(estimate: Estimate, places: Sequence[Any]) -> int:
    """Enough for two digits of the largest mean; and one more where an error would read as 0."""
    means, errors = _at(estimate, places)
    largest = np.abs(means).max() or 1
    digits = max(1 - math.floor(math.log10(largest)), 3 if largest < 1 else 2)
    return min(digits + bool((errors < 0.5 / 10**digits).any()), 6)


def _bars(
    name: str, estimate: Estimate, places: Sequence[Any], digits: int, signed: bool = False
) -> b.Bars:
    means, errors = _at(estimate, places)
    is_known = not np.isnan(errors).any()
    signed = signed or bool(estimate.mean.min() < 0)
    texts = [f"{mean:{'+' * signed}z.{digits}f}".replace("-", "−") for mean in means]
    if is_known:
        texts = [f"{text} ± {error:.{digits}f}" for text, error in zip(texts, errors, strict=True)]
    reach = np.abs(means) + np.nan_to_num(errors)
    crosses = signed and bool((means - np.nan_to_num(errors)).min() < 0)
    extent = _extent(reach, signed=crosses)
    return b.Bars(name, texts, means.tolist(), extent, errors=errors.tolist() if is_known else ())


def _maps(average: "Average", maps: "MeanMaps") -> list[b.Block]:
    result, estimates = maps
    if average.question == "diff":
        result = result.as_changes("Each cell is the mean change, second less first.")
    if len(estimates.groups) < 2:
        return [result]

    def drawn(frame: MapSet, estimate: Estimate) -> MapSet:
        pairs = zip(frame.maps, estimate.mean, strict=True)
        return replace(frame, maps=[replace(shown, weights=mean) for shown, mean in pairs])

    counted = ~result.idle
    top = max(float(np.abs(g.mean[..., counted]).max(initial=0)) for g in estimates.groups.values())
    panels: list[b.Block] = [
        b.Section([replace(drawn(result, own), top=top)], _name(name))
        for name, own in estimates.groups.items()
    ]
    if not (difference := estimates.difference):
        return [b.Panels(panels, 3)]
    first, second = map(_name, estimates.groups)
    changes = drawn(result, difference).as_changes(
        f"In the difference, each cell is the mean of {second} less that of {first}.",
        (f"higher in {first}", f"higher in {second}"),
    )
    return [b.Panels(panels), b.Section([changes], _minus(estimates))]


def _sizes(maps: "MeanMaps") -> Array:
    """What each cell is ranked by; −1 where it is idle or masked."""
    sizes = np.where(maps.result.idle, -1, maps.estimates.sizes)
    for own, shown in zip(sizes, maps.result.maps, strict=True):
        if shown.masked is not None:
            own[shown.masked] = -1
    return sizes


def _links(average: "Average", maps: "MeanMaps", medium: b.Medium) -> b.Block:
    """The cells that rank highest, with their errors."""
    (result, estimates), sizes = maps, _sizes(maps)
    best = np.argsort(-sizes, axis=None, kind="stable")[: average.top or LISTED]
    places = [np.unravel_index(n, sizes.shape) for n in best if sizes.flat[n] >= 0]
    if not places:
        return b.Prose("No word can attend to a word here.")
    queries, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    links = [f"{queries[query]} → {keys[key]}" for _, query, key in places]
    columns: list[b.Column] = [b.Words("link", links, "<", "strong")]
    if result.maps[1:]:
        scopes = [captions.brief(result, result.maps[place[0]]) for place in places]
        columns.append(b.Words("in", scopes, "<"))
    return b.Table([*columns, *_columns(estimates, places, average.measure, medium)])
