"""The formula that every model here goes through:

Attention(Q, K, V) = softmax(Q Kᵀ / √dₖ) V
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sdpa_cli.errors import InputError
from sdpa_cli.types import Array, Mask


def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    mask: ArrayLike | None = None,
    causal: bool = False,
    bias: ArrayLike | None = None,
    softcap: float | None = None,
) -> tuple[Array, Array]:
    """Give each query a mix of the values, weighted by how well it matches each key.

    q is [..., queries, dₖ], k is [..., keys, dₖ] and v is [..., keys, dᵥ]. Where the third axis
    from the end counts heads, k and v may have fewer: each then serves a group of query heads.

    scale:   multiplies Q Kᵀ; 1/√dₖ unless given.
    mask:    True where a query may see a key. A query that sees nothing gets zeros.
    causal:  query i sees keys 0 to i only. Short for a triangular mask.
    bias:    added to the scaled scores.
    softcap: squeezes the scores into ±softcap.

    Returns the output [..., queries, dᵥ] and the weights [..., queries, keys].
    """
    q, k, v = _matrices(q, k, v)
    if softcap is not None and softcap <= 0:
        raise InputError(f"softcap must be above 0, not {softcap}.")
    try:
        visible = with_causal(_booleans(mask), causal, q.shape[-2], k.shape[-2])
        weights = softmax(score(q, k, scale, visible, bias, softcap))
        return weights @ v, weights
    except ValueError as problem:  # NumPy couldn't broadcast
        raise InputError(
            f"The mask, the bias or the leading axes don't fit: {problem}"
        ) from problem


def score(
    q: Array,
    k: Array,
    scale: float | None = None,
    mask: Mask | None = None,
    bias: ArrayLike | None = None,
    softcap: float | None = None,
) -> Array:
    """How well each query matches each key: what enters the softmax."""
    scores: Array = q @ k.mT  # [..., queries, keys]
    if scale != 1:
        scores *= 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    if bias is not None:
        scores += np.asarray(bias)
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        hide(scores, mask)
    return scores


def hide(scores: Array, visible: Mask) -> None:
    np.copyto(scores, -np.inf, where=~visible)  # e^−∞ = 0: a hidden key gets no weight


def softmax(scores: Array) -> Array:
    """Turn each row into positive weights that sum to 1, in place."""
    weights = exponentials(scores)
    # The largest term is now e⁰ = 1, so only a fully masked row sums to less. It stays zero.
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1)
    return weights


def exponentials(scores: Array, harmless: float = 0) -> Array:
    """What softmax has above the line, in place."""
    # Taking off the row's maximum changes no weight, and keeps e^x from overflowing.
    most = scores.max(axis=-1, keepdims=True, initial=np.finfo(scores.dtype).min)
    if not harmless or np.abs(most).max() > harmless:
        scores -= most
    terms: Array = np.exp(scores, out=scores)
    return terms


def _matrices(*given: ArrayLike) -> tuple[Array, Array, Array]:
    """Q, K and V in one float type, with a key head and a value head for each query head."""
    arrays = [np.asarray(matrix) for matrix in given]
    q, k, v = (a.astype(np.result_type(*arrays, np.float32), copy=False) for a in arrays)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise InputError(
            f"Q {q.shape}, K {k.shape} and V {v.shape} don't fit: "
            "Q and K need the same number of columns, K and V the same number of rows."
        )
    if min(q.ndim, k.ndim, v.ndim) > 2 and q.shape[-3] > k.shape[-3] > 1:
        group, left_over = divmod(q.shape[-3], k.shape[-3])
        if left_over:
            raise InputError(f"{q.shape[-3]} query heads can't share {k.shape[-3]} key heads.")
        k, v = k.repeat(group, axis=-3), v.repeat(group, axis=-3)
    return q, k, v


def with_causal(mask: Mask | None, causal: bool, queries: int, keys: int) -> Mask | None:
    """What `mask` lets each query see, less the keys ahead of it if `causal`."""
    if not causal:
        return mask
    past = np.tri(queries, keys, dtype=bool)
    return past if mask is None else mask & past


def _booleans(mask: ArrayLike | None) -> Mask | None:
    if mask is None:
        return None
    given = np.asarray(mask)
    # Zeros alone would hide everything, and are more likely meant to be added.
    if given.dtype != bool and not (np.isin(given, (0, 1)).all() and given.any()):
        raise InputError("A mask holds True and False. Pass numbers to be added as `bias`.")
    return given.astype(bool, copy=False)
