"""`find`: rank the heads by how strongly one word attends to another."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.head_links import KEY_FACTOR, is_word
from sdpa_cli.engine.chunked import chunked_maps
from sdpa_cli.engine.inputs import Plan, make_plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.maps import LayerView
from sdpa_cli.engine.pooling import SINK_NOTICE, Pooling, map_axes, select_rows
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import attention_layers
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import as_label, model_name, quote
from sdpa_cli.options import InputOptions, Selection, non_defaults
from sdpa_cli.text import captions
from sdpa_cli.text.limits import MAX_FULL_MAP_TOKENS
from sdpa_cli.text.selection import merge_entries, select_range
from sdpa_cli.text.words import index_name, number_repeats
from sdpa_cli.types import Array, Axis, MapAxes, Mask, TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, read_axes
from sdpa_cli.types.result import (
    AnalysisResult,
    Arrays,
    HeadScores,
    MeanCaption,
    Record,
    read_notices,
    read_strings,
    read_suggestion,
    rounded,
    rounded_rows,
    suggestion_record,
)

ADDED_START = Notice(
    "added-start",
    "A start token was added (--bos). Without one, a decoder uses the first word as its "
    "attention sink, and most heads would seem to link to it.",
)
POSITIONAL_SHARE = 0.5
"""A head is positional if other words give their neighbour at least this share of the link."""
NEARBY = 32  # in a text too long for whole maps, that is measured on this many words each side


class LinkQuery(NamedTuple):
    """The --from and --to words as the user named them, and how many heads to list."""

    source: str
    target: str | None
    top: int
    may_add_start: bool = True  # a start token, where the first word would be the attention sink


class RankedHead(NamedTuple):
    layer: int
    head: int
    weight: float
    key: str
    key_index: int
    neighbour: bool  # the head attends to the previous or next position, whatever word is there
    others: float | None = None  # the mean weight that the other words give this key in this head

    @classmethod
    def from_record(cls, row: Record) -> "RankedHead":
        layer, head, key_index = int(row["layer"]), int(row["head"]), int(row["key_index"])
        weight, key = float(row["weight"]), str(row["key"])
        others = None if row.get("others") is None else float(row["others"])
        return cls(layer, head, weight, key, key_index, bool(row["neighbour"]), others)

    @property
    def depends_on_query(self) -> bool:
        """Whether neither the key's position nor the key itself explains the weight."""
        return not self.neighbour and self.weight > KEY_FACTOR * (self.others or 0)


