"""One head of a real forward pass, laid open."""

from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.words import Grouping, by_token
from sdpa_cli.analysis.working import work
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.maps import draft, groupings
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import Plan
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.printable import quote
from sdpa_cli.records import Array, Head, Map, Result, Working
from sdpa_cli.render import captions
from sdpa_cli.render.formats import Needs
from sdpa_cli.settings import Selection
from sdpa_cli.text.words import is_punctuation, pick

LAST_RESORT = 2**-20
"""The interest of a link between neighbours: it wins only where there is no other."""


def explain(model: Model, plan: Plan, text: str, needs: Needs) -> Working:
    passage = prepare(model, text, plan.feeding)
    tokens = replace(plan.selection, level="token", special="keep", focus=None)
    result = draft(model, replace(plan, selection=tokens), passage).result
    result = replace(result, warnings=[w for w in result.warnings if w != captions.SINK])
    needs.check(4, len(result.queries), len(result.keys), "a shorter text")
    words = groupings(passage, plan.kind, "word")
    focus = _focus(result, words[0], plan.selection)

    interest, best = _interest(result, *words, focus), -1.0
    for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
        for head in plan.heads if layer.site.index in plan.layers else ():
            links = layer.weights[0, head] * interest
            if links.max() > best:
                best, chosen, index = links.max(), layer, head
                row, key = divmod(int(links.argmax()), links.shape[1])

    queries, keys = (captions.labels(result, axis) for axis in (result.queries, result.keys))
    reason = ""
    if len(plan.layers) * len(plan.heads) > 1:
        link = f"{queries[row]} → {keys[key]}, {chosen.weights[0, index, row, key]:.2f}"
        is_far = bool(interest[row, key] > LAST_RESORT) and result.attention != "cross"
        whose = "one word" if focus is None else quote(queries[row])
        reason = _rule(plan, result, whose, is_far, link if best > 0 else None)

    site, fed = chosen.site, passage.fed if plan.kind in ("decoder", "cross") else None
    fed = (fed or passage.tokens)[: len(queries)]
    origin = Head(
        replace(result, maps=[Map([site.index], [index], chosen.weights[0, index])]),
        site,
        index,
        heads=chosen.q.shape[1],
        key_heads=chosen.k.shape[1],
        ids=fed.ids,
        fed=captions.labels(result, by_token(passage.strings, fed).axis),
        embeddings=model.network.embed(model.weights, np.array(fed.ids)),
        x=chosen.x[0],
        chosen=reason,
    )
    return work(
        (queries, keys),
        (chosen.q[0, index], chosen.k[0, origin.key_head], chosen.v[0, origin.key_head]),
        row if focus is None else focus,
        focus is not None,
        site.scale,
        chosen.mask,
        site.bias(len(queries), len(keys))[index] if site.bias else None,
        site.softcap,
        origin,
    )


def _rule(plan: Plan, result: Result, whose: str, is_far: bool, link: str | None) -> str:
    """Why this head was picked."""
    if not link:
        return "There is no link between two words to choose by, so this is the first head."
    aside = ["punctuation", *["neighbours"] * is_far, *["the first word"] * result.sink]
    sink = " Idle heads rest on a decoder's first word; --bos frees it." * result.sink
    return (
        f"Of {len(plan.layers) * len(plan.heads)} heads, this one has the strongest link from "
        f"{whose} "
        f"to another word ({', '.join(aside)} aside): {link}. -l and -H choose another.{sink}"
    )


def _focus(result: Result, words: Grouping, wanted: Selection) -> int | None:
    """The token to follow. `--focus` names it as in `show`; a word stands for its first token."""
    labels = result.queries.labels
    if wanted.focus is None or wanted.level == "token":
        return None if wanted.focus is None else pick(labels, wanted.focus, "--focus")
    own = np.flatnonzero(~words.axis.special).tolist()
    word = own[pick(words.axis.take(own).labels, wanted.focus, "--focus")]
    tokens = range(words.starts[word], words.starts[word] + words.sizes[word])
    first = next((token for token in tokens if labels[token].strip()), tokens[0])
    if len(tokens) > 1:
        result.warnings.append(
            f"{quote(words.axis.labels[word])} is {len(tokens)} tokens, @{tokens[0]} to "
            f"@{tokens[-1]}, and this follows @{first}. For another, use --level token --focus @N."
        )
    return first


def _interest(result: Result, rows: Grouping, columns: Grouping, focus: int | None) -> Array:
    """Which links make a telling example: between two words, and best not between neighbours."""
    asks, answers = (
        ~axis.special & [not is_punctuation(label) and bool(label.strip()) for label in axis.labels]
        for axis in (result.queries, result.keys)
    )
    if focus is not None:
        asks = np.arange(len(asks)) == focus
    interest = np.outer(asks, answers & ~result.idle).astype(np.float32)
    if result.attention != "cross":
        word = np.repeat(np.arange(len(columns.sizes)), columns.sizes)
        apart = np.abs(word[:, None] - word)
        interest *= np.select([apart == 0, apart == 1], [0, LAST_RESORT], 1)
    return interest
