"""Hide one word from one other before the softmax, for each pair in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Score, Task
from sdpa_cli.analysis.why.dependence import Attribution, Change, by_size
from sdpa_cli.analysis.why.experiment import Changes, Experiment, check_work
from sdpa_cli.engine.framing import frame_of, groupings
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.tracing import Trace
from sdpa_cli.engine.variants import Variant
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import quote
from sdpa_cli.models.pack import Edit
from sdpa_cli.text import captions
from sdpa_cli.types import Map, MapAxes, Mask
from sdpa_cli.types import blocks as b


@dataclass(frozen=True, kw_only=True)
class CutLink(Change):
    query: str
    key: str
    query_index: int
    key_index: int

    @property
    def name(self) -> str:
        return f"{quote(self.query)} → {quote(self.key)}"


class CutLinks(Attribution):
    """`effects` is [queries, keys], with NaN where there is no link to cut."""

    rows: list[CutLink]

    def __init__(
        self,
        experiment: Experiment,
        top: int | None,
        frame: MapAxes,
        verdicts: dict[tuple[int, int], Score],
        plan: Plan,
    ) -> None:
        super().__init__(experiment, "link", top)
        self._frame, self._plan = frame, plan
        self.queries, self.keys = frame.queries.labels, frame.keys.labels
        self.effects = np.full((len(self.queries), len(self.keys)), np.nan)
        rows = []
        for (query, key), verdict in verdicts.items():
            row = CutLink(
                query=self.queries[query],
                key=self.keys[key],
                query_index=query,
                key_index=key,
                **self.outcome(verdict),
            )
            rows.append(row)
            self.effects[query, key] = row.effect
        self.rows = by_size(rows)

    def scope(self) -> list[str]:
        stack = "encoder " if self._plan.kind == "encoder" else ""
        plan = self._plan
        return [f"cut in {stack}{captions.layers_and_heads(plan.layers, plan.heads, plan.pairs)}"]

    def blocks(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        frame, rows = self._frame, self.shown()
        masked = np.isnan(self.effects)
        shown = Map(
            self._plan.layers,
            self._plan.heads,
            np.nan_to_num(self.effects),
            masked if masked.any() else None,
            signed=True,
            pairs=self._plan.pairs,
        )
        result = replace(frame.around([shown]), ends=self.ends())
        names = captions.labels(frame, frame.keys, numbered=True)
        links = [f"{names[row.query_index]} → {names[row.key_index]}" for row in rows]
        table = b.Table([b.Words("link", links, "<", "strong"), *self.columns(rows, "without it")])
        query, key = names[rows[0].query_index], names[rows[0].key_index]
        finding = b.Prose(
            f'The link from "{query}" to "{key}" matters most: '
            f"without it, {self.consequence(rows[0])}."
        )
        if self.is_idle:
            finding = b.Prose(
                "No link between words makes a difference here. In a last layer, only the "
                "positions where the answer is read still count."
            )
        notes = [
            "Each link is cut on its own, and its weight goes to the rest of its row. Links that "
            "stand in for each other can all seem not to matter. Those of special tokens stay."
        ]
        if medium == "terminal":
            return [result, table, finding], notes
        return [b.Panels([result, table]), finding], notes


def by_cutting(task: Task, plan: Plan, top: int | None) -> CutLinks:
    model, passage = task.model, task.passage
    frame, _ = frame_of(
        model, replace(plan, selection=replace(plan.selection, special="drop")), passage
    )
    frame = replace(frame, sink=False, notices=[])
    words, _ = groupings(passage, plan.kind, "word")
    tokens = [
        slice(start, start + size)
        for start, size, span in zip(words.starts, words.sizes, words.axis.spans, strict=True)
        if span
    ]
    links: list[tuple[int, int]] = []

    def variants(metric: Metric, trace: Trace) -> Iterator[Variant]:
        for query, key in links:
            link = tokens[query], tokens[key]
            edit = Edit(plan.kind, plan.layers, plan.heads, link, by_layer=plan.chosen)
            yield Variant(trace.feed, edit, start=tokens[query].start)

    count = len(tokens) * (len(tokens) + 1) // 2 if frame.causal else len(tokens) ** 2
    instead = "--by word, a shorter text, or only the last layers (-l)"
    changes = Changes(count, "links", instead, model.sizes.layers - plan.layers[0], variants)
    check_work(task, changes)
    experiment = Experiment(task, restartable=True)
    masks = [experiment.traces[0].masked[layer] for layer in plan.layers]
    for query, key in np.ndindex(len(tokens), len(tokens)):
        if _can_cut(masks, tokens[query], tokens[key], len(passage.tokens)):
            links.append((query, key))
    if not links:
        raise InputError("No word here has a link to cut. Give a longer text, or use --by head.")
    verdicts = experiment.after(changes._replace(total=len(links)))
    return CutLinks(experiment, top, frame, dict(zip(links, verdicts, strict=True)), plan)


def _can_cut(masks: list[Mask | None], queries: slice, keys: slice, length: int) -> bool:
    """Whether there is such a link in some layer, and no query would be left with no key at all."""
    exists = False
    for masked in masks:
        visible = np.ones((1, length), bool) if masked is None else ~masked[queries]
        inside = visible[:, keys].sum(axis=1)
        if (inside == visible.sum(axis=1)).any():
            return False
        exists = exists or bool(inside.any())
    return exists
