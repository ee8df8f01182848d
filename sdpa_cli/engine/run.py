"""The runner: the one loop over a model's layers, and the two usual ways to call it.

`attention_layers` gives attention weights, and `final_states` the hidden states that an answer is
read from. Hooks and their names are described in `models.batch`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.errors import ModelError
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import (
    NO_HOOKS,
    Cache,
    Chunk,
    EncoderOutput,
    HookPoint,
    Hooks,
    InputSequence,
    PackedBatch,
)
from sdpa_cli.types import Array, AttentionActivations, Kind, Part, TokenizedInput, Tokens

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
    cache: Cache | None = None,
    encoder_output: EncoderOutput | None = None,
    chunk: Chunk | None = None,
    embeddings: Array | None = None,
    skip_values_in: int | None = None,
) -> Forward:
    """Run sequences through one stack: the decoder if `encoder_output` is given, else the first.

    Yields each layer's attention, and returns the final states at the positions that are `read`.
    Each sequence joins the batch at its `start_layer`, so they must be sorted by it.
    """
    network, weights = model.network, model.weights
    stack: Kind = "decoder" if encoder_output else model.sizes.first_stack
    depth, _ = model.sizes.grid(stack)
    cache = {} if cache is None else cache
    x = np.empty((0, model.sizes.width), np.float32)
    for layer in range(sequences[0].start_layer, depth):
        if joining := [one for one in sequences if one.start_layer == layer]:
            started = [one for one in sequences if one.start_layer <= layer]
            batch = PackedBatch(started, stack, cache, encoder_output, chunk, skip_values_in)
            if layer == 0:
                x = network.embed(weights, batch) if embeddings is None else embeddings
            else:
                saved = cache[HookPoint("resid_pre", layer, stack)]
                x = np.concatenate([x, *(saved[one.cached :] for one in joining)])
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
    return tokens > CHUNK_TOKENS and model.sizes.form != "encoder-decoder"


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


# Attention weights


def query_tokens(text: TokenizedInput, kind: Kind) -> Tokens:
    """The input tokens that a map's rows are computed from."""
    rows, _ = text.sides(kind)
    return text.decoder_input[: len(rows)] if kind == "cross" and text.decoder_input else rows


def attention_layers(
    model: LoadedModel,
    texts: Sequence[TokenizedInput],
    kind: Kind,
    last: int,
    only_weights: bool = False,
) -> Iterator[tuple[list[int], AttentionActivations]]:
    """Yield the attention of layers 0 to `last`, each with the indices of the texts that it holds.

    These are full [tokens, tokens] maps of all heads. With `only_weights`, the values and the
    output of layer `last` may be left out.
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
            skip_values_in=last if only_weights else None,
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


# Final states


class Pattern(NamedTuple):
    """A head whose attention weights are read in place of the model's final states."""

    kind: Kind
    layer: int
    head: int
    keys: Sequence[int] = ()  # the positions whose weights are summed for the answer


class ModelInput(NamedTuple):
    """The input of a whole model, and the positions where its answer is read."""

    tokens: Tokens
    decoder_ids: list[int] | None  # for an encoder-decoder
    read: Sequence[int]  # positions in the last stack that runs
    strings: Mapping[Part, str] = {}  # that the tokens came from, for an answer that quotes them
    pattern: Pattern | None = None  # the run stops there, and gives [positions read, keys]
    # These are as in `InputSequence`. `engine.interventions` sets them.
    hooks: Hooks = NO_HOOKS
    cached: int = 0
    start_layer: int = 0
    follows: bool = False


def final_states(
    model: LoadedModel, inputs: Sequence[ModelInput], kv_cache: Cache | None = None
) -> list[Array]:
    """The final hidden states of each input, as [positions read, width].

    With a `kv_cache`, a long input runs only from the first position that is read.
    """
    states: dict[int, Array] = {}
    for index, one in enumerate(inputs):
        if is_long(model, len(one.tokens)):
            from sdpa_cli.engine.chunked import ChunkedRun

            chunked = ChunkedRun(model, one.tokens.ids, one.tokens.segments, kv_cache)
            states[index] = chunked.states(one.read)
    for has_decoder in (False, True):
        indices = [
            index
            for index, one in enumerate(inputs)
            if index not in states and bool(one.decoder_ids) == has_decoder
        ]
        sizes = [(len(inputs[n].tokens), len(inputs[n].decoder_ids or ())) for n in indices]
        for batch in split_into_batches(sizes):
            chosen = [indices[n] for n in batch]
            states.update(zip(chosen, run_batch(model, [inputs[n] for n in chosen]), strict=True))
    return [states[index] for index in range(len(inputs))]


def run_batch(
    model: LoadedModel,
    inputs: Sequence[ModelInput],
    cache: Cache | None = None,
    on_attention: OnAttention | None = None,
) -> list[Array]:
    """`final_states` for one batch. With a `cache`, all must have hooks in the same stack."""
    sequences = [
        InputSequence(
            one.tokens.ids,
            one.tokens.segments,
            one.read,
            one.cached,
            one.start_layer,
            one.hooks,
            one.follows,
        )
        for one in inputs
    ]
    encoder_output = None
    if inputs[0].decoder_ids:
        lengths = [len(one.tokens) for one in inputs]
        hooked = {point.kind for point in inputs[0].hooks}
        if cache and hooked and "encoder" not in hooked:
            # The encoder's output is unchanged, and the cache has its keys and values.
            encoded = np.empty((0, model.sizes.width), np.float32)
        else:
            forward = run(model, [one._replace(read=None) for one in sequences], cache=cache)
            encoded = run_to_end(model, forward, on_attention)
            sequences, cache = [one._replace(start_layer=0) for one in sequences], None
        encoder_output = EncoderOutput(encoded, lengths)
        sequences = [
            sequence._replace(ids=one.decoder_ids or [], segments=())
            for sequence, one in zip(sequences, inputs, strict=True)
        ]
    forward = run(model, sequences, cache=cache, encoder_output=encoder_output)
    if inputs[0].pattern:
        return _run_to_pattern(model, forward, inputs, inputs[0].pattern, on_attention)
    states = run_to_end(model, forward, on_attention)
    return np.split(states, list(accumulate(len(one.read) for one in inputs[:-1])))


def _run_to_pattern(
    model: LoadedModel,
    forward: Forward,
    inputs: Sequence[ModelInput],
    pattern: Pattern,
    on_attention: OnAttention | None,
) -> list[Array]:
    rows: list[Array] = []
    with model.running():
        while len(rows) < len(inputs):
            attention = next(forward)
            if on_attention:
                on_attention(attention)
            if (attention.spec.kind, attention.spec.index) == (pattern.kind, pattern.layer):
                for index, weights in zip(attention.texts, attention.weights, strict=True):
                    read = np.subtract(inputs[index].read, inputs[index].cached)
                    rows.append(weights[pattern.head, read])
                    model.check_finite(rows[-1])
    return rows
