"""The formula, worked from the digits that are shown, so that a calculator can redo each line.

Every result is rounded before the next step uses it. Its last digit may thus differ from the
record's. web/lesson.js works in the same way.
"""

from typing import NamedTuple

import numpy as np

from sdpa_cli.attention import scaled_dot_product_attention
from sdpa_cli.records.steps import Explanation
from sdpa_cli.types import Array
from sdpa_cli.types.blocks import decimals_needed

DECIMALS, MAX_DECIMALS = 4, 11
# If a row's largest score lies outside these, it is subtracted from all. That changes no weight.
LOWEST_TOP, HIGHEST_TOP = -1, 9


class Worked(NamedTuple):
    """The arrays with a row for each query have only the rows that were asked for."""

    decimals: int
    inputs: dict[str, Array]  # x, wq, wk and wv, for `compute --x`
    q: Array
    k: Array
    v: Array
    dot: Array
    scaled: Array
    terms: dict[str, Array]  # of a bias that has several
    bias: Array | None
    biased: Array
    capped: Array
    scores: Array  # −∞ where masked
    shifts: Array  # [queries]
    powers: Array  # e^(score − shift)
    totals: Array  # [queries]
    weights: Array
    output: Array


def shown_scale(result: Explanation) -> float:
    """The scale, as `scaling_step` prints it: a square root, or else six digits."""
    root = (result.q.shape[1] * (1 + len(result.terms))) ** -0.5
    return (
        root if np.isclose(result.scale, root, rtol=1e-6, atol=0) else float(f"{result.scale:.6g}")
    )


def work(
    result: Explanation, rows: slice, decimals: int = DECIMALS, shows_powers: bool = True
) -> Worked:
    """Use `decimals`, or more where rounding would move a weight by over two in its last digit."""
    _, exact = scaled_dot_product_attention(
        result.q[rows].astype(float),
        result.k,
        result.v[:, :1],
        scale=result.scale,
        mask=None if result.mask is None else result.mask[rows],
        bias=None if result.bias is None else result.bias[rows],
        softcap=result.softcap,
    )
    for digits in range(decimals, MAX_DECIMALS + 1):
        with np.errstate(all="ignore"):
            worked = _work(result, rows, digits, shows_powers)
        if np.abs(worked.weights - exact).max(initial=0) <= 2 * 10.0**-decimals:
            break
    return worked


def typed_decimals(result: Explanation) -> int:
    """The fewest that keep all digits of the matrices that were given, or 0 if they have many."""
    given = [result.q, result.k, result.v]
    if result.x is not None:
        given = [result.x, *result.projections.values()]
    for decimals in range(DECIMALS + 1):
        if all(np.allclose(rounded(one, decimals), one, rtol=1e-6, atol=0) for one in given):
            return decimals
    return 0


def rounded(numbers: Array, decimals: int) -> Array:
    """Halves are rounded away from 0, as at school. Huge numbers stay as they are."""
    numbers = np.asarray(numbers, float)
    scaled = np.abs(numbers).clip(max=1e15) * 10.0**decimals
    near = np.sign(numbers) * np.floor(scaled + 0.5 + 1e-6) / 10.0**decimals
    return np.where(np.abs(numbers) < 1e15, near, numbers)


def _work(result: Explanation, rows: slice, decimals: int, shows_powers: bool) -> Worked:
    def shown(numbers: Array) -> Array:
        return rounded(numbers, decimals)

    def given(numbers: Array) -> Array:  # tiny numbers keep two digits
        return rounded(numbers, max(decimals, decimals_needed(numbers, decimals)))

    inputs, projected = {}, [result.q, result.k, result.v]
    if result.x is not None:
        inputs = {name: given(one) for name, one in {"x": result.x, **result.projections}.items()}
        projected = [inputs["x"] @ inputs[name] for name in result.projections]
    q, k, v = map(given, projected)

    dot = given(q[rows] @ k.T)
    scaled = given(dot * shown_scale(result))
    terms = {name: shown(term[rows]) for name, term in result.terms.items()}
    bias = None if result.bias is None else shown(result.bias[rows])
    if terms:
        bias = shown(np.sum(list(terms.values()), axis=0))
    biased = scaled if bias is None else shown(scaled + bias)
    capped = shown(cap * np.tanh(biased / cap)) if (cap := result.softcap) else biased
    scores = capped if result.mask is None else np.where(result.mask[rows], capped, -np.inf)

    top = scores.max(axis=1)
    shifts = np.where(np.isfinite(top) & ((top < LOWEST_TOP) | (top > HIGHEST_TOP)), top, 0)
    powers = np.exp(scores - shifts[:, None])
    totals = powers.sum(axis=1)
    if shows_powers:
        powers = shown(powers)
        totals = shown(powers.sum(axis=1))
    weights = shown(powers / np.where(totals, totals, 1)[:, None])
    stages = dot, scaled, terms, bias, biased, capped, scores, shifts, powers, totals, weights
    return Worked(decimals, inputs, q[rows], k, v, *stages, given(weights @ v))


def number_text(number: float) -> str:
    """A rounded number with all of its digits, and no more."""
    if abs(number) >= 1e9:
        return "-∞" if number == -np.inf else f"{number:.9g}"
    return f"{number:z.{MAX_DECIMALS}f}"[:16].rstrip("0").rstrip(".")


def sum_of_products(left: Array, right: Array, total: float) -> str:
    """Such as 1×2 + (-1)×3 = -1."""

    def factor(number: float) -> str:
        return f"({number_text(number)})" if number < 0 else number_text(number)

    pairs = zip(left.tolist(), right.tolist(), strict=True)
    return f"{' + '.join(f'{factor(a)}×{factor(b)}' for a, b in pairs)} = {number_text(total)}"
