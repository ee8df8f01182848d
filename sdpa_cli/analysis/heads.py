"""`heads`: score every head for known attention patterns, and label those that show one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.survey import Sample, Survey, SurveyResult
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import group_by_token
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import as_label, format_weight, model_name, plural
from sdpa_cli.ops import entropy
from sdpa_cli.options import SCORES, HeadScore, ReadOptions
from sdpa_cli.readers.paths import find_files
from sdpa_cli.readers.texts import count_texts, read_texts
from sdpa_cli.text import captions
from sdpa_cli.text.words import is_punctuation
from sdpa_cli.types import Array, Mask, TokenizedInput, Tokens
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Arrays, Record, rounded, rounded_rows

BUILT_IN_TEXTS = Path(__file__).with_name("paragraphs.txt")
RANDOM_TOKENS, RANDOM_SEQUENCES = 40, 8  # for the duplicate and induction scores
LISTED = 10  # heads for each label

LABELS = {
    "induction": (0.6, "induction"),
    "previous": (0.5, "previous token"),
    "next": (0.5, "next token"),
    "duplicate": (0.4, "duplicate token"),
    "self": (0.5, "same token"),
    "punctuation": (0.4, "punctuation"),
    "special": (0.7, "mostly idle"),
    "evenness": (0.9, "broad"),
}
"""For each score, the threshold and the label that it earns. A head gets the first that applies."""

ABOVE_UNIFORM = 0.2
"""How far a score must exceed that of uniform attention, which is high on very short texts."""

NAMES: dict[HeadScore, tuple[str, str]] = {
    "previous": ("prev", "share on the previous token"),
    "next": ("next", "share on the next token"),
    "self": ("self", "share on the same token"),
    "special": ("spec", "share on special tokens"),
    "punctuation": ("punct", "share on punctuation"),
    "duplicate": ("dup", "duplicate-token score"),
    "induction": ("ind", "induction score"),
    "entropy": ("entr", "entropy (nats)"),
    "distance": ("dist", "mean distance (tokens)"),
}
"""Each score's column heading and full name."""

UNBOUNDED = ("entropy", "distance")  # the other scores lie between 0 and 1


class Profile(NamedTuple):
    """One head's scores and label."""

    layer: int
    head: int
    scores: dict[str, float]
    label: str | None


