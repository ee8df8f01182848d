"""What is chosen in the explorer, and the map that follows from it."""

from dataclasses import replace
from typing import get_args

import numpy as np

from sdpa_cli import files
from sdpa_cli.api import Model, Result
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener
from sdpa_cli.records import Array
from sdpa_cli.render import formats
from sdpa_cli.settings import Feeding, Look, Selection, Special, View
from sdpa_cli.text.words import is_punctuation

ALL = -1
"""In place of a layer or a head: the mean of them all."""


class Session:
    def __init__(self, model: Model, text: str, feeding: Feeding, selection: Selection) -> None:
        self.model, self.text, self.feeding = model, text, feeding
        self._kept = model.keep(text, **vars(feeding))
        self.layers, self.heads = self._kept.layers, self._kept.heads
        opening = self._kept.plan(selection)
        self.layer = opening.layers[0] if len(opening.layers) == 1 else ALL
        self.head = opening.heads[0] if len(opening.heads) == 1 else ALL
        self._is_exact = "." in str(selection.head)  # layer.head, until another is chosen
        focused = self._kept.attention(selection).result
        # A phrase is a row of its own. A word is only where the cursor starts.
        phrase = selection.focus if focused.is_phrase else None
        self.selection = replace(selection, focus=phrase)
        levels = tuple(dict.fromkeys(("word", "token", selection.level)))
        self._choices = {"view": get_args(View), "level": levels, "special": get_args(Special)}

        self._update()
        self.query, self.key = int(self.result.queries.special.argmin()), 0
        if focused.focus is not None and not phrase:
            self.query = self.row_of(focused.focus) or 0
        self.aim()

    def row_of(self, place: int) -> int | None:
        """The row of a word of the text, if it has one."""
        places = self.result.places
        if places is None:
            return place
        if place not in places:
            return None
        return 0 if self.result.is_phrase else places.index(place)

    def with_text(self, text: str) -> "Session":
        session = Session(self.model, text, self.feeding, self.selection)
        if not self._is_exact:
            session.choose_head(self.layer, self.head)
        session.choose_words(self.query, self.key)
        return session

    def choose_head(self, layer: int, head: int) -> None:
        self._is_exact = False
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
        others = words & ~np.isin(np.arange(len(words)), result.own_keys(self.query))
        self.key = int((result.maps[0].weights[self.query] * others).argmax())

    def switch(self, setting: str) -> str | None:
        """Move a setting on to its next value. Says why, if one had to be passed over."""
        before, choices = self.result, self._choices[setting]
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
        """What the chosen word gives to the other, by layer and head. ALL indexes either axis."""
        return self._kept.row_by_head(self.selection, self.query)[..., self.key]

    def save(self, path: str, look: Look) -> list[str]:
        """Write what `show` would for this view, and give any warnings."""
        files.check_writable(path)
        encoded = Result(self._answer, look, Listener()).encode(formats.choose(None, path))
        files.write(path, encoded.content)
        return [notice.text for notice in encoded.notices]

    def _update(self) -> None:
        layer, head = ("all" if index == ALL else str(index) for index in (self.layer, self.head))
        if self.selection.view == "rollout" and self.layer != ALL:
            layer = f"0-{layer}"
        if not self._is_exact:
            self.selection = replace(self.selection, layer=layer, head=head)
        self._answer = self._kept.attention(self.selection)
        self.result = self._answer.result
