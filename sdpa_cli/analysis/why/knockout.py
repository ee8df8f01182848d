"""`why --by link`: attention knockout (Geva et al. 2023), for each pair of words in turn.

The scores from one word's tokens to another's are set to −∞ before the softmax.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Task
from sdpa_cli.analysis.why import gradients
from sdpa_cli.analysis.why.experiment import Changes, Experiment, Settings, check_cost
from sdpa_cli.analysis.why.shapley import Subset
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.pooling import text_units
from sdpa_cli.engine.states import ModelInput
from sdpa_cli.errors import InputError
from sdpa_cli.models.batch import Hook, HookPoint
from sdpa_cli.records.effects import LinkEffects, LinkRow
from sdpa_cli.types import Array, Ints, Mask


def block_attention(heads: list[int], links: list[tuple[slice, slice]]) -> Hook:
    """A hook on the scores that masks the keys of each link from its queries."""

    def hook(scores: Array, positions: Ints) -> Array:
        scores = scores.copy()
        for queries, keys in links:
            rows = slice(queries.start - positions[0], queries.stop - positions[0])
            scores[heads, rows, keys] = -np.inf
        return scores

    return hook


def knock_out_links(task: Task, plan: Plan, options: Settings) -> LinkEffects:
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

    def estimate() -> Array:
        by_token = gradients.of_scores(experiment, plan.chosen, len(prompt.tokens))
        return np.array([by_token[tokens[query], tokens[key]].sum() for query, key in links])

    outcomes = experiment.attribute(Changes(len(links), make_variants, cost, estimate=estimate))
    labels = [word.label for word in words]
    rows = [
        LinkRow(query=labels[q], key=labels[k], query_index=q, key_index=k, **vars(outcome))
        for (q, k), outcome in zip(links, outcomes, strict=True)
    ]
    return replace(
        experiment.record(LinkEffects, rows),
        causal=model.network.causal,
        keys=labels,
        key_spans=[word.span for word in words],
        key_parts=[word.part for word in words],
    )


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
