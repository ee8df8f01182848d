"""Which row or column of one map is which of the other."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from sdpa_cli.text.words import fold
from sdpa_cli.types import Axis, Part

Word = tuple[Part, str]


class Match(NamedTuple):
    """A place on each axis, or None on the one that lacks the word."""

    first: int | None
    second: int | None

    @property
    def is_shared(self) -> bool:
        return self.first is not None and self.second is not None


def matched(first: Axis, second: Axis) -> list[Match]:
    """Every entry of both, in order. A run that is replaced by one as long pairs up with it."""
    one, other = _words(first), _words(second)
    if one > other:  # so that ties fall the same way, whichever text comes first
        return [Match(match.second, match.first) for match in matched(second, first)]
    matches: list[Match] = []
    i = j = 0
    for next_i, next_j in _in_common(one, other):
        matches += _between(one, other, range(i, next_i), range(j, next_j))
        matches.append(Match(next_i, next_j))
        i, j = next_i + 1, next_j + 1
    return matches + _between(one, other, range(i, len(one)), range(j, len(other)))


def merged(first: Axis, second: Axis, matches: list[Match]) -> Axis:
    """Spans are those of the first text."""
    axis = Axis([], [], [])
    for match in matches:
        sides = [
            (own, at) for own, at in zip((first, second), match, strict=True) if at is not None
        ]
        axis.labels.append("→".join(dict.fromkeys(own.labels[at] for own, at in sides)))
        axis.spans.append(None if match.first is None else first.spans[match.first])
        own, at = sides[0]
        axis.parts.append(own.parts[at])
    return axis


def _words(axis: Axis) -> list[Word]:
    return [(part, fold(label)) for part, label in zip(axis.parts, axis.labels, strict=True)]


def _between(one: list[Word], other: list[Word], ours: range, theirs: range) -> list[Match]:
    """The words between two that are shared. No pair crosses from one part into another."""
    our_runs = [list(run) for _, run in groupby(ours, lambda i: one[i][0])]
    their_runs = [list(run) for _, run in groupby(theirs, lambda j: other[j][0])]
    if [one[run[0]][0] for run in our_runs] != [other[run[0]][0] for run in their_runs]:
        return _unpaired(list(ours), list(theirs))
    matches: list[Match] = []
    for old, new in zip(our_runs, their_runs, strict=True):
        matches += map(Match, old, new) if len(old) == len(new) else _unpaired(old, new)
    return matches


def _unpaired(ours: list[int], theirs: list[int]) -> list[Match]:
    return [*(Match(i, None) for i in ours), *(Match(None, j) for j in theirs)]


def _in_common(one: list[Word], other: list[Word]) -> list[tuple[int, int]]:
    """The longest common subsequence; of several, the one that lets most other words pair up.

    difflib takes the longest run first, so in "the cat chased the dog" and "the dog chased the
    cat" it matches only "the cat".
    """
    if one == other:
        return [(i, i) for i in range(len(one))]
    numbers = {word: number for number, word in enumerate({*one, *other})}
    theirs = np.array([numbers[word] for word in other])
    worth = len(one) + 1  # of a word in common: more than all pairs together
    best = np.zeros(len(other) + 1, np.int64)  # the score of one[:i] against each other[:j]
    # What the best way to each i, j ends with: a word of `other` alone, else one of `one` alone.
    skips_theirs, skips_ours = [], []
    for word in one:
        paired = best[:-1] + np.where(theirs == numbers[word], worth, 1)
        reached = np.maximum(paired, best[1:])
        skips_ours.append(np.packbits(paired < best[1:]))
        best[1:] = np.maximum.accumulate(reached)
        skips_theirs.append(np.packbits(reached < best[1:]))

    common = []
    i, j = len(one) - 1, len(other) - 1
    while i >= 0 and j >= 0:
        if np.unpackbits(skips_theirs[i][j // 8])[j % 8]:
            j -= 1
        elif np.unpackbits(skips_ours[i][j // 8])[j % 8]:
            i -= 1
        else:
            if one[i] == other[j]:
                common.append((i, j))
            i, j = i - 1, j - 1
    return common[::-1]
