"""From texts to results: reduce each layer as it arrives, then let it go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdpa_cli.analysis.views import Viewer
from sdpa_cli.analysis.words import Grouping, Reduction, by_token, by_word
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import Plan
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.records import Detail, Kind, Map, Passage, Result
from sdpa_cli.render.captions import SINK
from sdpa_cli.render.formats import Needs
from sdpa_cli.settings import Level, Selection


def attention(model: Model, plan: Plan, text: str, needs: Needs) -> Result:
    (result,) = attention_of_many(model, plan, [text], needs)
    if isinstance(result, InputError):
        raise result
    return result


def attention_of_many(
    model: Model, plan: Plan, texts: Sequence[str], needs: Needs
) -> list[Result | InputError]:
    """A result for each text, or what is wrong with it."""
    outcomes: list[Result | InputError] = []
    passages, drafts = [], []
    plans = [plan, _in_detail(plan)] if needs.detail else [plan]
    for text in texts:
        try:
            passage = prepare(model, text, plan.feeding)
            mine = [_draft(model, each_plan, passage) for each_plan in plans]
            needs.check(
                plans[-1].map_count, len(mine[-1].result.queries), len(mine[-1].result.keys)
            )
        except InputError as problem:
            outcomes.append(problem)
            continue
        passages.append(passage)
        drafts.append(mine)
        result = mine[0].result
        outcomes.append(_attach(result, mine[1].result, passage) if needs.detail else result)

    viewers: dict[int, list[Viewer]] = {}  # by the first of the passages that they serve
    for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        if layer.site.index == 0:
            viewers[members[0]] = [
                Viewer(p.selection.view, p.selection.each, p.layers, p.heads) for p in plans
            ]
        for which, viewer in enumerate(viewers[members[0]]):
            for layers, heads, weights, visible in viewer.add(layer):
                for member, matrix in zip(members, weights, strict=True):
                    draft = drafts[member][which]
                    masked = draft.reduction.masked(visible)
                    draft.result.maps.append(
                        Map(layers, heads, draft.reduction.weights(matrix), masked)
                    )
        if layer.site.index == plan.layers[-1]:
            del viewers[members[0]]
        del layer
    return outcomes


def groupings(passage: Passage, kind: Kind, level: Level) -> tuple[Grouping, Grouping]:
    group = by_word if level == "word" else by_token
    rows, columns = forward.sides(passage, kind)
    keys = group(passage.strings, columns)
    return keys if rows is columns else group(passage.strings, rows), keys


def has_sink(model: Model, passage: Passage) -> bool:
    return model.shape.form == "decoder" and passage.tokens.parts[0] != "special"


@dataclass(frozen=True)
class _Draft:
    """A result that still waits for its maps."""

    result: Result
    reduction: Reduction


def _draft(model: Model, plan: Plan, passage: Passage) -> _Draft:
    wanted = plan.selection
    reduction = Reduction(
        *groupings(passage, plan.kind, wanted.level), wanted.special, wanted.focus
    )
    sink = has_sink(model, passage)
    result = Result(
        model.name,
        model.revision,
        passage.strings,
        wanted.view,
        wanted.level,
        plan.kind,
        causal=model.shape.form == "decoder" or plan.kind == "decoder",
        queries=reduction.queries,
        keys=reduction.keys,
        maps=[],
        focus=reduction.focus,
        sink=sink,
        warnings=plan.warnings + passage.warnings + [SINK] * sink,
    )
    return _Draft(result, reduction)


def _in_detail(plan: Plan) -> Plan:
    view = plan.selection.view
    finest = Selection(
        each="layer" if view == "rollout" else "head", view=view, level="token", special="keep"
    )
    return replace(plan, selection=finest)


def _attach(result: Result, tokens: Result, passage: Passage) -> Result:
    rows, columns = groupings(passage, result.attention, "word")
    return replace(
        result, detail=Detail(tokens, rows.axis, columns.axis, rows.sizes, columns.sizes)
    )
