"""Run many inputs to the end of a model together."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from sdpa_cli.engine.forward import packs, remember
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import is_long
from sdpa_cli.engine.tracing import ModelInput, Trace
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.types import Array


def states_of_many(model: LoadedModel, feeds: Sequence[ModelInput]) -> list[Array]:
    """For each feed, what its `Trace` has as `states`."""
    found = {
        place: Trace(model, feed).states
        for place, feed in enumerate(feeds)
        if is_long(model, len(feed.tokens))
    }
    for in_decoder in (False, True):
        alike = [
            n for n, feed in enumerate(feeds) if n not in found and bool(feed.fed) == in_decoder
        ]
        for members in packs([(len(feeds[n].tokens), len(feeds[n].fed or ())) for n in alike]):
            places = [alike[member] for member in members]
            found.update(zip(places, _together(model, [feeds[n] for n in places]), strict=True))
    return [found[place] for place in range(len(feeds))]


def _together(model: LoadedModel, feeds: list[ModelInput]) -> list[Array]:
    """The last layer finishes only the tokens that are read."""
    memory = remember(model, [feed.tokens for feed in feeds]) if feeds[0].fed else None
    texts = [feed.fed or feed.tokens.ids for feed in feeds]
    segments = [] if memory else [feed.tokens.segments for feed in feeds]
    starts = accumulate(map(len, texts), initial=0)
    read = [start + n for feed, start in zip(feeds, starts, strict=False) for n in feed.read]
    whole = PackedBatch(texts, segments, memory=memory)
    last = PackedBatch(texts, segments, memory=memory, read=np.array(read, int))
    network, depth = model.network, model.network.depth(whole)
    with model.running():
        x = network.embed(model.weights, whole)
        for index in range(depth):
            pack = last if index == depth - 1 else whole
            x = states_after(network.run(model.weights, pack, range(index, index + 1), x))
    model.check_finite(x)
    return np.split(x, list(accumulate(len(feed.read) for feed in feeds[:-1])))
