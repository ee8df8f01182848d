"""`probe`: score every head as a predictor of labelled links between words.

The method is that of Clark et al. 2019, "What Does BERT Look At?": a head's prediction for a word
is the other word that it attends to most.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from sdpa_cli.analysis.survey import Sample, Survey
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import Pooling, group_by_word
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.lines import display_name
from sdpa_cli.readers.links import Example, read_links
from sdpa_cli.readers.paths import is_stream
from sdpa_cli.records.heads import NEAR_TIE, Relation, Relations
from sdpa_cli.types import Array, Ints, TokenizedInput

Link = tuple[str, int, int]
"""A relation, and the indices of its source and target word."""


def probe(
    model: LoadedModel, path: str, reading: ReadOptions, *, truncate: bool, top: int | None
) -> Relations:
    """Find the best head for each relation in a treebank or a table of links."""
    name, survey = display_name(path), Survey[Example](model, truncate)
    examples, directions = read_links(path, reading, model.listener.note)
    plan, skipped = survey.plan, 0
    tally = _Tally(plan.layers, len(plan.heads))

    def count_examples() -> int | None:
        if is_stream(path):  # a pipe can't be read twice
            return None
        again, _ = read_links(path, reading, Listener().note)
        return sum(1 for _ in again)

    samples = (Sample(one, one.text, one.problem, f"{name}:{one.line}: ") for one in examples)
    for chunk in survey.chunks(samples, count_examples):
        poolings, links = zip(*(_align(*sample) for sample in chunk), strict=True)
        for (example, _), aligned in zip(chunk, links, strict=True):
            tally.add_offsets(aligned)
            skipped += len(example.links) - len(aligned)
        texts = [tokenized for _, tokenized in chunk]
        for members, layer in attention_layers(model, texts, plan.kind, plan.layers[-1]):
            for text, weights in zip(members, layer.weights, strict=True):
                if links[text]:
                    tally.add_layer(layer.spec.index, links[text], poolings[text].weights(weights))

    rows, fields = tally.relations(directions), survey.fields()
    if not rows:
        raise InputError(
            f"{name} has no links to score. `sdpa probe --help` describes the formats."
        )
    if skipped:
        warning = (
            f"{plural(skipped, 'link')} left out, since a word of each has no token of its own."
        )
        fields["notices"].append(Notice("links-lost", warning))
    return Relations(**fields, rows=rows[:top], links=sum(row.count for row in rows))


def _align(example: Example, tokenized: TokenizedInput) -> tuple[Pooling, list[Link]]:
    """Pool tokens into the example's own words, and keep the links whose words both have tokens."""
    words = group_by_word(tokenized.strings, tokenized.tokens, lambda text: example.words)
    pooling = Pooling(words, words, "drop")
    index_of = {span: index for index, span in enumerate(pooling.queries.spans)}
    links = []
    for relation, *ends in example.links:
        source, target = (index_of.get(example.words[end]) for end in ends)
        if source is not None and target is not None:
            links.append((relation, source, target))
    return pooling, links


class _Tally:
    """Counts, for each relation, how often each head is right in each direction."""

    def __init__(self, layers: list[int], heads: int) -> None:
        self._layers, shape = layers, (2, len(layers), heads)
        # Both are [direction, layer, head]: the links predicted, and the weight on all links.
        self._hits = defaultdict[str, Ints](lambda: np.zeros(shape, int))
        self._weights = defaultdict[str, Array](lambda: np.zeros(shape))
        self._offsets = defaultdict[str, Counter[int]](Counter)

    def add_offsets(self, links: list[Link]) -> None:
        for relation, source, target in links:
            self._offsets[relation][target - source] += 1

    def add_layer(self, layer: int, links: list[Link], weights: Array) -> None:
        """`weights` is [heads, words, words], for the text that has these links."""
        layer = self._layers.index(layer)
        others = weights * (1 - np.eye(weights.shape[-1], dtype=np.float32))
        predicted = np.where(others.max(axis=-1) > 0, others.argmax(axis=-1), -1)  # [heads, words]
        relations, sources, targets = zip(*links, strict=True)
        starts, ends = np.array([sources, targets]), np.array([targets, sources])
        hits = (predicted[:, starts] == ends).T  # [links, direction, heads]
        for relation, hit, weight in zip(relations, hits, weights[:, starts, ends].T, strict=True):
            self._hits[relation][:, layer] += hit
            self._weights[relation][:, layer] += weight

    def relations(self, directions: tuple[str, str]) -> list[Relation]:
        """A row for each relation. `directions` names the labelled one and its reverse."""
        rows = [self._relation(name, directions) for name in self._hits]
        return sorted(rows, key=lambda row: (-row.accuracy, -row.count, row.relation))

    def _relation(self, name: str, directions: tuple[str, str]) -> Relation:
        hits, count = self._hits[name], self._offsets[name].total()
        ((offset, baseline_hits),) = self._offsets[name].most_common(1)
        most = hits.max(axis=(1, 2))
        tied = hits == most[:, None, None]
        best = np.where(tied, self._weights[name], -1).reshape(2, -1).argmax(axis=1)
        layers, heads = (numbers.tolist() for numbers in divmod(best, hits.shape[2]))
        accuracies = (most / count).tolist()
        shown, other = (1, 0) if accuracies[1] > accuracies[0] + NEAR_TIE else (0, 1)
        p_value = _binomial_tail(int(most[shown]), count, baseline_hits / count)
        return Relation(
            relation=name,
            count=count,
            layer=self._layers[layers[shown]],
            head=heads[shown],
            direction=directions[shown],
            accuracy=accuracies[shown],
            baseline=baseline_hits / count,
            offset=-offset if shown else offset,
            other_layer=self._layers[layers[other]],
            other_head=heads[other],
            other_accuracy=accuracies[other],
            tied=int(tied[shown].sum()),
            other_tied=int(tied[other].sum()),
            p_value=min(p_value * hits.size, 1.0),  # Bonferroni, for all heads in both directions
        )


def _binomial_tail(successes: int, trials: int, p: float) -> float:
    """P(at least `successes`), for 0 < p ≤ 1."""
    if p == 1:
        return 1.0
    return sum(
        math.exp(
            math.lgamma(trials + 1)
            - math.lgamma(k + 1)
            - math.lgamma(trials - k + 1)
            + k * math.log(p)
            + (trials - k) * math.log1p(-p)
        )
        for k in range(successes, trials + 1)
    )
