"""`why --by link`: attention knockout (Geva et al. 2023), for each pair of words in turn.

The scores from one word's tokens to another's are set to −∞ before the softmax.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Task
from sdpa_cli.analysis.why.attribution import Attribution, Row
from sdpa_cli.analysis.why.experiment import Changes, Experiment, check_cost
from sdpa_cli.analysis.why.shapley import Subset
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.pooling import text_units
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.models.batch import Hook, HookPoint
from sdpa_cli.options import WhyOptions
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Axis, Ints, Map, MapAxes, Mask
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record


def block_attention(heads: list[int], links: list[tuple[slice, slice]]) -> Hook:
    """A hook on the scores that masks the keys of each link from its queries."""

    def hook(scores: Array, positions: Ints) -> Array:
        scores = scores.copy()
        for queries, keys in links:
            rows = slice(queries.start - positions[0], queries.stop - positions[0])
            scores[heads, rows, keys] = -np.inf
        return scores

    return hook


def knock_out_links(task: Task, plan: Plan, options: WhyOptions) -> "Knockout":
    model, prompt = task.model, task.prompt
    words = text_units(prompt)
    tokens = [slice(word.tokens[0], word.tokens[-1] + 1) for word in words]

    count = len(words) * (len(words) + 1) // 2 if model.network.causal else len(words) ** 2
    advice = "--by word, a shorter text, or only the last layers (-l)"
    cost = check_cost(task, options, count, "links", model.sizes.layers - plan.layers[0], advice)
    experiment = Experiment(task, plan, options, save=["resid_pre"])
    masks = [experiment.clean_runs[0].masked[layer] for layer in plan.layers]
    links = [
        (query, key)
        for query, key in np.ndindex(len(words), len(words))
        if _can_knock_out(masks, tokens[query], tokens[key], len(prompt.tokens))
    ]
    if not links:
        raise InputError(
            "No word here has a link to knock out. Give a longer text, or use --by head."
        )

    def make_variants(
        metric: Metric, clean: CleanRun, subsets: Sequence[Subset]
    ) -> Iterator[ModelInput]:
        for subset in subsets:
            blocked = [(tokens[links[n][0]], tokens[links[n][1]]) for n in subset]
            hooks = {
                HookPoint("scores", layer, plan.kind): block_attention(heads, blocked)
                for layer, heads in plan.chosen.items()
            }
            yield clean.with_hooks(hooks, first_position=blocked[0][0].start)

    outcomes = experiment.attribute(Changes(len(links), make_variants, cost))
    rows = [
        {"query": words[q].label, "key": words[k].label, "query_index": q, "key_index": k} | one
        for (q, k), one in zip(links, outcomes, strict=True)
    ]
    axis = {
        "keys": [word.label for word in words],
        "key_spans": [word.span for word in words],
        "key_parts": [word.part for word in words],
    }
    return Knockout(experiment.record(rows, causal=model.network.causal, **axis), task.notices)


def _can_knock_out(masks: list[Mask | None], queries: slice, keys: slice, length: int) -> bool:
    """Whether the link exists in some layer, and every query would still have a key left."""
    exists = False
    for masked in masks:
        visible = np.ones((1, length), bool) if masked is None else ~masked[queries]
        blocked = visible[:, keys].sum(axis=1)
        if (blocked == visible.sum(axis=1)).any():
            return False
        exists = exists or bool(blocked.any())
    return exists


@dataclass(frozen=True, kw_only=True)
class LinkRow(Row):
    query: str
    key: str
    query_index: int
    key_index: int


class Knockout(Attribution[LinkRow]):
    """`effects` is [queries, keys], with NaN where there is no link to knock out."""

    handles = ("link",)
    row_type = LinkRow

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        super().__init__(record, notices)
        words = self._read_words(record)
        self.labels = self.queries = self.keys = words.labels
        self.effects = np.full((len(words), len(words)), np.nan)
        for row in self.rows:
            self.effects[row.query_index, row.key_index] = row.effect
        self._axes = MapAxes(
            model=self.model,
            revision=self.revision,
            strings=self.strings,
            roles=self.roles,
            view="weights",
            level="word",
            special="drop",
            attention=record.get("attention", "self"),
            causal=bool(record.get("causal")),
            queries=words,
            keys=words,
        )
        self._names = captions.labels(self._axes, words, numbered=True)

    def _read_words(self, record: Record) -> Axis:
        if "keys" in record:
            spans = [span and (int(span[0]), int(span[1])) for span in record["key_spans"]]
            return Axis(record["keys"], spans, record["key_parts"])
        # An older record names the words only in its rows.
        known = {row.query_index: row.query for row in self.rows}
        known |= {row.key_index: row.key for row in self.rows}
        labels = [known[index] for index in range(len(known))]
        return Axis(labels, [None] * len(labels), ["text"] * len(labels))

    def name_of(self, row: LinkRow) -> str:
        return f'the link "{self._names[row.query_index]}" → "{self._names[row.key_index]}"'

    def scope(self) -> list[str]:
        stack = "encoder " if self._axes.attention == "encoder" else ""
        return [f"knocked out in {stack}{heads}"] if (heads := self.heads_caption()) else []

    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        record, rows, masked = self._record, self.top_rows(), np.isnan(self.effects)
        effects = Map(
            record.get("layers", [0]),
            record.get("heads", [0]),
            np.nan_to_num(self.effects),
            masked if masked.any() else None,
            signed=True,
        )
        heatmap = replace(self._axes.with_maps([effects]), ends=self.scale_ends())
        if self.extent().top > np.nanmax(np.abs(self.effects)):  # the scale has a floor
            heatmap = replace(heatmap, top=self.extent().top)
        links = [f"{self._names[row.query_index]} → {self._names[row.key_index]}" for row in rows]
        table = b.Table(
            [b.TextColumn("link", links, "<", "strong"), *self.outcome_columns(rows, "without it")]
        )
        notes = ["The first word's only link, to itself, isn't tested."] if masked[0, 0] else []
        notes += [
            "Attention knockout blocks one link at a time, and its weight goes to the rest of the "
            "row. If two links carry the same information, neither seems to matter. Links of "
            "special tokens stay."
        ]
        blocks: list[b.Block] = [heatmap, table]
        if medium != "terminal":
            blocks = [b.Panels(blocks)]
        return [*blocks, b.Paragraph(self.conclusion("without {}"))], notes