@dataclass(kw_only=True)
class Profiles(SurveyResult):
    """`scores` has an array of [layers, heads] for each score. `rows` has them head by head."""

    scores: dict[str, Array]  # NaN for heads that an early release's --top left out
    rows: list[Profile]
    sort: HeadScore | None
    encoder_only: bool  # the model is an encoder-decoder
    built_in_texts: bool

    @property
    def title(self) -> str:
        texts = plural(self.texts, "built-in paragraph" if self.built_in_texts else "text")
        return f"Where each {'encoder head' if self.encoder_only else 'head'} attends, over {texts}"

    @property
    def labels(self) -> list[str]:
        return [f"layer {layer}" for layer in range(len(self.scores["self"]))]

    def as_array(self) -> Array:
        """[layers, heads, scores]"""
        return np.stack([self.scores[name] for name in SCORES], axis=-1)

    def record(self, top: int) -> Record:
        rows = (
            {"layer": row.layer, "head": row.head, **row.scores, "label": row.label}
            for row in self.rows
        )
        record = self.record_with(
            sort=self.sort,
            encoder_only=self.encoder_only,
            built_in_texts=self.built_in_texts,
            rows=rounded_rows(rows),
        )
        if self._has_every_head and len(self.rows) < self.scores["self"].size:
            record["all_scores"] = {name: rounded(grid) for name, grid in self.scores.items()}
        return record

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Profiles":
        fields, rows = cls.read_fields(record), []
        for row in record["rows"]:
            label = row["label"] and as_label(str(row["label"]))
            values: dict[str, float] = {name: float(row[name]) for name in SCORES}
            rows.append(Profile(int(row["layer"]), int(row["head"]), values, label))
        layers, heads = [row.layer for row in rows], [row.head for row in rows]
        if record["sort"] not in (None, *SCORES) or not all(0 <= n < 1024 for n in layers + heads):
            raise ValueError("its sort is unknown, or a head's number is out of range")
        scores: dict[str, Array] = {}
        for name in SCORES:
            scores[name] = np.full((max(layers) + 1, max(heads) + 1), np.nan)
            if "all_scores" in record:
                scores[name] = np.array(record["all_scores"][name], float)
            scores[name][layers, heads] = [row.scores[name] for row in rows]
        return cls(
            **fields,
            scores=scores,
            rows=rows,
            sort=record["sort"],
            encoder_only=bool(record.get("encoder_only")),
            built_in_texts=bool(record.get("built_in_texts")),
        )

    def with_top(self, top: int) -> "Profiles":
        return replace(self, rows=self.rows[:top])

    def describe(self, medium: b.Medium) -> b.Document:
        notes = [
            captions.HEAD_NAMES,
            "Duplicate and induction come from random tokens repeated once: the share on a token's "
            "first occurrence, and on what followed it.",
        ]
        if medium != "terminal":
            notes.insert(0, "Outlined heads have the label that goes with the score.")
        legend = "; ".join(f"{heading}: {name}" for heading, name in NAMES.values())
        table: list[b.Block] = [self._table(), b.Paragraph(f"{legend}.", "faint")]
        grids = [self._grids()] if self._has_every_head else []
        blocks = {
            "terminal": table + (grids if self.sort else [self._by_label()]),
            "figure": grids or table,
            "page": grids + table,
        }[medium]
        lead = [b.Paragraph(caveat)] if (caveat := self._sort_caveat()) else []
        return b.Document(self.title, blocks, model_name(self.model), lead, notes, self.notices)

    @property
    def _has_every_head(self) -> bool:
        return not np.isnan(self.scores["self"]).any()

    def _sort_caveat(self) -> str:
        """A sentence for when the top of the ranking is no finding."""
        if not self.sort:
            return ""
        scores, name = self.scores[self.sort], NAMES[self.sort][1]
        if scores.size > 1 and np.ptp(scores) < 1e-5:
            return f"Every head has the same {name} on these texts, so the order means nothing."
        if self.sort in LABELS and np.nanmax(scores) < LABELS[self.sort][0]:
            threshold, label = LABELS[self.sort]
            return f'No head\'s {name} reaches {threshold}, which the label "{label}" needs.'
        return ""

    def _extent(self, score: HeadScore) -> b.Extent:
        if score in UNBOUNDED:
            return b.Extent(max(float(np.nanmax(self.scores[score])), 1.01), "amount")
        return b.Extent(1)

    def _table(self) -> b.Table:
        names = [captions.head_name(row.layer, row.head) for row in self.rows]
        columns: list[b.Column] = [b.TextColumn("head", names, tone="strong")]
        for score in SCORES:
            values = [row.scores[score] for row in self.rows]
            texts = [
                f"{value:.1f}" if score in UNBOUNDED else format_weight(value) for value in values
            ]
            columns.append(b.ShadedColumn(NAMES[score][0], texts, values, self._extent(score)))
        columns.append(b.TextColumn("label", [row.label or "" for row in self.rows], "<"))
        return b.Table(columns)

    def _grids(self) -> b.Block:
        """The sorted score's grid with its numbers, or else a small grid for each score."""
        if self.sort:
            return self._grid(self.sort)
        layers = len(self.scores["self"])
        return b.Panels([self._grid(score) for score in SCORES], across=3 if layers <= 16 else 5)

    def _grid(self, score: HeadScore) -> b.HeadGrid:
        layers, heads = self.scores[score].shape
        labelled = [row for row in self.rows if score in LABELS and row.label == LABELS[score][1]]
        return b.HeadGrid(
            self.scores[score],
            range(layers),
            range(heads),
            self._extent(score),
            title=NAMES[score][1],
            marked=[(row.layer, row.head) for row in labelled],
            small=not self.sort,
        )

    def _by_label(self) -> b.Section:
        lines = []
        for label in sorted({row.label for row in self.rows if row.label}):
            names = [captions.head_name(r.layer, r.head) for r in self.rows if r.label == label]
            more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
            lines.append(f"{label}: {' '.join(names[:LISTED])}{more}")
        paragraphs = map(b.Paragraph, lines or ["None of these heads earns a label."])
        hint = b.Paragraph("--sort NAME --top 10 ranks the heads by one score.", "faint")
        return b.Section([*paragraphs, hint])


def heads(
    model: LoadedModel,
    paths: Sequence[str],
    reading: ReadOptions,
    *,
    truncate: bool,
    sort: HeadScore | None,
    top: int | None,
) -> Profiles:
    """Score every head on the texts in `paths`, or on built-in paragraphs if there are none."""
    if built_in_texts := not paths:
        paths, reading, truncate = [str(BUILT_IN_TEXTS)], ReadOptions("paragraph"), True
    files, survey = find_files(paths), Survey[None](model, truncate)
    plan = survey.plan
    means = _RunningMeans(len(plan.layers), len(plan.heads))

    entries = read_texts(files, reading, model.listener.note)
    samples = (Sample(None, entry.text, entry.problem, entry.locate("")) for entry in entries)
    for chunk in survey.chunks(samples, lambda: count_texts(files, reading)):
        texts = [tokenized for _, tokenized in chunk]
        scorers = [_TextScorer(tokenized) for tokenized in texts]
        for members, layer in attention_layers(model, texts, plan.kind, plan.layers[-1]):
            for text, weights in zip(members, layer.weights, strict=True):
                scorers[text].add(means, layer.spec.index, weights, layer.masked)
    if not survey.done:
        raise InputError("None of the texts could be used.")
    _score_repeated_tokens(means, model, plan)

    scores, rows = means.result(), []
    for index, head in np.ndindex(scores["self"].shape):
        values = {name: float(grid[index, head]) for name, grid in scores.items()}
        rows.append(Profile(index, head, {name: values[name] for name in SCORES}, _label(values)))
    if sort:
        rows.sort(key=lambda row: -row.scores[sort])
    return Profiles(
        **survey.fields(),
        scores={name: scores[name] for name in SCORES},
        rows=rows[:top],
        sort=sort,
        encoder_only=plan.kind == "encoder",
        built_in_texts=built_in_texts,
    )


