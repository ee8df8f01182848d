"""Which head and which token make a telling example."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import SINK, frame_of, groupings
from sdpa_cli.engine.grouping import Grouping
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import LONG_LEVELS, Selection
from sdpa_cli.text import captions
from sdpa_cli.text.picking import joined, pick_run
from sdpa_cli.text.words import is_punctuation
from sdpa_cli.types import Array, AttentionActivations, Axis, MapAxes, Mask, TokenizedInput

LAST_RESORT = 2**-20
"""The interest of a link between neighbours: it wins only where there is no other."""
IDLE = SINK._replace(
    text="With no start token, a decoder's idle heads rest on the first word, so a large weight "
    "there may be no link at all. --bos adds a start token."
)


class Pick(NamedTuple):
    """The most telling link, and the head that makes it."""

    layer: AttentionActivations
    head: int
    query: int
    key: int
    interest: float  # of such a link, whatever its weight

    @property
    def weight(self) -> float:
        return float(self.layer.weights[0, self.head, self.query, self.key])


class Showcase(NamedTuple):
    passage: TokenizedInput
    frame: MapAxes  # over all tokens
    best: Pick
    focus: int | None

    @property
    def row(self) -> int:
        return self.best.query if self.focus is None else self.focus


def example_of(
    model: LoadedModel, plan: Plan, text: str, check: Callable[[int, int], None]
) -> Showcase:
    """`check` may refuse so many queries and keys, before the model runs."""
    if plan.selection.level in LONG_LEVELS:
        raise InputError(
            f"explain follows single tokens, so it has no --level {plan.selection.level}. "
            "Use word or token here, or `sdpa show`."
        )
    passage = prepare(model, text, plan.input_options)
    by_tokens = replace(plan.selection, level="token", special="keep", focus=None)
    frame, _ = frame_of(model, replace(plan, selection=by_tokens), passage)
    check(len(frame.queries), len(frame.keys))
    query_words, key_words = groupings(passage, plan.kind, "word")
    focus, remarks = _focus(frame, query_words, plan.selection)
    notices = [IDLE if notice is SINK else notice for notice in frame.notices]
    frame = replace(frame, notices=notices + remarks)

    best = _most_telling(model, plan, passage, _interest(frame, key_words, focus))
    return Showcase(passage, frame, best, focus)


def _most_telling(model: LoadedModel, plan: Plan, passage: TokenizedInput, interest: Array) -> Pick:
    strongest = -1.0
    for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
        for head in plan.chosen.get(layer.spec.index, ()):
            links = layer.weights[0, head] * interest
            if links.max() > strongest:
                strongest = links.max()
                query, key = divmod(int(links.argmax()), links.shape[1])
                best = Pick(layer, head, query, key, interest[query, key])
    return best


def rule(candidates: int, frame: MapAxes, best: Pick, focused: bool) -> str:
    """Why this head was picked."""
    if candidates == 1:
        return ""
    if not best.interest * best.weight:
        return "There is no link between two words to choose by, so this is the first head."
    query = captions.labels(frame, frame.queries)[best.query]
    key = captions.labels(frame, frame.keys)[best.key]
    aside, advice = ["punctuation"], "-l and -H choose another."
    if best.interest > LAST_RESORT and frame.attention != "cross":
        aside.append("neighbours")
    if frame.sink:
        aside.append("the first word")
    return (
        f"Of {candidates} heads, this one has the strongest link from "
        f"{quote(query) if focused else 'one word'} to another word ({', '.join(aside)} aside): "
        f"{query} → {key}, {best.weight:.2f}. {advice}"
    )


def _focus(frame: MapAxes, words: Grouping, wanted: Selection) -> tuple[int | None, list[Notice]]:
    """The token to follow. `--focus` names it as in `show`; several stand for their first."""
    labels = frame.queries.labels
    if wanted.focus is None:
        return None, []
    if wanted.level == "token":
        tokens = pick_run(frame.queries, "token", wanted.focus, "--focus")
    else:
        own = np.flatnonzero(~words.axis.special).tolist()
        run = pick_run(words.axis.take(own), "word", wanted.focus, "--focus")
        start, last = words.starts[own[run[0]]], own[run[-1]]
        tokens = range(start, words.starts[last] + words.sizes[last])
    first = next((token for token in tokens if labels[token].strip()), tokens[0])
    if len(tokens) == 1:
        return first, []
    (name,) = joined(frame.queries.take(tokens), frame.strings).labels
    text = (
        f"{quote(name.strip())} is {len(tokens)} tokens, @{tokens[0]} to "
        f"@{tokens[-1]}, and this follows @{first}. For another, use --level token --focus @N."
    )
    return first, [Notice("several-tokens", text)]


def _interest(frame: MapAxes, words: Grouping, focus: int | None) -> Array:
    """Which links make a telling example: between two words, and best not between neighbours."""
    asks = _wordlike(frame.queries) if focus is None else np.arange(len(frame.queries)) == focus
    interest = np.outer(asks, _wordlike(frame.keys) & ~frame.idle).astype(np.float32)
    if frame.attention != "cross":
        word = np.repeat(np.arange(len(words.sizes)), words.sizes)
        apart = np.abs(word[:, None] - word)
        interest *= np.select([apart == 0, apart == 1], [0, LAST_RESORT], 1)
    return interest


def _wordlike(axis: Axis) -> Mask:
    plain = [bool(label.strip()) and not is_punctuation(label) for label in axis.labels]
    return np.logical_and(~axis.special, plain)
