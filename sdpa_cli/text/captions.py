"""The text around a map, in every output format: titles, axis labels and explanatory notes."""

from collections.abc import Sequence

from sdpa_cli.formatting import model_name, one_line, printable, ranges, shorten
from sdpa_cli.text.words import find_words, index_name, number_repeats
from sdpa_cli.types import SPECIAL, Axis, Kind, Map, MapAxes, MapSet, Part
from sdpa_cli.types.maps import LEARNED_SINK, REPLY, VARIOUS

HEAD_NAMES = "Heads are written layer.head, both counted from 0."
NO_START_TOKEN = (
    "With no start token, a decoder's first word is an attention sink: it gets the attention that "
    "heads don't need. That column is grey and off the colour scale. --bos adds a start token."
)

MAX_LABEL = 24  # characters

_DIFF_SIGNS = {"both": "", "first": "−", "second": "+"}
_VIEW_NOTES = {
    "contribution": "Contribution: each weight times the size of the value that it carries.",
    "rollout": "Rollout: attention followed through the layers, back to the input.",
}


# Titles


def head_name(layer: int, head: int) -> str:
    return f"{layer}.{head}"


def attention_name(kind: Kind) -> str:
    return "cross-attention" if kind == "cross" else f"{kind} attention"


def layers_and_heads(
    layers: list[int], heads: list[int], pairs: list[tuple[int, int]] | None = None
) -> str:
    """Such as "layers 0–5, head 3", or with `pairs`, "heads 0.1, 1.3"."""
    if pairs:
        return f"heads {', '.join(head_name(*pair) for pair in pairs)}"
    return f"{_numbered('layer', layers)}, {_numbered('head', heads)}"


def _numbered(noun: str, numbers: list[int]) -> str:
    return f"{noun}s {ranges(numbers)}" if len(numbers) > 1 else f"{noun} {numbers[0]}"


def map_title(axes: MapAxes, shown: Map) -> str:
    """A map's view, layers and heads, such as "mean of layers 0–5, heads 0–11"."""
    which = layers_and_heads(shown.layers, shown.heads, shown.pairs)
    if axes.view == "rollout":
        return f"rollout through {which}"
    if axes.view == "contribution":
        return f"contribution of {which}"
    return f"mean of {which}" if len(shown.layers) * len(shown.heads) > 1 else which


def short_title(axes: MapAxes, shown: Map) -> str:
    """The title of one map among several, such as "layer 2, head 3"."""
    layer = f"layer {shown.layers[-1]}"
    if axes.view == "rollout":
        layer = f"up to {layer}"
    return layer if len(shown.heads) > 1 else f"{layer}, head {shown.heads[0]}"


def model_title(axes: MapAxes) -> str:
    """The model's name, and the kind of attention if it has several."""
    model = model_name(axes.model)
    if axes.attention == "self" or _is_external(axes):
        return model
    return f"{model} · {attention_name(axes.attention)}"


def result_title(result: MapSet) -> str:
    """The model's name, and what all the maps have in common."""
    model, (first, *others) = model_title(result), result.maps
    if others:
        if len(first.heads) == 1 or any(shown.heads != first.heads for shown in others):
            return model
        return f"{model} · each map is of heads {ranges(first.heads)}"
    if _is_external(result) and first.layers == first.heads == [0]:
        return model  # perhaps a plain matrix, whose layer and head are unknown
    return f"{model} · {map_title(result, first)}"


def _is_external(axes: MapAxes) -> bool:
    """Whether the map is an array from another program, with no text behind it."""
    return not any(axes.keys.spans)


# Labels


