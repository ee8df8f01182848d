"""From texts to results: reduce each layer as it arrives, then let it go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdpa_cli.analysis.views import TokenMap, Viewer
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


@dataclass(frozen=True)
class Draft:
    """A result that still waits for its maps."""

    result: Result
    reduction: Reduction

    def add(self, found: TokenMap, text: int = 0) -> None:
        weights = self.reduction.weights(found.weights[text])
        masked = self.reduction.masked(found.visible)
        self.result.maps.append(Map(found.layers, found.heads, weights, masked))


def attention(model: Model, plan: Plan, text: str, needs: Needs) -> Result:
    (result,) = attention_of_many(model, plan, [text], needs)
    if isinstance(result, InputError):
        raise result
    return result


def attention_of_many(
    model: Model, plan: Plan, texts: Sequence[str], needs: Needs
) -> list[Result | InputError]:
    """A result for each text, or what is wrong with it."""
    # An interactive page also needs every head token by token: more plans for the same pass.
    finer = _in_detail(plan) if needs.detail else []
    plans = [plan, *finer]
    outcomes: list[Result | InputError] = []
    passages, drafts = [], []
    for text in texts:
        try:
            passage = prepare(model, text, plan.feeding)
            own = [draft(model, one, passage) for one in plans]
            result, *details = (one.result for one in own)
            most, size = (finer[0], details[0]) if finer else (plan, result)
            needs.check(most.map_count, len(size.queries), len(size.keys))
        except InputError as problem:
            outcomes.append(problem)
        else:
            outcomes.append(_with_detail(passage, result, *details) if details else result)
            passages.append(passage)
            drafts.append(own)
    _fill(model, plans, passages, drafts)
    return outcomes


def _fill(
    model: Model, plans: list[Plan], passages: list[Passage], drafts: list[list[Draft]]
) -> None:
    """One forward pass gives every passage its maps, for every plan."""
    kind, last = plans[0].kind, plans[0].layers[-1]
    viewers: dict[int, list[Viewer]] = {}  # by the first of the passages that they serve
    for members, layer in forward.layers(model, passages, kind, last):
        if layer.site.index == 0:
            viewers[members[0]] = [
                Viewer(p.selection.view, p.selection.each, p.layers, p.heads) for p in plans
            ]
        for which, viewer in enumerate(viewers[members[0]]):
            for found in viewer.add(layer):
                for text, member in enumerate(members):
                    drafts[member][which].add(found, text)
        if layer.site.index == last:
            del viewers[members[0]]
        del layer


def groupings(passage: Passage, kind: Kind, level: Level) -> tuple[Grouping, Grouping]:
    group = by_word if level == "word" else by_token
    rows, columns = forward.sides(passage, kind)
    keys = group(passage.strings, columns)
    return keys if rows is columns else group(passage.strings, rows), keys


def draft(model: Model, plan: Plan, passage: Passage) -> Draft:
    wanted = plan.selection
    reduction = Reduction(
        *groupings(passage, plan.kind, wanted.level), wanted.special, wanted.focus
    )
    sink = model.shape.form == "decoder" and passage.tokens.parts[0] != "special"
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
        special=wanted.special,
        focus=reduction.focus,
        sink=sink,
        warnings=plan.warnings + passage.warnings + ([SINK] if sink else []),
    )
    return Draft(result, reduction)


def _in_detail(plan: Plan) -> list[Plan]:
    """The plan for `Detail.tokens`, and then that for `Detail.overall` if there is one."""
    view = plan.selection.view
    splits: list[Each | None] = ["layer"] if view == "rollout" else ["head"]
    if view == "contribution":
        splits.append(None)
    finest = Selection(view=view, level="token", special="keep")
    return [replace(plan, selection=replace(finest, each=each)) for each in splits]


def _with_detail(
    passage: Passage, result: Result, tokens: Result, overall: Result | None = None
) -> Result:
    rows, columns = groupings(passage, result.attention, "word")
    detail = Detail(tokens, rows.axis, columns.axis, rows.sizes, columns.sizes, overall)
    return replace(result, detail=detail)
