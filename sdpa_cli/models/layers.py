"""Linear, norm and feed-forward layers, shared by all architectures."""

from collections.abc import Callable
from dataclasses import dataclass

from sdpa_cli import ops
from sdpa_cli.checkpoint.tensors import Stored
from sdpa_cli.checkpoint.weights import Weights, upcast
from sdpa_cli.models.products import matmul_transposed, rows_of
from sdpa_cli.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Linear:
    """x Wᵀ + b, for a matrix W of [outputs, inputs]. GPT-2 stores its matrices `transposed`.

    A LoRA adapter makes that W + up · down, and x goes through the two thin matrices in turn.
    """

    w: Weights
    transposed: bool = False

    def __call__(self, x: Array) -> Array:
        y = matmul_transposed(x, self._stored(), self.w.fp8_scales())
        if factors := self.w.lora_factors():
            up, down = factors
            y += x @ down.T @ upcast(up).T
        if "bias" in self.w:
            y += self.w["bias"]
        return y

    def matrix(self) -> Array:
        matrix = rows_of(self._stored(), slice(None), self.w.fp8_scales())
        if factors := self.w.lora_factors():
            up, down = factors
            return matrix + upcast(up) @ down
        return matrix

    def _stored(self) -> Stored:
        return self.w.stored("weight").T if self.transposed else self.w.stored("weight")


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
