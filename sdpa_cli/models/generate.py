"""Greedy generation. Keys and values are cached, so each step runs the new token alone."""

from collections.abc import Collection, Sequence

from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Cache, Pack, finish
from sdpa_cli.models.network import EncoderDecoder, Network


def generate(
    network: Network,
    w: Weights,
    start: Sequence[int],
    count: int,
    ends: Collection[int],
    source: Pack | None = None,
) -> list[int]:
    """Up to `count` tokens that follow `start`, stopping after an end token.

    `source` is the text that an encoder-decoder reads.
    """
    memory = finish(network.forward(w, source)) if source else None
    cache: Cache = {}
    ids, seen = list(start), 0
    for _ in range(count):
        pack = Pack([ids[seen:]], cache=cache, seen=seen)
        if isinstance(network, EncoderDecoder) and memory is not None:
            hidden = finish(network.decode(w, pack, memory))
        else:
            hidden = finish(network.forward(w, pack))
        seen = len(ids)
        ids.append(int(network.logits(w, hidden[-1:]).argmax()))
        if ids[-1] in ends:
            break
    return ids[len(start) :]
