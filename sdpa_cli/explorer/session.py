"""What the explorer shows, all derived from the kept layers of one forward pass."""

from dataclasses import replace
from typing import get_args

import numpy as np

from sdpa_cli import files, messages
from sdpa_cli.analysis.views import TokenMap, Viewer, head_maps
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.maps import attention, draft
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import plan
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.records import Array
from sdpa_cli.render import formats
from sdpa_cli.settings import Feeding, Level, Look, Selection, Special, View
from sdpa_cli.text.words import is_punctuation, pick

ALL = -1
"""In place of a layer or a head: the mean of them all."""

CHOICES = {"view": get_args(View), "level": get_args(Level), "special": get_args(Special)}


class Session:
    def __init__(self, model: Model, text: str, feeding: Feeding, selection: Selection) -> None:
        self.model, self.text, self.feeding = model, text, feeding
        opening = plan(model, feeding, selection)
        self.layers, self.heads = model.shape.grid(opening.kind)
        self.layer, self.head = (
            n[0] if len(n) == 1 else ALL for n in (opening.layers, opening.heads)
        )
        self.selection = replace(selection, focus=None)

        self._passage = prepare(model, text, feeding)
        rows, columns = map(len, forward.sides(self._passage, opening.kind))
        formats.Needs(["html"]).check(self.layers * self.heads, rows, columns, "a shorter text")
        passed = forward.layers(model, [self._passage], opening.kind, self.layers - 1)
        self._kept = [layer for _, layer in passed]
        self._by_head: dict[View, list[Array]] = {}
        self._means: dict[View, TokenMap] = {}  # of all heads, which are slow to make again

        self._update()
        self.query, self.key = int(self.result.queries.special.argmin()), 0
        if selection.focus is not None:
            self.query = pick(self.result.queries.labels, selection.focus, "--focus")
        self.aim()

    def with_text(self, text: str) -> "Session":
        session = Session(self.model, text, self.feeding, self.selection)
        session.choose_head(self.layer, self.head)
        session.choose_words(self.query, self.key)
        return session

    def choose_head(self, layer: int, head: int) -> None:
        self.layer = min(max(layer, ALL), self.layers - 1)
        self.head = min(max(head, ALL), self.heads - 1)
        self._update()

    def choose_words(self, query: int, key: int) -> None:
        self.query = min(max(query, 0), len(self.result.queries) - 1)
        self.key = min(max(key, 0), len(self.result.keys) - 1)

    def aim(self) -> None:
        """Pair the chosen word with the other word that it attends to most."""
        result = self.result
        words = ~result.idle & [not is_punctuation(label) for label in result.keys.labels]
        others = words & (np.arange(len(words)) != result.own_key(self.query))
        self.key = int((result.maps[0].weights[self.query] * others).argmax())

    def switch(self, setting: str) -> str | None:
        """Move a setting on to its next value. Says why, if one had to be passed over."""
        before, choices = self.result, CHOICES[setting]
        value = choices[(choices.index(getattr(self.selection, setting)) + 1) % len(choices)]
        self.selection = replace(self.selection, **{setting: value})
        try:
            self._update()
        except InputError as problem:
            self.switch(setting)
            return str(problem).partition(":")[0] + "."
        self.query = self.result.queries.place_of(before.queries, self.query)
        self.key = self.result.keys.place_of(before.keys, self.key)
        return None

    def pair_weights(self) -> Array:
        """[layers, heads]: what the chosen word gives to the other. Rollout has no single heads."""
        view: View = "weights" if self.selection.view == "rollout" else self.selection.view
        if view not in self._by_head:
            every = list(range(self.heads))
            self._by_head[view] = [head_maps(layer, view, every)[0] for layer in self._kept]
        rows = [self._reduction.weights(maps, self.query) for maps in self._by_head[view]]
        return np.stack(rows)[:, :, 0, self.key]

    def save(self, path: str, look: Look) -> list[str]:
        """Write what `show` would for this view, and give any warnings."""
        files.check_writable(path)
        name, result = formats.choose(None, path), self.result
        if (needs := formats.Needs([name])).detail:
            result = attention(self.model, self._plan, self.text, needs)
        with messages.held() as warnings:
            files.write(path, formats.writer(name)(result, look))
        return warnings

    def _update(self) -> None:
        layer, head = ("all" if index == ALL else str(index) for index in (self.layer, self.head))
        if self.selection.view == "rollout" and self.layer != ALL:
            layer = f"0-{layer}"
        self.selection = replace(self.selection, layer=layer, head=head)
        self._plan = wanted = plan(self.model, self.feeding, self.selection)
        begun, view = draft(self.model, wanted, self._passage), self.selection.view

        is_mean = self.layer == self.head == ALL
        tokens = self._means.get(view) if is_mean else None
        if not tokens:
            viewer = Viewer(view, None, wanted.layers, wanted.heads)
            (tokens,) = (found for kept in self._kept for found in viewer.add(kept))
        if is_mean:
            self._means[view] = tokens
        begun.add(tokens)
        self.result, self._reduction = begun.result, begun.reduction