@dataclass(kw_only=True)
class Ranking(AnalysisResult):
    """`rows` has the strongest heads. `scores` has the link's weight as [`layers`, `heads`]."""

    frame: MapAxes  # its only row is the --from word
    target: Sequence[int] | None  # the keys of --to
    rows: list[RankedHead]
    best: RankedHead  # without --to, the strongest head that `depends_on_query`
    scores: Array
    layers: list[int]
    heads: list[int]
    command: b.ShellCommand | None  # the `show` that prints the best link
    notices: Sequence[Notice]
    top: int | None = None  # how many of the rows to display
    old_record: Record | None = None  # one without axes, which is written back unchanged

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "Ranking":
        rows = [RankedHead.from_record(row) for row in record["rows"]]
        is_old = "keys" not in record
        target = record.get("to_places", None if record["to"] is None else [rows[0].key_index])
        layers = [int(n) for n in record.get("layers") or sorted({row.layer for row in rows})]
        heads = [int(n) for n in record.get("heads") or sorted({row.head for row in rows})]
        scores = np.full((len(layers), len(heads)), np.nan)
        if "scores" in record:
            scores = np.array(record["scores"], float).reshape(scores.shape)
        if not all(row.layer in layers and row.head in heads for row in rows):
            raise ValueError("its rows don't match its heads")
        return cls(
            frame=_axes_from_rows(record, rows) if is_old else read_axes(record),
            target=target and [int(key) for key in target],
            rows=rows,
            best=RankedHead.from_record(record.get("best", record["rows"][0])),
            scores=scores,
            layers=layers,
            heads=heads,
            command=read_suggestion(record.get("suggestion")),
            notices=read_notices(record),
            old_record=record | {"model": str(record["model"])} if is_old else None,
        )

    def with_top(self, top: int) -> "Ranking":
        return replace(self, top=top)

    @property
    def labels(self) -> list[str]:
        return [f"layer {layer}" for layer in self.layers]

    def as_array(self) -> Array:
        return self.scores

    def record(self, top: int) -> Record:
        if self.old_record:
            return self.old_record
        return axes_record(self.frame) | {
            "from": self.frame.queries.labels[0],
            "to": None if self.target is None else self.rows[0].key,
            "to_places": None if self.target is None else list(self.target),
            "command": self.command,
            "suggestion": self.command and suggestion_record(self.command),
            "rows": rounded_rows(row._asdict() for row in self.rows),
            "best": rounded_rows([self.best._asdict()])[0],
            "layers": self.layers,
            "heads": self.heads,
            "scores": [[None if math.isnan(n) else n for n in row] for row in rounded(self.scores)],
            "warnings": self.warnings,
        }

    def manifest_fields(self) -> Record:
        best = self.best
        link = f"{quote(self.frame.queries.labels[0])} → {quote(best.key)}"
        head = captions.head_name(best.layer, best.head)
        return {"summary": f"{link}: {best.weight:.3f} in head {head}"}

    def mean_settings(self) -> Record:
        if np.isnan(self.scores).all():
            raise InputError(
                "It lists only its strongest heads, and a mean needs all. Run `find` again: it "
                "now saves every head's weight, under `scores`."
            )
        record = self.old_record or axes_record(self.frame)
        settings = {name: record.get(name) for name in ("view", "level", "special", "attention")}
        return settings | {"to": self.target is not None}

    def named_words(self) -> dict[str, str]:
        words = {"from": self.frame.queries.labels[0]}
        return words if self.target is None else words | {"to": self.rows[0].key}

    def head_scores(self) -> HeadScores:
        scores = zip(product(self.layers, self.heads), self.scores.ravel().tolist(), strict=True)
        return {head: score for head, score in scores if not math.isnan(score)}

    @classmethod
    def mean_caption(cls, settings: Record) -> MeanCaption:
        measure = "contribution" if settings.get("view") == "contribution" else "weight"
        names = settings.get("names", {})
        target = names.get("to", "the second") if settings.get("to") else "its strongest other word"
        source = names.get("from", "the first chosen word")
        meaning = f"{measure.capitalize()}: the attention of {source} to {target}."
        return MeanCaption("Which heads make the link", measure, meaning)

    def describe(self, medium: b.Medium) -> b.Document:
        axes, rows = self.frame, self.rows[: self.top]
        strongest, floor = max(row.weight for row in rows), 10 * axes.negligible
        extent, measure = b.Extent(max(strongest, floor)), axes.view.removesuffix("s")
        panels: list[b.Block] = [self._table(rows, extent, medium)]
        if not np.isnan(self.scores).any():  # scattered heads make no grid
            measure = f"strongest {measure}" if self.target is None else measure
            marked = [(row.layer, row.head) for row in rows]
            panels.append(
                b.HeadGrid(self.scores, self.layers, self.heads, extent, measure, marked=marked)
            )
        subject = model_name(axes.model)
        if medium != "terminal":
            panels.reverse()
            subject += f" · {quote(axes.text)}"
        if self.command and self.command.options.get("bos"):
            subject += " · with a start token"

        lead = [b.Paragraph(reply)] if (reply := captions.reply_line(axes)) else []
        if strongest < floor:
            conclusion = f"No head makes a strong link: the largest weight is {strongest:.3f}."
            lead.append(b.Paragraph(conclusion, "strong"))
        which = "" if self.best == rows[0] else " that depends on the word that asks"
        return b.Document(
            self._title(),
            [b.Panels(panels)],
            subject,
            lead,
            self._notes(rows),
            self.notices,
            suggestion=(f"See the strongest one{which}:", self.command) if self.command else None,
            second_suggestion=self._why(),
        )

    def _why(self) -> tuple[str, b.ShellCommand] | None:
        """The `why` command for the best link, where that explains the same number."""
        axes, best = self.frame, self.best
        if not self.command or not best or self.target is None:
            return None
        options = dict(self.command.options)
        source = options.pop("focus")
        del options["layer"], options["head"]
        if options.keys() - {"model", "revision", "tokenizer", "base", "bos", "pair"}:
            return None
        if not all(axes.keys.spans[place] for place in self.target):
            return None
        target = _focus_name(axes.keys, self.target)
        link = {"from_": source, "to": target, "at": captions.head_name(best.layer, best.head)}
        command = b.ShellCommand("why", self.command.text, options | link)
        return "See which other words that weight depends on:", command

    def _title(self) -> str:
        axes = self.frame
        source = captions.labels(axes, axes.queries, numbered=True)[0]
        if self.target is None:
            title = f'What "{source}" attends to, each in its strongest head'
        else:
            target = captions.labels(axes, axes.keys, numbered=True)[self.target[0]]
            if len(self.target) > 1:
                target = as_label(self.rows[0].key)
            title = f'Heads in which "{source}" attends to "{target}"'
        if axes.view == "contribution":
            title += ", by contribution"
        if axes.special == "drop":
            title += ", with special tokens dropped"
        return title

    def _notes(self, rows: list[RankedHead]) -> list[str]:
        notes = [captions.HEAD_NAMES]
        if any(row.others is not None for row in rows):
            notes.append(
                "others: the mean weight that the other words give it in that head. If that is as "
                "large, the head attends there whichever word asks."
            )
        if self.frame.has_long_units:
            notes.append(f"A longer {self.frame.level} gathers more attention.")
        if any(row.neighbour for row in rows):
            notes.append(
                "neighbour: from most words, this head attends to the next or previous position, "
                "whatever is there."
            )
        return notes

    def _table(self, rows: list[RankedHead], extent: b.Extent, medium: b.Medium) -> b.Table:
        axes, columns = self.frame, list[b.Column]()
        if self.target is None:
            keys = [row.key_index for row in rows]
            labels = captions.labels(axes, axes.keys, numbered=True)
            words = [labels[key] for key in keys]
            if axes.has_long_units:
                lengths = captions.word_counts(axes.keys.take(keys))
                columns.append(b.TextColumn(axes.level, words, "<", "strong"))
                columns.append(b.TextColumn("words", lengths, tone="faint"))
            else:
                columns.append(b.TextColumn("word", words, tone="strong"))
        weights = [row.weight for row in rows]
        names = [captions.head_name(row.layer, row.head) for row in rows]
        number_column = b.ShadedColumn if medium == "terminal" else b.BarColumn
        columns += [
            b.TextColumn("head", names, tone="strong"),
            number_column("weight ", [f"{weight:.3f}" for weight in weights], weights, extent),
        ]
        others = ["" if row.others is None else f"{row.others:.3f}" for row in rows]
        others = ["neighbour" if row.neighbour else n for row, n in zip(rows, others, strict=True)]
        columns.append(b.TextColumn("others" * any(others), others, "<", "faint"))
        if medium == "terminal":
            return b.Table(columns)
        faint = [index for index, row in enumerate(rows) if not row.depends_on_query]
        return b.Table(columns, faint, "Strongest (outlined in the map)")


