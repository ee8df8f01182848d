"""Which head tracks this relation? Each is scored as a classifier, as in Clark et al. 2019."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from sdpa_cli.engine import forward
from sdpa_cli.engine.grouping import by_word
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.survey import Sample, Survey
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener, Notice
from sdpa_cli.printable import as_label, model_name, plural
from sdpa_cli.reading.lines import display_name
from sdpa_cli.reading.links import Example, read_links
from sdpa_cli.records import Array, Ints, Passage
from sdpa_cli.records import blocks as b
from sdpa_cli.records.answer import SCHEMA, Answer, Record, rounded_rows
from sdpa_cli.settings import Reading
from sdpa_cli.text import captions

NEAR_TIE = 0.02
"""The labelled direction leads unless the reverse beats it by more. Both are always reported."""

FEW_LINKS = 30


@dataclass(frozen=True, kw_only=True)
class Relation:
    """The best head for one relation, and the best for its other direction."""

    relation: str
    count: int
    layer: int
    head: int
    direction: str
    accuracy: float
    baseline: float  # of always guessing the word at `offset`
    offset: int
    other_layer: int
    other_head: int
    other_accuracy: float


@dataclass(kw_only=True)
class Relations(Answer):
    model: str
    revision: str | None
    rows: list[Relation]  # the best first
    links: int
    texts: int
    failed: int
    notices: Sequence[Notice]

    def record(self, top: int) -> Record:
        return {
            "schema": SCHEMA,
            "model": self.model,
            "revision": self.revision,
            "texts": self.texts,
            "failed": self.failed,
            "rows": rounded_rows(asdict(row) for row in self.rows),
            "warnings": self.warnings,
        }

    def describe(self, medium: b.Medium) -> b.Document:
        table = self._table(medium)
        notes = [
            captions.HEAD_NAMES,
            "A head is right when a word's strongest other word is its partner. The baseline "
            "always guesses the word at one fixed offset. Where the two directions are within "
            f"{NEAR_TIE}, the labelled one is shown first.",
        ]
        if table.faint:
            notes.append(
                f"* Under {FEW_LINKS} links: among so many heads, one can score high by luck."
            )
        title = f"The best head for each relation, over {plural(self.links, 'link')}"
        return b.Document(title, [table], model_name(self.model), notes=notes, notices=self.notices)

    def _table(self, medium: b.Medium) -> b.Table:
        """Relations with few links come last: their high scores mean little."""
        rows = sorted(self.rows, key=lambda row: row.count < FEW_LINKS)
        few = [place for place, row in enumerate(rows) if row.count < FEW_LINKS]
        counts = [f"{row.count:,}{'*' if row.count < FEW_LINKS else ' '}" for row in rows]
        ways = [row.direction.replace("dependent", "dep").replace("->", "→") for row in rows]
        columns: list[b.Column] = [
            b.Words("relation", [as_label(row.relation) for row in rows], "<", "strong"),
            b.Words("count ", counts),
            b.Words("head", [captions.head_name(r.layer, r.head) for r in rows], tone="strong"),
            b.Words("direction", ways, "<"),
        ]
        accuracies, baselines = [row.accuracy for row in rows], [row.baseline for row in rows]
        accuracy = "accuracy", [f"{share:.3f}" for share in accuracies], accuracies, b.Extent(1)
        if medium == "figure":
            bars = b.Bars(*accuracy, marks=baselines, mark_name="best fixed offset")
            return b.Table([*columns, bars], few)
        others = [
            f"{captions.head_name(row.other_layer, row.other_head)} {row.other_accuracy:.3f}"
            for row in rows
        ]
        columns += [
            b.Shades(*accuracy),
            b.Shades("baseline", [f"{share:.3f}" for share in baselines], baselines, b.Extent(1)),
            b.Words("offset", [f"{row.offset:+d}" for row in rows]),
            b.Words("other way", others, tone="faint"),
        ]
        return b.Table(columns, few)


def probe(
    model: LoadedModel,
    path: str,
    reading: Reading,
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
        # Per relation: [direction, layer, head], and how often each offset is the right one.
        self._hits = defaultdict[str, Ints](lambda: np.zeros((2, layers, heads), int))
        self._offsets = defaultdict[str, Counter[int]](Counter)
        self.lost = 0

    def add(self, relation: str, source: int, target: int, guesses: Ints) -> None:
        """`guesses` is [layers, heads, words]."""
        self._hits[relation][0] += guesses[..., source] == target
        self._hits[relation][1] += guesses[..., target] == source
        self._offsets[relation][target - source] += 1

    def relations(self, directions: tuple[str, str]) -> list[Relation]:
        rows = [self._relation(name, directions) for name in self._hits]
        return sorted(rows, key=lambda row: (-row.accuracy, -row.count, row.relation))

    def _relation(self, name: str, directions: tuple[str, str]) -> Relation:
        count = self._offsets[name].total()
        ((offset, right),) = self._offsets[name].most_common(1)
        best, other = self._hits[name] / count
        direction, reverse = directions
        if other.max() > best.max() + NEAR_TIE:
            best, other, direction, offset = other, best, reverse, -offset
        layer, head = divmod(int(best.argmax()), best.shape[1])
        other_layer, other_head = divmod(int(other.argmax()), other.shape[1])
        return Relation(
            relation=name,
            count=count,
            layer=layer,
            head=head,
            direction=direction,
            accuracy=float(best.max()),
            baseline=right / count,
            offset=offset,
            other_layer=other_layer,
            other_head=other_head,
            other_accuracy=float(other.max()),
        )


def _score(
    model: LoadedModel, plan: Plan, chunk: list[tuple[Example, Passage]], tally: Tally
) -> None:
    poolings = [_by_own_words(example, passage) for example, passage in chunk]
    passages = [passage for _, passage in chunk]
    guesses: list[list[Ints]] = [[] for _ in chunk]
    for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        for text, weights in zip(members, layer.weights, strict=True):
            guesses[text].append(_strongest_other(poolings[text].weights(weights)))

    for (example, _), pooling, by_layer in zip(chunk, poolings, guesses, strict=True):
        row_of = {span: row for row, span in enumerate(pooling.queries.spans)}
        stacked = np.stack(by_layer)
        for relation, *ends in example.links:
            source, target = (row_of.get(example.words[end]) for end in ends)
            if source is None or target is None:
                tally.lost += 1
            else:
                tally.add(relation, source, target, stacked)


def _by_own_words(example: Example, passage: Passage) -> Pooling:
    words = by_word(passage.strings, passage.tokens, lambda text: example.words)
    return Pooling(words, words, "drop")


def _strongest_other(words: Array) -> Ints:
    """[heads, words]: the other word that each word attends to most, or −1 if it sees none."""
    others = words * (1 - np.eye(words.shape[-1], dtype=np.float32))
    return np.where(others.max(axis=-1) > 0, others.argmax(axis=-1), -1)
