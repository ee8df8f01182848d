"""The words around a map: its labels, what it is of, and how to read it."""

from collections.abc import Sequence

from sdpa_cli.formatting import model_name, printable, ranges, shorten
from sdpa_cli.text.words import distinct, find_words
from sdpa_cli.types import SPECIAL, Axis, Kind, Map, MapAxes, MapSet, Part
from sdpa_cli.types.maps import REPLY, VARIOUS

HEAD_NAMES = "Heads are written layer.head, both counted from 0."
BEST_OF_MANY = "The best of many heads is flattered by the choice. Check it on other texts."
NO_START_TOKEN = (
    "With no start token, a decoder rests its idle attention on the first word, so that column "
    "is grey and off the colour scale. --bos adds a start token."
)

ABRIDGED = 24  # characters

_SIDES = {"both": "", "first": "−", "second": "+"}
_VIEWS = {
    "contribution": "Contribution: each weight times the size of the value that it carries.",
    "rollout": "Rollout: attention followed through the layers, back to the input.",
}


def head_name(layer: int, head: int) -> str:
    return f"{layer}.{head}"


def scope(frame: MapAxes, shown: Map) -> str:
    """Which layers and heads a map is of."""
    which = layers_and_heads(shown.layers, shown.heads, shown.pairs)
    if frame.view == "rollout":
        return f"rollout through {which}"
    if frame.view == "contribution":
        return f"contribution of {which}"
    return f"mean of {which}" if len(shown.layers) * len(shown.heads) > 1 else which


def layers_and_heads(
    layers: list[int], heads: list[int], pairs: list[tuple[int, int]] | None = None
) -> str:
    if pairs:
        return f"heads {', '.join(head_name(*pair) for pair in pairs)}"
    return f"{_numbered('layer', layers)}, {_numbered('head', heads)}"


def _numbered(noun: str, numbers: list[int]) -> str:
    return f"{noun}s {ranges(numbers)}" if len(numbers) > 1 else f"{noun} {numbers[0]}"


def brief(frame: MapAxes, shown: Map) -> str:
    """Tells one of several maps from the others."""
    layer = f"layer {shown.layers[-1]}"
    if frame.view == "rollout":
        layer = f"up to {layer}"
    return layer if len(shown.heads) > 1 else f"{layer}, head {shown.heads[0]}"


def origin(frame: MapAxes) -> str:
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
        if len(first.heads) == 1 or any(shown.heads != first.heads for shown in others):
            return origin(result)
        return f"{origin(result)} · each map is of heads {ranges(first.heads)}"
    if _is_foreign(result) and first.layers == first.heads == [0]:
        return origin(result)  # perhaps a plain matrix, of no layer or head that we know
    return f"{origin(result)} · {scope(result, first)}"


def _is_foreign(frame: MapAxes) -> bool:
    """An array from another program: we know its numbers, and nothing else."""
    return not any(frame.keys.spans)


def strongest(frame: MapSet, top: int) -> str:
    aside = " (the first aside)" if frame.sink else ""
    if frame.signed:  # where a word's link to itself counts too
        largest = f"largest {frame.measure}" if top == 1 else f"{top} largest {frame.measure}s"
        return f"{frame.level}'s {largest}, of either sign{aside}"
    links = "strongest link" if top == 1 else f"{top} strongest links"
    return f"{frame.level}'s {links} to another{aside}"


def rows_and_columns(result: MapSet) -> str:
    """Only a foreign array's shares may fail to sum to 1."""
    if result.signed:
        return result.meaning
    if all(abs(shown.weights.sum(axis=1) - 1).max() < 0.02 for shown in result.maps):
        return "Each row attends to the columns and sums to 1."
    return "Each row attends to the columns."


def labels(frame: MapAxes, axis: Axis, numbered: bool = False) -> list[str]:
    """Labels that are safe to draw, marked by where they come from.

    `numbered` tells repeated words apart (dog#2), for places where position doesn't.
    """
    if axis is frame.queries and frame.places and frame.attention != "cross":
        if frame.is_phrase:
            return [_phrase(frame)]
        columns = labels(frame, frame.keys, numbered)  # a word has one name, as a row or a column
        return [columns[place] for place in frame.places]
    if frame.has_long_units:
        return openings(frame, axis, ABRIDGED)
    shown = []
    for index, name in enumerate(distinct(axis.labels) if numbered else axis.labels):
        label = axis.labels[index]
        lead = "·" if frame.level == "token" and continues(axis, index) else ""
        number = name.removeprefix(label)
        if frame.other and axis is frame.keys:
            lead = _SIDES[frame.other.key_sides[index]] + lead
        shown.append(
            lead + with_signs(shorten(label, ABRIDGED)) + number + _mark(frame, axis.parts[index])
        )
    return shown


def _phrase(frame: MapAxes) -> str:
    places, text = frame.places_of(0), " ".join(frame.queries.labels[0].split())
    lead = f"@{places[0]}-{places[-1]} " if frame.has_long_units or len(text) > ABRIDGED else ""
    return printable(lead + _opening(text, ABRIDGED)) + _mark(frame, frame.queries.parts[0])


def _mark(frame: MapAxes, part: Part) -> str:
    """A reply is marked where it stands among other words, or where the model wrote it."""
    return "*" if part == "generated" or (part == "target" and frame.attention == "self") else ""


