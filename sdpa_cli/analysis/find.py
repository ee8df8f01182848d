"""Rank heads by what one word gives to another."""

from itertools import product

import numpy as np

from sdpa_cli.records import Array, Mask

HABIT = 0.5
"""A head is positional if the other words give their neighbour this share of the link, or more."""


def habits(maps: Array, query: int, words: Mask) -> Array:
    """[heads, 2]: what the other words give to the word before them, and to the word after."""
    others = np.flatnonzero(words)
    others = others[others != query]
    sides = []
    for step in (-1, 1):
        rows = others[np.isin(others + step, np.flatnonzero(words))]
        sides.append(maps[:, rows, rows + step].sum(axis=1) / max(len(rows), 1))
    return np.stack(sides, axis=1)


def rank(
    weights: Array, habit: Array, own: int | None, keys: list[int], one_per_key: bool
) -> list[tuple[int, int, int, bool]]:
    """Places in `weights` [layers, heads, keys], the strongest first, and if each is positional."""
    layers, heads = weights.shape[:2]
    if one_per_key:
        cells = [(*divmod(int(weights[..., key].argmax()), heads), key) for key in keys]
    else:
        cells = list(product(range(layers), range(heads), keys))

    def is_positional(layer: int, head: int, key: int) -> bool:
        if own is None or abs(key - own) != 1:
            return False
        return bool(
            habit[layer, head, int(key > own)] >= HABIT * max(weights[layer, head, key], 0.5)
        )

    cells.sort(key=lambda cell: -weights[cell])
    return [(layer, head, key, is_positional(layer, head, key)) for layer, head, key in cells]
