"""`why --by head`: zero-ablation of each head, or with --against, activation patching.

Ablation (Michel et al. 2019) sets one head's output z to zero at every position. Patching (Vig et
al. 2020) replaces it by that head's output on another text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Task
from sdpa_cli.analysis.why.attribution import Attribution, Row
from sdpa_cli.analysis.why.experiment import Experiment, check_cost
from sdpa_cli.engine.inputs import Plan, prepare_prompt
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.models.batch import Hook, HookPoint
from sdpa_cli.options import WhyOptions
from sdpa_cli.text import captions
from sdpa_cli.text.limits import check_text
from sdpa_cli.types import Array, Ints, TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import HeadScores, Record


def replace_head(head: int, source: Array | None) -> Hook:
    """A hook on z that takes one head's output from `source`, or zeroes it if that is None."""

    def hook(z: Array, positions: Ints) -> Array:
        z = z.copy()
        z[head] = 0 if source is None else source[head, positions]
        return z

    return hook


def ablate_heads(task: Task, plan: Plan, options: WhyOptions) -> "HeadAblation":
    other, differing = None, []
    if options.against is not None:
        other = _tokenize_against(task, options.against)
        differing = np.flatnonzero(np.not_equal(task.prompt.tokens.ids, other.tokens.ids)).tolist()

    def make_variants(metric: Metric, clean: CleanRun) -> Iterator[ModelInput]:
        sources = {}
        if other:
            sources = CleanRun(task.model, task.with_prompt(clean.input, other), save=["z"]).cache
        for layer, head in plan.every_head:
            point = HookPoint("z", layer, plan.kind)
            hook = replace_head(head, sources[point] if other else None)
            # In a decoder, the two texts give the same outputs up to their first difference.
            yield clean.with_hooks({point: hook}, first_position=min(differing, default=0))

    count, (depth, _) = len(plan.every_head), task.model.sizes.grid(plan.kind)
    advice = "fewer of them (-l, -H), or --by sentence"
    cost = check_cost(task, count, "heads", depth - float(np.mean(plan.layers)), advice)
    experiment = Experiment(task, plan, options, save=["resid_pre"])
    if other and not differing:
        outcomes = [experiment.outcome()] * count
    else:
        outcomes = experiment.measure(make_variants, count, "heads", cost)
    rows = [
        {"layer": layer, "head": head} | outcome
        for (layer, head), outcome in zip(plan.every_head, outcomes, strict=True)
    ]
    if not other:
        return HeadAblation(experiment.record(rows), task.notices)
    record = experiment.record(rows, against=other.strings["text"])
    return HeadAblation(record, [*task.notices, *other.notices])


def _tokenize_against(task: Task, text: str) -> TokenizedInput:
    check_text(text, "--against")
    other = prepare_prompt(task.model, text, task.input_options)
    if len(other.tokens) != len(task.prompt.tokens):
        raise InputError(
            f"The text has {len(task.prompt.tokens):,} tokens and --against has "
            f"{len(other.tokens):,}. Heads are patched position by position, so both need as many. "
            "`sdpa show --level token` lists them."
        )
    return other


@dataclass(frozen=True, kw_only=True)
class HeadRow(Row):
    layer: int
    head: int


class HeadAblation(Attribution[HeadRow]):
    """`effects` is [layers, heads], with NaN for a head that wasn't chosen."""

    handles = ("head",)
    row_type = HeadRow

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        super().__init__(record, notices)
        self._kind = record.get("attention", "self")
        self.layers = sorted({row.layer for row in self.rows})
        self.heads = sorted({row.head for row in self.rows})
        self.effects = np.full((len(self.layers), len(self.heads)), np.nan)
        for row in self.rows:
            self.effects[self.layers.index(row.layer), self.heads.index(row.head)] = row.effect

    def head_scores(self) -> HeadScores:
        return {(row.layer, row.head): row.effect or 0 for row in self.rows}

    def mean_settings(self) -> Record:
        given = {name: self._record.get(name) is not None for name in ("against", "versus", "like")}
        return {"task": self.task, "attention": self._kind} | given

    def name_of(self, row: HeadRow) -> str:
        return f"head {captions.head_name(row.layer, row.head)}"

    def scope(self) -> list[str]:
        if self._kind == "self":
            return []
        return [f"{captions.attention_name(self._kind)}; --attention chooses another"]

    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        rows, is_patched = self.top_rows(), "against" in self.strings
        how = "patched" if is_patched else "ablated"
        names = [captions.head_name(row.layer, row.head) for row in rows]
        table = b.Table(
            [b.TextColumn("head", names, tone="strong"), *self.outcome_columns(rows, f"if {how}")]
        )
        grid = b.HeadGrid(
            self.effects,
            self.layers,
            self.heads,
            self.extent(),
            "effect",
            marked=[(r.layer, r.head) for r in rows if abs(r.effect or 0) >= self.min_effect],
            ends=self.scale_ends(),
        )
        blocks: list[b.Block] = [grid, table]
        if len(self.rows) < self.effects.size:  # scattered heads don't fill a grid
            blocks = [table]
        elif medium != "terminal":
            blocks = [b.Panels(blocks)]
        notes = [
            f"{captions.HEAD_NAMES} One head is changed at a time, so if two do the same job, "
            "neither seems to matter.",
            "Activation patching gives a head its output on the other text, so the effect "
            "is only that of what differs between the two texts."
            if is_patched
            else "Ablation sets a head's output to zero, which later layers never saw in training, "
            "so a large effect may be just damage. --against TEXT patches it from a similar text.",
        ]
        return [*blocks, b.Paragraph(self.conclusion(f"with {{}} {how}"))], notes
