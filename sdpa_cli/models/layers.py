"""Linear, norm and feed-forward layers, shared by all architectures."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.tensors import Stored
from sdpa_cli.checkpoint.weights import Weights, is_blas_ready, upcast
from sdpa_cli.types import Array

FEW_TOKENS = 64  # below this, upcasting a matrix takes longer than multiplying by it
SLICE = 2**18  # numbers upcast at a time


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """x Wᵀ + b, for a matrix W of [outputs, inputs]. GPT-2 stores its matrices `transposed`.

    A LoRA adapter makes that W + up · down, and x goes through the two thin matrices in turn.
    """

    w: Weights
    transposed: bool = False

    def __call__(self, x: Array) -> Array:
        y = _matmul_transposed(x, self._stored())
        if factors := self.w.lora_factors():
            up, down = factors
            y += x @ down.T @ upcast(up).T
        if "bias" in self.w:
            y += self.w["bias"]
        return y

    def matrix(self) -> Array:
        if factors := self.w.lora_factors():
            up, down = factors
            return upcast(self._stored()) + upcast(up) @ down
        return upcast(self._stored())

    def _stored(self) -> Stored:
        return self.w.stored("weight").T if self.transposed else self.w.stored("weight")


def _matmul_transposed(x: Array, matrix: Stored) -> Array:
    """x @ matrix.T. A matrix that isn't aligned float32 is upcast a slice at a time."""
    if is_blas_ready(matrix):
        return x @ matrix.T
    y = np.zeros((len(x), len(matrix)), np.float32)
    if len(x) < FEW_TOKENS and matrix.T.flags.c_contiguous and not matrix.dtype.names:
        # Copying dominates here, and takes half as long when it follows the file's order.
        step = math.ceil(SLICE / len(matrix))
        for start in range(0, matrix.shape[1], step):
            inputs = slice(start, start + step)
            y += x[:, inputs] @ upcast(matrix.T[inputs])
        return y
    step = 256 if len(x) < FEW_TOKENS else 1024
    for start in range(0, len(matrix), step):
        outputs = slice(start, start + step)
        np.matmul(x, upcast(matrix[outputs]).T, out=y[:, outputs])
    return y


def layer_norm(w: Weights, x: Array, eps: float) -> Array:
    gain, shift = ("gamma", "beta") if "gamma" in w else ("weight", "bias")
    return ops.layer_norm(x, w[gain], w.get(shift), eps)


def rms_norm(w: Weights, x: Array, eps: float) -> Array:
    return ops.rms_norm(x, w["weight"], eps)


def feed_forward(
    x: Array,
    up: Linear,
    activate: Callable[[Array], Array],
    down: Linear,
    gate: Linear | None = None,
) -> Array:
    """Feed-forward block: down(activate(up(x))), or down(activate(gate(x)) · up(x)) if gated."""
    if gate is None:
        return down(activate(up(x)))
    hidden = activate(gate(x))
    hidden *= up(x)
    return down(hidden)


def split_heads(x: Array, heads: int) -> Array:
    """[tokens, heads × d] → [tokens, heads, d]"""
    return x.reshape(len(x), heads, -1)
