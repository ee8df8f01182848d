"""An attention array that another program saved."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.readers import saved
from sdpa_cli.readers.labels import read_labels
from sdpa_cli.readers.matrices import read_grid
from sdpa_cli.readers.streams import display_name, suffix_of
from sdpa_cli.text.words import looks_special
from sdpa_cli.types import Array, Axis, Map, MapSet, Mask, Part

_NUMBERS = re.compile(rb"\s*(,|[-+]?\.?\d)")  # as numpy.savetxt and pandas begin a table


def read_foreign(
    path: str, content: bytes, labels: str | None, key_labels: str | None, listener: Listener
) -> MapSet | None:
    """A result with a map for every head; or None if the file isn't a plain array."""
    name = display_name(path)
    if content.startswith(saved.NPY):
        return _from_array(name, saved.as_array(name, content), labels, key_labels, listener)
    if (array := saved.foreign_npz(name, content)) is not None:
        return _from_array(name, array, labels, key_labels, listener)
    if suffix_of(path) not in (".csv", ".tsv") and not _NUMBERS.match(content):
        return None
    matrix, header = read_grid(name, content, listener.note)
    rows, columns = (json.dumps(names) if names else None for names in (matrix.labels, header))
    if matrix.rows == matrix.columns and (not rows or rows == columns):
        rows, columns = columns, None
    return _from_array(name, matrix.numbers, labels or rows, key_labels or columns, listener)


def _from_array(
    name: str, array: Array, labels: str | None, key_labels: str | None, listener: Listener
) -> MapSet:
    shape = f"{name} has the shape {list(array.shape)}"
    if array.ndim == 5 and 1 in array.shape[:2]:  # transformers' layers, stacked, of one text
        array = array.squeeze(array.shape[:2].index(1))
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(f"{shape}. Save it as [T,T], [H,T,T] or [L,H,T,T].")
    hidden = array < -1e30  # as the scores before a softmax are masked
    wrong = np.argwhere(~(np.abs(array) <= 1e30) & ~hidden)
    if wrong.size:
        raise InputError(
            f"{name} has {array[tuple(wrong[0])]} at {wrong[0].tolist()}. "
            "Every cell must be a number within ±1e30, or -inf where it is masked."
        )
    shape_4d = (1,) * (4 - array.ndim) + array.shape
    array, hidden = np.where(hidden, 0, array).reshape(shape_4d), hidden.reshape(shape_4d)
    is_signed = bool(array.min() < 0 or hidden.any())
    rows, columns = array.shape[2:]
    if rows != columns and labels and not key_labels:
        raise InputError(f"{shape}, which isn't square. Name its columns with --key-labels.")
    queries = _axis(labels, rows, "--labels", shape, listener)
    keys = queries
    if key_labels or rows != columns:
        keys = _axis(key_labels, columns, "--key-labels", shape, listener)
    if is_signed:  # no column is idle, so all lie on the one scale
        is_square = keys is queries
        queries, keys = (replace(own, parts=["text"] * len(own)) for own in (queries, keys))
        keys = queries if is_square else keys

    ahead = ~np.tri(rows, columns, dtype=bool)
    looks_back = not array[..., ahead].any() and array[..., 1:, 0].any()
    causal = bool(keys is queries and rows > 2 and looks_back and not is_signed)
    hidden |= ahead & causal
    result = MapSet(
        model=Path(name).name,
        revision=None,
        strings={"text": " ".join(queries.labels) if labels else ""},
        view="weights",
        level="token",
        attention="self" if keys is queries else "cross",
        causal=causal,
        queries=queries,
        keys=keys,
        maps=[
            Map([layer], [head], array[layer, head], _mask(hidden[layer, head]))
            for layer, head in np.ndindex(*array.shape[:2])
        ],
        notices=[] if is_signed else _uneven(array),
    )
    return saved.as_plain_numbers(result) if is_signed else result


def _mask(hidden: Mask) -> Mask | None:
    return hidden if hidden.any() else None


def _uneven(array: Array) -> list[Notice]:
    sums = array.sum(axis=-1)
    if np.allclose(sums, 1, atol=0.02):
        return []
    between = f"between {sums.min():.3g} and {sums.max():.3g}"
    return [Notice("uneven", f"Its rows sum to {between}, not to 1. They are drawn as given.")]


def _axis(given: str | None, count: int, option: str, shape: str, listener: Listener) -> Axis:
    """With no labels, things go by their numbers. Well-known template tokens count as special."""
    labels = [str(index) for index in range(count)]
    if given is not None:
        labels = read_labels(given, count, option, shape, listener.note)
    parts: list[Part] = ["special" if looks_special(word) else "text" for word in labels]
    if "text" not in parts:
        parts = ["text"] * count
    return Axis(labels, [None] * count, parts)
