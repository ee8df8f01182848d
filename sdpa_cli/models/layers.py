"""The learnt layers that all lineages share, reading their tensors by the usual names."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.weights import Stored, Weights, is_ready, widen
from sdpa_cli.types import Array

FEW_TOKENS = 64
SLICE = 2**18  # numbers


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """x Wᵀ + b, for a matrix W of [outputs, inputs]. GPT-2 stores its matrices `transposed`.

    A LoRA adapter makes that W + up · down, and x goes through the two thin matrices in turn.
    """

    w: Weights
    transposed: bool = False

    def __call__(self, x: Array) -> Array:
        y = _times_transpose(x, self._stored())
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


def _times_transpose(x: Array, matrix: Stored) -> Array:
    """A matrix that needs widening gets it a slice at a time, so that no copy of it is kept."""
    if is_ready(matrix):
        return x @ matrix.T
    y = np.zeros((len(x), len(matrix)), np.float32)
    if len(x) < FEW_TOKENS and matrix.T.flags.c_contiguous:
        # Copying takes most of the time here, and half as long in the order of the file.
        step = math.ceil(SLICE / len(matrix))
        for start in range(0, matrix.shape[1], step):
            inputs = slice(start, start + step)
            y += x[:, inputs] @ widen(matrix.T[inputs])
        return y
    step = 256 if len(x) < FEW_TOKENS else 1024
    for start in range(0, len(matrix), step):
        outputs = slice(start, start + step)
        np.matmul(x, widen(matrix[outputs]).T, out=y[:, outputs])
    return y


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
