"""`compute`: the attention formula on a user's own matrices, in float64."""

import math
from dataclasses import replace
from typing import TypedDict

import numpy as np

from sdpa_cli.attention import scaled_dot_product_attention, score, with_causal
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import as_label
from sdpa_cli.options import ComputeOptions
from sdpa_cli.readers.matrices import NamedMatrix, parse_number, read_labels, read_mask, read_matrix
from sdpa_cli.records.steps import PROJECTIONS, Explanation
from sdpa_cli.text.words import select_word
from sdpa_cli.types import Array, Mask, OutputNeeds

EXAMPLE = "1 0; 0 1; 1 1"


class Steps(TypedDict):
    dot: Array
    scores: Array
    weights: Array
    output: Array


def apply_formula(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    mask: Mask | None,
    bias: Array | None = None,
    softcap: float | None = None,
) -> Steps:
    """The intermediate matrices and the output, from the same functions that the models use."""
    output, weights = scaled_dot_product_attention(
        q, k, v, scale=scale, mask=mask, bias=bias, softcap=softcap
    )
    scores = score(q, k, scale, mask, bias, softcap)
    return {"dot": score(q, k, 1), "scores": scores, "weights": weights, "output": output}


def compute(options: ComputeOptions, needs: OutputNeeds, listener: Listener) -> Explanation:
    """Read and check the matrices, and apply the formula. K defaults to Q, and V to K."""
    if options.q is None and not any([options.k, options.v, options.x]):
        listener.note(f'This is an example. Give your own queries as --q "{EXAMPLE}".')
        options = replace(options, q=EXAMPLE, labels=options.labels or "the cat sat")
    x, projections = _read_projections(options, needs, listener)
    if x:
        with np.errstate(all="ignore"):
            q, k, v = (NamedMatrix(x.numbers @ w, x.labels) for w in projections.values())
    elif options.q is None:
        raise InputError("--k and --v need the queries too. Add --q.")
    else:
        q = read_matrix("Q", options.q, listener.note)
        k = q if options.k is None else read_matrix("K", options.k, listener.note)
        v = k if options.v is None else read_matrix("V", options.v, listener.note)
    if q.columns != k.columns:
        raise InputError(
            f"Q is {q} and K is {k}. QKᵀ needs the same number of columns in both: "
            "each row is one token's vector."
        )
    if k.rows != v.rows:
        raise InputError(
            f"K is {k} and V is {v}. They need the same number of rows: one for each key."
        )
    scale = 1 / math.sqrt(q.columns) if options.scale is None else parse_number(options.scale)
    if scale is None or not math.isfinite(scale):
        raise InputError(f"--scale must be a finite number, not {options.scale}.")
    needs.check(4, q.rows, k.rows, "smaller matrices")
    needs.check(1, q.rows, v.columns, "fewer rows in Q or fewer columns in V")

    query_labels = _labels(options.labels, "--labels", "Q", q, listener)
    k_has_labels = k is not q and not x and k.labels
    shared = options.labels if k.rows == q.rows and not k_has_labels else None
    key_labels = _labels(options.key_labels or shared, "--key-labels", "K", k, listener)
    queries, mask = list(map(as_label, query_labels)), _mask(options, q, k, listener)
    row = 0 if mask is None else int(mask.sum(axis=1).argmax())  # the query that sees most keys
    if options.focus is not None:
        row = select_word(query_labels, options.focus, "--focus")

    with np.errstate(all="ignore"):
        steps = apply_formula(q.numbers, k.numbers, v.numbers, scale, mask)
        extremes = np.array([steps["dot"].min(), steps["dot"].max()]) * scale
    if not (np.isfinite(extremes).all() and np.isfinite(steps["output"]).all()):
        raise InputError(
            "QKᵀ is too large for float64, which ends at 1.8e308. Use smaller numbers."
        )
    notices = []
    if mask is not None and (hidden := np.flatnonzero(~mask.any(axis=1)).tolist()):
        names = ", ".join(queries[index] for index in hidden[:10])
        text = f"Every key is masked for {names}. Such a row's weights and output are zeros."
        notices.append(Notice("blind-rows", text))
    return Explanation(
        queries=queries,
        keys=list(map(as_label, key_labels)),
        q=q.numbers,
        k=k.numbers,
        v=v.numbers,
        scale=scale,
        mask=mask,
        row=row,
        focused=options.focus is not None,
        x=x.numbers if x else None,
        projections=projections,
        why_scale=options.why_scale,
        notices=notices,
        **steps,
    )


def _read_projections(
    options: ComputeOptions, needs: OutputNeeds, listener: Listener
) -> tuple[NamedMatrix | None, dict[str, Array]]:
    """X, and W_Q, W_K and W_V, if --x is given."""
    given = {name: getattr(options, name) for name in PROJECTIONS}
    if options.x is None:
        if any(given.values()):
            raise InputError("--wq, --wk and --wv multiply the embeddings. Add --x.")
        return None, {}
    if options.q or options.k or options.v:
        raise InputError(
            "--x gives Q, K and V, as X times --wq, --wk and --wv. Leave out --q, --k and --v."
        )
    x, projections = read_matrix("X", options.x, listener.note), {}
    needs.check(3, x.columns, x.columns, "fewer columns in X")
    for option, typed in given.items():
        name = f"W_{option[1].upper()}"
        w = (
            NamedMatrix(np.eye(x.columns))
            if typed is None
            else read_matrix(name, typed, listener.note)
        )
        if w.rows != x.columns:
            raise InputError(
                f"X is {x} and {name} is {w}. {name} needs a row for each column of X."
            )
        needs.check(1, x.rows, w.columns, f"fewer columns in {name}")
        projections[option] = w.numbers
    if projections["wq"].shape != projections["wk"].shape:
        raise InputError(
            f"W_Q has {len(projections['wq'].T)} columns and W_K has {len(projections['wk'].T)}. "
            "QKᵀ needs the same number in both. One that you leave out is the identity."
        )
    return x, projections


def _labels(
    given: str | None, flag: str, name: str, matrix: NamedMatrix, listener: Listener
) -> list[str]:
    """A matrix's row labels: from the flag, from its own first column, or else q0, q1…"""
    if given is not None:
        return read_labels(given, matrix.rows, flag, f"{name} is {matrix}", listener.note)
    return matrix.labels or [f"{name.lower()}{row}" for row in range(matrix.rows)]


def _mask(
    options: ComputeOptions, q: NamedMatrix, k: NamedMatrix, listener: Listener
) -> Mask | None:
    """[queries, keys]: --mask and --causal together, True where visible."""
    given = None if options.mask is None else read_mask(options.mask, listener.note)
    if given is not None and given.shape not in ((q.rows, k.rows), (1, k.rows)):
        raise InputError(
            f"The mask is {given.shape[0]} × {given.shape[1]}, Q is {q} and K is {k}. It must be "
            f"{q.rows} × {k.rows}: a row for each query, a column for each key."
        )
    mask = with_causal(given, options.causal, q.rows, k.rows)
    return None if mask is None else np.broadcast_to(mask, (q.rows, k.rows))
