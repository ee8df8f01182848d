"""`find`: rank the heads by how strongly one word attends to another."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.head_links import is_word
from sdpa_cli.engine.inputs import Plan, make_plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.maps import chunked_maps
from sdpa_cli.engine.pooling import SINK_NOTICE, Pooling, map_axes, select_rows
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.engine.views import LayerView
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import InputOptions, Selection
from sdpa_cli.options.base import non_defaults
from sdpa_cli.records.heads import RankedHead, Ranking
from sdpa_cli.text.limits import MAX_FULL_MAP_TOKENS
from sdpa_cli.text.selection import merge_entries, select_range
from sdpa_cli.text.words import focus_name
from sdpa_cli.types import Array, Axis, MapAxes, Mask, ShellCommand, TokenizedInput

ADDED_START = Notice(
    "added-start",
    "A start token was added (--bos). Without one, a decoder uses the first word as its "
    "attention sink, and most heads would seem to link to it.",
)
POSITIONAL_SHARE = 0.5
"""A head is positional if other words give their neighbour at least this share of the link."""
NEARBY = 32  # in a text too long for whole maps, that is measured on this many words each side


class LinkQuery(NamedTuple):
    """The --from and --to words as the user named them, and how many heads to list."""

    source: str
    target: str | None
    top: int
    may_add_start: bool = True  # a start token, where the first word would be the attention sink


def plan_to_find(model: LoadedModel, input_options: InputOptions, selection: Selection) -> Plan:
    if selection.view == "rollout":
        raise InputError(
            "Rollout follows the mean of the heads, so it can't rank single ones. "
            "Use --view contribution here, or `sdpa show --view rollout`."
        )
    return make_plan(model, input_options, replace(selection, each="head"))


def find(model: LoadedModel, plan: Plan, text: str, query: LinkQuery) -> Ranking:
    """Rank the heads by their weight on one link."""
    tokenized = prepare_input(model, text, plan.input_options)
    all_rows = replace(plan, selection=replace(plan.selection, rows=None))
    axes, pooling = map_axes(model, all_rows, tokenized)
    target = (
        None if query.target is None else select_range(axes.keys, axes.level, query.target, "--to")
    )
    key = None if target is None else target[0]
    may_hit_sink = axes.sink and key in (None, 0)
    if may_hit_sink and query.may_add_start and model.start_token is not None:
        if plan.selection.special == "keep":  # the start token shifts every position
            query = LinkQuery(
                _shift(query.source), query.target and _shift(query.target), query.top
            )
        input_options, notices = replace(plan.input_options, bos=True), [*plan.notices, ADDED_START]
        plan = replace(plan, input_options=input_options, notices=notices)
        return find(model, plan, text, query)

    source = select_rows(axes, plan.selection.rows, query.source, "--from")
    row, own_key = source.places_of(0)[0], source.own_key(0)
    if source.is_phrase:
        pooling.narrow(source)
        row = 0
    whole_grid = replace(all_rows, chosen=dict.fromkeys(plan.layers, plan.heads))
    weights, to_neighbours, from_others = _measure(model, whole_grid, tokenized, pooling, row)
    labels = list(axes.keys.labels)
    if target and len(target) > 1:  # a phrase gets the sum of its words, and is never a neighbour
        weights[..., key], to_neighbours[:] = weights[..., target].sum(axis=-1), 0
        from_others[..., key] = from_others[..., target].sum(axis=-1)
        (labels[target[0]],) = merge_entries(axes.keys.take(target), axes.strings).labels

    visible = weights.max(axis=(0, 1)) > 0
    weights[~plan.is_chosen] = np.nan
    words = np.flatnonzero(visible & ~axes.keys.special).tolist()
    keys = [word for word in words if word not in source.own_keys(0)] if key is None else [key]
    if not keys or not visible[keys[0]]:
        is_ahead = axes.causal and own_key is not None and key is not None and key > own_key
        raise _masked_error(query, is_ahead)

    def link_at(layer: int, head: int, word: int) -> RankedHead:
        weight, is_positional = float(weights[layer, head, word]), False
        if own_key is not None and abs(word - own_key) == 1:
            usual = to_neighbours[layer, head, int(word > own_key)]
            is_positional = bool(usual >= POSITIONAL_SHARE * max(weight, 0.5))
        others = float(from_others[layer, head, word])
        place = plan.layers[layer], plan.heads[head]
        return RankedHead(
            *place,
            weight,
            labels[word],
            word,
            is_positional,
            None if math.isnan(others) else others,
        )

    ranked = (link_at(*cell) for cell in _rank_cells(weights, keys, one_per_key=key is None))
    rows = list(islice(ranked, query.top))
    best = rows[0]
    if key is None:
        best = next((link for link in chain(rows, ranked) if link.depends_on_query), best)
    return Ranking(
        frame=source,
        target=target,
        rows=rows,
        best=best,
        scores=weights[..., keys].max(axis=-1),
        layers=plan.layers,
        heads=plan.heads,
        command=ShellCommand(
            "show", text, {**model.flags, **_show_options(plan, axes, source, best)}
        ),
        notices=[
            notice for notice in axes.notices if notice.code != SINK_NOTICE.code or may_hit_sink
        ],
    )


def _measure(
    model: LoadedModel, plan: Plan, tokenized: TokenizedInput, pooling: Pooling, row: int
) -> tuple[Array, Array, Array]:
    """Return, by layer, one row of every head, `_neighbour_weights` and `_others_weights`."""
    rows, neighbours, others, first = [], [], [], 0
    if len(tokenized.tokens) > MAX_FULL_MAP_TOKENS:
        first = pooling.keep_around(row, NEARBY)
        layers = chunked_maps(model, tokenized, [plan], [pooling])
        stacks: Iterator[Array] = (np.stack([one.weights for one in own]) for (own,) in layers)
    else:
        stacks = _whole_maps(model, plan, tokenized, pooling)
    has_neighbours = ~pooling.queries.special & (plan.kind != "cross")
    for maps in stacks:
        rows.append(maps[:, row - first].copy())
        neighbours.append(_neighbour_weights(maps[..., first:], row - first, has_neighbours))
        others.append(_others_weights(maps, row - first, pooling.queries, pooling.keys))
    return np.stack(rows), np.stack(neighbours), np.stack(others)


def _others_weights(maps: Array, skipped_row: int, queries: Axis, keys: Axis) -> Array:
    """Return [heads, keys]: the mean attention of the other words that can see each key, or NaN."""
    counted = maps.any(axis=0) & is_word(queries)[:, None]
    counted[skipped_row] = False
    columns = {place: key for key, place in enumerate(zip(keys.parts, keys.spans, strict=True))}
    for query, place in enumerate(zip(queries.parts, queries.spans, strict=True)):
        if place in columns:
            counted[query, columns[place]] = False
    counts = counted.sum(axis=0)
    return np.asarray(np.einsum("hqk,qk->hk", maps, counted) / np.where(counts, counts, np.nan))


def _whole_maps(
    model: LoadedModel, plan: Plan, tokenized: TokenizedInput, pooling: Pooling
) -> Iterator[Array]:
    """Yield [heads, rows, columns] for each layer."""
    is_slow = len(tokenized.tokens) > 200
    with model.progress("Attending", plan.layers[-1] + 1, "layers", is_slow) as show:
        for _, layer in attention_layers(model, [tokenized], plan.kind, plan.layers[-1]):
            if by_head := list(plan.reducer().add(LayerView(layer, plan.selection.view))):
                yield np.stack([pooling.weights(one.weights[0]) for one in by_head])
            show(layer.spec.index + 1)


def _neighbour_weights(maps: Array, skipped_row: int, counted: Mask) -> Array:
    """Return [heads, 2]: the mean attention of words to the previous word, and to the next."""
    words = np.flatnonzero(counted)
    others = words[words != skipped_row]
    means = []
    for step in (-1, 1):
        rows = others[np.isin(others + step, words)]
        means.append(maps[:, rows, rows + step].sum(axis=1) / max(len(rows), 1))
    return np.stack(means, axis=1)


def _rank_cells(weights: Array, keys: list[int], one_per_key: bool) -> list[tuple[int, int, int]]:
    """Return indices into `weights` [layers, heads, keys], the strongest first."""
    layers, heads = weights.shape[:2]
    if one_per_key:
        best = {key: int(np.nanargmax(weights[..., key])) for key in keys}
        cells = [(index // heads, index % heads, key) for key, index in best.items()]
    else:
        cells = list(product(range(layers), range(heads), keys))
    cells = [cell for cell in cells if not np.isnan(weights[cell])]
    return sorted(cells, key=lambda cell: -weights[cell])


def _masked_error(query: LinkQuery, is_ahead: bool) -> InputError:
    source = quote(query.source)
    if query.target is None:
        return InputError(f"{source} can see no other word here. Choose another with --from.")
    cause = (
        "A decoder looks only backwards: swap --from and --to."
        if is_ahead
        else "It lies outside the sliding window of these layers: add others with -l, or choose a "
        "nearer word."
    )
    return InputError(f"{source} can't attend to {quote(query.target)}. {cause}")


def _shift(name: str) -> str:
    """Add one to a position or a range, so that @4 becomes @5. A word stays as it is."""
    found = re.match(r"@(\d{1,9})(?:[-–]@?(\d{1,9}))?", name)
    if not found:
        return name
    last = f"-{int(found[2]) + 1}" if found[2] else ""
    return f"@{int(found[1]) + 1}{last}{name[found.end() :]}"


def _show_options(
    plan: Plan, axes: MapAxes, source: MapAxes, best: RankedHead
) -> dict[str, object]:
    """Return the options with which `show` prints the best link."""
    selection = replace(plan.selection, layer="all", head="all", each=None)
    focus = focus_name(axes.queries.labels, source.places_of(0))
    options = non_defaults(plan.input_options, selection)
    return options | {"layer": best.layer, "head": best.head, "focus": focus}
