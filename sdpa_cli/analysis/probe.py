"""`probe`: score every head as a predictor of labelled links between words.

The method is that of Clark et al. 2019, "What Does BERT Look At?": a head's prediction for a word
is the other word that it attends to most.
"""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace

import numpy as np

from sdpa_cli.analysis.survey import Sample, Survey, SurveyResult
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import Pooling, group_by_word
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import as_label, model_name, plural
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.lines import display_name
from sdpa_cli.readers.links import Example, read_links
from sdpa_cli.readers.paths import is_stream
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Ints, TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Arrays, Record, rounded_rows

NEAR_TIE = 0.02  # the labelled direction is shown first unless the reverse is better by more
SIGNIFICANCE = 0.05

Link = tuple[str, int, int]
"""A relation, and the indices of its source and target word."""


@dataclass(frozen=True, kw_only=True)
class Relation:
    """The best head for one relation, and the best for its other direction."""

    relation: str
    count: int
    layer: int
    head: int
    direction: str
    accuracy: float
    baseline: float  # the accuracy of always guessing the word at `offset`
    offset: int
    other_layer: int
    other_head: int
    other_accuracy: float
    # Early releases didn't store the rest.
    # How many heads reach `accuracy`. Of those, this one gives the links the most weight.
    tied: int | None = None
    other_tied: int | None = None
    # The chance that some head does this well, if none is truly better than the baseline.
    p_value: float | None = None

    @property
    def beats_baseline(self) -> bool:
        return self.accuracy > self.baseline and (self.p_value or 0) < SIGNIFICANCE


@dataclass(kw_only=True)
class Relations(SurveyResult):
    """`rows` has the best head of each relation, the most accurate first."""

    rows: list[Relation]
    links: int

    @property
    def accuracies(self) -> Array:
        return np.array([row.accuracy for row in self.rows])

    @property
    def labels(self) -> list[str]:
        return [row.relation for row in self.rows]

    def as_array(self) -> Array:
        return self.accuracies

    def record(self, top: int) -> Record:
        rows = ({k: v for k, v in asdict(row).items() if v is not None} for row in self.rows)
        return self.record_with(links=self.links, rows=rounded_rows(rows))

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Relations":
        kinds: Record = dict.fromkeys(Relation.__annotations__, int)
        kinds |= dict.fromkeys(("relation", "direction"), str)
        kinds |= dict.fromkeys(("accuracy", "baseline", "other_accuracy", "p_value"), float)
        rows = [
            Relation(**{name: kind(row[name]) for name, kind in kinds.items() if name in row})
            for row in record["rows"]
        ]
        links = int(record.get("links", sum(row.count for row in rows)))
        return cls(**cls.read_fields(record), rows=rows, links=links)

    def with_top(self, top: int) -> "Relations":
        return replace(self, rows=self.rows[:top])

    def table(self) -> list[Record]:
        """Columns that were added later come after `model`, so the others keep their places."""
        rows = []
        for row in self.record(top=1)["rows"]:
            later = {
                name: row.pop(name) for name in ("tied", "other_tied", "p_value") if name in row
            }
            rows.append(row | {"model": model_name(self.model)} | later)
        return rows

    def describe(self, medium: b.Medium) -> b.Document:
        notes = [
            captions.HEAD_NAMES,
            "A head is right when a word's strongest other word is its partner. The baseline "
            "always guesses the word at one fixed offset. Where the two directions are within "
            f"{NEAR_TIE}, the labelled one is shown first.",
            "Each head is chosen and scored on the same links, which inflates its accuracy.",
        ]
        if any((row.tied or 1) > 1 for row in self.rows):
            notes.append(
                "1 of N: N heads are right equally often, and the one shown gives the links "
                "the most weight."
            )
        beats = [row.beats_baseline for row in self.rows]
        if not all(beats):
            notes.append("† No better than the baseline, or by no more than luck can explain.")
        lead = [] if any(beats) else [b.Paragraph("No head clearly beats the baseline.")]
        title = f"The best head for each relation, over {plural(self.links, 'link')}"
        subject = model_name(self.model)
        return b.Document(title, [self._table(medium)], subject, lead, notes, self.notices)

    def _table(self, medium: b.Medium) -> b.Table:
        """Relations whose best head may be best by luck come last."""
        rows = sorted(self.rows, key=lambda row: not row.beats_baseline)
        faint = [n for n, row in enumerate(rows) if not row.beats_baseline]
        counts = [f"{row.count:,}" for row in rows]
        names = [
            captions.head_name(r.layer, r.head) + (" " if r.beats_baseline else "†") for r in rows
        ]
        directions = [r.direction.replace("dependent", "dep").replace("->", "→") for r in rows]
        columns: list[b.Column] = [
            b.TextColumn("relation", [as_label(row.relation) for row in rows], "<", "strong"),
            b.TextColumn("count", counts),
            b.TextColumn("head ", names, tone="strong"),
            b.TextColumn("direction", list(map(as_label, directions)), "<"),
        ]
        if any(ties := [f"1 of {row.tied}" if (row.tied or 1) > 1 else "" for row in rows]):
            columns.insert(3, b.TextColumn("", ties, "<", "faint"))
        accuracies, baselines = [row.accuracy for row in rows], [row.baseline for row in rows]
        texts, extent = [f"{value:.3f}" for value in accuracies], b.Extent(1)
        if medium == "figure":
            bars = b.BarColumn(
                "accuracy", texts, accuracies, extent, baselines, "best fixed offset"
            )
            return b.Table([*columns, bars], faint)
        others = [
            f"{captions.head_name(row.other_layer, row.other_head)} {row.other_accuracy:.3f}"
            for row in rows
        ]
        columns += [
            b.ShadedColumn("accuracy", texts, accuracies, extent),
            b.ShadedColumn("baseline", [f"{value:.3f}" for value in baselines], baselines, extent),
            b.TextColumn("offset", [f"{row.offset:+d}" for row in rows]),
            b.TextColumn("other way", others, tone="faint"),
        ]
        return b.Table(columns, faint)


def probe(
    model: LoadedModel, path: str, reading: ReadOptions, *, truncate: bool, top: int | None
) -> Relations:
    """Find the best head for each relation in a treebank or a table of links."""
    name, survey = display_name(path), Survey[Example](model, truncate)
    examples, directions = read_links(path, reading, model.listener.note)
    plan, skipped = survey.plan, 0
    tally = _Tally(len(plan.layers), len(plan.heads))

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

    def __init__(self, layers: int, heads: int) -> None:
        # Both are [direction, layer, head]: the links predicted, and the weight on all links.
        self._hits = defaultdict[str, Ints](lambda: np.zeros((2, layers, heads), int))
        self._weights = defaultdict[str, Array](lambda: np.zeros((2, layers, heads)))
        self._offsets = defaultdict[str, Counter[int]](Counter)

    def add_offsets(self, links: list[Link]) -> None:
        for relation, source, target in links:
            self._offsets[relation][target - source] += 1

    def add_layer(self, layer: int, links: list[Link], weights: Array) -> None:
        """`weights` is [heads, words, words], for the text that has these links."""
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
            layer=layers[shown],
            head=heads[shown],
            direction=directions[shown],
            accuracy=accuracies[shown],
            baseline=baseline_hits / count,
            offset=-offset if shown else offset,
            other_layer=layers[other],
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