def with_signs(label: str) -> str:
    return printable(_spaces_shown(label))


def openings(frame: MapAxes, axis: Axis, length: int) -> list[str]:
    """Labels for long units, with so many characters of each."""
    numbers = frame.places if axis is frame.queries else None
    names = zip(abridged(axis.labels, numbers, length), axis.labels, axis.parts, strict=True)
    return [
        printable(label if part == "special" else name) + _mark(frame, part)
        for name, label, part in names
    ]


def lengths(axis: Axis) -> list[str]:
    """How many words each long unit has."""
    pairs = zip(axis.labels, axis.parts, strict=True)
    return [
        "" if part == "special" or label == VARIOUS else f"{len(find_words(label)):,}"
        for label, part in pairs
    ]


def in_words(length: str) -> str:
    return length and f"{length} word{'' if length == '1' else 's'}"


def with_lengths(frame: MapAxes) -> list[str]:
    """The labels of the columns, and for long units their lengths."""
    names = labels(frame, frame.keys)
    if not frame.has_long_units:
        return names
    pairs = zip(names, lengths(frame.keys), strict=True)
    return [f"{name} ({length})" if length else name for name, length in pairs]


def asker(frame: MapAxes) -> str:
    """Whose attention the rows hold, taken together."""
    if frame.focus is None and frame.rows:
        return f"the {frame.rows}"
    return f'"{labels(frame, frame.queries, numbered=True)[0]}"'


def focus_option(frame: MapAxes) -> str:
    return "--focus @N" if frame.has_long_units else "--focus WORD"


def speaker(frame: MapAxes, part: Part) -> str:
    """Whose words these are, in a conversation."""
    return "reply" if part in REPLY else printable(shorten(frame.roles.get(part, ""), 12))


def reply(frame: MapAxes) -> str:
    """The reply as a sentence, if there is one."""
    if frame.reply is None:
        return ""
    return f"Reply: {printable(shorten(' '.join(frame.reply.split()), 600))}"


def _spaces_shown(label: str) -> str:
    return label if label.strip() else label.replace(" ", "␣") or "␣"


def visible(name: str) -> str:
    """A word or an abridged unit, safe to draw."""
    return printable(shorten(_spaces_shown(name), ABRIDGED + 6))


def abridged(
    units: Sequence[str], numbers: Sequence[int] | None = None, length: int = ABRIDGED
) -> list[str]:
    """Short labels for long units: each has its number, and then how it begins."""
    numbered = zip(numbers or range(len(units)), units, strict=False)
    return [f"@{number} {_opening(' '.join(unit.split()), length)}" for number, unit in numbered]


def _opening(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    words = text[:length].rpartition(" ")[0]
    return f"{words if len(words) > length / 2 else text[: length - 1]}…"


def continues(axis: Axis, index: int) -> bool:
    """Whether a token carries on the word, or even the character, of the one before it."""
    before, this = axis.spans[index - 1], axis.spans[index]
    if not (index and before and this) or axis.parts[index - 1] != axis.parts[index]:
        return False
    if this[0] < before[1]:
        return True
    letters = axis.labels[index - 1][-1:] + axis.labels[index][:1]
    has_spaces = letters < "\u2e80"  # the scripts of China and Japan, from here on, have none
    return this[0] == before[1] and letters.isalnum() and has_spaces


def notes(frame: MapAxes, idle_shown: bool = True) -> list[str]:
    """What a reader must know so as not to misread the map."""
    keys, lines = frame.keys, []
    if frame.view in _VIEWS:
        lines.append(_VIEWS[frame.view])
    if frame.attention == "cross" and not _is_foreign(frame):
        unit = frame.level if frame.has_long_units else "word"
        lines.append(f"Each row is the {unit} being produced; the columns are the source.")
    if keys.special.any() and idle_shown:
        if keys.labels[-1] == SPECIAL:
            what = f"{SPECIAL} sums the tokens that the model adds around a text"
        else:
            what = "The grey columns are tokens that the model adds around a text"
        lines.append(f"{what}. Idle attention rests there, so they are off the colour scale.")
    if frame.has_long_units:
        given = "" if VARIOUS in keys.labels else ", so its length in words is given"
        lines.append(f"A longer {frame.level} gathers more attention{given}.")
        if frame.causal and frame.view == "weights":
            lines.append(
                "Idle heads also rest on a few ordinary words, which lifts their passages. "
                "--view contribution discounts that, and `sdpa why` measures what a reply needs."
            )
    parts = {*frame.queries.parts, *keys.parts}
    if frame.other and set(frame.other.key_sides) != {"both"}:
        lines.append("−word is only in the first, +word only in the second. These have no row.")
    if "pair" in keys.parts and "text" in keys.parts:
        first = labels(frame, keys, numbered=True)[keys.parts.index("pair")]
        lines.append(f'The second text (--pair) starts at "{first}".')
    if "generated" in parts:
        lines.append("* generated by the model.")
    if "target" in parts and frame.attention == "self":
        lines.append("* the given reply, fed in as if the model had generated it.")
    if frame.level == "token" and any(continues(keys, i) for i in range(len(keys))):
        lines.append("· continues the token before it.")
    return lines
