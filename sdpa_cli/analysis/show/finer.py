"""What an interactive page needs beyond a result: every head, and where it can, every token."""

import re
from dataclasses import replace

from sdpa_cli.engine.framing import groupings
from sdpa_cli.engine.plan import Plan
from sdpa_cli.options import LONG_LEVELS, Each, Selection
from sdpa_cli.types import Detail, MapSet, TokenizedInput


def plans_in_detail(plan: Plan) -> list[Plan]:
    """The plan for `Detail.tokens`, and then that for `Detail.overall` if there is one."""
    wanted = plan.selection
    splits: list[Each | None] = ["layer"] if wanted.view == "rollout" else ["head"]
    if wanted.view == "contribution":
        splits.append(None)
    finest = Selection(view=wanted.view, level="token", special="keep")
    is_phrase = re.search(r"\S\s+\S|^@-?\d+[-–]", wanted.focus or "")
    if wanted.rows or wanted.level in LONG_LEVELS or is_phrase:
        finest = wanted  # these are for long texts, whose tokens would be too many
    return [replace(plan, selection=replace(finest, each=each)) for each in splits]


def with_detail(result: MapSet, finer: list[MapSet], passage: TokenizedInput) -> MapSet:
    """`finer` has the maps of those plans."""
    overall = finer[1] if len(finer) > 1 else None
    if finer[0].places or finer[0].has_long_units:
        return replace(result, detail=Detail.ungrouped(finer[0])._replace(overall=overall))
    if result.is_phrase:  # a page of tokens has no row for it
        return replace(result, detail=Detail.ungrouped(result))
    rows, columns = groupings(passage, result.attention, "word")
    detail = Detail(finer[0], rows.axis, columns.axis, rows.sizes, columns.sizes, overall)
    return replace(result, detail=detail)
