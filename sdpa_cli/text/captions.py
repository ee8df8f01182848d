"""The words around a map: its labels, what it is of, and how to read it."""

from collections.abc import Sequence

from sdpa_cli.numerals import ranges
from sdpa_cli.printable import as_label, model_name, printable, shorten
from sdpa_cli.records import SPECIAL, Axis, Frame, Kind, Map, MapSet, Part
from sdpa_cli.text.words import distinct

HEAD_NAMES = "Heads are written layer.head, both counted from 0."

ABRIDGED = 24  # characters

_MARKS: dict[Part, str] = {"generated": "*", "pair": "²"}
_VIEWS = {
    "contribution": "Contribution: each weight times the size of the value that it carries.",
    "rollout": "Rollout: attention followed through the layers, back to the input.",
}


def head_name(layer: int, head: int) -> str:
    return f"{layer}.{head}"


def scope(frame: Frame, shown: Map) -> str:
    """Which layers and heads a map is of."""
    which = layers_and_heads(shown.layers, shown.heads)
    if frame.view == "rollout":
        return f"rollout through {which}"
    if frame.view == "contribution":
        return f"contribution of {which}"
    return f"mean of {which}" if len(shown.layers) * len(shown.heads) > 1 else which


def layers_and_heads(layers: list[int], heads: list[int]) -> str:
    return f"{_numbered('layer', layers)}, {_numbered('head', heads)}"


def _numbered(noun: str, numbers: list[int]) -> str:
    return f"{noun}s {ranges(numbers)}" if len(numbers) > 1 else f"{noun} {numbers[0]}"


def brief(frame: Frame, shown: Map) -> str:
    """Tells one of several maps from the others."""
    layer = f"layer {shown.layers[-1]}"
    if frame.view == "rollout":
        layer = f"up to {layer}"
    return layer if len(shown.heads) > 1 else f"{layer}, head {shown.heads[0]}"


def origin(frame: Frame) -> str:
    """The model, and the kind of attention if it has several."""
    model = model_name(frame.model)
    if frame.attention == "self" or _is_foreign(frame):
        return model
    return f"{model} · {attention_name(frame.attention)}"


def attention_name(kind: Kind) -> str:
    return "cross-attention" if kind == "cross" else f"{kind} attention"


def subject(result: MapSet) -> str:
    """The origin, and what the maps are of."""
    first, *others = result.maps
    if others:
        if len(first.heads) == 1:
            return origin(result)
        return f"{origin(result)} · each map is of heads {ranges(first.heads)}"
    if _is_foreign(result) and first.layers == first.heads == [0]:
        return origin(result)  # perhaps a plain matrix, of no layer or head that we know
    return f"{origin(result)} · {scope(result, first)}"


def _is_foreign(frame: Frame) -> bool:
    """An array from another program: we know its numbers, and nothing else."""
    return not any(frame.keys.spans)


def strongest(frame: Frame, top: int) -> str:
    links = "strongest link" if top == 1 else f"{top} strongest links"
    return f"{frame.level}'s {links} to another"


def rows_and_columns(result: MapSet) -> str:
    """Only a foreign array's shares may fail to sum to 1."""
    if result.signed:
        return "Each cell is the effect of the link from its row to its column."
    if all(abs(shown.weights.sum(axis=1) - 1).max() < 0.02 for shown in result.maps):
        return "Each row attends to the columns and sums to 1."
    return "Each row attends to the columns."


def labels(frame: Frame, axis: Axis, numbered: bool = False) -> list[str]:
    """Labels that are safe to draw, marked by where they come from.

    `numbered` tells repeated words apart (dog#2), for places where position doesn't.
    """
    marks = dict(_MARKS)
    if "pair" in frame.strings:
        marks["text"] = "¹"
    if frame.attention == "self":
        marks["target"] = "*"
    shown = []
    for index, name in enumerate(distinct(axis.labels) if numbered else axis.labels):
        label = axis.labels[index]
        lead = "·" if frame.level == "token" and _continues(axis, index) else ""
        number = name.removeprefix(label)
        shown.append(
            lead + as_label(_spaces_shown(label)) + number + marks.get(axis.parts[index], "")
        )
    return shown


def _spaces_shown(label: str) -> str:
    return label if label.strip() else label.replace(" ", "␣") or "␣"


def visible(name: str) -> str:
    """A word or an abridged unit, safe to draw."""
    return printable(shorten(_spaces_shown(name), ABRIDGED + 6))


def abridged(units: Sequence[str]) -> list[str]:
    """Short labels for long units: each has its number, and then how it begins."""
    labels = []
    for number, unit in enumerate(units):
        text = " ".join(unit.split())
        if len(text) > ABRIDGED:
            words = text[:ABRIDGED].rpartition(" ")[0]
            text = f"{words if len(words) > ABRIDGED / 2 else text[: ABRIDGED - 1]}…"
        labels.append(f"@{number} {text}")
    return labels


def _continues(axis: Axis, index: int) -> bool:
    """Whether a token carries on the word, or even the character, of the one before it."""
    before, this = axis.spans[index - 1], axis.spans[index]
    if not (index and before and this) or axis.parts[index - 1] != axis.parts[index]:
        return False
    if this[0] < before[1]:
        return True
    letters = axis.labels[index - 1][-1:] + axis.labels[index][:1]
    has_spaces = letters < "\u2e80"  # the scripts of China and Japan, from here on, have none
    return this[0] == before[1] and letters.isalnum() and has_spaces


def notes(frame: Frame, idle_shown: bool = True) -> list[str]:
    """What a reader must know so as not to misread the map."""
    keys, lines = frame.keys, []
    if frame.view in _VIEWS:
        lines.append(_VIEWS[frame.view])
    if frame.attention == "cross" and not _is_foreign(frame):
        lines.append("Each row is the word being produced; the columns are the source.")
    if keys.special.any() and idle_shown:
        if keys.labels[-1] == SPECIAL:
            what = f"{SPECIAL} sums the tokens that the model adds around a text"
        else:
            what = "The grey columns are tokens that the model adds around a text"
        lines.append(f"{what}. Idle attention rests there, so they are off the colour scale.")
    parts = {*frame.queries.parts, *keys.parts}
    if "pair" in parts:
        lines.append("¹ first text, ² second text (--pair).")
    if "generated" in parts:
        lines.append("* generated by the model.")
    if "target" in parts and frame.attention == "self":
        lines.append("* the given reply, fed in as if the model had generated it.")
    if frame.level == "token" and any(_continues(keys, i) for i in range(len(keys))):
        lines.append("· continues the token before it.")
    return lines
