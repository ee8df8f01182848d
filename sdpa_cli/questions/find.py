"""Which heads link these two words?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from sdpa_cli.conversation import messages_record
from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import SINK, frame_of
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.views import LiveLayer
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener, Notice
from sdpa_cli.printable import as_label, model_name, quote
from sdpa_cli.records import Array, Frame, Mask, Passage
from sdpa_cli.records import blocks as b
from sdpa_cli.records.answer import SCHEMA, Answer, Record, rounded_rows
from sdpa_cli.settings import changed
from sdpa_cli.text import captions
from sdpa_cli.text.words import distinct, pick

ADDED_START = Notice(
    "added-start",
    "A start token was added (--bos). Without one, a decoder's idle heads all rest on the first "
    "word, and would look like links to it.",
)
HABIT = 0.5
"""A head is positional if the other words give their neighbour this share of the link, or more."""


class HeadLink(NamedTuple):
    layer: int
    head: int
    weight: float
    key: str
    key_index: int
    neighbour: bool  # the head merely looks next door


@dataclass(kw_only=True)
class Ranking(Answer):
    """`rows` has the strongest heads. `scores` is the link in each of `layers` and `heads`."""

    frame: Frame
    query: int
    key: int | None  # None if any word will do
    rows: list[HeadLink]
    scores: Array
    layers: list[int]
    heads: list[int]
    command: b.Command  # the `show` that prints the best link
    notices: Sequence[Notice]

    def record(self, top: int) -> Record:
        frame = self.frame
        return {
            "schema": SCHEMA,
            "model": frame.model,
            "revision": frame.revision,
            **frame.strings,
            **messages_record(frame.roles),
            "view": frame.view,
            "from": frame.queries.labels[self.query],
            "to": None if self.key is None else frame.keys.labels[self.key],
            "command": self.command,
            "rows": rounded_rows(row._asdict() for row in self.rows),
            "warnings": self.warnings,
        }

    def describe(self, medium: b.Medium) -> b.Document:
        extent, measure = b.Extent(float(self.scores.max())), self.frame.view.removesuffix("s")
        grid = b.HeadGrid(
            self.scores,
            self.layers,
            self.heads,
            extent,
            measure=f"strongest {measure}" if self.key is None else measure,
            marked=[(row.layer, row.head) for row in self.rows],
        )
        panels: list[b.Block] = [self._table(extent, medium), grid]
        subject = model_name(self.frame.model)
        if medium != "terminal":
            panels.reverse()
            subject += f" · {quote(self.frame.text)}"
        if self.command.options.get("bos"):
            subject += " · with a start token"
        notes = [captions.HEAD_NAMES]
        if any(row.neighbour for row in self.rows):
            notes.append(
                "neighbour: this head looks at the next or previous position from most words, "
                "whatever is there."
            )
        return b.Document(
            self._title(),
            [b.Panels(panels)],
            subject,
            notes=notes,
            notices=self.notices,
            suggestion=("See the best one:", self.command),
        )

    def _title(self) -> str:
        frame = self.frame
        asker = captions.labels(frame, frame.queries, numbered=True)[self.query]
        if self.key is None:
            title = f'What "{asker}" attends to, each in its strongest head'
        else:
            answerer = captions.labels(frame, frame.keys, numbered=True)[self.key]
            title = f'Heads in which "{asker}" attends to "{answerer}"'
        if frame.view == "contribution":
            title += ", by contribution"
        if frame.special == "drop":
            title += ", with special tokens dropped"
        return title

    def _table(self, extent: b.Extent, medium: b.Medium) -> b.Table:
        rows = self.rows
        weights, texts = [row.weight for row in rows], [f"{row.weight:.3f}" for row in rows]
        names = [captions.head_name(row.layer, row.head) for row in rows]
        numbers = b.Shades if medium == "terminal" else b.Bars
        columns: list[b.Column] = [
            b.Words("head", names, tone="strong"),
            numbers("weight ", texts, weights, extent),
            b.Words("", ["neighbour" if row.neighbour else "" for row in rows], "<", "faint"),
        ]
        if self.key is None:
            columns.insert(0, b.Words("word", [as_label(row.key) for row in rows], tone="strong"))
        if medium == "terminal":
            return b.Table(columns)
        faint = [place for place, row in enumerate(rows) if row.neighbour]
        return b.Table(columns, faint, "Strongest (outlined in the map)")


class Sought(NamedTuple):
    """The two words, as the user named them, and how many heads to list."""

    source: str
    target: str | None
    top: int


def find(
    model: LoadedModel,
    plan: Plan,
    text: str,
    sought: Sought,
    naming: Mapping[str, object],
    listener: Listener,
) -> Ranking:
    """`naming` holds the options by which the user named the model."""
    passage = prepare(model, text, plan.feeding)
    frame, pooling = frame_of(model, plan, passage)
    key = None if sought.target is None else pick(frame.keys.labels, sought.target, "--to")
    aims_at_sink = frame.sink and key in (None, 0)
    if aims_at_sink and model.start_token is not None:
        if plan.selection.special == "keep":  # the new token moves every index along
            sought = Sought(
                _next(sought.source), sought.target and _next(sought.target), sought.top
            )
        feeding, notices = replace(plan.feeding, bos=True), [*plan.notices, ADDED_START]
        plan = replace(plan, feeding=feeding, notices=notices)
        return find(model, plan, text, sought, naming, listener)

    query = pick(frame.queries.labels, sought.source, "--from")
    own = frame.own_key(query)
    weights, habits = _measure(model, plan, passage, pooling, query, listener)
    seen = weights.max(axis=(0, 1)) > 0
    others = [word for word in np.flatnonzero(seen & ~frame.keys.special).tolist() if word != own]
    keys = others if key is None else [key]
    if not keys or not seen[keys[0]]:
        is_ahead = frame.causal and own is not None and key is not None and key > own
        raise InputError(_unreachable(sought, is_ahead))

    rows = [
        HeadLink(
            plan.layers[layer],
            plan.heads[head],
            float(weights[layer, head, word]),
            frame.keys.labels[word],
            word,
            _is_positional(weights[layer, head, word], habits[layer, head], own, word),
        )
        for layer, head, word in _ranked(weights, keys, one_per_key=key is None)[: sought.top]
    ]
    return Ranking(
        frame=frame,
        query=query,
        key=key,
        rows=rows,
        scores=weights[..., keys].max(axis=-1),
        layers=plan.layers,
        heads=plan.heads,
        command=b.Command("show", text, {**naming, **_options(plan, frame, query, rows[0])}),
        notices=[notice for notice in frame.notices if notice.code != SINK.code or aims_at_sink],
    )


def _measure(
    model: LoadedModel,
    plan: Plan,
    passage: Passage,
    pooling: Pooling,
    query: int,
    listener: Listener,
) -> tuple[Array, Array]:
    """One word's row in every head, and each head's habit of looking next door."""
    rows, habits = [], []
    words = ~pooling.queries.special & (plan.kind != "cross")
    watcher = listener if len(passage.tokens) > 200 else Listener()
    with watcher.progress("Attending", lambda: plan.layers[-1] + 1, "layers") as show:
        for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
            if by_head := list(plan.reducer().add(LiveLayer(layer, plan.selection.view))):
                maps = np.stack([pooling.weights(shown.weights[0]) for shown in by_head])
                rows.append(maps[:, query].copy())
                habits.append(_habits(maps, query, words))
            show(layer.site.index + 1)
    return np.stack(rows), np.stack(habits)


def _habits(maps: Array, query: int, words: Mask) -> Array:
    """[heads, 2]: what the other words give to the word before them, and to the word after."""
    others = np.flatnonzero(words)
    others = others[others != query]
    sides = []
    for step in (-1, 1):
        rows = others[np.isin(others + step, np.flatnonzero(words))]
        sides.append(maps[:, rows, rows + step].sum(axis=1) / max(len(rows), 1))
    return np.stack(sides, axis=1)


def _is_positional(weight: float, habit: Array, own: int | None, key: int) -> bool:
    if own is None or abs(key - own) != 1:
        return False
    before, after = habit
    return bool((after if key > own else before) >= HABIT * max(weight, 0.5))


def _ranked(weights: Array, keys: list[int], one_per_key: bool) -> list[tuple[int, int, int]]:
    """Places in `weights` [layers, heads, keys], the strongest first."""
    layers, heads = weights.shape[:2]
    cells = list(product(range(layers), range(heads), keys))
    if one_per_key:
        best = [int(weights[..., key].argmax()) for key in keys]
        cells = [(n // heads, n % heads, key) for n, key in zip(best, keys, strict=True)]
    return sorted(cells, key=lambda cell: -weights[cell])


def _unreachable(sought: Sought, is_ahead: bool) -> str:
    if sought.target is None:
        return f"{quote(sought.source)} can see no other word here. Choose another with --from."
    why = "It lies outside the window of these layers: add others with -l, or choose a nearer word."
    if is_ahead:
        why = "A decoder looks only backwards: swap --from and --to."
    return f"{quote(sought.source)} can't attend to {quote(sought.target)}. {why}"


def _next(name: str) -> str:
    """@4 → @5. A word's name stays as it is."""
    return f"@{int(name[1:]) + 1}" if name[:1] == "@" and name[1:].isdecimal() else name


def _options(plan: Plan, frame: Frame, query: int, best: HeadLink) -> dict[str, object]:
    """What `show` needs to be told, to print the best link."""
    options = changed(plan.feeding, replace(plan.selection, layer="all", head="all", each=None))
    name = distinct(frame.queries.labels)[query]
    focus = name if name.replace("#", "").isalnum() else f"@{query}"
    return options | {"layer": best.layer, "head": best.head, "focus": focus}
