"""The steps of a working, and what is true of each. The terminal and the figure both use these."""

import math
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli.records import Array, Head, Working
from sdpa_cli.render import captions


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
    usual = math.isclose(working.scale, working.q.shape[1] ** -0.5)
    scores = "QKᵀ / √dₖ" if usual else "QKᵀ" if working.scale == 1 else f"{working.scale:.3g} QKᵀ"
    scores += " + bias" * (working.bias is not None)
    return f"Attention(Q, K, V) = softmax({f'cap({scores})' if working.softcap else scores}) V"


def subject(working: Working) -> str:
    if not (head := working.head):
        return "your own matrices, in float64"
    return captions.subject(head.result)


def inputs(head: Head) -> list[Step]:
    """From token ids to what the layer receives."""
    site = head.site
    lookup = "Each id picks one row of a learnt table. The same token always gets the same vector."
    if head.result.model == "textbook":
        lookup = "Nothing is learnt here: each word's vector is a fixed hash of its letters."
        arrival = (
            "Each embedding plus sine and cosine waves of its position, rounded to one decimal."
        )
    elif site.index or site.kind == "cross":
        arrival = (
            "What reaches this head: each token's vector after all the attention and feed-forward "
            "steps before it, normalised. Each row already carries some of its context."
        )
    elif site.rotated or (site.bias and site.scale == 1):
        arrival = "The embeddings, normalised. In this model, position comes in at a later step."
    else:
        arrival = "The embeddings plus learnt vectors that mark each position, normalised."
    return [
        Step("Embeddings", "", lookup, head.embeddings, head.fed, "vectors"),
        Step("X", "→", arrival, head.x, head.fed, "vectors"),
    ]


def projections(working: Working) -> list[Step]:
    notes = [
        "A query is what a token is looking for.",
        "A key is what a token can be found by.",
        "A value is what a token hands to those that attend to it.",
    ]
    if (head := working.head) and head.result.model == "textbook":
        notes = [
            f"{note} Here {name} is simply X." for name, note in zip("QKV", notes, strict=True)
        ]
    elif head:
        site, size = head.site, working.q.shape[1]
        source = "the encoder's output" if site.kind == "cross" else "X"
        part = "" if site.rotated == size else f" in its first {site.rotated} numbers"
        then = (
            ", normalised" * site.normed
            + f", then rotated{part} by the token's position" * bool(site.rotated)
        )
        shared = (
            f" {head.heads} query heads share {head.key_heads} key "
            f"head{'s' * (head.key_heads > 1)}, and this one uses number {head.key_head}."
            if head.key_heads < head.heads
            else ""
        )
        produced = " Each row is named for the token that it goes on to produce." * (
            site.kind == "cross"
        )
        notes[0] += f" It is X through this head's learnt projection{then}.{produced}"
        notes[1] += f" It is {source} through a second projection{then}.{shared}"
        notes[2] += (
            f" It is {source} through a third{', and is never rotated' * bool(site.rotated)}."
        )
    matrices = (working.q, working.queries), (working.k, working.keys), (working.v, working.keys)
    return [
        Step(name, "", note, *matrix, "vectors")
        for name, note, matrix in zip("QKV", notes, matrices, strict=True)
    ]


def scoring(working: Working) -> list[Step]:
    """From QKᵀ to what enters the softmax. Only the steps that this model has."""
    about = "Each query's dot product with each key: multiply their numbers in pairs, and add up."
    scaled = "Not scaled" if working.scale == 1 else "Scaled"
    steps = [("QKᵀ", "=", about, working.dot), (scaled, *scaling(working), working.scaled)]
    if working.bias is not None:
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
    site = working.head.site
    window = f" more than {site.reach} places away" if site.reach is not None else ""
    if site.causal:
        return f"A decoder can't see later tokens{window and ', nor in this layer any' + window}."
    return f"This layer can't see tokens{window}."


def mixing(working: Working) -> list[Step]:
    softmax = "Softmax: raise e to each score, then divide each row by its total, so it sums to 1."
    mix = "Each query gets the values, each times its weight, added up."
    if working.head and working.head.heads > 1:
        mix += f" The layer joins this with the output of its {working.head.heads - 1} other heads."
    return [
        Step("Weights", "softmax", softmax, working.weights, working.queries, "weights"),
        Step("Output", "=", mix, working.output, working.queries, "vectors"),
    ]


def comparison(working: Working) -> tuple[tuple[str, str], str]:
    """The names of the example row and of its rival, and what to learn from the two."""
    size = working.q.shape[1]
    if size == 1 and working.scale == 1:
        return ("scaled", "unscaled"), "With dₖ = 1, dividing by √dₖ changes nothing."
    if working.scale == 1:
        return ("as it is", f"if ÷ √{size}"), (
            "There is no scaling here. Dividing by √dₖ would shrink the gaps between the scores."
        )
    if not 0 < working.scale < 1:
        return (
            "scaled",
            "unscaled",
        ), "The larger the gaps between scores, the fewer keys get weight."
    return ("scaled", "unscaled"), (
        "Unscaled, the gaps between scores are larger and softmax tends to give one key nearly "
        "all. "
        "Its gradients are then tiny, so a model would hardly learn."
    )


def decimals(numbers: Array, most: int) -> int:
    """As few as show these numbers exactly, up to `most`; or more, if all of them are tiny."""
    finite = numbers[np.isfinite(numbers)].astype(float).clip(-1e15, 1e15)
    if 0 < (largest := np.abs(finite).max(initial=0)) < 0.1:
        most = min(max(most, 1 - math.floor(math.log10(largest))), 11)
    slack = 2e-6 if numbers.dtype == np.float32 else 1e-12
    exact = (n for n in range(most) if np.allclose(finite.round(n), finite, rtol=0, atol=slack))
    return next(exact, most)


def written(number: float, places: int) -> str:
    if number == -math.inf:
        return "-∞"
    return f"{number:.3e}" if abs(number) >= 1e9 else f"{number:z.{places}f}"
