"""Score every head as a classifier of labelled links, as in Clark et al. 2019."""

from collections import Counter, defaultdict

import numpy as np

from sdpa_cli.records import Array, Ints, Row

NEAR_TIE = 0.02
"""The labelled direction leads unless the reverse beats it by more. Both are always reported."""


def strongest_other(words: Array) -> Ints:
    """[heads, words]: the other word that each word attends to most, or −1 if it sees none."""
    others = words * (1 - np.eye(words.shape[-1], dtype=np.float32))
    return np.where(others.max(axis=-1) > 0, others.argmax(axis=-1), -1)


class Tally:
    def __init__(self, layers: int, heads: int) -> None:
        # Per relation: [direction, layer, head], and how often each offset is the right one.
        self._hits = defaultdict[str, Ints](lambda: np.zeros((2, layers, heads), int))
        self._offsets = defaultdict[str, Counter[int]](Counter)

    def __bool__(self) -> bool:
        return bool(self._offsets)

    def add(self, relation: str, source: int, target: int, guesses: Ints) -> None:
        """`guesses` is [layers, heads, words]."""
        self._hits[relation][0] += guesses[..., source] == target
        self._hits[relation][1] += guesses[..., target] == source
        self._offsets[relation][target - source] += 1

    def rows(self, directions: tuple[str, str]) -> list[Row]:
        rows = []
        for relation, hits in self._hits.items():
            count = self._offsets[relation].total()
            ((offset, right),) = self._offsets[relation].most_common(1)
            forwards, backwards = (_best(side, count) for side in hits)
            reverse = backwards["accuracy"] > forwards["accuracy"] + NEAR_TIE
            best, other = (backwards, forwards) if reverse else (forwards, backwards)
            rows.append(
                {
                    "relation": relation,
                    "count": count,
                    "layer": best["layer"],
                    "head": best["head"],
                    "direction": directions[reverse],
                    "accuracy": best["accuracy"],
                    "baseline": right / count,
                    "offset": -offset if reverse else offset,
                    **{f"other_{name}": value for name, value in other.items()},
                }
            )
        return sorted(rows, key=lambda row: (-row["accuracy"], -row["count"], row["relation"]))


def _best(hits: Ints, count: int) -> Row:
    layer, head = divmod(int(hits.argmax()), hits.shape[1])
    return {"layer": layer, "head": head, "accuracy": int(hits.max()) / count}
