"""Work the formula one step at a time, with the very functions that the models use."""

import math

import numpy as np

from sdpa_cli.attention import scaled_dot_product_attention, score
from sdpa_cli.records import Array, Head, Mask, Working


def entropy(weights: Array) -> Array:
    """Of each row, in nats: 0 when one key has it all, and ln n when n keys share it evenly."""
    spread: Array = -np.vecdot(weights, np.log(np.maximum(weights, 1e-30))) + 0.0
    return spread


def work(
    labels: tuple[list[str], list[str]],
    qkv: tuple[Array, Array, Array],
    row: int,
    focused: bool,
    scale: float | None = None,
    mask: Mask | None = None,
    bias: Array | None = None,
    softcap: float | None = None,
    head: Head | None = None,
) -> Working:
    q, k, v = qkv
    usual = 1 / math.sqrt(q.shape[1])
    scale = usual if scale is None else scale

    def attend(by: float) -> tuple[Array, Array]:
        return scaled_dot_product_attention(
            q, k, v, scale=by, mask=mask, bias=bias, softcap=softcap
        )

    output, weights = attend(scale)
    if head:  # the forward pass's own, to the last bit
        weights = head.result.maps[0].weights
    rival = attend(usual if scale == 1 else 1)[1][row]
    warnings = list(head.result.warnings) if head else []
    if mask is not None and (blind := np.flatnonzero(~mask.any(axis=1))).size:
        rows = ", ".join(labels[0][index] for index in blind[:10])
        warnings.append(
            f"Every key is masked for {rows}. Such a row's weights and output are zeros."
        )
    return Working(
        *labels,
        *qkv,
        dot=score(q, k, 1),
        scale=scale,
        bias=bias,
        softcap=softcap,
        mask=mask,
        scaled=score(q, k, scale),
        biased=score(q, k, scale, bias=bias),
        capped=score(q, k, scale, bias=bias, softcap=softcap),
        scores=score(q, k, scale, mask, bias, softcap),
        weights=weights,
        output=output,
        row=row,
        focused=focused,
        rival=rival,
        entropies=(float(entropy(weights[row])), float(entropy(rival))),
        head=head,
        warnings=warnings,
    )
