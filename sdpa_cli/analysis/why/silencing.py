"""Replace the output of each head in turn: by zeros, or by what it gives on another text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Score, Task
from sdpa_cli.analysis.why.dependence import NEGLIGIBLE, Attribution, Change, by_size
from sdpa_cli.analysis.why.experiment import Changes, Experiment, check_work
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.prepare import prompt_of
from sdpa_cli.engine.tracing import Trace
from sdpa_cli.engine.variants import Variant
from sdpa_cli.errors import InputError
from sdpa_cli.models.pack import Edit
from sdpa_cli.text import captions
from sdpa_cli.text.encode import check
from sdpa_cli.types import TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record


@dataclass(frozen=True, kw_only=True)
class SilencedHead(Change):
    layer: int
    head: int

    @property
    def name(self) -> str:
        return f"head {captions.head_name(self.layer, self.head)}"


class SilencedHeads(Attribution):
    """`effects` is [layers, heads], with NaN for a head that wasn't chosen."""

    rows: list[SilencedHead]

    def __init__(
        self,
        experiment: Experiment,
        top: int | None,
        against: TokenizedInput | None,
        verdicts: list[Score],
        plan: Plan,
    ) -> None:
        super().__init__(experiment, "head", top)
        self._kind, self.layers, self.heads = plan.kind, plan.layers, plan.heads
        if against:
            self.strings["against"] = against.strings["text"]
            self.notices += against.notices
        rows = [
            SilencedHead(layer=layer, head=head, **self.outcome(verdict))
            for (layer, head), verdict in zip(plan.every_head, verdicts, strict=True)
        ]
        self.effects = np.full((len(self.layers), len(self.heads)), np.nan)
        self.effects[plan.is_chosen] = [row.effect for row in rows]
        self.rows = by_size(rows)

    def record(self, top: int) -> Record:
        return super().record(top) | {"attention": self._kind}

    def scope(self) -> list[str]:
        if self._kind == "self":
            return []
        return [f"{captions.attention_name(self._kind)}; --attention chooses another"]

    def blocks(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        rows, is_patched = self.shown(), "against" in self.strings
        how = "patched" if is_patched else "zeroed"
        names = [captions.head_name(row.layer, row.head) for row in rows]
        table = b.Table([b.Words("head", names, tone="strong"), *self.columns(rows, f"if {how}")])
        marked = [(row.layer, row.head) for row in rows if abs(row.effect or 0) > NEGLIGIBLE]
        grid = b.HeadGrid(
            self.effects,
            self.layers,
            self.heads,
            self.extent(),
            "effect",
            marked=marked,
            ends=self.ends(),
        )
        finding = f"Head {names[0]} matters most: with it {how}, {self.consequence(rows[0])}."
        if self.is_idle:
            finding = "No head makes a difference."
        notes = [
            f"{captions.HEAD_NAMES} Each is changed on its own, so heads that stand in for each "
            "other can all seem not to matter.",
            "A zeroed head is an input that the later layers never met in training, so a large "
            "effect may be mere damage. --against TEXT swaps in its output on a like text instead.",
        ]
        if is_patched:
            notes[1] = (
                "A patched head gives its output on the --against text, so its effect is only that "
                "of what differs between the two texts."
            )
        pictures: list[b.Block] = [grid, table]
        if len(self.rows) < self.effects.size:  # scattered heads make no grid
            pictures = [table]
        elif medium != "terminal":
            pictures = [b.Panels(pictures)]
        return [*pictures, b.Prose(finding)], notes


def by_silencing(task: Task, plan: Plan, against: str | None, top: int | None) -> SilencedHeads:
    model = task.model
    other = None if against is None else _twin(task, against)
    pairs = zip(task.passage.tokens.ids, (other or task.passage).tokens.ids, strict=True)
    differing = [place for place, (own, theirs) in enumerate(pairs) if own != theirs]
    # In a decoder, the two texts give the same outputs until they first differ.
    start = differing[0] if differing and plan.kind == "self" else 0

    def variants(metric: Metric, trace: Trace) -> Iterator[Variant]:
        theirs = other and Trace(model, task.twin(trace.feed, other), restartable=True).outputs
        for layer, head in plan.every_head:
            output = theirs[plan.kind, layer][head] if theirs else None
            yield Variant(trace.feed, Edit(plan.kind, [layer], [head], output=output), start)

    count, depth = len(plan.every_head), model.sizes.grid(plan.kind)[0]
    layers = depth - float(np.mean(plan.layers))
    changes = Changes(count, "heads", "fewer of them (-l, -H), or --by sentence", layers, variants)
    check_work(task, changes)
    experiment = Experiment(task, restartable=True)
    is_same = other is not None and not differing
    verdicts = [experiment.verdict] * count if is_same else experiment.after(changes)
    return SilencedHeads(experiment, top, other, verdicts, plan)


def _twin(task: Task, text: str) -> TokenizedInput:
    check(text, "--against")
    other = prompt_of(task.model, text, task.input_options)
    own, theirs = len(task.passage.tokens), len(other.tokens)
    if own != theirs:
        raise InputError(
            f"The text has {own:,} tokens and --against has {theirs:,}. Heads are patched position "
            "by position, so they need as many. `sdpa show --level token` lists them."
        )
    return other
