"""What is chosen in the explorer, and the map that follows from it."""

from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import get_args

from sdpa_cli import files
from sdpa_cli.api import Model, Result
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.explorer.sights import Sight, links_between_words, partner_of, sights_in
from sdpa_cli.options import InputOptions, RenderOptions, Selection, Special, View
from sdpa_cli.render import formats
from sdpa_cli.types import Array, MapSet

ALL = -1
"""In place of a layer or a head: the mean of them all."""
MOST_SEARCHED = 250
"""Words, for sharp links. At 650, the search takes GPT-2 as long as the pass itself."""


class Session:
    def __init__(
        self,
        model: Model,
        text: str,
        input_options: InputOptions,
        selection: Selection,
        between_layers: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.text, self.input_options = model, text, input_options
        self._kept = model.keep(text, between_layers=between_layers, **vars(input_options))
        self.layers, self.heads = self._kept.layers, self._kept.heads
        self._words = self._kept.attention(Selection()).result
        self._is_searched = max(len(self._words.queries), len(self._words.keys)) <= MOST_SEARCHED
        links = self._kept.sharp_links() if self._is_searched else []
        self._sharp_links = [Sight(*link[:4]) for link in links]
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
        self.query = self.key = 0
        self._sight: Sight | None = None
        self.greeting = ""
        if focused.focus is not None:
            self.query = self.row_of(focused.focus) or 0
            self.aim()
            return
        self._choose_strongest()
        if selection.layer == selection.head == "all" and selection.view != "rollout":
            said = self.next_sight()
            self.greeting = said if self._sight and not self.result.notices else ""

    def row_of(self, place: int) -> int | None:
        """The row of a word of the text, if it has one."""
        places = self.result.places
        if places is None:
            return place
        if place not in places:
            return None
        return 0 if self.result.is_phrase else places.index(place)

    def maker_of(self, text: str, between_layers: Callable[[], None]) -> Callable[[], "Session"]:
        """The slow part of an edit. It shares no state with this session, so a thread can do it."""
        selection = (
            self.selection if self._is_exact else replace(self.selection, layer="all", head="all")
        )

        def make() -> Session:
            session = Session(self.model, text, self.input_options, selection, between_layers)
            session.pair_weights()  # every head's map is kept from now on
            return session

        return make

    def take_over(self, old: "Session") -> None:
        """Go on with the choices made for another text, as far as they fit this one."""
        opened_on = self.result
        self._choices, self._is_exact = old._choices, old._is_exact
        self.selection = old.selection
        pair = self._pair_like(old, self._kept.attention(self.selection).result)
        if pair or not old._is_on_sight():
            self.layer, self.head, self._sight = old.layer, old.head, old._sight
        self._update()
        if pair:
            self.choose_words(*pair)
        elif old._is_on_sight():
            self._follow_words(opened_on)
        else:
            self._choose_strongest()

    def _is_on_sight(self) -> bool:
        """Whether the head is one that the explorer chose, and not the user."""
        return self._sight is not None and self._sight[:2] == (self.layer, self.head)

    def next_sight(self) -> str:
        """Go to the next sharp link, and say which it is."""
        if not self._is_searched:
            return f"Sharp links are looked for in up to {MOST_SEARCHED} words. Try r."
        sights = sights_in(self.result, self._sharp_links, self._words)
        if not sights:
            return "No single head makes a sharp link here."
        place = (sights.index(self._sight) + 1) % len(sights) if self._sight in sights else 0
        self._sight = sight = sights[place]
        self.choose_head(sight.layer, sight.head)
        self.choose_words(sight.query, sight.key)
        return f"Sharp link {place + 1} of {len(sights)}. Press n for the next."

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
        self.key = partner_of(self.result, self.query)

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
        self._follow_words(before)
        return None

    def pair_weights(self) -> Array:
        """What the chosen word gives to the other, by layer and head. ALL indexes either axis."""
        return self._kept.row_by_head(self.selection, self.query)[..., self.key]

    def save(self, path: str, render_options: RenderOptions) -> list[str]:
        """Write what `show` would for this view, and give any warnings."""
        files.check_writable(path)
        encoded = Result(self._answer, render_options, Listener()).encode(
            formats.choose(None, path)
        )
        files.write(path, encoded.content)
        return [notice.text for notice in encoded.notices]

    def _choose_strongest(self) -> None:
        links = links_between_words(self.result)
        self.query, self.key = (
            links[0][:2] if links else (int(self.result.queries.special.argmin()), 0)
        )

    def _follow_words(self, before: MapSet) -> None:
        self.query = self.result.queries.place_of(before.queries, self.query)
        self.key = self.result.keys.place_of(before.keys, self.key)

    @staticmethod
    def _pair_like(old: "Session", result: MapSet) -> tuple[int, int] | None:
        query = _counterpart(old.query, old.result.queries.labels, result.queries.labels)
        key = _counterpart(old.key, old.result.keys.labels, result.keys.labels)
        return None if query is None or key is None else (query, key)

    def _update(self) -> None:
        layer, head = ("all" if index == ALL else str(index) for index in (self.layer, self.head))
        if self.selection.view == "rollout" and self.layer != ALL:
            layer = f"0-{layer}"
        if not self._is_exact:
            self.selection = replace(self.selection, layer=layer, head=head)
        self._answer = self._kept.attention(self.selection)
        self.result = self._answer.result


def _counterpart(place: int, old: list[str], new: list[str]) -> int | None:
    """Where a word is after an edit, or the one that stands for it. A new text has neither."""
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    if matcher.ratio() < 0.5:
        return None
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        if start <= place < end and new_start < new_end:
            return min(new_start + place - start, new_end - 1)
    return None
