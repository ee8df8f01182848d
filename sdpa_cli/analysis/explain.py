"""`explain`: run a model, and pick the head and the token that make a good example."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sdpa_cli.analysis.compute import apply_formula
from sdpa_cli.analysis.head_links import HeadLinkFinder, is_word
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import Grouping, group_by_token, group_sides, map_axes
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import attention_layers, query_tokens
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.models.positions import relative_terms
from sdpa_cli.options import LONG_LEVELS, Selection
from sdpa_cli.records.steps import (
    SINK_WARNING,
    Architecture,
    Explanation,
    LayerExplanation,
    ModelHead,
    axis_labels,
    check_layer_size,
)
from sdpa_cli.text import captions
from sdpa_cli.text.selection import merge_entries, select_range
from sdpa_cli.types import (
    AttentionActivations,
    MapAxes,
    Mask,
    OutputNeeds,
    TokenizedInput,
)


@dataclass(frozen=True)
class _Example:
    """The head and the query token to follow, and the layer that has them."""

    tokenized: TokenizedInput
    frame: MapAxes  # over all tokens
    focus: int | None
    layer: AttentionActivations
    head: int
    row: int
    link: str  # the clear link that they were chosen for, such as "he → Thomas", if there is one

    @property
    def mask(self) -> Mask | None:
        return None if self.layer.masked is None else ~self.layer.masked


def explain(model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> Explanation:
    """The steps of one head, with the activations of a real forward pass."""
    example = _find_example(model, plan, text, partial(needs.check, 4, smaller="a shorter text"))
    frame, layer, index, spec = example.frame, example.layer, example.head, example.layer.spec
    heads, key_heads = layer.q.shape[1], layer.k.shape[1]
    inputs = query_tokens(example.tokenized, plan.kind)
    head = ModelHead(
        frame=frame,
        layer=spec.index,
        index=index,
        key_head=index // (heads // key_heads),
        architecture=Architecture(
            layers=model.sizes.grid(plan.kind)[0],
            heads=heads,
            key_heads=key_heads,
            positions=model.network.position_scheme,
            causal=spec.causal,
            window=spec.window,
            rotary_dimensions=spec.rotated,
            rotary_gain=float(spec.gain),
            qk_norm=spec.normed,
            v_norm=spec.normed_values,
            keys_from=spec.keys_from,
        ),
        ids=inputs.ids,
        tokens=captions.labels(frame, group_by_token(example.tokenized.strings, inputs).axis),
        embeddings=model.network.token_embeddings(model.weights, np.array(inputs.ids)),
        x=layer.x[0],
        choice=_head_choice(example, len(plan.every_head)),
    )
    q, k, v = layer.q[0, index], layer.k[0, head.key_head], layer.v[0, head.key_head]
    scale = 1 / float(np.sqrt(q.shape[1])) if spec.scale is None else spec.scale
    bias = spec.bias(len(q), len(k))[index] if spec.bias else None
    terms = relative_terms(spec.relative, q, k, index) if spec.relative else {}
    if terms:
        bias = np.sum(list(terms.values()), axis=0)
    steps = apply_formula(q, k, v, scale, example.mask, bias, spec.softcap)
    steps["weights"] = layer.weights[0, index]  # the forward pass's own, to the last bit
    queries, keys = axis_labels(frame)
    return Explanation(
        queries=queries,
        keys=keys,
        q=q,
        k=k,
        v=v,
        scale=scale,
        mask=example.mask,
        bias=bias,
        terms=terms,
        softcap=spec.softcap,
        row=example.row,
        focused=example.focus is not None,
        head=head,
        notices=frame.notices,
        **steps,
    )


def explain_layer(
    model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds
) -> LayerExplanation:
    """All heads of one layer, and how their outputs are combined."""
    if model.network.gates_heads:
        raise InputError(f"{model.name} gates its heads before W_O. Explain one head, with -H.")
    _, heads = model.sizes.grid(plan.kind)
    example = _find_example(model, plan, text, partial(check_layer_size, needs, heads))
    layer, project = example.layer, example.layer.spec.projection
    outputs = layer.output[0].astype(np.float32)
    concatenated = np.concatenate(list(outputs), axis=1)
    with model.running():
        output, w_o = project(concatenated), project.matrix().T
        bias = project(np.zeros_like(concatenated[:1]))[0]
        bands = zip(outputs, np.split(w_o, heads), strict=True)  # each head has its rows of W_O
        norms = np.stack([np.linalg.norm(head @ band, axis=1) for head, band in bands])
    model.check_finite(output)
    return LayerExplanation(
        frame=example.frame,
        layer=layer.spec.index,
        weights=layer.weights[0],
        mask=example.mask,
        v=layer.v[0],
        head_outputs=outputs,
        w_o=w_o,
        output_bias=bias,
        output=output,
        added=norms,
        row=example.row,
        focused=example.focus is not None,
        choice=_layer_choice(example, plan, heads),
        notices=example.frame.notices,
    )


def _find_example(
    model: LoadedModel, plan: Plan, text: str, check_size: Callable[[int, int], None]
) -> _Example:
    """Run the model. `check_size(queries, keys)` may refuse the text before that."""
    if plan.selection.level in LONG_LEVELS:
        raise InputError(
            f"explain follows single tokens, so it has no --level {plan.selection.level}. "
            "Use word or token here, or `sdpa show`."
        )
    tokenized = prepare_input(model, text, plan.input_options)
    all_tokens = replace(plan.selection, level="token", special="keep", focus=None)
    frame, _ = map_axes(model, replace(plan, selection=all_tokens), tokenized)
    check_size(len(frame.queries), len(frame.keys))
    query_words, _ = group_sides(tokenized, plan.kind, "word")
    focus, focus_notices = _focused_token(frame, query_words, plan.selection)
    notices = [notice for notice in frame.notices if notice.code != "sink"] + focus_notices
    frame = replace(frame, notices=notices + ([SINK_WARNING] if frame.sink else []))

    by_word = replace(plan, selection=replace(all_tokens, level="word"))
    words, pooling = map_axes(model, by_word, tokenized)
    finder = HeadLinkFinder(words, pooling, plan.chosen)
    for _, layer in attention_layers(model, [tokenized], plan.kind, plan.layers[-1]):
        finder.add(layer)
    if focus is None:
        links = words.by_interest(finder.links())
    else:
        links = finder.links_of(bisect_right(query_words.starts, focus) - 1)

    if links:
        index, head, query, key, _ = links[0]
        queries, keys = (captions.labels(words, axis, True) for axis in (words.queries, words.keys))
        link = f"{queries[query]} → {keys[key]}"
    else:
        (index, head), link = plan.every_head[0], ""
        query, key = max(np.flatnonzero(is_word(words.queries)).tolist(), default=0), 0
    if index != layer.spec.index:  # running again takes less memory than keeping every layer
        ((_, layer),) = deque(attention_layers(model, [tokenized], plan.kind, index), maxlen=1)

    tokens = pooling.tokens_of(query)
    to_key = pooling.columns_of(layer.weights[0, head, tokens])[:, key]
    row = tokens.start + int(to_key.argmax()) if focus is None else focus
    return _Example(tokenized, frame, focus, _with_sink_as_key(layer), head, row, link)


def _with_sink_as_key(layer: AttentionActivations) -> AttentionActivations:
    """A learned sink is the same as one more key and value of zeros, with its score as a bias."""
    if layer.spec.sinks is None:
        return layer
    k, v = (np.pad(one, ((0, 0), (0, 0), (0, 1), (0, 0))) for one in (layer.k, layer.v))
    weights = np.append(layer.weights, 1 - layer.weights.sum(axis=-1, keepdims=True), axis=-1)
    bias = np.zeros_like(weights[0])
    bias[..., -1] = layer.spec.sinks[:, None]
    return layer._replace(
        spec=replace(layer.spec, bias=lambda queries, keys: bias),
        k=k,
        v=v,
        weights=weights.clip(0),
        masked=None if layer.masked is None else np.pad(layer.masked, ((0, 0), (0, 1))),
    )


def _focused_token(
    frame: MapAxes, words: Grouping, selection: Selection
) -> tuple[int | None, list[Notice]]:
    """The token that --focus names, as in `show`. Of several tokens, the first is taken."""
    if selection.focus is None:
        return None, []
    if selection.level == "token":
        tokens = select_range(frame.queries, "token", selection.focus, "--focus")
    else:
        ordinary = np.flatnonzero(~words.axis.special).tolist()
        run = select_range(words.axis.take(ordinary), "word", selection.focus, "--focus")
        first_word, last_word = ordinary[run[0]], ordinary[run[-1]]
        tokens = range(words.starts[first_word], words.starts[last_word] + words.sizes[last_word])
    first = next((token for token in tokens if frame.queries.labels[token].strip()), tokens[0])
    if len(tokens) == 1:
        return first, []
    (name,) = merge_entries(frame.queries.take(tokens), frame.strings).labels
    text = (
        f"{quote(name.strip())} is {len(tokens)} tokens, @{tokens[0]} to "
        f"@{tokens[-1]}, and this follows @{first}. For another, use --level token --focus @N."
    )
    return first, [Notice("several-tokens", text)]


def _head_choice(example: _Example, candidates: int) -> str:
    """A sentence on why this head was picked."""
    if candidates == 1:
        return ""
    if not example.link:
        return "No head has a clear link here, so this is the first. -l and -H choose another."
    return (
        f"Of {candidates} heads, this one shows the link {example.link} most clearly. "
        "-l and -H choose another."
    )


def _layer_choice(example: _Example, plan: Plan, heads: int) -> str:
    """Sentences on why this layer was picked, and on what -H has done."""
    layer, sentences = example.layer.spec.index, []
    if len(plan.layers) > 1 and example.link:
        sentences.append(
            f"This layer has head {captions.head_name(layer, example.head)}, which shows the link "
            f"{example.link} most clearly. -l chooses another."
        )
    elif len(plan.layers) > 1:
        sentences.append("No head has a clear link here, so this is the first layer.")
    if len(plan.chosen[layer]) < heads:
        sentences.append(f"-H only chose the example: the layer's output takes all {heads} heads.")
    return " ".join(sentences)
