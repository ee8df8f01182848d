"""Between the models and the formula: each text of a pack attends only to itself."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from sdpa_cli import ops
from sdpa_cli.attention import scaled_dot_product_attention
from sdpa_cli.models.layers import Linear, split_heads
from sdpa_cli.models.pack import Edit, PackedBatch, Run
from sdpa_cli.models.positions import relative_terms, summed
from sdpa_cli.models.stretch import attend_in_blocks
from sdpa_cli.types import Array, AttentionActivations, AttentionSpec, Mask

Forward = Generator[AttentionActivations, None, Array]
"""A forward pass yields each layer's attention as it goes. Stop asking, and the work stops."""


def attend(
    pack: PackedBatch, spec: AttentionSpec, x: Array, q: Array, k: Array, v: Array
) -> Forward:
    """Run attention on [tokens, heads, d] arrays, and return the heads' outputs side by side."""
    if pack.stretch:
        return (yield from attend_in_blocks(pack, spec, x, q, k, v))
    mixed = np.empty((*q.shape[:2], v.shape[-1]), np.float32)
    for run in pack.runs:
        queries = _by_head(q[run.tokens], run)
        keys, values = _keys_and_values(pack, spec, run, k, v)
        rows, columns = queries.shape[2], keys.shape[2]
        visible = ops.visibility(rows, columns, spec.causal, spec.window)
        edits = _edits(pack, spec, run)
        output, weights = scaled_dot_product_attention(
            queries,
            keys,
            values,
            scale=spec.scale,
            mask=_less_links(visible, edits, run, (*queries.shape[:3], columns)),
            bias=_bias(spec, queries, keys),
            softcap=spec.softcap,
        )
        for text, edit in edits:
            if edit.link is None:
                output[text, edit.heads] = 0 if edit.output is None else edit.output[run.seen :]
        _by_head(mixed[run.tokens], run)[...] = output
        yield AttentionActivations(
            spec,
            run.texts,
            x=x[run.tokens].reshape(len(run.texts), rows, -1),
            q=queries,
            k=keys,
            v=values,
            masked=None if visible is None else ~visible,
            weights=weights.astype(np.float32, copy=False),
            output=output,
        )
        del weights  # before the next are made
    return mixed.reshape(len(mixed), -1)


def _bias(spec: AttentionSpec, queries: Array, keys: Array) -> Array | None:
    if spec.distances:
        return summed(relative_terms(spec.distances, queries, keys))
    return spec.bias(queries.shape[2], keys.shape[2]) if spec.bias else None


def _by_head(x: Array, run: Run) -> Array:
    """[texts × tokens, heads, d] → [texts, heads, tokens, d], as a view."""
    return x.reshape(len(run.texts), len(x) // len(run.texts), *x.shape[1:]).swapaxes(1, 2)


def _keys_and_values(
    pack: PackedBatch, spec: AttentionSpec, run: Run, k: Array, v: Array
) -> tuple[Array, Array]:
    """[texts, key heads, keys, d]: those that are new, after any that are known already."""
    past = pack.past.get((spec.kind, spec.index))
    if spec.kind == "cross":
        if past:
            return past[0][None], past[1][None]
        return _by_head(k[run.sources], run), _by_head(v[run.sources], run)

    def after(known: Array, new: Array) -> Array:
        shared = known[None, :, : run.seen].repeat(len(run.texts), axis=0)
        return np.concatenate([shared, new], axis=2)

    keys, values = _by_head(k[run.tokens], run), _by_head(v[run.tokens], run)
    return (after(past[0], keys), after(past[1], values)) if past and run.seen else (keys, values)


def _edits(pack: PackedBatch, spec: AttentionSpec, run: Run) -> list[tuple[int, Edit]]:
    """The changes to this layer, each with the place of its text in the run."""
    own = pack.edits[run.texts.start : run.texts.stop]
    return [(text, edit.at(spec)) for text, edit in enumerate(own) if edit and edit.is_for(spec)]


def _less_links(
    visible: Mask | None, edits: list[tuple[int, Edit]], run: Run, shape: tuple[int, ...]
) -> Mask | None:
    """What each text sees in each head, once the links that its edit hides are gone."""
    links = [(text, edit.heads, *edit.link) for text, edit in edits if edit.link]
    if not links:
        return visible
    mask = np.broadcast_to(True if visible is None else visible, shape).copy()
    for text, heads, queries, keys in links:
        mask[text, heads, queries.start - run.seen : queries.stop - run.seen, keys] = False
    return mask


def project_and_attend(
    pack: PackedBatch, spec: AttentionSpec, heads: int, qkv: Sequence[Linear], x: Array
) -> Forward:
    """An encoder-decoder's attention. In cross-attention, K and V come from the encoder, once."""
    to_q, to_k, to_v = qkv
    q = split_heads(to_q(x), heads)
    if spec.kind == "cross" and (spec.kind, spec.index) in pack.past:
        k = v = q[:0]  # none are new
    else:
        source = pack.memory.states if pack.memory and spec.kind == "cross" else x
        k, v = split_heads(to_k(source), heads), split_heads(to_v(source), heads)
    return (yield from attend(pack, spec, x, q, k, v))


def states_after(
    forward: Forward, watch: Callable[[AttentionActivations], None] | None = None
) -> Array:
    """Run a pass to its end for the hidden states. `watch` is shown each layer on the way."""
    while True:
        try:
            layer = next(forward)
        except StopIteration as end:
            hidden: Array = end.value
            return hidden
        if watch:
            watch(layer)
        del layer
