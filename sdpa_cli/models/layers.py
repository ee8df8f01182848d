"""The learnt layers that all lineages share, reading their tensors by the usual names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.weights import Stored, Weights, is_ready, widen
from sdpa_cli.records import Array


@dataclass(frozen=True)
class Linear:
    """x Wᵀ + b, for a matrix W of [outputs, inputs]. GPT-2 stores its matrices `transposed`.

    A LoRA adapter makes that W + up · down, and x goes through the two thin matrices in turn.
    """

    w: Weights
    transposed: bool = False

    def __call__(self, x: Array) -> Array:
        matrix = self._stored()
        y = np.empty((len(x), len(matrix)), np.float32)
        # A matrix that needs widening gets it a slice at a time, so that no copy of it is kept.
        step = 256 if len(x) < 64 else 1024
        if is_ready(matrix):
            step = len(matrix)
        for start in range(0, len(matrix), step):
            outputs = slice(start, start + step)
            np.matmul(x, widen(matrix[outputs]).T, out=y[:, outputs])
        if factors := self.w.update():
            up, down = factors
            y += x @ down.T @ widen(up).T
        if "bias" in self.w:
            y += self.w["bias"]
        return y

    def matrix(self) -> Array:
        if factors := self.w.update():
            up, down = factors
            return widen(self._stored()) + widen(up) @ down
        return widen(self._stored())

    def _stored(self) -> Stored:
        return self.w.stored("weight").T if self.transposed else self.w.stored("weight")


def layer_norm(w: Weights, x: Array, eps: float) -> Array:
    gain, shift = ("gamma", "beta") if "gamma" in w else ("weight", "bias")
    return ops.layer_norm(x, w[gain], w.get(shift), eps)


def rms_norm(w: Weights, x: Array, eps: float) -> Array:
    return ops.rms_norm(x, w["weight"], eps)


def feed_forward(
    x: Array,
    first: Linear,
    activate: Callable[[Array], Array],
    last: Linear,
    times: Linear | None = None,
) -> Array:
    """Widen each token's vector, bend it, and narrow it again. A gated layer widens it twice."""
    hidden = activate(first(x))
    if times:
        hidden *= times(x)
    return last(hidden)


def split_heads(x: Array, heads: int) -> Array:
    """[tokens, heads × d] → [tokens, heads, d]"""
    return x.reshape(len(x), heads, -1)
