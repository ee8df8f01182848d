"""Run passages through a model, a layer at a time and no further than needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from sdpa_cli.errors import ModelError
from sdpa_cli.models.attend import Pack, finish
from sdpa_cli.models.network import EncoderDecoder
from sdpa_cli.pipeline.model import Model
from sdpa_cli.records import Kind, Layer, Passage, Tokens

PACK_TOKENS = 1024
"""Tokens per pass: enough for matrix products to reach full speed, few enough to stay in cache."""


def sides(passage: Passage, kind: Kind) -> tuple[Tokens, Tokens]:
    """The tokens that label the rows and the columns.

    In cross-attention a row is named for the token that it produces, not the one that it is fed.
    """
    if kind == "cross" and passage.produced:
        return passage.produced, passage.tokens
    if kind == "decoder" and passage.fed:
        return passage.fed, passage.fed
    return passage.tokens, passage.tokens


def layers(
    model: Model, passages: Sequence[Passage], kind: Kind, last: int
) -> Iterator[tuple[list[int], Layer]]:
    """Each layer's attention up to `last`, with the indices of the passages that it is for."""
    for members in _packs(passages, alone=kind in ("decoder", "cross")):
        with model.running():
            for layer in _forward(model, [passages[index] for index in members], kind):
                if layer.site.kind != kind:
                    continue
                if not np.isfinite(layer.weights[..., 0]).all():  # a NaN fills its whole row
                    raise ModelError(
                        f"Layer {layer.site.index} of {model.name} gives NaN, so its weights are "
                        "damaged. Fetch or save the model again."
                    )
                done = layer.site.index == last and layer.texts.stop == len(members)
                yield [members[text] for text in layer.texts], layer
                del layer  # so that the next layer's attention can take its place in memory
                if done:
                    break


def _packs(passages: Sequence[Passage], alone: bool) -> Iterator[list[int]]:
    """Sorted by length, since texts of equal length share one call of the formula."""
    members: list[int] = []
    size = 0
    for index in sorted(range(len(passages)), key=lambda i: len(passages[i].tokens)):
        length = len(passages[index].tokens)
        if members and (alone or size + length > PACK_TOKENS):
            yield members
            members, size = [], 0
        members.append(index)
        size += length
    if members:
        yield members


def _forward(model: Model, passages: list[Passage], kind: Kind) -> Iterator[Layer]:
    network, w = model.network, model.weights
    pack = Pack([p.tokens.ids for p in passages], [p.tokens.segments for p in passages])
    fed = passages[0].fed
    if isinstance(network, EncoderDecoder) and fed and kind != "encoder":
        rows = len(sides(passages[0], kind)[0])
        return network.decode(w, Pack([fed.ids[:rows]]), finish(network.forward(w, pack)))
    return network.forward(w, pack)
