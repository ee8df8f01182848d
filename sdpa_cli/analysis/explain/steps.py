"""The steps of a working, and what is true of each in this very model."""

import math
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli.analysis.explain.working import Head, Working
from sdpa_cli.checkpoint.names import TEXTBOOK
from sdpa_cli.formatting import plural
from sdpa_cli.models.positions import TO_CONTENT, TO_POSITION
from sdpa_cli.types import Array

_ARRIVALS = {
    "waves": "Each embedding plus sine and cosine waves of its position, rounded to one decimal.",
    "none": "The embeddings alone. Nothing marks a position, so a word is the same wherever it is.",
    "sinusoids": "The embeddings plus fixed sine and cosine waves that mark each position.",
    "learnt": "The embeddings plus learnt vectors that mark each position, normalised.",
    "rotary": "The embeddings, normalised. In this model, position comes in at a later step.",
    "bias": "The embeddings, normalised. In this model, position comes in at a later step.",
}
"""What the first layer receives, for each way of telling positions."""

_TERMS = {
    TO_POSITION: (
        "Content → position",
        "Content → position (c→p): each distance between two tokens has a learnt key too. This is "
        "the query's dot product with the key of the distance, scaled alike.",
    ),
    TO_CONTENT: (
        "Position → content",
        "Position → content (p→c): each distance has a learnt query too. This is its dot product "
        "with the token's key, scaled alike.",
    ),
}
"""The name of each part of DeBERTa's bias, and what it is."""


class Step(NamedTuple):
    name: str  # the matrix
    sign: str  # how it follows from the step before
    about: str
    numbers: Array
    rows: list[str]
    kind: Literal["vectors", "scores", "weights"]

    @property
    def shape(self) -> str:
        return " × ".join(map(str, self.numbers.shape))


def formula(working: Working) -> str:
    """As it is for this model."""
    if math.isclose(working.scale, working.q.shape[1] ** -0.5):
        scores = "QKᵀ / √dₖ"
    elif working.terms:
        scores = f"QKᵀ / √({1 + len(working.terms)}dₖ)"
    else:
        scores = "QKᵀ" if working.scale == 1 else f"{working.scale:.3g} QKᵀ"
    if working.bias is not None:
        scores += " + bias"
    if working.softcap:
        scores = f"cap({scores})"
    return f"Attention(Q, K, V) = softmax({scores}) V"


def _is_untrained(head: Head) -> bool:
    return head.result.model == TEXTBOOK


def inputs(head: Head) -> list[Step]:
    """From token ids to what the layer receives."""
    lookup = "Each id picks one row of a learnt table. The same token always gets the same vector."
    if _is_untrained(head):
        lookup = "Nothing is learnt here: each word's vector is a fixed hash of its letters."
    arrival = _ARRIVALS[head.position_scheme]
    if head.embeddings.shape[1] != head.x.shape[1]:
        arrival += (
            f" A learnt projection takes them from {head.embeddings.shape[1]} numbers "
            f"to {head.x.shape[1]}."
        )
    if head.spec.index > 0 or head.spec.kind == "cross":
        arrival = (
            "What reaches this head: each token's vector after all the attention and feed-forward "
            "steps before it, normalised. Each row already carries some of its context."
        )
    return [
        Step("Embeddings", "", lookup, head.embeddings, head.fed, "vectors"),
        Step("X", "→", arrival, head.x, head.fed, "vectors"),
    ]


def projections(working: Working) -> list[Step]:
    q, k, v = _origins(working.head, working.q.shape[1]) if working.head else ("", "", "")
    query = f"A query is what a token is looking for. {q}"
    key = f"A key is what a token can be found by. {k}"
    value = f"A value is what a token hands to those that attend to it. {v}"
    return [
        Step("Q", "", query.strip(), working.q, working.queries, "vectors"),
        Step("K", "·", key.strip(), working.k, working.keys, "vectors"),
        Step("V", "×", value.strip(), working.v, working.keys, "vectors"),
    ]


def _origins(head: Head, size: int) -> tuple[str, str, str]:
    """Where this head's Q, K and V come from."""
    if _is_untrained(head):
        return "Here Q is simply X.", "Here K is simply X.", "Here V is simply X."
    spec = head.spec
    source = "the encoder's output" if spec.kind == "cross" else "X"
    then = ", normalised" if spec.normed else ""
    v = f"It is {source} through a third."
    if spec.rotated:
        part = "" if spec.rotated == size else f" in its first {spec.rotated} numbers"
        then += f", then rotated{part} by the token's position"
        then += f" and multiplied by {spec.gain:.3g}" if spec.gain != 1 else ""
        v = f"It is {source} through a third, and is never rotated."
    q = f"It is X through this head's learnt projection{then}."
    if spec.kind == "cross":
        q += " Each row is named for the token that it goes on to produce."
    k = f"It is {source} through a second projection{then}."
    if head.key_heads < head.heads:
        k += (
            f" {head.heads} query heads share {plural(head.key_heads, 'key head')}, "
            f"and this one uses number {head.key_head}."
        )
    return q, k, v