def labels(axes: MapAxes, axis: Axis, numbered: bool = False) -> list[str]:
    """Printable labels for the rows or columns, with marks such as * for generated words.

    `numbered` tells repeated words apart (dog#2), for lists in which position doesn't.
    """
    if axis is axes.queries and axes.places and axes.attention != "cross":
        if axes.is_phrase:
            return [_phrase_label(axes)]
        columns = labels(axes, axes.keys, numbered)  # a word has one name, as a row or a column
        return [columns[position] for position in axes.places]
    if axes.has_long_units:
        return long_unit_labels(axes, axis, MAX_LABEL)
    result = []
    for index, name in enumerate(number_repeats(axis.labels) if numbered else axis.labels):
        label = axis.labels[index]
        prefix = "·" if axes.level == "token" and continues_word(axis, index) else ""
        if axes.other and axis is axes.keys:
            prefix = _DIFF_SIGNS[axes.other.key_sides[index]] + prefix
        suffix = name.removeprefix(label) + _reply_mark(axes, axis.parts[index])
        if axes.other and len(label) > 2:  # a replaced word, whose arrow would read as a link
            label = label.replace("→", "/")
        result.append(prefix + show_whitespace(shorten(label, MAX_LABEL)) + suffix)
    return result


def _phrase_label(axes: MapAxes) -> str:
    text = " ".join(axes.queries.labels[0].split())
    is_long = axes.has_long_units or len(text) > MAX_LABEL
    prefix = f"{index_name(axes.places_of(0))} " if is_long else ""
    return printable(prefix + _excerpt(text, MAX_LABEL)) + _reply_mark(axes, axes.queries.parts[0])


def _reply_mark(axes: MapAxes, part: Part) -> str:
    """A * for generated words, and for a --target that shares an axis with its prompt."""
    return "*" if part == "generated" or (part == "target" and axes.attention == "self") else ""


def long_unit_labels(axes: MapAxes, axis: Axis, length: int) -> list[str]:
    """Labels for sentences and longer units, with up to `length` characters of each."""
    names = numbered_excerpts(axis.labels, axes.places if axis is axes.queries else None, length)
    return [
        printable(label if part == "special" else name) + _reply_mark(axes, part)
        for name, label, part in zip(names, axis.labels, axis.parts, strict=True)
    ]


def numbered_excerpts(
    units: Sequence[str], numbers: Sequence[int] | None = None, length: int = MAX_LABEL
) -> list[str]:
    """Each unit's index and first words, such as "@3 The river freezes…"."""
    numbered = zip(numbers or range(len(units)), units, strict=False)
    return [f"@{number} {_excerpt(' '.join(unit.split()), length)}" for number, unit in numbered]


