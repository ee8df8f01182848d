"""Run one input to the end of a model, and keep what later runs can start from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import LongPass, Watch, is_long
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.pack import EncoderOutput, KVCache, PackedBatch
from sdpa_cli.types import Array, AttentionActivations, Kind, Mask, Part, Tokens


class ModelInput(NamedTuple):
    """What goes into a model, and where its answer comes out."""

    tokens: Tokens
    fed: list[int] | None  # to the decoder of an encoder-decoder
    read: Sequence[int]  # positions in the last stack that runs
    strings: Mapping[Part, str] = {}  # that the tokens were cut from, where an answer quotes them


class Trace:
    """A finished pass. `states` is [read, width].

    With `asking`, `attention` has for each layer the mean row of those positions, as
    [heads, keys]. With `restartable`, the pass can be run again from any layer.
    """

    def __init__(
        self,
        model: LoadedModel,
        feed: ModelInput,
        asking: Sequence[int] = (),
        restartable: bool = False,
    ) -> None:
        self.feed, self._asking, self._restartable = feed, list(asking), restartable
        self._network = model.network
        self._keeps_past = bool(asking) or restartable
        self.inputs: dict[tuple[bool, int], Array] = {}  # by whether in a decoder, and by layer
        self.outputs: dict[tuple[Kind, int], Array] = {}  # [heads, tokens, dᵥ]
        self.masked: dict[int, Mask | None] = {}
        self.past: KVCache = {}
        self.attention: list[Array] = []
        self.memory: EncoderOutput | None = None

        self.is_long = is_long(model, len(feed.tokens)) and not restartable
        self.states: Array = self._run_long(model) if self.is_long else self._run_whole(model)

    def has_keys_for(self, feed: ModelInput) -> bool:
        """Whether `past` holds for the tokens at the start of another feed that are the same."""
        lengths = len(self.feed.tokens), len(feed.tokens)
        return bool(self.past) and self._network.rotates_alike(*lengths)

    def _run_long(self, model: LoadedModel) -> Array:
        tokens, keeps = self.feed.tokens, self._keeps_past and model.network.causal
        run = LongPass(model, tokens.ids, tokens.segments, keep=self.past if keeps else None)
        layers = range(model.sizes.layers if self._asking else 0)
        watch = Watch(layers, self._asking, lambda block: block.weights[0].sum(axis=1))
        for _, sums in run.layers(watch, self.feed.read):
            self.attention.append(np.sum(sums, axis=0) / len(set(self._asking)))
        return run.states

    def _run_whole(self, model: LoadedModel) -> Array:
        feed = self.feed
        x = self._run(model, PackedBatch([feed.tokens.ids], [feed.tokens.segments]))
        if feed.fed:
            self.memory = EncoderOutput(x, [len(x)])
            x = self._run(model, PackedBatch([feed.fed], memory=self.memory))
        states = x[list(feed.read)]
        model.check_finite(states)
        return states

    def _run(self, model: LoadedModel, pack: PackedBatch) -> Array:
        network, in_decoder = model.network, pack.memory is not None
        with model.running():
            x = network.embed(model.weights, pack)
            for index in range(network.depth(pack)):
                if self._restartable:
                    self.inputs[in_decoder, index] = x
                layer = network.run(model.weights, pack, range(index, index + 1), x)
                x = states_after(layer, self._watch)
        return x

    def _watch(self, layer: AttentionActivations) -> None:
        spec = layer.spec
        if self._keeps_past and (spec.causal or spec.kind == "cross"):
            self.past[spec.kind, spec.index] = layer.k[0], layer.v[0]
        if self._restartable:
            self.outputs[spec.kind, spec.index] = layer.output[0]
            if spec.kind in ("self", "encoder"):
                self.masked[spec.index] = layer.masked
        to_the_text = spec.kind == "cross" if self.feed.fed else True
        if self._asking and to_the_text:
            self.attention.append(layer.weights[0][:, self._asking].mean(axis=1))
