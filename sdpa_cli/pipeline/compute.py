"""The formula on a user's own matrices, in float64."""

import math

import numpy as np

from sdpa_cli import messages
from sdpa_cli.analysis.working import work
from sdpa_cli.errors import InputError
from sdpa_cli.printable import as_label
from sdpa_cli.reading.cells import number
from sdpa_cli.reading.labels import read_labels
from sdpa_cli.reading.matrices import Matrix, read_mask, read_matrix
from sdpa_cli.records import Mask, Working
from sdpa_cli.render.formats import Needs
from sdpa_cli.settings import Exercise
from sdpa_cli.text.words import pick


def compute(given: Exercise, needs: Needs) -> Working:
    q = read_matrix("Q", given.q, messages.note)
    k = q if given.k is None else read_matrix("K", given.k, messages.note)
    v = k if given.v is None else read_matrix("V", given.v, messages.note)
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

    queries = _labels(given.labels, "--labels", "Q", q)
    shared = given.labels if k.rows == q.rows and not (k.labels and k is not q) else None
    keys = _labels(given.key_labels or shared, "--key-labels", "K", k)
    mask = _mask(given, q, k)
    focus = None if given.focus is None else pick(queries, given.focus, "--focus")
    widest_view = 0 if mask is None else int(mask.sum(axis=1).argmax())
    with np.errstate(all="ignore"):
        working = work(
            (list(map(as_label, queries)), list(map(as_label, keys))),
            (q.numbers, k.numbers, v.numbers),
            widest_view if focus is None else focus,
            focus is not None,
            scale,
            mask,
        )
    if not all(np.isfinite(m).all() for m in (working.dot, working.scaled, working.output)):
        raise InputError(
            "QKᵀ is too large for float64, which ends at 1.8e308. Use smaller numbers."
        )
    return working


def _labels(typed: str | None, option: str, name: str, matrix: Matrix) -> list[str]:
    if typed is not None:
        return read_labels(typed, matrix.rows, option, f"{name} is {matrix}", messages.note)
    return matrix.labels or [f"{name.lower()}{row}" for row in range(matrix.rows)]


def _mask(given: Exercise, q: Matrix, k: Matrix) -> Mask | None:
    mask = np.tri(q.rows, k.rows, dtype=bool) if given.causal else None
    if given.mask is None:
        return mask
    own = read_mask(given.mask, messages.note)
    if own.shape not in ((q.rows, k.rows), (1, k.rows)):
        raise InputError(
            f"The mask is {own.shape[0]} × {own.shape[1]}, Q is {q} and K is {k}. It must be "
            f"{q.rows} × {k.rows}: a row for each query, a column for each key."
        )
    return np.broadcast_to(own, (q.rows, k.rows)) & (True if mask is None else mask)
