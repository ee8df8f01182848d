"""The words around a map. The terminal, the figures and the page all use these."""

from collections.abc import Sequence
from itertools import groupby

from sdpa_cli.printable import as_label, printable
from sdpa_cli.records import SPECIAL, Axis, Map, Result
from sdpa_cli.text.words import distinct

UNTRAINED = (
    "The textbook model is untrained: its attention shows the arithmetic, "
    "and nothing about language."
)
SINK = (
    "With no start token, a decoder rests its idle attention on the first word, so that column "
    "is grey and off the colour scale. --bos adds a start token."
)
_MARKS = {"generated": "*", "pair": "²"}
_VIEWS = {
    "contribution": "Contribution: each weight times the size of the value that it carries.",
    "rollout": "Rollout: attention followed through the layers, back to the input.",
}


def ranges(numbers: Sequence[int], dash: str = "–") -> str:
    """[0, 1, 2, 5] → "0–2,5" """
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}{dash}{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def scope(result: Result, shown: Map) -> str:
    """Which layers and heads a map is of."""
    layers, heads = (
        f"{noun}{'s' * (len(numbers) > 1)} {ranges(numbers)}"
        for noun, numbers in (("layer", shown.layers), ("head", shown.heads))
    )
    if result.view == "rollout":
        return f"rollout through {layers}, {heads}"
    many = len(shown.layers) * len(shown.heads) > 1
    how = "contribution of " if result.view == "contribution" else "mean of " * many
    return f"{how}{layers}, {heads}"


def origin(result: Result) -> str:
    """The model, and the kind of attention if it has several."""
    kind = f" · {result.attention} attention".replace("cross ", "cross-")
    return model_name(result.model) + kind * (
        result.attention != "self" and not _is_foreign(result)
    )


def subject(result: Result) -> str:
    """The origin, and what the maps are of."""
    pieces, first = [origin(result)], result.maps[0]
    if _is_foreign(result) and first.layers == first.heads == [0] and not result.maps[1:]:
        return pieces[0]  # perhaps a plain matrix, of no layer or head that we know
    if not result.maps[1:]:
        pieces.append(scope(result, first))
    elif first.heads[1:]:
        pieces.append(f"each map is of heads {ranges(first.heads)}")
    return " · ".join(pieces)


def _is_foreign(result: Result) -> bool:
    """An array from another program: we know its numbers, and nothing else."""
    return not any(result.keys.spans)


def strongest(result: Result, top: int) -> str:
    links = "strongest link" if top == 1 else f"{top} strongest links"
    return f"{result.level}'s {links} to another"


def sums(result: Result) -> str:
    """Only a foreign array's rows may fail to sum to 1."""
    holds = all(abs(shown.weights.sum(axis=1) - 1).max() < 0.02 for shown in result.maps)
    return " and sums to 1" * holds


def brief(result: Result, shown: Map) -> str:
    """Tells one of several maps from the others."""
    layer = f"{'up to ' * (result.view == 'rollout')}layer {shown.layers[-1]}"
    return layer if shown.heads[1:] else f"{layer}, head {shown.heads[0]}"


def model_name(model: str) -> str:
    return "textbook (untrained)" if model == "textbook" else printable(model)


def labels(result: Result, axis: Axis, numbered: bool = False) -> list[str]:
    """Labels that are safe to draw, marked by where they come from.

    `numbered` tells repeated words apart (dog#2), for places where position doesn't.
    """
    marks = _MARKS | ({"text": "¹"} if "pair" in result.strings else {})
    shown = []
    for index, name in enumerate(distinct(axis.labels) if numbered else axis.labels):
        label = axis.labels[index]
        visible = label if label.strip() else label.replace(" ", "␣") or "␣"
        lead = "·" if result.level == "token" and _continues(axis, index) else ""
        text = as_label(visible) + name[len(label) :]
        shown.append(lead + text + marks.get(axis.parts[index], ""))
    return shown


def _continues(axis: Axis, index: int) -> bool:
    """Whether a token carries on the word, or even the character, of the one before it."""
    before, this = axis.spans[index - 1], axis.spans[index]
    if not (index and before and this) or axis.parts[index - 1] != axis.parts[index]:
        return False
    letters = axis.labels[index - 1][-1:] + axis.labels[index][:1]
    return this[0] < before[1] or (
        this[0] == before[1] and letters.isalnum() and letters < "\u2e80"
    )


def notes(result: Result, idle_shown: bool = True) -> list[str]:
    """What a reader must know so as not to misread the map."""
    keys, lines = result.keys, []
    if result.view in _VIEWS:
        lines.append(_VIEWS[result.view])
    if result.attention == "cross" and not _is_foreign(result):
        lines.append("Each row is the word being produced; the columns are the source.")
    if keys.special.any() and idle_shown:
        if keys.labels[-1] == SPECIAL:
            what = f"{SPECIAL} sums the tokens that the model adds around a text"
        else:
            what = "The grey columns are tokens that the model adds around a text"
        lines.append(f"{what}. Idle attention rests there, so they are off the colour scale.")
    parts = {*result.queries.parts, *keys.parts}
    if "pair" in parts:
        lines.append("¹ first text, ² second text (--pair).")
    if "generated" in parts:
        lines.append("* generated by the model.")
    if result.level == "token" and any(_continues(keys, i) for i in range(len(keys))):
        lines.append("· continues the token before it.")
    return lines + [printable(warning) for warning in result.warnings]


def number(weight: float, decimals: int = 2) -> str:
    """A weight in `decimals` + 1 characters: .07, or 1.0."""
    text = f"{weight:.{decimals}f}"
    return text[1:] if text.startswith("0") else text[:-1]
