"""Run both sides a layer at a time, and take one from the other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.diff.difference import Difference, MovedHead, Outline
from sdpa_cli.analysis.diff.overlay import Contender, overlaid
from sdpa_cli.analysis.predict.choosing import trained_tasks
from sdpa_cli.analysis.predict.prediction import predict
from sdpa_cli.engine import forward
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import is_long
from sdpa_cli.engine.plan import Plan, make_plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.views import LiveLayer
from sdpa_cli.errors import InputError, Listener, SdpaError
from sdpa_cli.options import InputOptions, Selection, TargetOptions
from sdpa_cli.text import captions
from sdpa_cli.types import Map, OutputNeeds
from sdpa_cli.types.result import Record


class _LayerMaps(NamedTuple):
    completed: list[Map]  # those of the wanted maps that need no later layer
    by_head: Sequence[Map] = ()  # if the heads are ranked


def diff(
    given: list[tuple[LoadedModel, str]],
    input_options: InputOptions,
    selection: Selection,
    needs: OutputNeeds,
) -> Difference:
    """`given` has the model and the text of each side."""
    plans = [make_plan(model, input_options, selection) for model, _ in given]
    _check_alike([model for model, _ in given], plans)
    sides = []
    for (model, text), plan in zip(given, plans, strict=True):
        if selection.view == "rollout":
            model = model.for_whole_maps("rollout")
        sides.append(Contender(model, plan, prepare(model, text, input_options)))
    overlay = overlaid(sides)
    frame = overlay.frame
    needs.check(plans[0].map_count, len(frame.queries), len(frame.keys))

    grids = {side.model.sizes.grid(side.plan.kind) for side in sides}
    ranks = len(grids) == 1 and selection.view != "rollout"
    passes = [_by_layer(*side, ranks) for side in zip(sides, overlay.poolings, strict=True)]
    before: list[Map] = []
    after: list[Map] = []
    moved = []
    nothing = _LayerMaps([])  # from a model that has no more layers
    for first, second in zip_longest(*passes, fillvalue=nothing):
        before += first.completed
        after += second.completed
        for one, other in zip(first.by_head, second.by_head, strict=True):
            distance = np.abs(overlay.difference(one, other).weights).sum(axis=1).mean() / 2
            moved.append(MovedHead(one.layers[0], one.heads[0], float(distance)))

    maps = [overlay.difference(one, other) for one, other in zip(before, after, strict=True)]
    outlines = [
        Outline(side.plan.layers, side.plan.heads, _prediction(side, text))
        for side, (_, text) in zip(sides, given, strict=True)
    ]
    return Difference(frame.around(maps).as_changes(), selection.each is not None, outlines, moved)


def _check_alike(models: list[LoadedModel], plans: list[Plan]) -> None:
    (one, other), (first, second) = models, plans
    if (first.kind == "cross") != (second.kind == "cross"):
        raise InputError(
            f"Only one of {one.name} and {other.name} has cross-attention, whose rows are other "
            "words than its columns. Leave out --generate and --target, or compare like models."
        )
    is_alike = first.chosen == second.chosen
    if first.selection.each == "layer":
        is_alike = first.layers == second.layers
    if first.selection.each and not is_alike:
        own, theirs = (captions.layers_and_heads(plan.layers, plan.heads) for plan in plans)
        raise InputError(
            f"--each pairs the maps up by number, but {one.name} has {own} and {other.name} has "
            f"{theirs}. Choose some that both have with -l and -H, or leave out --each."
        )


def _by_layer(side: Contender, pooling: Pooling, with_heads: bool) -> Iterator[_LayerMaps]:
    model, plan, passage = side
    plans = [plan]
    if with_heads:
        plans.append(replace(plan, selection=replace(plan.selection, each="head")))
    if is_long(model, len(passage.tokens)):
        from sdpa_cli.engine.long_maps import by_layer

        for maps in by_layer(model, passage.tokens, plans, [pooling] * len(plans)):
            yield _LayerMaps(*maps)
        return
    reducers = [each.reducer() for each in plans]
    for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
        live = LiveLayer(layer, plan.selection.view)
        maps = [[pooling.map_of(tokens) for tokens in reducer.add(live)] for reducer in reducers]
        yield _LayerMaps(*maps)


def _prediction(side: Contender, text: str) -> Record | None:
    """What the model answers, unless that is its reply, or would take more than the text."""
    input_options = replace(side.plan.input_options, attention=None)
    if input_options.generate or input_options.reply is not None or not trained_tasks(side.model):
        return None
    try:
        prediction = predict(side.model, text, input_options, TargetOptions(), None, {}, Listener())
    except SdpaError:  # such as a masked LM and a text with no mask
        return None
    rows = prediction.record(top=1)["rows"]
    return {"task": prediction.task, "rows": rows, "summary": prediction.summary()}
