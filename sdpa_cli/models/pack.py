"""Many texts in one pass: laid end to end, with no padding."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sdpa_cli.records import Array, Kind

KeyCache = dict[tuple[Kind, int], tuple[Array, Array]]
"""For each attention layer, the keys and values of one text's earlier tokens."""


class Memory(NamedTuple):
    """What an encoder made of its texts, for the decoder to attend to."""

    states: Array  # [tokens, width]
    lengths: Sequence[int]


class Run(NamedTuple):
    """Neighbours in a pack that are of one size, and so can share a call of the formula."""

    texts: range
    tokens: slice
    sources: slice  # their tokens in the memory


class Pack:
    """Dense layers see one long list of tokens. Only attention knows where each text ends."""

    def __init__(
        self,
        texts: Sequence[Sequence[int]],
        segments: Sequence[Sequence[int]] = (),
        *,
        memory: Memory | None = None,
        cache: KeyCache | None = None,
        seen: int = 0,
    ) -> None:
        """With a `cache` there is one text, and it goes on after `seen` earlier tokens."""
        self.lengths = [len(text) for text in texts]
        self.ids = np.concatenate(texts)
        self.segments = np.concatenate(segments) if segments else np.zeros_like(self.ids)
        self.positions = np.concatenate([np.arange(seen, seen + n) for n in self.lengths])
        self.memory, self.cache = memory, cache
        self.runs = _runs(self.lengths, memory.lengths if memory else [0] * len(texts))


def _runs(lengths: Sequence[int], source_lengths: Sequence[int]) -> list[Run]:
    runs = []
    text = token = source = 0
    for (length, source_length), alike in groupby(zip(lengths, source_lengths, strict=True)):
        count = len(list(alike))
        run = Run(
            range(text, text + count),
            slice(token, token + count * length),
            slice(source, source + count * source_length),
        )
        runs.append(run)
        text, token, source = run.texts.stop, run.tokens.stop, run.sources.stop
    return runs