def scoring(working: Working) -> list[Step]:
    """From QKᵀ to what enters the softmax. Only the steps that this model has."""
    about = "Each query's dot product with each key: multiply their numbers in pairs, and add up."
    scaled = "Not scaled" if working.scale == 1 else "Scaled"
    steps = [("QKᵀ", "=", about, working.dot), (scaled, *scaling(working), working.scaled)]
    if working.terms:
        for term, numbers in working.terms.items():
            name, about = _TERMS[term]
            steps.append((name, "+", about, numbers))
        about = "The scaled scores plus the bias, which is all that involves a distance."
        steps.append(("With bias", "=", about, working.biased))
    elif working.bias is not None:
        about = "This model adds a bias: a learnt number for each distance between query and key."
        steps += [
            ("Position bias", "+", about, working.bias),
            ("With bias", "=", "The scaled scores plus that bias.", working.biased),
        ]
    if cap := working.softcap:
        about = f"Each score s becomes {cap:g} · tanh(s / {cap:g}), so that none passes ±{cap:g}."
        steps.append(("Soft cap", "tanh", about, working.capped))
    if working.mask is not None:
        about = f"{_masking(working)} A hidden score becomes −∞, and e to that power is 0."
        steps.append(("Masked", "mask", about, working.scores))
    return [Step(*step, working.queries, "scores") for step in steps]


def scaling(working: Working) -> tuple[str, str]:
    """The sign, and the sentence."""
    size, scale = working.q.shape[1], working.scale
    if math.isclose(scale, size**-0.5):
        root = f"{math.sqrt(size):.5g}"
        return (
            f"÷ √{size}",
            f"Divide by √dₖ = √{size} = {root}, since longer vectors give larger dot products.",
        )
    if working.terms:
        count = 1 + len(working.terms)
        return (
            f"÷ √{count * size}",
            f"Divide by √({count}dₖ) = √{count * size} = {1 / scale:.5g}, since this model's score "
            f"is a sum of {count} dot products. The rest of that sum is the bias.",
        )
    if scale == 1 and working.head:
        return "× 1", "This model doesn't scale: it learnt its Q and K with no division by √dₖ."
    whose = "This model multiplies" if working.head else "As --scale asks, multiply"
    return (
        f"× {scale:.3g}",
        f"{whose} by {scale:.5g}, in place of the usual 1/√{size} = {size**-0.5:.5g}.",
    )


def _masking(working: Working) -> str:
    if not working.head:
        return "The mask hides some keys from some queries."
    spec = working.head.spec
    window = f"more than {spec.window} places away"
    if not spec.causal:
        return f"This layer can't see tokens {window}."
    if spec.window is None:
        return "A decoder can't see later tokens."
    return f"A decoder can't see later tokens, nor in this layer any {window}."


def mixing(working: Working) -> list[Step]:
    softmax = "Softmax: raise e to each score, then divide each row by its total, so it sums to 1."
    mix = "Each query gets the values, each times its weight, added up."
    if working.head and working.head.heads > 1:
        mix += f" The layer joins this with its {working.head.heads - 1} other heads (--all-heads)."
    return [
        Step("Weights", "softmax", softmax, working.weights, working.queries, "weights"),
        Step("Output", "=", mix, working.output, working.queries, "vectors"),
    ]


def comparison(working: Working) -> tuple[tuple[str, str], str]:
    """The names of the example row and of its rival, and what to learn from the two."""
    size = working.q.shape[1]
    names = "scaled", "unscaled"
    if size == 1 and working.scale == 1:
        moral = "With dₖ = 1, dividing by √dₖ changes nothing."
    elif working.scale == 1:
        names = "as it is", f"if ÷ √{size}"
        moral = (
            "There is no scaling here. Dividing by √dₖ would shrink the gaps between the scores."
        )
    elif not 0 < working.scale < 1:
        moral = "The larger the gaps between scores, the fewer keys get weight."
    else:
        moral = (
            "Unscaled, the gaps between scores are larger and softmax tends to give one key "
            "nearly all. Its gradients are then tiny, so a model would hardly learn."
        )
    return names, moral


def strongest_keys(working: Working, most: int) -> list[int]:
    """Those that the example row attends to most, in the order of the text."""
    return sorted(np.argsort(-working.weights[working.row], kind="stable")[:most].tolist())
