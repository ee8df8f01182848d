"""Score every head as a classifier of labelled links, as in Clark et al. 2019."""

import os
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.probe.relations import NEAR_TIE, Relation, Relations
from sdpa_cli.engine import forward
from sdpa_cli.engine.grouping import by_word
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.survey import Sample, Survey
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.links import Example, read_links
from sdpa_cli.readers.streams import display_name
from sdpa_cli.types import Array, Ints, TokenizedInput

Arc = tuple[str, int, int]
"""A relation, and the rows of the two words that it links."""


def probe(
    model: LoadedModel,
    path: str,
    reading: ReadOptions,
    listener: Listener,
    *,
    truncate: bool,
    top: int | None,
) -> Relations:
    name, survey = display_name(path), Survey[Example](model, truncate, listener)
    examples, directions = read_links(path, reading.column, reading.encoding, listener.note)
    tally = Tally(len(survey.plan.layers), len(survey.plan.heads))

    def count() -> int | None:
        if not os.path.isfile(path):
            return None
        again, _ = read_links(path, reading.column, reading.encoding, Listener().note)
        return sum(1 for _ in again)

    samples = (Sample(one, one.text, one.problem, f"{name}:{one.line}: ") for one in examples)
    for chunk in survey.chunks(samples, count):
        _score(model, survey.plan, chunk, tally)
    rows, notices = tally.relations(directions), survey.notices()
    if not rows:
        raise InputError(
            f"{name} has no links to score. `sdpa probe --help` describes the formats."
        )
    if tally.lost:
        text = (
            f"{plural(tally.lost, 'link')} left out, since a word of each has no token of its own."
        )
        notices.append(Notice("links-lost", text))
    return Relations(
        model=model.name,
        revision=model.revision,
        rows=rows[:top],
        links=sum(row.count for row in rows),
        texts=survey.done,
        failed=survey.failed,
        notices=notices,
    )


class Tally:
    def __init__(self, layers: int, heads: int) -> None:
        # Per relation, as [direction, layer, head]: the links found, and the weight on all links.
        self._hits = defaultdict[str, Ints](lambda: np.zeros((2, layers, heads), int))
        self._weights = defaultdict[str, Array](lambda: np.zeros((2, layers, heads)))
        self._offsets = defaultdict[str, Counter[int]](Counter)
        self.lost = 0

    def add_links(self, links: list[Arc]) -> None:
        for relation, source, target in links:
            self._offsets[relation][target - source] += 1

    def add_layer(self, layer: int, links: list[Arc], words: Array) -> None:
        """`words` is [heads, words, words], for the text that has these links."""
        if not links:
            return
        relations, sources, targets = zip(*links, strict=True)
        starts, ends = np.array([sources, targets]), np.array([targets, sources])
        hits = (_strongest_other(words)[:, starts] == ends).T  # [links, directions, heads]
        weights = words[:, starts, ends].T
        for relation, hit, weight in zip(relations, hits, weights, strict=True):
            self._hits[relation][:, layer] += hit
            self._weights[relation][:, layer] += weight

    def relations(self, directions: tuple[str, str]) -> list[Relation]:
        rows = [self._relation(name, directions) for name in self._hits]
        return sorted(rows, key=lambda row: (-row.accuracy, -row.count, row.relation))

    def _relation(self, name: str, directions: tuple[str, str]) -> Relation:
        count = self._offsets[name].total()
        ((offset, right),) = self._offsets[name].most_common(1)
        best, other = (
            _best(hits, weights, count)
            for hits, weights in zip(self._hits[name], self._weights[name], strict=True)
        )
        direction, reverse = directions
        if other.accuracy > best.accuracy + NEAR_TIE:
            best, other, direction, offset = other, best, reverse, -offset
        return Relation(
            relation=name,
            count=count,
            layer=best.layer,
            head=best.head,
            direction=direction,
            accuracy=best.accuracy,
            baseline=right / count,
            offset=offset,
            other_layer=other.layer,
            other_head=other.head,
            other_accuracy=other.accuracy,
            tied=best.tied,
            other_tied=other.tied,
        )


class _Best(NamedTuple):
    layer: int
    head: int
    accuracy: float
    tied: int


def _best(hits: Ints, weights: Array, count: int) -> _Best:
    tied = hits == hits.max()
    layer, head = divmod(int(np.where(tied, weights, -1).argmax()), hits.shape[1])
    return _Best(layer, head, int(hits.max()) / count, int(tied.sum()))


def _score(
    model: LoadedModel, plan: Plan, chunk: list[tuple[Example, TokenizedInput]], tally: Tally
) -> None:
    poolings = [_by_own_words(example, passage) for example, passage in chunk]
    links = []
    for (example, _), pooling in zip(chunk, poolings, strict=True):
        links.append(_between_rows(example, pooling))
        tally.add_links(links[-1])
        tally.lost += len(example.links) - len(links[-1])
    passages = [passage for _, passage in chunk]
    for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        for text, weights in zip(members, layer.weights, strict=True):
            tally.add_layer(layer.spec.index, links[text], poolings[text].weights(weights))


def _between_rows(example: Example, pooling: Pooling) -> list[Arc]:
    """The links whose two words each have a row of their own."""
    row_of = {span: row for row, span in enumerate(pooling.queries.spans)}
    links = []
    for relation, *ends in example.links:
        source, target = (row_of.get(example.words[end]) for end in ends)
        if source is not None and target is not None:
            links.append((relation, source, target))
    return links


def _by_own_words(example: Example, passage: TokenizedInput) -> Pooling:
    words = by_word(passage.strings, passage.tokens, lambda text: example.words)
    return Pooling(words, words, "drop")


def _strongest_other(words: Array) -> Ints:
    """[heads, words]: the other word that each word attends to most, or −1 if it sees none."""
    others = words * (1 - np.eye(words.shape[-1], dtype=np.float32))
    return np.where(others.max(axis=-1) > 0, others.argmax(axis=-1), -1)
