"""Greedy generation. Keys and values are cached, so each step runs the new token alone."""

from collections.abc import Collection, Sequence

from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.network import Network
from sdpa_cli.models.pack import KeyCache, Memory, Pack
from sdpa_cli.records import Layer


def generate(
    network: Network,
    w: Weights,
    start: Sequence[int],
    count: int,
    ends: Collection[int],
    memory: Memory | None = None,
) -> list[int]:
    """Up to `count` tokens that follow `start`, stopping after an end token.

    `memory` is what the encoder of an encoder-decoder made of its text.
    """
    past: KeyCache = {}

    def keep(layer: Layer) -> None:
        past[layer.site.kind, layer.site.index] = layer.k[0], layer.v[0]

    ids, seen = list(start), 0
    for _ in range(count):
        pack = Pack([ids[seen:]], memory=memory, past=past, seen=[seen])
        hidden = states_after(network.run(w, pack), keep)
        seen = len(ids)
        ids.append(int(network.logits(w, hidden[-1:]).argmax()))
        if ids[-1] in ends:
            break
    return ids[len(start) :]
