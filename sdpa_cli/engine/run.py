"""The runner: the one loop over a model's layers.

`attention_layers` calls it for attention weights, and `engine.states` for the states that an answer
is read from. Hooks, and what a run can `Reuse`, are described in `models.batch`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import ModelError
from sdpa_cli.models import products
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import (
    Chunk,
    EncoderOutput,
    HookPoint,
    InputSequence,
    PackedBatch,
)
from sdpa_cli.types import Array, AttentionActivations, Kind, TokenizedInput, Tokens

BATCH_TOKENS = 1024
"""Tokens per batch: enough for matrix products to reach full speed, few enough to stay in cache."""

CHUNK_TOKENS = 512
"""A longer text runs in chunks of at most this many tokens: see `engine.chunked`."""

Item = TypeVar("Item")
OnAttention = Callable[[AttentionActivations], None]


def run(
    model: LoadedModel,
    sequences: Sequence[InputSequence],
    *,
    encoder_output: EncoderOutput | None = None,
    chunk: Chunk | None = None,
    embeddings: Array | None = None,
) -> Forward:
    """Run sequences through one stack: the decoder if `encoder_output` is given, else the first.

    Yields each layer's attention, and returns the final states at the positions that are `read`.
    Each sequence joins the batch after the layers that it reuses, so they must be sorted by that.
    """
    network, weights = model.network, model.weights
    stack: Kind = "decoder" if encoder_output else model.sizes.first_stack
    depth, _ = model.sizes.grid(stack)
    products.expect_passes(weights, 1, model.listener)
    x = np.empty((0, model.sizes.width), np.float32)
    for layer in range(sequences[0].reuse.layers, depth):
        if joining := [one for one in sequences if one.reuse.layers == layer]:
            started = [one for one in sequences if one.reuse.layers <= layer]
            batch = PackedBatch(started, stack, encoder_output, chunk)
            if layer == 0:
                x = network.embed(weights, batch) if embeddings is None else embeddings
            else:
                point = HookPoint("resid_pre", layer, stack)
                x = np.concatenate(
                    [x, *(one.reuse.cache[point][one.reuse.tokens :] for one in joining)]
                )
        batch.is_last_layer = layer == depth - 1
        x = batch.hook("resid_pre", layer, x)
        x = yield from network.block(weights, batch, layer, x)
        x = batch.hook("resid_post", layer, x)
    return network.final_norm(weights, batch, x)


def run_to_end(
    model: LoadedModel, forward: Forward, on_attention: OnAttention | None = None
) -> Array:
    """Exhaust a forward pass, and return its final states."""
    with model.running():
        while True:
            try:
                attention = next(forward)
            except StopIteration as end:
                states: Array = end.value
                model.check_finite(states)
                return states
            if on_attention:
                on_attention(attention)
            del attention  # frees its weights before the next are computed


def is_long(model: LoadedModel, tokens: int) -> bool:
    """Whether a text of this many tokens runs in chunks."""
    return tokens > CHUNK_TOKENS and not (model.sizes.decoder or model.sizes.recurrent)


def split_into_batches(sizes: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """Group the indices of texts, given their (encoder, decoder) lengths.

    They are sorted by length, since texts of one length share a call of the attention formula.
    """
    by_length = sorted(range(len(sizes)), key=sizes.__getitem__)
    return split_by_cost(by_length, lambda index: sum(sizes[index]), BATCH_TOKENS)


def split_by_cost(
    items: Iterable[Item], cost: Callable[[Item], int], limit: int
) -> Iterator[list[Item]]:
    """Group consecutive items, up to a total cost of `limit`. A costlier item stands alone."""
    group: list[Item] = []
    total = 0
    for item in items:
        if group and total + cost(item) > limit:
            yield group
            group, total = [], 0
        group.append(item)
        total += cost(item)
    if group:
        yield group


def encode(model: LoadedModel, texts: Sequence[Tokens]) -> EncoderOutput:
    """Run the encoder of an encoder-decoder."""
    forward = run(model, [InputSequence(text.ids, text.segments) for text in texts])
    return EncoderOutput(run_to_end(model, forward), [len(text) for text in texts])


def query_tokens(text: TokenizedInput, kind: Kind) -> Tokens:
    """The input tokens that a map's rows are computed from."""
    rows, _ = text.sides(kind)
    return text.decoder_input[: len(rows)] if kind == "cross" and text.decoder_input else rows


def attention_layers(
    model: LoadedModel,
    texts: Sequence[TokenizedInput],
    kind: Kind,
    last: int,
) -> Iterator[tuple[list[int], AttentionActivations]]:
    """Yield the attention of layers 0 to `last`, each with the indices of the texts that it holds.

    These are full [tokens, tokens] maps of all heads.
    """
    in_decoder = kind in ("decoder", "cross")
    queries = [query_tokens(text, kind) for text in texts]
    sizes = [
        (len(text.tokens), len(own) if in_decoder else 0)
        for text, own in zip(texts, queries, strict=True)
    ]
    for batch in split_into_batches(sizes):
        forward = run(
            model,
            [InputSequence(queries[n].ids, queries[n].segments) for n in batch],
            encoder_output=encode(model, [texts[n].tokens for n in batch]) if in_decoder else None,
        )
        done = False
        while not done:
            with model.running():
                attention = next(one for one in forward if one.spec.kind == kind)
            if not np.isfinite(attention.weights[..., 0]).all():  # a NaN fills its whole row
                raise ModelError(
                    f"Layer {attention.spec.index} of {model.name} gives NaN, so its weights are "
                    "damaged. Fetch or save the model again."
                )
            done = attention.spec.index == last and attention.texts.stop == len(batch)
            yield [batch[n] for n in attention.texts], attention
            del attention  # frees its weights before the next are computed
