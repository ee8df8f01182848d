"""Work the formula one step at a time, with the very functions that the models use."""

import math
from dataclasses import dataclass, field

import numpy as np

from sdpa_cli.attention import scaled_dot_product_attention, score
from sdpa_cli.errors import Notice
from sdpa_cli.models.network import PositionScheme
from sdpa_cli.ops import entropy
from sdpa_cli.types import Array, AttentionSpec, MapSet, Mask


@dataclass(frozen=True, kw_only=True)
class Head:
    """Where in a model a problem comes from."""

    result: MapSet  # of this head, over all tokens
    spec: AttentionSpec
    index: int
    heads: int
    key_heads: int
    position_scheme: PositionScheme
    ids: list[int]  # of the tokens that the queries were computed from
    fed: list[str]  # their labels, which in cross-attention lag one behind the rows'
    embeddings: Array
    x: Array  # what this layer projects Q from
    chosen: str  # the rule that picked this head, if the user didn't

    @property
    def key_head(self) -> int:
        return self.index // (self.heads // self.key_heads)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What goes into the formula."""

    queries: list[str]  # labels, safe to print
    keys: list[str]
    q: Array
    k: Array
    v: Array
    scale: float
    mask: Mask | None  # True where visible
    bias: Array | None = None
    terms: dict[str, Array] = field(default_factory=dict)  # scaled products whose sum is the bias
    softcap: float | None = None
    row: int  # the query that serves as the example
    focused: bool  # the user asked for that row alone
    head: Head | None = None


@dataclass(frozen=True, kw_only=True)
class Working(Problem):
    """A problem with every matrix on the way to its output."""

    dot: Array
    scaled: Array
    biased: Array
    capped: Array
    scores: Array  # −∞ where masked
    weights: Array
    output: Array
    rival: Array  # the example's weights without the scale; or with 1/√dₖ, where there is no scale
    entropies: tuple[float, float]  # of its weights and of the rival's
    notices: list[Notice]


def usual_scale(q: Array) -> float:
    return 1 / math.sqrt(q.shape[1])


def work(problem: Problem) -> Working:
    q, k, v, scale = problem.q, problem.k, problem.v, problem.scale
    mask, bias, softcap = problem.mask, problem.bias, problem.softcap

    def attend(by: float) -> tuple[Array, Array]:
        added = bias * (by / scale) if problem.terms and bias is not None else bias
        return scaled_dot_product_attention(
            q, k, v, scale=by, mask=mask, bias=added, softcap=softcap
        )

    output, weights = attend(scale)
    if problem.head:  # the forward pass's own, to the last bit
        weights = problem.head.result.maps[0].weights
    _, rivals = attend(usual_scale(q) if scale == 1 else 1)
    return Working(
        **vars(problem),
        dot=score(q, k, 1),
        scaled=score(q, k, scale),
        biased=score(q, k, scale, bias=bias),
        capped=score(q, k, scale, bias=bias, softcap=softcap),
        scores=score(q, k, scale, mask, bias, softcap),
        weights=weights,
        output=output,
        rival=rivals[problem.row],
        entropies=(float(entropy(weights[problem.row])), float(entropy(rivals[problem.row]))),
        notices=_notices(problem),
    )


def _notices(problem: Problem) -> list[Notice]:
    notices = list(problem.head.result.notices) if problem.head else []
    if problem.mask is not None and not problem.mask.any(axis=1).all():
        blind = np.flatnonzero(~problem.mask.any(axis=1))
        rows = ", ".join(problem.queries[index] for index in blind[:10])
        text = f"Every key is masked for {rows}. Such a row's weights and output are zeros."
        notices.append(Notice("blind-rows", text))
    return notices