def _axes_from_rows(record: Record, rows: list[RankedHead]) -> MapAxes:
    """Rebuild the axes of an older record, which names only the keys that it lists."""
    strings, roles = read_strings(record)
    known = {row.key_index: row.key for row in rows}
    if not all(0 <= index < 1_000_000 for index in known):
        raise ValueError("a key_index is outside its text")
    labels = [known.get(index, "") for index in range(max(known) + 1)]
    return MapAxes(
        model=str(record["model"]),
        revision=record.get("revision"),
        strings=strings,
        roles=roles,
        view=record["view"],
        level="word",  # longer units are shown with their positions, which weren't stored
        special=record.get("special", "column"),
        attention=record.get("attention", "self"),
        causal=False,
        queries=Axis([str(record["from"])], [None], ["text"]),
        keys=Axis(labels, [None] * len(labels), ["text"] * len(labels)),
    )


def plan_to_find(model: LoadedModel, input_options: InputOptions, selection: Selection) -> Plan:
    if selection.view == "rollout":
        raise InputError(
            "Rollout follows the mean of the heads, so it can't rank single ones. "
            "Use --view contribution here, or `sdpa show --view rollout`."
        )
    return make_plan(model, input_options, replace(selection, each="head"))


def find(model: LoadedModel, plan: Plan, text: str, query: LinkQuery) -> Ranking:
    """Rank the heads by their weight on one link."""
    tokenized = prepare_input(model, text, plan.input_options)
    all_rows = replace(plan, selection=replace(plan.selection, rows=None))
    axes, pooling = map_axes(model, all_rows, tokenized)
    target = (
        None if query.target is None else select_range(axes.keys, axes.level, query.target, "--to")
    )
    key = None if target is None else target[0]
    may_hit_sink = axes.sink and key in (None, 0)
    if may_hit_sink and query.may_add_start and model.start_token is not None:
        if plan.selection.special == "keep":  # the start token shifts every position
            query = LinkQuery(
                _shift(query.source), query.target and _shift(query.target), query.top
            )
        input_options, notices = replace(plan.input_options, bos=True), [*plan.notices, ADDED_START]
        plan = replace(plan, input_options=input_options, notices=notices)
        return find(model, plan, text, query)

    source = select_rows(axes, plan.selection.rows, query.source, "--from")
    row, own_key = source.places_of(0)[0], source.own_key(0)
    if source.is_phrase:
        pooling.narrow(source)
        row = 0
    whole_grid = replace(all_rows, chosen=dict.fromkeys(plan.layers, plan.heads))
    weights, to_neighbours, from_others = _measure(model, whole_grid, tokenized, pooling, row)
    labels = list(axes.keys.labels)
    if target and len(target) > 1:  # a phrase gets the sum of its words, and is never a neighbour
        weights[..., key], to_neighbours[:] = weights[..., target].sum(axis=-1), 0
        from_others[..., key] = from_others[..., target].sum(axis=-1)
        (labels[target[0]],) = merge_entries(axes.keys.take(target), axes.strings).labels

    visible = weights.max(axis=(0, 1)) > 0
    weights[~plan.is_chosen] = np.nan
    words = np.flatnonzero(visible & ~axes.keys.special).tolist()
    keys = [word for word in words if word not in source.own_keys(0)] if key is None else [key]
    if not keys or not visible[keys[0]]:
        is_ahead = axes.causal and own_key is not None and key is not None and key > own_key
        raise _masked_error(query, is_ahead)

    def link_at(layer: int, head: int, word: int) -> RankedHead:
        weight, is_positional = float(weights[layer, head, word]), False
        if own_key is not None and abs(word - own_key) == 1:
            usual = to_neighbours[layer, head, int(word > own_key)]
            is_positional = bool(usual >= POSITIONAL_SHARE * max(weight, 0.5))
        others = float(from_others[layer, head, word])
        place = plan.layers[layer], plan.heads[head]
        return RankedHead(
            *place,
            weight,
            labels[word],
            word,
            is_positional,
            None if math.isnan(others) else others,
        )

    ranked = (link_at(*cell) for cell in _rank_cells(weights, keys, one_per_key=key is None))
    rows = list(islice(ranked, query.top))
    best = rows[0]
    if key is None:
        best = next((link for link in chain(rows, ranked) if link.depends_on_query), best)
    return Ranking(
        frame=source,
        target=target,
        rows=rows,
        best=best,
        scores=weights[..., keys].max(axis=-1),
        layers=plan.layers,
        heads=plan.heads,
        command=b.ShellCommand(
            "show", text, {**model.flags, **_show_options(plan, axes, source, best)}
        ),
        notices=[
            notice for notice in axes.notices if notice.code != SINK_NOTICE.code or may_hit_sink
        ],
    )


