"""From texts to their maps: reduce each layer as it arrives, then let it go."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sdpa_cli.analysis.show.finer import plans_in_detail, with_detail
from sdpa_cli.analysis.show.sharp import Lookout, described
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import frame_of
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import is_long
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.reducer import Reducer
from sdpa_cli.engine.views import LiveLayer
from sdpa_cli.errors import InputError
from sdpa_cli.options import Selection, changed
from sdpa_cli.types import Map, MapAxes, MapSet, OutputNeeds, Source, TokenizedInput
from sdpa_cli.types.blocks import Command

GLANCE = 60  # words. A longer text's screen lists links already


class _Prepared(NamedTuple):
    """A text that is ready to run, with a frame and a pooling for each plan."""

    passage: TokenizedInput
    frames: list[MapAxes]
    poolings: list[Pooling]


def attention(model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> Attention:
    (answer,) = attention_of_many(model, plan, [(text, None)], needs)
    if isinstance(answer, InputError):
        raise answer
    return answer


def first_look(
    model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds, naming: Mapping[str, object]
) -> Attention:
    """For a terminal. Under a mean of many heads go the sharpest links of single ones."""
    prepared = _prepared(model, [plan], text, needs)
    (frame,), (pooling,) = prepared.frames, prepared.poolings
    wanted = replace(plan.selection, layer="all", head="all")
    is_mean = len(plan.every_head) > 1 and replace(wanted, special="column") == Selection()
    lookout = None
    if is_long(model, len(prepared.passage.tokens)):
        maps = _run_long(model, [plan], prepared)
    else:
        if is_mean and len(frame.queries) <= GLANCE:
            lookout = Lookout(frame, pooling, plan.chosen)
        (maps,) = _run(model, [plan], [prepared], lookout)
    again = partial(attention, model, plan, text)
    answer = Attention(_assembled(prepared, maps), plan.selection.each is not None, again)
    if lookout and (links := lookout.links()):
        options = {**naming, **changed(plan.input_options, wanted)}
        command = Command("show", text, options | {"layer": links[0].layer, "head": links[0].head})
        answer.teaser = described(frame, links, len(plan.every_head))
        answer.suggest = lambda: ("See the first of these heads on its own:", command)
    return answer


def attention_of_many(
    model: LoadedModel,
    plan: Plan,
    texts: Sequence[tuple[str, Source | None]],
    needs: OutputNeeds,
    own: Sequence[Plan] = (),
) -> list[Attention | InputError]:
    """An answer for each text, or what is wrong with it.

    `own` has a plan for each text, where they differ in their words but not in their heads.
    """
    plans = _plans(plan, needs)
    outcomes: dict[int, Attention | InputError] = {}
    sound: dict[int, _Prepared] = {}
    for place, (text, _) in enumerate(texts):
        try:
            sound[place] = _prepared(
                model, _plans(own[place], needs) if own else plans, text, needs
            )
        except InputError as problem:
            outcomes[place] = problem

    short = {n: text for n, text in sound.items() if not is_long(model, len(text.passage.tokens))}
    found = dict(zip(short, _run(model, plans, list(short.values())), strict=True))
    for place, prepared in sound.items():
        maps = found.get(place) or _run_long(model, plans, prepared)
        text, source = texts[place]
        result = _assembled(prepared, maps)
        if source:
            result = replace(result, source=source)
        again = partial(attention, model, own[place] if own else plan, text)
        outcomes[place] = Attention(result, plan.selection.each is not None, again)
    return [outcomes[place] for place in range(len(texts))]


def _plans(plan: Plan, needs: OutputNeeds) -> list[Plan]:
    """An interactive page also needs every head token by token: more plans for the same pass."""
    return [plan, *plans_in_detail(plan)] if needs.detail else [plan]


def _prepared(model: LoadedModel, plans: list[Plan], text: str, needs: OutputNeeds) -> _Prepared:
    if plans[0].selection.view == "rollout":
        model = model.for_whole_maps("rollout")
    passage = prepare(model, text, plans[0].input_options)
    framed = [frame_of(model, plan, passage) for plan in plans]
    frames, poolings = [frame for frame, _ in framed], [pooling for _, pooling in framed]
    largest = 1 if needs.detail else 0
    needs.check(plans[largest].map_count, len(frames[largest].queries), len(frames[largest].keys))
    return _Prepared(passage, frames, poolings)


def _run_long(model: LoadedModel, plans: list[Plan], text: _Prepared) -> list[list[Map]]:
    from sdpa_cli.engine.long_maps import long_maps

    return long_maps(model, text.passage.tokens, plans, text.poolings)


def _run(
    model: LoadedModel, plans: list[Plan], texts: list[_Prepared], lookout: Lookout | None = None
) -> list[list[list[Map]]]:
    """One forward pass gives every text its maps, for every plan."""
    kind, last, view = plans[0].kind, plans[0].layers[-1], plans[0].selection.view
    maps: list[list[list[Map]]] = [[[] for _ in plans] for _ in texts]
    reducers: dict[int, list[Reducer]] = {}  # by the first of the texts that ran together
    passages = [text.passage for text in texts]
    only_weights = view != "contribution"
    for members, layer in forward.layers(model, passages, kind, last, only_weights):
        live = LiveLayer(layer, view)
        if lookout:
            lookout.see(layer)
        if live.index == 0:
            reducers[members[0]] = [plan.reducer() for plan in plans]
        for which, reducer in enumerate(reducers[members[0]]):
            for tokens in reducer.add(live):
                for place, member in enumerate(members):
                    maps[member][which].append(texts[member].poolings[which].map_of(tokens, place))
        if live.index == last:
            del reducers[members[0]]
        del layer, live
    return maps


def _assembled(text: _Prepared, maps: list[list[Map]]) -> MapSet:
    result, *finer = (frame.around(own) for frame, own in zip(text.frames, maps, strict=True))
    return with_detail(result, finer, text.passage) if finer else result
