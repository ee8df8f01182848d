"""A question that is made ready for many texts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sdpa_cli.api.arguments import deal
from sdpa_cli.api.result import Result
from sdpa_cli.engine import loading
from sdpa_cli.engine.plan import make_plan
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener
from sdpa_cli.questions.show import live
from sdpa_cli.questions.show.shown import Attention
from sdpa_cli.records import Source
from sdpa_cli.render.formats import needs_of
from sdpa_cli.settings import Feeding, Look, Selection


class Bulk:
    """The options are checked once, and the texts of each call share their passes."""

    def __init__(
        self,
        loaded: loading.LoadedModel,
        formats: Sequence[str],
        options: dict[str, Any],
        listener: Listener,
    ) -> None:
        unused = ("messages",)
        feeding, selection, self.look = deal(options, Feeding, Selection, Look, without=unused)
        self.plan, self.needs = make_plan(loaded, feeding, selection), needs_of(formats, self.look)
        self.loaded = replace(loaded, listener=Listener())  # no bar for each text
        self.formats, self._listener = formats, listener

    def attention(
        self, texts: Sequence[tuple[str, Source | None]]
    ) -> list[Result[Attention] | InputError]:
        """For each text and its source: the result, or what is wrong with it."""
        return [
            found if isinstance(found, InputError) else Result(found, self.look, self._listener)
            for found in live.attention_of_many(self.loaded, self.plan, texts, self.needs)
        ]
