"""The kinds of array, and what a forward pass reports of each attention layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Kind = Literal["self", "encoder", "decoder", "cross"]
"""An encoder-decoder has three kinds of attention. Any other model has one: self."""

TO_POSITION, TO_CONTENT = "content_to_position", "position_to_content"
"""The two terms of DeBERTa's bias."""


class RelativeEmbeddings(NamedTuple):
    """DeBERTa's relative position embeddings, projected to keys and queries and already scaled."""

    rows: Ints  # the embedding for each query position − key position, with 0 in the middle
    keys: Array | None  # [heads, embeddings, dₖ]
    queries: Array | None


class Projection(Protocol):
    """The output projection of the concatenated heads: W_O, and any bias."""

    def __call__(self, x: Array) -> Array: ...

    def matrix(self) -> Array:
        """W_O, as [model width, heads × dᵥ]."""


@dataclass(frozen=True, eq=False, repr=False)
class AttentionSpec:
    """One attention layer of a model: where it is, and how it departs from the plain formula."""

    kind: Kind
    index: int
    projection: Projection
    scale: float | None = None
    causal: bool = False
    window: int | None = None  # the largest distance attended to, with a sliding window
    softcap: float | None = None
    bias: Callable[[int, int], Array] | None = None  # (queries, keys) → [heads, queries, keys]
    relative: RelativeEmbeddings | None = None  # for a bias that also depends on Q and K
    rotated: int = 0  # how many dimensions of Q and K carry rotary positions
    gain: float = 1  # what rotary scaling multiplies those by
    normed: bool = False  # Q and K were normalised (QK-norm)
    sinks: Array | None = None  # [heads]: a learned score in each softmax, which has no key
    keys_from: int | None = None  # an earlier layer, whose keys and values this one uses
    normed_values: bool = False
    gate: Array | None = None  # [tokens, heads, dᵥ]: multiplies the heads' outputs


class AttentionActivations(NamedTuple):
    """The attention of one layer, for texts of one length."""

    spec: AttentionSpec
    texts: range  # their indices in the batch
    x: Array  # [texts, queries, width]: what Q was projected from
    q: Array  # [texts, heads, queries, dₖ]
    k: Array  # [texts, key heads, keys, dₖ]
    v: Array  # [texts, key heads, keys, dᵥ]
    masked: Mask | None  # [queries, keys]: True where attention is masked
    weights: Array  # [texts, heads, queries, keys]
    output: Array  # [texts, heads, queries, dᵥ]: what goes on to W_O
    positions: Ints | None = None  # of the queries, if they are one block of a long text
