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
from sdpa_cli.settings import Each, Level, Selection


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
    plans = [plan, *_in_detail(plan)] if needs.detail else [plan]
    for text in texts:
        try:
            passage = prepare(model, text, plan.feeding)
            mine = [draft(model, each_plan, passage) for each_plan in plans]
            largest = mine[needs.detail].result
            needs.check(plans[needs.detail].map_count, len(largest.queries), len(largest.keys))
        except InputError as problem:
            outcomes.append(problem)
            continue
        passages.append(passage)
        drafts.append(mine)
        outcomes.append(_with_detail(passage, *(each.result for each in mine)))

    viewers: dict[int, list[Viewer]] = {}  # by the first of the passages that they serve
    for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        if layer.site.index == 0:
            viewers[members[0]] = [
                Viewer(p.selection.view, p.selection.each, p.layers, p.heads) for p in plans
            ]
        for which, viewer in enumerate(viewers[members[0]]):
            for layers, heads, weights, visible in viewer.add(layer):
                for member, matrix in zip(members, weights, strict=True):
                    own = drafts[member][which]
                    masked = own.reduction.masked(visible)
                    own.result.maps.append(
                        Map(layers, heads, own.reduction.weights(matrix), masked)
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
class Draft:
    """A result that still waits for its maps."""

    result: Result
    reduction: Reduction


def draft(model: Model, plan: Plan, passage: Passage) -> Draft:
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
    return Draft(result, reduction)


def _in_detail(plan: Plan) -> list[Plan]:
    view = plan.selection.view
    splits: list[Each | None] = ["layer"] if view == "rollout" else ["head"]
    if view == "contribution":
        splits.append(None)
    finest = Selection(view=view, level="token", special="keep")
    return [replace(plan, selection=replace(finest, each=each)) for each in splits]


def _with_detail(
    passage: Passage, result: Result, tokens: Result | None = None, overall: Result | None = None
) -> Result:
    if not tokens:
        return result
    rows, columns = groupings(passage, result.attention, "word")
    detail = Detail(tokens, rows.axis, columns.axis, rows.sizes, columns.sizes, overall)
    return replace(result, detail=detail)
