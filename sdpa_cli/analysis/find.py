"""Which heads link these two words?"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.ranking import HeadLink, Ranking
from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import SINK, frame_of
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_maps import by_layer
from sdpa_cli.engine.narrowing import narrowed
from sdpa_cli.engine.plan import Plan, make_plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.views import LiveLayer
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import InputOptions, Selection, changed
from sdpa_cli.text.encode import MAX_WHOLE
from sdpa_cli.text.picking import index_of, joined, pick_run
from sdpa_cli.text.words import distinct
from sdpa_cli.types import Array, MapAxes, Mask, TokenizedInput
from sdpa_cli.types import blocks as b

ADDED_START = Notice(
    "added-start",
    "A start token was added (--bos). Without one, a decoder's idle heads all rest on the first "
    "word, and would look like links to it.",
)
HABIT = 0.5
"""A head is positional if the other words give their neighbour this share of the link, or more."""
NEARBY = 32  # in a text too long for whole maps, so many words on either side show that habit


class Sought(NamedTuple):
    """The two words, as the user named them, and how many heads to list."""

    source: str
    target: str | None
    top: int


def plan_to_find(model: LoadedModel, input_options: InputOptions, selection: Selection) -> Plan:
    if selection.view == "rollout":
        raise InputError(
            "Rollout follows the mean of the heads, so it can't rank single ones. "
            "Use --view contribution here, or `sdpa show --view rollout`."
        )
    return make_plan(model, input_options, replace(selection, each="head"))


def find(
    model: LoadedModel,
    plan: Plan,
    text: str,
    sought: Sought,
    naming: Mapping[str, object],
) -> Ranking:
    """`naming` holds the options by which the user named the model."""
    passage = prepare(model, text, plan.input_options)
    every_row = replace(plan, selection=replace(plan.selection, rows=None))
    frame, pooling = frame_of(model, every_row, passage)
    target = None
    if sought.target is not None:
        target = pick_run(frame.keys, frame.level, sought.target, "--to")
    key = None if target is None else target[0]
    aims_at_sink = frame.sink and key in (None, 0)
    if aims_at_sink and model.start_token is not None:
        if plan.selection.special == "keep":  # the new token moves every index along
            sought = Sought(
                _next(sought.source), sought.target and _next(sought.target), sought.top
            )
        input_options, notices = replace(plan.input_options, bos=True), [*plan.notices, ADDED_START]
        plan = replace(plan, input_options=input_options, notices=notices)
        return find(model, plan, text, sought, naming)

    asker = narrowed(frame, plan.selection.rows, sought.source, "--from")
    query, own = asker.places_of(0)[0], asker.own_key(0)
    if asker.is_phrase:
        pooling.narrow(asker)
    grid = replace(every_row, chosen=dict.fromkeys(plan.layers, plan.heads))
    row = 0 if asker.is_phrase else query
    weights, habits = _measure(model, grid, passage, pooling, row)
    names = list(frame.keys.labels)
    if target and len(target) > 1:  # a phrase gets the sum of its words, and is nobody's neighbour
        weights[..., key], habits = weights[..., target].sum(axis=-1), np.zeros_like(habits)
        (names[target[0]],) = joined(frame.keys.take(target), frame.strings).labels
    seen = weights.max(axis=(0, 1)) > 0
    weights[~plan.is_chosen] = np.nan
    words = np.flatnonzero(seen & ~frame.keys.special).tolist()
    others = [word for word in words if word not in asker.own_keys(0)]
    keys = others if key is None else [key]
    if not keys or not seen[keys[0]]:
        is_ahead = frame.causal and own is not None and key is not None and key > own
        raise InputError(_unreachable(sought, is_ahead))

    ranked = (
        HeadLink(
            plan.layers[layer],
            plan.heads[head],
            float(weights[layer, head, word]),
            names[word],
            word,
            _is_positional(weights[layer, head, word], habits[layer, head], own, word),
        )
        for layer, head, word in _ranked(weights, keys, one_per_key=key is None)
    )
    rows = list(islice(ranked, sought.top))
    best = rows[0]
    if key is None:
        best = next((row for row in chain(rows, ranked) if not row.neighbour), best)
    return Ranking(
        frame=asker,
        target=target,
        rows=rows,
        best=best,
        scores=weights[..., keys].max(axis=-1),
        layers=plan.layers,
        heads=plan.heads,
        command=b.Command("show", text, {**naming, **_options(plan, frame, asker, best)}),
        notices=[notice for notice in frame.notices if notice.code != SINK.code or aims_at_sink],
    )


def _measure(
    model: LoadedModel,
    plan: Plan,
    passage: TokenizedInput,
    pooling: Pooling,
    query: int,
) -> tuple[Array, Array]:
    """One word's row in every head, and each head's habit of looking next door."""
    rows, habits, first = [], [], 0
    if len(passage.tokens) > MAX_WHOLE:
        first = pooling.keep_around(query, NEARBY)
        layers = by_layer(model, passage.tokens, [plan], [pooling])
        found: Iterator[Array] = (np.stack([one.weights for one in own]) for (own,) in layers)
    else:
        found = _whole_maps(model, plan, passage, pooling)
    words = ~pooling.queries.special & (plan.kind != "cross")
    for maps in found:
        rows.append(maps[:, query - first].copy())
        habits.append(_habits(maps[..., first:], query - first, words))
    return np.stack(rows), np.stack(habits)


def _whole_maps(
    model: LoadedModel, plan: Plan, passage: TokenizedInput, pooling: Pooling
) -> Iterator[Array]:
    """[heads, rows, columns] for each layer."""
    is_slow = len(passage.tokens) > 200
    with model.progress("Attending", plan.layers[-1] + 1, "layers", is_slow) as show:
        for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
            if by_head := list(plan.reducer().add(LiveLayer(layer, plan.selection.view))):
                yield np.stack([pooling.weights(shown.weights[0]) for shown in by_head])
            show(layer.spec.index + 1)


def _habits(maps: Array, query: int, words: Mask) -> Array:
    """[heads, 2]: what the other words give to the word before them, and to the word after."""
    others = np.flatnonzero(words)
    others = others[others != query]
    sides = []
    for step in (-1, 1):
        rows = others[np.isin(others + step, np.flatnonzero(words))]
        sides.append(maps[:, rows, rows + step].sum(axis=1) / max(len(rows), 1))
    return np.stack(sides, axis=1)


def _is_positional(weight: float, habit: Array, own: int | None, key: int) -> bool:
    if own is None or abs(key - own) != 1:
        return False
    before, after = habit
    return bool((after if key > own else before) >= HABIT * max(weight, 0.5))


def _ranked(weights: Array, keys: list[int], one_per_key: bool) -> list[tuple[int, int, int]]:
    """Places in `weights` [layers, heads, keys], the strongest first."""
    layers, heads = weights.shape[:2]
    cells = list(product(range(layers), range(heads), keys))
    if one_per_key:
        best = [int(np.nanargmax(weights[..., key])) for key in keys]
        cells = [(n // heads, n % heads, key) for n, key in zip(best, keys, strict=True)]
    cells = [cell for cell in cells if not np.isnan(weights[cell])]
    return sorted(cells, key=lambda cell: -weights[cell])


def _unreachable(sought: Sought, is_ahead: bool) -> str:
    if sought.target is None:
        return f"{quote(sought.source)} can see no other word here. Choose another with --from."
    why = "It lies outside the window of these layers: add others with -l, or choose a nearer word."
    if is_ahead:
        why = "A decoder looks only backwards: swap --from and --to."
    return f"{quote(sought.source)} can't attend to {quote(sought.target)}. {why}"


def _next(name: str) -> str:
    """@4 → @5. A word's name stays as it is."""
    found = re.match(r"@(\d{1,9})(?:([-–]@?)(\d{1,9}))?", name)
    if not found:
        return name
    last = f"-{int(found[3]) + 1}" if found[3] else ""
    return f"@{int(found[1]) + 1}{last}{name[found.end() :]}"


def _options(plan: Plan, frame: MapAxes, asker: MapAxes, best: HeadLink) -> dict[str, object]:
    """What `show` needs to be told, to print the best link."""
    options = changed(
        plan.input_options, replace(plan.selection, layer="all", head="all", each=None)
    )
    places = asker.places_of(0)
    name = distinct(frame.queries.labels)[places[0]]
    focus = name if name.replace("#", "").isalnum() and not places[1:] else index_of(places)
    return options | {"layer": best.layer, "head": best.head, "focus": focus}