def _measure(
    model: LoadedModel, plan: Plan, tokenized: TokenizedInput, pooling: Pooling, row: int
) -> tuple[Array, Array, Array]:
    """Return, by layer, one row of every head, `_neighbour_weights` and `_others_weights`."""
    rows, neighbours, others, first = [], [], [], 0
    if len(tokenized.tokens) > MAX_FULL_MAP_TOKENS:
        first = pooling.keep_around(row, NEARBY)
        layers = chunked_maps(model, tokenized, [plan], [pooling])
        stacks: Iterator[Array] = (np.stack([one.weights for one in own]) for (own,) in layers)
    else:
        stacks = _whole_maps(model, plan, tokenized, pooling)
    has_neighbours = ~pooling.queries.special & (plan.kind != "cross")
    for maps in stacks:
        rows.append(maps[:, row - first].copy())
        neighbours.append(_neighbour_weights(maps[..., first:], row - first, has_neighbours))
        others.append(_others_weights(maps, row - first, pooling.queries, pooling.keys))
    return np.stack(rows), np.stack(neighbours), np.stack(others)


def _others_weights(maps: Array, skipped_row: int, queries: Axis, keys: Axis) -> Array:
    """Return [heads, keys]: the mean attention of the other words that can see each key, or NaN."""
    counted = maps.any(axis=0) & is_word(queries)[:, None]
    counted[skipped_row] = False
    columns = {place: key for key, place in enumerate(zip(keys.parts, keys.spans, strict=True))}
    for query, place in enumerate(zip(queries.parts, queries.spans, strict=True)):
        if place in columns:
            counted[query, columns[place]] = False
    counts = counted.sum(axis=0)
    return np.asarray(np.einsum("hqk,qk->hk", maps, counted) / np.where(counts, counts, np.nan))


