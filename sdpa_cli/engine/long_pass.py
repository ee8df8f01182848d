"""One long text, cut into stretches that run side by side and meet at each layer's attention."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.models.pack import KVCache, PackedBatch, Wanted
from sdpa_cli.types import Array, AttentionActivations, AttentionSpec

LONG = 512
"""A text of more tokens than this takes the long pass. A stretch has this many at most."""

Seen = TypeVar("Seen")


def is_long(model: LoadedModel, tokens: int) -> bool:
    return tokens > LONG and model.sizes.form != "encoder-decoder"


class Watch(NamedTuple, Generic[Seen]):
    """Which weights are wanted. `see` reduces each block of them, on the thread that made it."""

    layers: Collection[int]
    rows: Sequence[int]
    see: Callable[[AttentionActivations], Seen]


class _Runner(Generic[Seen]):
    """One stretch on its way through the layers."""

    def __init__(self, model: LoadedModel, pack: PackedBatch, x: Array) -> None:
        self._model, self.positions = model, pack.positions
        self._forward = model.network.run(model.weights, pack, x=x)
        self.offered: AttentionActivations  # its keys and values in the layer that it has reached
        self.states: Array  # after the last layer

    def advance(self, see: Callable[[AttentionActivations], Seen]) -> list[Seen]:
        """Run on to the next attention or to the end. Returns what `see` made of the way there."""
        seen = []
        with self._model.running():
            try:
                while (layer := next(self._forward)).weights.size:
                    self._model.check_finite(layer.output)
                    seen.append(see(layer))
                    del layer
                self.offered = layer
            except StopIteration as end:
                self.states = end.value
        return seen


class LongPass:
    """`known` has the keys and values of a text whose first `seen` tokens are the same.

    Those of this text go into `keep`, if it is given. It may be `known` itself.
    """

    def __init__(
        self,
        model: LoadedModel,
        ids: Sequence[int],
        segments: Sequence[int] = (),
        *,
        known: KVCache | None = None,
        seen: int = 0,
        keep: KVCache | None = None,
    ) -> None:
        self._model, self._ids, self._segments = model, ids, segments or [0] * len(ids)
        self._known, self._seen, self._keep = known or {}, seen, keep
        self._shared: KVCache = {}
        self.states: Array  # [read, width], once the pass is over

    def states_at(self, read: Sequence[int]) -> Array:
        for _ in self.layers(Watch((), (), lambda layer: None), read):
            pass
        return self.states

    def layers(
        self, watch: Watch[Seen], read: Sequence[int] = ()
    ) -> Iterator[tuple[AttentionSpec, list[Seen]]]:
        """Each watched layer, with its blocks in order. With nothing to `read`, it ends there."""
        from sdpa_cli.engine.threads import ThreadPool  # which a short text has no time to import

        last = self._model.sizes.layers - 1 if read else max(watch.layers)
        needed = [*read, *watch.rows]
        progress = self._model.progress("Attending", last + 1, "layers", self._is_slow())
        with ThreadPool() as pool, progress as show:

            def advance(runners: list[_Runner[Seen]], done: int) -> list[Seen]:
                work = partial(_Runner.advance, see=watch.see)
                # The last stretch sees the most keys, so it starts first.
                found = pool.map(work, runners[::-1], lambda: show(done))
                return [seen for own in found[::-1] for seen in own]

            runners = self._runners(watch, pool.size)
            advance(runners, 0)
            for index in range(last + 1):
                spec = self._share([runner.offered for runner in runners])
                if index == last:  # no later layer needs the other stretches
                    runners = [r for r in runners if np.isin(r.positions, needed).any()]
                blocks = advance(runners, index)
                if index in watch.layers:
                    yield spec, blocks
        if read:
            positions = np.concatenate([runner.positions for runner in runners])
            states = np.concatenate([runner.states for runner in runners])
            self.states = states[np.searchsorted(positions, read)]
            self._model.check_finite(self.states)

    def _is_slow(self) -> bool:
        sizes = self._model.sizes
        return (len(self._ids) - self._seen) * sizes.layers * sizes.width**2 > 2e9

    def _runners(self, watch: Watch[Seen], cores: int) -> list[_Runner[Seen]]:
        model, seen = self._model, self._seen
        wanted = np.zeros(len(self._ids), bool)
        wanted[list(watch.rows)] = True
        ids, margin = self._ids[seen:], model.network.margin
        with model.running():
            x = model.network.embed(
                model.weights, PackedBatch([ids], [self._segments[seen:]], seen=[seen])
            )
        # At least two for each core, so that all finish a layer at about the same time.
        size = min(max(math.ceil(len(ids) / (2 * cores)), 64), LONG)
        runners: list[_Runner[Seen]] = []
        for start in range(0, len(ids), size):
            own = slice(start, start + size)
            before, after = x[max(start - margin, 0) : start], x[own.stop : own.stop + margin]
            stretch = Wanted(watch.layers, wanted, (before.copy(), after.copy()))
            pack = PackedBatch([ids[own]], past=self._shared, seen=[seen + start], stretch=stretch)
            runners.append(_Runner(model, pack, x[own]))
        return runners

    def _share(self, offered: list[AttentionActivations]) -> AttentionSpec:
        """Join the keys and values of one layer, for every stretch to attend to."""
        spec = offered[0].spec
        name = spec.kind, spec.index
        keys, values = [layer.k[0] for layer in offered], [layer.v[0] for layer in offered]
        if self._seen:
            keys.insert(0, self._known[name][0][:, : self._seen])
            values.insert(0, self._known[name][1][:, : self._seen])
        self._shared.clear()
        self._shared[name] = _joined([own.mT for own in keys], 2).mT, _joined(values, 1)
        if self._keep is not None:
            self._keep[name] = self._shared[name]
        return spec


def _joined(pieces: list[Array], axis: int) -> Array:
    """With each head's matrix laid out row by row, as products with Kᵀ and V like it."""
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return np.concatenate(pieces, axis, out=np.empty(shape, pieces[0].dtype))
