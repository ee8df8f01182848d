"""Run passages through a model, a layer at a time and no further than needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import ModelError
from sdpa_cli.models.attend import Forward, states_after
from sdpa_cli.models.pack import EncoderOutput, PackedBatch
from sdpa_cli.types import AttentionActivations, Kind, TokenizedInput, Tokens

PACK_TOKENS = 1024
"""Tokens per pass: enough for matrix products to reach full speed, few enough to stay in cache."""


def sides(passage: TokenizedInput, kind: Kind) -> tuple[Tokens, Tokens]:
    """The tokens that label the rows and the columns.

    In cross-attention a row is named for the token that it produces, not the one that it is fed.
    """
    if kind == "cross" and passage.produced:
        return passage.produced, passage.tokens
    if kind == "decoder" and passage.fed:
        return passage.fed, passage.fed
    return passage.tokens, passage.tokens


def fed_for(passage: TokenizedInput, kind: Kind) -> Tokens:
    """The tokens that the rows are computed from."""
    rows, _ = sides(passage, kind)
    return passage.fed[: len(rows)] if kind == "cross" and passage.fed else rows


def layers(
    model: LoadedModel,
    passages: Sequence[TokenizedInput],
    kind: Kind,
    last: int,
    only_weights: bool = False,
) -> Iterator[tuple[list[int], AttentionActivations]]:
    """Each layer's attention up to `last`, with the indices of the passages that it is for.

    These are whole maps of all heads. `long_pass` is for texts that are too long for that.
    With `only_weights`, the last layer may have no values and no output.
    """
    for members in packs([_size(passage, kind) for passage in passages]):
        pack = _pack(model, [passages[index] for index in members], kind)
        if only_weights:
            pack.ends_at_weights = last
        forward = model.network.run(model.weights, pack)
        while layer := _next(model, forward, kind):
            done = layer.spec.index == last and layer.texts.stop == len(members)
            yield [members[text] for text in layer.texts], layer
            del layer  # so that the next layer's attention can take its place in memory
            if done:
                break


def _next(model: LoadedModel, forward: Forward, kind: Kind) -> AttentionActivations | None:
    """Run on to the next attention of this kind."""
    with model.running():
        layer = next((layer for layer in forward if layer.spec.kind == kind), None)
    if layer and not np.isfinite(layer.weights[..., 0]).all():  # a NaN fills its whole row
        raise ModelError(
            f"Layer {layer.spec.index} of {model.name} gives NaN, so its weights are damaged. "
            "Fetch or save the model again."
        )
    return layer


def _size(passage: TokenizedInput, kind: Kind) -> tuple[int, int]:
    """How many tokens the text has, and how many a decoder is fed after it."""
    rows, _ = sides(passage, kind)
    return len(passage.tokens), len(rows) if kind in ("decoder", "cross") else 0


def packs(sizes: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    """Which texts run together. They are sorted, since equals share one call of the formula."""
    members: list[int] = []
    tokens = 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if members and tokens + sum(sizes[index]) > PACK_TOKENS:
            yield members
            members, tokens = [], 0
        members.append(index)
        tokens += sum(sizes[index])
    if members:
        yield members


def pack_of(texts: Sequence[Tokens]) -> PackedBatch:
    return PackedBatch([text.ids for text in texts], [text.segments for text in texts])


def remember(model: LoadedModel, texts: Sequence[Tokens]) -> EncoderOutput:
    """Run the encoder of an encoder-decoder."""
    pack = pack_of(texts)
    with model.running():
        return EncoderOutput(states_after(model.network.run(model.weights, pack)), pack.lengths)


def _pack(model: LoadedModel, passages: list[TokenizedInput], kind: Kind) -> PackedBatch:
    """What enters the stack that has this kind of attention."""
    texts = [passage.tokens for passage in passages]
    if kind in ("self", "encoder"):
        return pack_of(texts)
    fed = [fed_for(passage, kind).ids for passage in passages]
    return PackedBatch(fed, memory=remember(model, texts))
