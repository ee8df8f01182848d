"""Many texts in one pass: laid end to end, with no padding."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sdpa_cli.types import Array, AttentionSpec, Ints, Kind, Mask

KVCache = dict[tuple[Kind, int], tuple[Array, Array]]
"""For each attention layer, the keys and values of one text, as [key heads, tokens, d]."""


class EncoderOutput(NamedTuple):
    """What an encoder made of its texts, for the decoder to attend to."""

    states: Array  # [tokens, width]
    lengths: Sequence[int]


class Edit(NamedTuple):
    """A change to some heads, for one text.

    It hides a `link`; or with none, it replaces the heads' output by `output`, or else by zeros.
    """

    kind: Kind
    layers: Collection[int]
    heads: list[int]
    link: tuple[slice, slice] | None = None  # the positions of the queries and of the keys
    output: Array | None = None  # [tokens, dᵥ]
    by_layer: Mapping[int, list[int]] | None = None  # where `heads` differ from layer to layer

    def at(self, spec: AttentionSpec) -> "Edit":
        """With the heads that it changes in this layer."""
        return self._replace(heads=self.by_layer[spec.index]) if self.by_layer else self

    def is_for(self, spec: AttentionSpec) -> bool:
        return spec.kind == self.kind and spec.index in self.layers


class Wanted(NamedTuple):
    """Which weights of a long text to report, and what borders one stretch of it."""

    layers: Collection[int]
    rows: Mask  # for each token of the whole text
    margins: tuple[Array, Array]  # what enters the first layer just before and after this stretch


class Run(NamedTuple):
    """Neighbours in a pack that are of one size, and so can share a call of the formula."""

    texts: range
    tokens: slice
    sources: slice  # their tokens in the memory
    seen: int


class PackedBatch:
    """Dense layers see one long list of tokens. Only attention knows where each text ends.

    Texts may begin as one that has run before. Then `past` has its keys and values, `seen` says
    how many tokens each text shares with it, and `texts` has only the tokens after those.
    """

    ends_at_weights: int | None = None  # a layer whose values nobody will read

    def __init__(
        self,
        texts: Sequence[Sequence[int]],
        segments: Sequence[Sequence[int]] = (),
        *,
        memory: EncoderOutput | None = None,
        past: KVCache | None = None,
        seen: Sequence[int] = (),
        edits: Sequence[Edit | None] = (),
        read: Ints | None = None,
        stretch: Wanted | None = None,
    ) -> None:
        """`read` is for a last layer: the tokens whose output is wanted.

        With `stretch`, this is a piece of one long text.
        """
        self.lengths = [len(text) for text in texts]
        zeros = [0] * len(texts)
        self.ids = np.concatenate(texts)
        self.segments = np.concatenate(segments) if segments else np.zeros_like(self.ids)
        self.memory, self.edits, self._read, self.stretch = memory, edits, read, stretch
        self.past = {} if past is None else past
        starts, sources = seen or zeros, memory.lengths if memory else zeros
        self.positions = np.concatenate(
            [np.arange(start, start + n) for start, n in zip(starts, self.lengths, strict=True)]
        )
        self.whole_lengths = [start + n for start, n in zip(starts, self.lengths, strict=True)]
        if stretch:
            self.whole_lengths = [len(stretch.rows)]
        self.runs = _runs(list(zip(self.lengths, sources, starts, strict=True)))

    def narrowed(self, x: Array) -> Array:
        """After a layer's attention, tokens no longer mix. So those that nobody reads can go."""
        return x if self._read is None else x[self._read]


def _runs(sizes: list[tuple[int, int, int]]) -> list[Run]:
    runs = []
    text = token = source = 0
    for (length, source_length, seen), alike in groupby(sizes):
        count = len(list(alike))
        run = Run(
            range(text, text + count),
            slice(token, token + count * length),
            slice(source, source + count * source_length),
            seen,
        )
        runs.append(run)
        text, token, source = run.texts.stop, run.tokens.stop, run.sources.stop
    return runs
