"""The formula on a user's own matrices, in float64."""

import math

import numpy as np

from sdpa_cli.analysis.explain.lesson import Explanation
from sdpa_cli.analysis.explain.working import Problem, usual_scale, work
from sdpa_cli.attention import with_causal
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import as_label
from sdpa_cli.options import ComputeOptions
from sdpa_cli.readers.cells import number
from sdpa_cli.readers.labels import read_labels
from sdpa_cli.readers.matrices import NamedMatrix, read_mask, read_matrix
from sdpa_cli.text.words import pick
from sdpa_cli.types import Mask, OutputNeeds


def compute(given: ComputeOptions, needs: OutputNeeds, listener: Listener) -> Explanation:
    q = read_matrix("Q", given.q, listener.note)
    k = q if given.k is None else read_matrix("K", given.k, listener.note)
    v = k if given.v is None else read_matrix("V", given.v, listener.note)
    if q.columns != k.columns:
        raise InputError(
            f"Q is {q} and K is {k}. QKᵀ needs the same number of columns in both: "
            "each row is one token's vector."
        )
    if k.rows != v.rows:
        raise InputError(
            f"K is {k} and V is {v}. They need the same number of rows: one for each key."
        )
    scale = None if given.scale is None else number(given.scale)
    if given.scale is not None and (scale is None or not math.isfinite(scale)):
        raise InputError(f"--scale must be a finite number, not {given.scale}.")
    needs.check(4, q.rows, k.rows, "smaller matrices")
    needs.check(1, q.rows, v.columns, "fewer rows in Q or fewer columns in V")

    queries = _labels(given.labels, "--labels", "Q", q, listener)
    has_own_labels = k is not q and k.labels
    shared = given.labels if k.rows == q.rows and not has_own_labels else None
    keys = _labels(given.key_labels or shared, "--key-labels", "K", k, listener)
    mask = _mask(given, q, k, listener)
    focus = None if given.focus is None else pick(queries, given.focus, "--focus")
    widest_view = 0 if mask is None else int(mask.sum(axis=1).argmax())
    problem = Problem(
        queries=[as_label(label) for label in queries],
        keys=[as_label(label) for label in keys],
        q=q.numbers,
        k=k.numbers,
        v=v.numbers,
        scale=usual_scale(q.numbers) if scale is None else scale,
        mask=mask,
        row=widest_view if focus is None else focus,
        focused=focus is not None,
    )
    with np.errstate(all="ignore"):
        working = work(problem)
    if not all(np.isfinite(m).all() for m in (working.dot, working.scaled, working.output)):
        raise InputError(
            "QKᵀ is too large for float64, which ends at 1.8e308. Use smaller numbers."
        )
    return Explanation(working)


def _labels(
    typed: str | None, option: str, name: str, matrix: NamedMatrix, listener: Listener
) -> list[str]:
    if typed is not None:
        return read_labels(typed, matrix.rows, option, f"{name} is {matrix}", listener.note)
    return matrix.labels or [f"{name.lower()}{row}" for row in range(matrix.rows)]


def _mask(given: ComputeOptions, q: NamedMatrix, k: NamedMatrix, listener: Listener) -> Mask | None:
    own = None if given.mask is None else read_mask(given.mask, listener.note)
    if own is not None and own.shape not in ((q.rows, k.rows), (1, k.rows)):
        raise InputError(
            f"The mask is {own.shape[0]} × {own.shape[1]}, Q is {q} and K is {k}. It must be "
            f"{q.rows} × {k.rows}: a row for each query, a column for each key."
        )
    mask = with_causal(own, given.causal, q.rows, k.rows)
    return None if mask is None else np.broadcast_to(mask, (q.rows, k.rows))