def _whole_maps(
    model: LoadedModel, plan: Plan, tokenized: TokenizedInput, pooling: Pooling
) -> Iterator[Array]:
    """Yield [heads, rows, columns] for each layer."""
    is_slow = len(tokenized.tokens) > 200
    with model.progress("Attending", plan.layers[-1] + 1, "layers", is_slow) as show:
        for _, layer in attention_layers(model, [tokenized], plan.kind, plan.layers[-1]):
            if by_head := list(plan.reducer().add(LayerView(layer, plan.selection.view))):
                yield np.stack([pooling.weights(one.weights[0]) for one in by_head])
            show(layer.spec.index + 1)


def _neighbour_weights(maps: Array, skipped_row: int, counted: Mask) -> Array:
    """Return [heads, 2]: the mean attention of words to the previous word, and to the next."""
    words = np.flatnonzero(counted)
    others = words[words != skipped_row]
    means = []
    for step in (-1, 1):
        rows = others[np.isin(others + step, words)]
        means.append(maps[:, rows, rows + step].sum(axis=1) / max(len(rows), 1))
    return np.stack(means, axis=1)


def _rank_cells(weights: Array, keys: list[int], one_per_key: bool) -> list[tuple[int, int, int]]:
    """Return indices into `weights` [layers, heads, keys], the strongest first."""
    layers, heads = weights.shape[:2]
    if one_per_key:
        best = {key: int(np.nanargmax(weights[..., key])) for key in keys}
        cells = [(index // heads, index % heads, key) for key, index in best.items()]
    else:
        cells = list(product(range(layers), range(heads), keys))
    cells = [cell for cell in cells if not np.isnan(weights[cell])]
    return sorted(cells, key=lambda cell: -weights[cell])


def _masked_error(query: LinkQuery, is_ahead: bool) -> InputError:
    source = quote(query.source)
    if query.target is None:
        return InputError(f"{source} can see no other word here. Choose another with --from.")
    cause = (
        "A decoder looks only backwards: swap --from and --to."
        if is_ahead
        else "It lies outside the sliding window of these layers: add others with -l, or choose a "
        "nearer word."
    )
    return InputError(f"{source} can't attend to {quote(query.target)}. {cause}")


def _shift(name: str) -> str:
    """Add one to a position or a range, so that @4 becomes @5. A word stays as it is."""
    found = re.match(r"@(\d{1,9})(?:[-–]@?(\d{1,9}))?", name)
    if not found:
        return name
    last = f"-{int(found[2]) + 1}" if found[2] else ""
    return f"@{int(found[1]) + 1}{last}{name[found.end() :]}"


def _focus_name(axis: Axis, places: Sequence[int]) -> str:
    name = number_repeats(axis.labels)[places[0]]
    return name if name.replace("#", "").isalnum() and not places[1:] else index_name(places)


def _show_options(
    plan: Plan, axes: MapAxes, source: MapAxes, best: RankedHead
) -> dict[str, object]:
    """Return the options with which `show` prints the best link."""
    selection = replace(plan.selection, layer="all", head="all", each=None)
    focus = _focus_name(axes.queries, source.places_of(0))
    options = non_defaults(plan.input_options, selection)
    return options | {"layer": best.layer, "head": best.head, "focus": focus}
