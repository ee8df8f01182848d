"""One forward pass with all its layers kept, so that any map of it can be had at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sdpa_cli.analysis.show.live import attention
from sdpa_cli.analysis.show.sharp import Lookout, SharpLink
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import frame_of
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan, make_plan
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.reducer import mean
from sdpa_cli.engine.views import LiveLayer
from sdpa_cli.options import InputOptions, Selection, View
from sdpa_cli.types import Array, AttentionActivations, Map, OutputLimit, OutputNeeds

ROOM = OutputNeeds([OutputLimit("the explorer", 100_000_000)])


class _KeptLayer(LiveLayer):
    """Remembers its maps, since contributions and means are slow to make again."""

    def __init__(self, layer: AttentionActivations, view: View) -> None:
        super().__init__(layer, view)
        self._maps: dict[tuple[int, ...], Map] = {}

    def map_of(self, heads: list[int]) -> Map:
        if tuple(heads) not in self._maps:
            self._maps[tuple(heads)] = super().map_of(heads)
        return self._maps[tuple(heads)]


class KeptPass:
    def __init__(
        self,
        model: LoadedModel,
        text: str,
        input_options: InputOptions,
        between_layers: Callable[[], None],
    ) -> None:
        self._model, self._text, self._feeding = model, text, input_options
        kind = self.plan(Selection()).kind
        self.layers, self.heads = model.sizes.grid(kind)
        self._passage = prepare(model, text, input_options)
        rows, columns = forward.sides(self._passage, kind)
        ROOM.check(self.layers * self.heads, len(rows), len(columns), "a shorter text")

        layers: list[AttentionActivations] = []
        for _, layer in forward.layers(model, [self._passage], kind, self.layers - 1):
            layers.append(layer)
            between_layers()
        self._layers = layers
        self._weights = [_KeptLayer(layer, "weights") for layer in layers]
        self._contributions = [_KeptLayer(layer, "contribution") for layer in layers]

    def plan(self, selection: Selection) -> Plan:
        return make_plan(self._model, self._feeding, selection)

    def attention(self, selection: Selection) -> Attention:
        plan = self.plan(selection)
        frame, pooling = frame_of(self._model, plan, self._passage)
        tokens = plan.reducer().of_all(self._seen_as(selection.view))
        result = frame.around([pooling.map_of(shown) for shown in tokens])
        again = partial(attention, self._model, plan, self._text)
        return Attention(result, selection.each is not None, again)

    def sharp_links(self) -> list[SharpLink]:
        plan = self.plan(Selection())
        lookout = Lookout(*frame_of(self._model, plan, self._passage), plan.chosen)
        for layer in self._layers:
            lookout.see(layer)
        return lookout.links()

    def row_by_head(self, selection: Selection, query: int) -> Array:
        """[layers + 1, heads + 1, keys]: one word's row in each head.

        The last of each of the two axes is of all together. Rollout has no single heads, so
        raw weights stand in for it.
        """
        _, pooling = frame_of(self._model, self.plan(selection), self._passage)
        every = list(range(self.heads))
        choices, tokens = [*([head] for head in every), every], pooling.tokens_of(query)
        by_layer = []
        for layer in self._seen_as(selection.view):
            rows = np.stack([layer.map_of(heads).weights[0, tokens] for heads in choices])
            by_layer.append(Map([layer.index], every, pooling.columns_of(rows.mean(axis=1))))
        return pooling.finished(np.stack([shown.weights for shown in (*by_layer, mean(by_layer))]))

    def _seen_as(self, view: View) -> list[_KeptLayer]:
        return self._contributions if view == "contribution" else self._weights
