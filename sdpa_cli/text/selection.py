"""Resolve --focus, --from and --to: an index, a range, a printed label or a phrase."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.options import LONG_LEVELS, Level
from sdpa_cli.text import captions
from sdpa_cli.text.words import OCCURRENCE, choose_occurrence, fold, has_piece, not_found_error
from sdpa_cli.types import SPECIAL, Axis, Part

_PART_MARKS: dict[Part, str] = {"generated": "*", "target": "*", "text": "¹", "pair": "²"}
_INDICES = re.compile(r"@(-?\d{1,9})(?:[-–]@?(-?\d{1,9}))?(?: (.+))?", re.DOTALL)
_LITERAL = re.compile(f"(.+?){OCCURRENCE}", re.DOTALL)
_MARKED = re.compile(f"(·?)(.+?){OCCURRENCE}([*¹²]?)", re.DOTALL)


def select_range(
    axis: Axis, level: Level, name: str, option: str, within: Sequence[int] | None = None
) -> range:
    """The consecutive entries of `axis` that `name` refers to. `within` limits the choice."""
    if within is None:
        within = range(len(axis))
    if indices := _INDICES.fullmatch(name):
        return _by_index(axis, level, indices, option, within)

    word, occurrence, found = _by_name(axis, level, name)
    allowed = set(within)
    if matches := {number: run for number, run in found.items() if run[0] in allowed}:
        return choose_occurrence(matches, occurrence, word, option)
    is_long = level in LONG_LEVELS
    what = f"{level if is_long else 'word'}s{' that --rows keeps' if found else ''}"
    names = captions.numbered_excerpts(axis.labels) if is_long else axis.labels
    raise not_found_error(option, word, what, [names[index] for index in within])


def merge_entries(axis: Axis, strings: dict[Part, str]) -> Axis:
    """Merge consecutive entries of one part into a single entry, such as a phrase."""
    if len(axis) == 1:
        return axis
    part, first, last = axis.parts[0], axis.spans[0], axis.spans[-1]
    if first and last:
        return Axis([strings[part][first[0] : last[1]]], [(first[0], last[1])], [part])
    return Axis([" ".join(axis.labels)], [None], [part])


def _by_index(
    axis: Axis, level: Level, found: re.Match[str], option: str, within: Sequence[int]
) -> range:
    """Resolve @4, @3-5 or "@3 The river…". Negative indices skip the [special] column."""
    name = printable(shorten(found[0]))
    entries = [i for i in within if (axis.labels[i], axis.parts[i]) != (SPECIAL, "special")]
    ends = [int(found[1]), int(found[2] or found[1])]
    first, last = (entries[end] if -len(entries) <= end < 0 else end for end in ends)
    if first not in within or last not in within:
        raise InputError(f"{option} {name}: the indices run from @{within[0]} to @{within[-1]}.")
    if first > last:
        raise InputError(f"{option} {name} runs backwards. Write @{last}-{first}.")
    if len(set(axis.parts[first : last + 1])) > 1:
        raise InputError(f"{option} {name} runs over two parts of the input. Keep within one.")
    excerpt = _normalize(found[3] or "").rstrip("*¹²").removesuffix("…").rstrip()
    label = _normalize(axis.labels[first])
    if not (label.startswith(excerpt) or (excerpt.startswith("…") and excerpt[1:] in label)):
        raise InputError(
            f"{option} {name}: {level} @{first} is {quote(axis.labels[first])}. "
            "Give the --level at which that label was printed."
        )
    return range(first, last + 1)


def _by_name(axis: Axis, level: Level, name: str) -> tuple[str, str | None, dict[int, range]]:
    """The name without its marks, its #occurrence, and its matches by occurrence number.

    The name is first taken literally, since the text may contain a real * or ².
    """
    literal, marked = _LITERAL.fullmatch(name), _MARKED.fullmatch(name)
    if not literal or not marked:
        return name, None, {}
    matchers = [_match_label, _match_printed, _match_phrase]
    matchers.append(_match_inside if level in LONG_LEVELS else _match_piece)
    for match in matchers:
        for dot, word, occurrence, mark in (("", literal[1], literal[2], ""), marked.groups()):
            matches = {
                number: run
                for number, run in enumerate(match(axis, word), 1)
                if (not mark or _PART_MARKS.get(axis.parts[run[0]]) == mark)
                and (not dot or captions.continues_word(axis, run[0]))
            }
            if matches:
                return word, occurrence, matches
    return literal[1], None, {}


def _match_label(axis: Axis, word: str) -> list[range]:
    wanted = fold(word)
    return [range(i, i + 1) for i, label in enumerate(axis.labels) if fold(label) == wanted]


def _match_printed(axis: Axis, word: str) -> list[range]:
    """Match labels as they are printed: with ↵ and ␣, or cut short by an ellipsis."""
    wanted, labels = fold(word), [fold(captions.show_whitespace(label)) for label in axis.labels]
    if len(wanted) > 1 and wanted.endswith("…"):
        return [range(i, i + 1) for i, label in enumerate(labels) if label.startswith(wanted[:-1])]
    return [range(i, i + 1) for i, label in enumerate(labels) if label == wanted]


def _match_piece(axis: Axis, word: str) -> list[range]:
    return [range(i, i + 1) for i, label in enumerate(axis.labels) if has_piece(label, word)]


def _match_inside(axis: Axis, words: str) -> list[range]:
    """Match the sentences or longer units that contain these words."""
    if not words.strip():
        return []
    pattern = re.compile(rf"(?<![a-z0-9]){re.escape(_normalize(words))}(?![a-z0-9])")
    return [
        range(i, i + 1) for i, text in enumerate(axis.labels) if pattern.search(_normalize(text))
    ]


def _match_phrase(axis: Axis, phrase: str) -> list[range]:
    """Match runs of whole entries that spell the phrase, whatever white space separates them."""
    text, starts, ends = "", [], []
    entries: list[range] = []
    for index, (label, span) in enumerate(zip(axis.labels, axis.spans, strict=True)):
        before = axis.spans[index - 1] if index else None
        same_part = index > 0 and axis.parts[index - 1] == axis.parts[index]
        if same_part and span and span == before and entries:  # another byte of one character
            entries[-1] = range(entries[-1].start, index + 1)
        elif label.strip():
            touches = span and before and span[0] <= before[1] and axis.labels[index - 1].strip()
            text += "\0" if not same_part else "" if touches else " "
            starts.append(len(text))
            text += _normalize(label)
            ends.append(len(text))
            entries.append(range(index, index + 1))
    wanted, runs = _normalize(phrase), []
    for first, start in enumerate(starts):
        last = bisect_right(ends, start + len(wanted)) - 1
        if wanted and last >= first and text[start : ends[last]] == wanted:
            runs.append(range(entries[first].start, entries[last].stop))
    return runs


def _normalize(text: str) -> str:
    return fold(printable(" ".join(text.replace("↵", " ").split())))