def _label(scores: dict[str, float]) -> str | None:
    for name, (threshold, label) in LABELS.items():
        if scores[name] >= max(threshold, scores.get(f"uniform {name}", 0) + ABOVE_UNIFORM):
            return label
    return None


class _RunningMeans:
    """Named means of shape [layers, heads], over any number of texts in constant memory."""

    def __init__(self, layers: int, heads: int) -> None:
        self._sums = defaultdict[str, Array](lambda: np.zeros((layers, heads)))
        self._counts = defaultdict[str, Array](lambda: np.zeros((layers, heads)))

    def add(self, name: str, layer: int, total: Array | float, count: Array | float) -> None:
        self._sums[name][layer] += total
        self._counts[name][layer] += count

    def result(self) -> dict[str, Array]:
        return {
            name: total / np.maximum(self._counts[name], 1e-30)
            for name, total in self._sums.items()
        }


class _TextScorer:
    """Scores the attention patterns of one text. Special tokens don't count as queries."""

    def __init__(self, tokenized: TokenizedInput) -> None:
        axis = group_by_token(tokenized.strings, tokenized.tokens).axis
        self.special = axis.special
        self.punctuation = ~self.special & list(map(is_punctuation, axis.labels))
        self.queries = queries = np.flatnonzero(~self.special)
        # For each offset, the queries whose key at that offset isn't special either.
        self.diagonals = {
            name: (queries[np.isin(queries + offset, queries)], offset)
            for name, offset in (("previous", -1), ("self", 0), ("next", 1))
        }

    def add(self, means: _RunningMeans, layer: int, weights: Array, masked: Mask | None) -> None:
        """Add one layer's scores. `weights` is [heads, tokens, tokens]."""
        queries, tokens = self.queries, len(self.special)
        visible = np.ones((tokens, tokens), np.float32) if masked is None else ~masked
        key_counts = visible.sum(axis=1, dtype=np.float32)
        uniform = visible / key_counts[:, None]
        for name, (rows, offset) in self.diagonals.items():
            means.add(name, layer, weights[:, rows, rows + offset].sum(axis=1), len(rows))
            means.add(f"uniform {name}", layer, uniform[rows, rows + offset].sum(), len(rows))

        patterns = weights[:, queries]
        received, evenly = patterns.sum(axis=1), uniform[queries].sum(axis=0)  # by each key
        for name, keys in (("special", self.special), ("punctuation", self.punctuation)):
            means.add(name, layer, received[:, keys].sum(axis=1), len(queries))
            means.add(f"uniform {name}", layer, evenly[keys].sum(), len(queries))

        total_entropy = entropy(patterns).sum(axis=1)
        means.add("entropy", layer, total_entropy, len(queries))
        means.add("evenness", layer, total_entropy, np.log(key_counts[queries]).sum())
        # The distance to a special token says nothing, so those keys are left out.
        distances = np.abs(queries[:, None] - np.arange(tokens)) * ~self.special
        total_distance = np.vecdot(patterns, distances.astype(np.float32)).sum(axis=1)
        means.add("distance", layer, total_distance, received[:, ~self.special].sum(axis=1))


def _score_repeated_tokens(means: _RunningMeans, model: LoadedModel, plan: Plan) -> None:
    """Score duplicate-token and induction heads on repeated random tokens (Olsson et al. 2022).

    In the second half of such a sequence, a duplicate-token head attends to the query's first
    occurrence, and an induction head to the token after that.
    """
    template = prepare_input(model, "a", plan.input_options)
    ordinary = [n for n, part in enumerate(template.tokens.parts) if part != "special"]
    prefix, suffix = template.tokens[: ordinary[0]], template.tokens[ordinary[-1] + 1 :]
    period = min(RANDOM_TOKENS, (model.room - len(prefix) - len(suffix)) // 2)
    vocabulary, random = model.tokenizer.ordinary_ids(), np.random.default_rng(0)
    sequences, count = [], 2 * period
    for _ in range(RANDOM_SEQUENCES):
        ids = random.choice(vocabulary, period, replace=len(vocabulary) < period).tolist() * 2
        tokens = Tokens(ids, [0] * count, ["text"] * count, [None] * count, [""] * count)
        sequences.append(replace(template, tokens=prefix + tokens + suffix))

    second_half = len(prefix) + np.arange(period, count)
    for _, layer in attention_layers(model, sequences, plan.kind, plan.layers[-1]):
        for weights in layer.weights:
            for name, back in (("duplicate", period), ("induction", period - 1)):
                total = weights[:, second_half, second_half - back].sum(axis=1)
                means.add(name, layer.spec.index, total, period)
