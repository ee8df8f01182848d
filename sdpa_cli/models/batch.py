"""A batch of sequences packed end to end without padding, and the hooks that run with it.

A hook reads or replaces one named activation of one sequence. The names are TransformerLens's:

    resid_pre   [tokens, width]           the residual stream that enters a layer
    q           [heads, tokens, dₖ]       after any rotary embedding
    k, v        [key heads, keys, d]      including those that came from the KV cache
    scores      [heads, tokens, keys]     scaled and masked; softmax then overwrites the array
    pattern     [heads, tokens, keys]     the attention weights
    z           [heads, tokens, dᵥ]       each head's output, before W_O
    attn_out    [tokens, width]           after W_O
    mlp_out     [tokens, width]
    resid_post  [tokens, width]           the residual stream that leaves a layer
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli.types import Array, Ints, Kind, Mask

HookName = Literal[
    "resid_pre", "q", "k", "v", "scores", "pattern", "z", "attn_out", "mlp_out", "resid_post"
]


class HookPoint(NamedTuple):
    name: HookName
    layer: int
    kind: Kind  # of the attention; for the residual stream and the MLP, of the stack


Hook = Callable[[Array, Ints], Array | None]
"""Takes an activation and the positions of its tokens. Returns a new array, or None to keep it."""

Hooks = Mapping[HookPoint, Hook]
NO_HOOKS: Hooks = {}

Cache = dict[HookPoint, Array]
"""Activations saved from a run of one sequence. Its `k` and `v` entries are the KV cache."""


def save_to(cache: Cache, point: HookPoint) -> Hook:
    def save(activation: Array, positions: Ints) -> None:
        cache[point] = activation

    return save


class InputSequence(NamedTuple):
    """What one text sends through one stack of layers."""

    ids: Sequence[int]
    segments: Sequence[int] = ()  # token type ids; all 0 if empty
    read: Sequence[int] | None = None  # positions whose final states are wanted; None for all
    cached: int = 0  # leading tokens that don't run, since the cache has their keys and values
    start_layer: int = 0  # above 0, its residual stream at that layer is taken from the cache
    hooks: Hooks = NO_HOOKS
    follows: bool = False  # its cached tokens are those of the sequence before it in the batch
    extends_cache: bool = False  # it runs alone, and the cache has room for its keys and values


class EncoderOutput(NamedTuple):
    """The encoder's final states, which the decoder's cross-attention reads."""

    states: Array  # [tokens, width], for all sequences end to end
    lengths: Sequence[int]


class Chunk(NamedTuple):
    """Marks a batch as one piece of a long text, and says which attention rows to report."""

    layers: Sequence[int]
    rows: Mask  # one entry for each token of the whole text
    margins: tuple[Array, Array]  # embeddings of the `Network.margin` tokens before and after


class Group(NamedTuple):
    """Adjacent sequences of the same size, whose attention is computed in one call."""

    sequences: range
    tokens: slice
    encoder_tokens: slice
    cached: int


@dataclass(eq=False, repr=False)
class PackedBatch:
    """Dense layers see one [tokens, width] array. Only attention knows where a sequence ends."""

    sequences: Sequence[InputSequence]
    stack: Kind
    cache: Cache
    encoder_output: EncoderOutput | None = None
    chunk: Chunk | None = None
    skip_values_in: int | None = None  # a layer where the run will stop at the attention weights
    is_last_layer: bool = False  # set by the runner

    def __post_init__(self) -> None:
        sequences = self.sequences
        self.lengths = [len(one.ids) - one.cached for one in sequences]
        self.ids = np.concatenate([one.ids[one.cached :] for one in sequences])
        self.segments = np.concatenate(
            [(one.segments or [0] * len(one.ids))[one.cached :] for one in sequences]
        )
        self.positions = np.concatenate([np.arange(one.cached, len(one.ids)) for one in sequences])
        self.full_lengths = [len(one.ids) for one in sequences]
        if self.chunk:
            self.full_lengths = [len(self.chunk.rows)]
        self.groups = self._find_groups()
        self.previous: dict[HookName, Array] = {}  # k and v of the sequence that ran last
        self._hooks: dict[HookPoint, dict[int, Hook]] = defaultdict(dict)
        for number, one in enumerate(sequences):
            for point, hook in one.hooks.items():
                self._hooks[point][number] = hook

    def _find_groups(self) -> list[Group]:
        count = len(self.sequences)
        sources = self.encoder_output.lengths[:count] if self.encoder_output else [0] * count
        # A sequence that follows another needs that one's keys first, so it has its own group.
        prefixes = ((one.cached, one.follows * n) for n, one in enumerate(self.sequences))
        sizes = zip(self.lengths, sources, prefixes, strict=True)
        groups = []
        first = token = source = 0
        for (length, source_length, (cached, _)), members in groupby(sizes):
            size = len(list(members))
            tokens = slice(token, token + size * length)
            encoder_tokens = slice(source, source + size * source_length)
            groups.append(Group(range(first, first + size), tokens, encoder_tokens, cached))
            first, token, source = first + size, tokens.stop, encoder_tokens.stop
        return groups

    def drop_unread(self, x: Array) -> Array:
        """In the last layer, keep only the rows that are `read`: after attention, none mix."""
        if not self.is_last_layer or self.sequences[0].read is None:
            return x
        rows, start = [], 0
        for one, length in zip(self.sequences, self.lengths, strict=True):
            rows += [start + position - one.cached for position in one.read or ()]
            start += length
        return x[rows]

    def hook(self, name: HookName, layer: int, x: Array, kind: Kind | None = None) -> Array:
        """Apply the hooks on an activation of [tokens, width]."""
        hooks = self._hooks.get(HookPoint(name, layer, kind or self.stack))
        if not hooks:
            return x
        only_read = self.is_last_layer and name in ("mlp_out", "resid_post")
        positions = [
            np.array(one.read)
            if only_read and one.read is not None
            else np.arange(one.cached, len(one.ids))
            for one in self.sequences
        ]
        pieces = np.split(x, np.cumsum([len(own) for own in positions])[:-1])
        return np.concatenate(pieces) if _apply(hooks, pieces, positions) else x

    def hook_heads(self, point: HookPoint, group: Group, x: Array) -> Array:
        """Apply the hooks on an activation of [sequences of the group, heads, tokens, d]."""
        all_hooks = self._hooks.get(point)
        if not all_hooks:
            return x
        first = group.sequences.start
        hooks = {n - first: hook for n, hook in all_hooks.items() if n in group.sequences}
        start = 0 if point.name in ("k", "v") else group.cached
        pieces = list(x)
        positions = [np.arange(start, start + x.shape[2])] * len(pieces)
        if not _apply(hooks, pieces, positions):
            return x
        heads = max(map(len, pieces))  # a hook may give each query head its own keys or values
        return np.stack([piece.repeat(heads // len(piece), axis=0) for piece in pieces])


def _apply(hooks: Mapping[int, Hook], pieces: list[Array], positions: list[Ints]) -> bool:
    """Call each sequence's hook on its piece, and return whether any piece was replaced."""
    replaced = False
    for number, hook in hooks.items():
        new = hook(pieces[number], positions[number])
        if new is not None:
            pieces[number], replaced = new, True
    return replaced