def _excerpt(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    words = text[:length].rpartition(" ")[0]
    return f"{words if len(words) > length / 2 else text[: length - 1]}…"


def show_whitespace(label: str) -> str:
    """Make a label printable, with ␣ for the spaces of a blank one."""
    return printable(label if label.strip() else label.replace(" ", "␣") or "␣")


def display_name(name: str) -> str:
    """A word or a numbered excerpt, shortened and printable."""
    return show_whitespace(shorten(name, MAX_LABEL + 6))


def continues_word(axis: Axis, index: int) -> bool:
    """Whether a token continues the word, or even the character, of the token before it."""
    before, this = axis.spans[index - 1], axis.spans[index]
    if not (index and before and this) or axis.parts[index - 1] != axis.parts[index]:
        return False
    if this[0] < before[1]:
        return True
    letters = axis.labels[index - 1][-1:] + axis.labels[index][:1]
    return this[0] == before[1] and letters.isalnum() and len(find_words(letters)) == 1


def word_counts(axis: Axis) -> list[str]:
    """Each long unit's number of words, formatted. It is empty where there is no one text."""
    return [
        "" if part == "special" or label == VARIOUS else f"{len(find_words(label)):,}"
        for label, part in zip(axis.labels, axis.parts, strict=True)
    ]


def word_count_phrase(count: str) -> str:
    return count and f"{count} word{'' if count == '1' else 's'}"


def key_labels_with_counts(axes: MapAxes) -> list[str]:
    """The column labels, with the number of words after each long unit."""
    names = labels(axes, axes.keys)
    if not axes.has_long_units:
        return names
    pairs = zip(names, word_counts(axes.keys), strict=True)
    return [f"{name} ({count})" if count else name for name, count in pairs]


def query_name(axes: MapAxes) -> str:
    """A name for the selected rows: "the reply", or the focused word in quotes."""
    if axes.focus is None and axes.rows:
        return f"the {axes.rows}"
    return f'"{labels(axes, axes.queries, numbered=True)[0]}"'


def role_name(axes: MapAxes, part: Part) -> str:
    """The role of a message in a conversation, such as "user"."""
    return "reply" if part in REPLY else printable(shorten(axes.roles.get(part, ""), 12))


# Notes


def focus_option(axes: MapAxes) -> str:
    return "--focus @N" if axes.has_long_units else "--focus WORD"


def reply_line(axes: MapAxes) -> str:
    """The reply on one line, or "" if there is no reply."""
    if axes.reply is None:
        return ""
    return f"Reply: {one_line(axes.reply, 600)}"


def links_caption(result: MapSet, top: int) -> str:
    """What a list of links shows. It completes "Each …"."""
    aside = " (leaving out the first)" if result.sink else ""
    if result.signed:  # a word's link to itself counts too
        largest = f"largest {result.measure}" if top == 1 else f"{top} largest {result.measure}s"
        return f"{result.level}'s {largest}, of either sign{aside}"
    links = "strongest link" if top == 1 else f"{top} strongest links"
    return f"{result.level}'s {links} to another{aside}"


def cells_caption(result: MapSet) -> str:
    """What the cells mean. The rows of an external array may not sum to 1."""
    if result.signed:
        return result.meaning
    if result.head_links:
        heads = len(result.maps[0].every_head())
        return f"Each row attends to the columns and sums to 1. This is the mean of {heads} heads."
    if all(abs(shown.weights.sum(axis=1) - 1).max() < 0.02 for shown in result.maps):
        return "Each row attends to the columns and sums to 1."
    return "Each row attends to the columns."


def notes(axes: MapSet, sinks_shown: bool = True, head_links_shown: bool = False) -> list[str]:
    """The notes under a map, which explain its marks and warn of likely misreadings."""
    keys, lines = axes.keys, []
    if axes.view in _VIEW_NOTES:
        lines.append(_VIEW_NOTES[axes.view])
    if axes.attention == "cross" and not _is_external(axes):
        unit = axes.level if axes.has_long_units else "word"
        lines.append(f"Each row is the {unit} being produced; the columns are the source.")
    marks = []
    if head_links_shown:
        layer, head = axes.head_links[0][:2]
        marks.append(f"{head_name(layer, head)} is layer {layer}, head {head}.")
    has_learned_sink = (keys.labels[-1], keys.parts[-1]) == (LEARNED_SINK, "special")
    if keys.special.sum() > has_learned_sink and sinks_shown:
        what = f"{SPECIAL} sums the" if SPECIAL in keys.labels[-2:] else "The grey columns are"
        marks.append(f"{what} tokens that the model adds.")
    if has_learned_sink and sinks_shown:
        marks.append(f"{LEARNED_SINK} is the weight that the model gives to no token.")
    if marks:
        lines.append(" ".join(marks))
    if axes.has_long_units:
        given = "" if VARIOUS in keys.labels else ", so its length in words is given"
        lines.append(f"A longer {axes.level} gathers more attention{given}.")
    parts = {*axes.queries.parts, *keys.parts}
    if axes.other and set(axes.other.key_sides) != {"both"}:
        lines.append("−word is only in the first, +word only in the second. These have no row.")
    if "pair" in keys.parts and "text" in keys.parts:
        first = labels(axes, keys, numbered=True)[keys.parts.index("pair")]
        lines.append(f'The second text (--pair) starts at "{first}".')
    if "generated" in parts:
        lines.append("* generated by the model.")
    if "target" in parts and axes.attention == "self":
        lines.append("* the given reply, fed in as if the model had generated it.")
    if axes.level == "token" and any(continues_word(keys, i) for i in range(len(keys))):
        lines.append("· continues the token before it.")
    return lines
