"""An attention array that another program saved."""

from pathlib import Path

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener, Notice
from sdpa_cli.reading.labels import read_labels
from sdpa_cli.records import Array, Axis, Map, MapSet, Part
from sdpa_cli.text.words import looks_special


def from_array(
    name: str, array: Array, labels: str | None, key_labels: str | None, listener: Listener
) -> MapSet:
    """A result with a map for every head."""
    shape = f"{name} has the shape {list(array.shape)}"
    if array.ndim == 5 and 1 in array.shape[:2]:  # transformers' layers, stacked, of one text
        array = array.squeeze(array.shape[:2].index(1))
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(f"{shape}. Save it as [T,T], [H,T,T] or [L,H,T,T].")
    wrong = np.argwhere(~(np.isfinite(array) & (array >= 0)))
    if wrong.size:
        raise InputError(
            f"{name} has {array[tuple(wrong[0])]} at {wrong[0].tolist()}. "
            "Attention weights are finite and not negative: save them after the softmax."
        )
    array = array.reshape((1,) * (4 - array.ndim) + array.shape)
    rows, columns = array.shape[2:]
    if rows != columns and labels and not key_labels:
        raise InputError(f"{shape}, which isn't square. Name its columns with --key-labels.")
    queries = _axis(labels, rows, "--labels", shape, listener)
    keys = queries
    if key_labels or rows != columns:
        keys = _axis(key_labels, columns, "--key-labels", shape, listener)

    ahead = ~np.tri(rows, columns, dtype=bool)
    looks_back = not array[..., ahead].any() and array[..., 1:, 0].any()
    causal = bool(keys is queries and rows > 2 and looks_back)
    return MapSet(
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
            Map([layer], [head], array[layer, head], ahead if causal else None)
            for layer, head in np.ndindex(*array.shape[:2])
        ],
        notices=_uneven(array),
    )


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
