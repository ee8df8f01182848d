"""From what a user types to rows or columns: an index, a range, a printed label or a phrase."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.options import LONG_LEVELS, Level
from sdpa_cli.text import captions
from sdpa_cli.text.words import fold, not_found, undecided
from sdpa_cli.types import SPECIAL, Axis, Part

_MARKS: dict[Part, str] = {"generated": "*", "target": "*", "text": "¹", "pair": "²"}
_INDICES = re.compile(r"@(-?\d{1,9})(?:[-–]@?(-?\d{1,9}))?(?: (.+))?", re.DOTALL)
_LABEL = re.compile(r"(·?)(.+?)(?:#(\d{1,9}))?([*¹²]?)", re.DOTALL)
_NUMBERED = re.compile(r"(.+?)(?:#(\d{1,9}))?", re.DOTALL)


def pick_run(
    axis: Axis, level: Level, name: str, option: str, within: Sequence[int] | None = None
) -> range:
    """The neighbouring entries that a name stands for. `within` has those that may be chosen."""
    if within is None:
        within = range(len(axis))
    if by_index := _INDICES.fullmatch(name):
        return _by_index(axis, level, by_index, option, within)

    word, number, runs, fitting = _by_name(axis, level, name)
    allowed = set(within)
    choices = {n: run for n, run in enumerate(runs, 1) if run in fitting and run[0] in allowed}
    if not choices:
        noun = level if level in LONG_LEVELS else "word"
        where = " that --rows keeps" if runs and len(within) < len(axis) else ""
        raise not_found(option, word, f"{noun}s{where}", _names(axis, level, within))
    if number in choices:
        return choices[number]
    if len(choices) == 1 and number is None:
        return next(iter(choices.values()))
    raise undecided(option, word, {n: index_of(run) for n, run in choices.items()})


def index_of(run: Sequence[int]) -> str:
    return f"@{run[0]}-{run[-1]}" if len(run) > 1 else f"@{run[0]}"


def joined(axis: Axis, strings: dict[Part, str]) -> Axis:
    """Neighbours of one part, as a single entry."""
    if len(axis) == 1:
        return axis
    part, first, last = axis.parts[0], axis.spans[0], axis.spans[-1]
    if first and last:
        return Axis([strings[part][first[0] : last[1]]], [(first[0], last[1])], [part])
    return Axis([" ".join(axis.labels)], [None], [part])


def _names(axis: Axis, level: Level, within: Sequence[int]) -> list[str]:
    names = captions.abridged(axis.labels) if level in LONG_LEVELS else axis.labels
    return [names[index] for index in within]


def _by_index(
    axis: Axis, level: Level, found: re.Match[str], option: str, within: Sequence[int]
) -> range:
    """A negative index counts from the last entry of the text, which [special] isn't."""
    name = printable(shorten(found[0]))
    own = [i for i in within if (axis.labels[i], axis.parts[i]) != (SPECIAL, "special")]
    ends = [int(found[1]), int(found[2] or found[1])]
    first, last = (own[end] if -len(own) <= end < 0 else end for end in ends)
    if first not in within or last not in within:
        raise InputError(f"{option} {name}: the indices run from @{within[0]} to @{within[-1]}.")
    if first > last:
        raise InputError(f"{option} {name} runs backwards. Write @{last}-{first}.")
    if len(set(axis.parts[first : last + 1])) > 1:
        raise InputError(f"{option} {name} runs over two parts of the input. Keep within one.")
    start = _plain(found[3] or "").rstrip("*¹²").removesuffix("…").rstrip()
    label = _plain(axis.labels[first])
    if not (label.startswith(start) or (start.startswith("…") and start[1:] in label)):
        raise InputError(
            f"{option} {name}: {level} @{first} is {quote(axis.labels[first])}. "
            "Give the --level at which that label was printed."
        )
    return range(first, last + 1)


def _by_name(
    axis: Axis, level: Level, name: str
) -> tuple[str, int | None, list[range], set[range]]:
    """The bare name and its #number; where it occurs; and which of those have its marks.

    What the text itself says comes first, since it may hold a real * or ².
    """
    numbered, printed = _NUMBERED.fullmatch(name), _LABEL.fullmatch(name)
    if not numbered or not printed:
        return name, None, [], set()
    readings = [("", numbered[1], numbered[2], ""), printed.groups()]
    finders = [_equal, _as_printed, _phrases, *([_holding] if level in LONG_LEVELS else [])]
    for finder in finders:
        for lead, word, number, mark in readings:
            runs = finder(axis, word)
            fitting = {
                run
                for run in runs
                if (not mark or _MARKS.get(axis.parts[run[0]]) == mark)
                and (not lead or captions.continues(axis, run[0]))
            }
            if fitting:
                return word, int(number) if number else None, runs, fitting
    return numbered[1], None, [], set()


def _each(indices: list[int]) -> list[range]:
    return [range(index, index + 1) for index in indices]


def _equal(axis: Axis, word: str) -> list[range]:
    wanted = fold(word)
    return _each([i for i, label in enumerate(axis.labels) if fold(label) == wanted])


def _as_printed(axis: Axis, word: str) -> list[range]:
    """With signs such as ↵ and ␣, or cut short by an ellipsis."""
    wanted, labels = fold(word), [fold(captions.with_signs(label)) for label in axis.labels]
    if len(wanted) > 1 and wanted.endswith("…"):
        return _each([i for i, label in enumerate(labels) if label.startswith(wanted[:-1])])
    return _each([i for i, label in enumerate(labels) if label == wanted])


def _holding(axis: Axis, words: str) -> list[range]:
    """A long unit goes by any of its words."""
    pattern = re.compile(rf"(?<![a-z0-9]){re.escape(_plain(words))}(?![a-z0-9])")
    found = [i for i, label in enumerate(axis.labels) if pattern.search(_plain(label))]
    return _each(found if words.strip() else [])


def _phrases(axis: Axis, phrase: str) -> list[range]:
    """Runs of whole entries that spell the phrase, whatever white space lies between them."""
    text, starts, ends = "", [], []
    entries: list[range] = []
    for index, (label, span) in enumerate(zip(axis.labels, axis.spans, strict=True)):
        before = axis.spans[index - 1] if index else None
        same_part = index > 0 and axis.parts[index - 1] == axis.parts[index]
        if same_part and span and span == before and entries:  # a further byte of one character
            entries[-1] = range(entries[-1].start, index + 1)
        elif label.strip():
            touches = span and before and span[0] <= before[1] and axis.labels[index - 1].strip()
            text += "\0" if not same_part else "" if touches else " "
            starts.append(len(text))
            text += _plain(label)
            ends.append(len(text))
            entries.append(range(index, index + 1))
    wanted, runs = _plain(phrase), []
    for first, start in enumerate(starts):
        last = bisect_right(ends, start + len(wanted)) - 1
        if wanted and last >= first and text[start : ends[last]] == wanted:
            runs.append(range(entries[first].start, entries[last].stop))
    return runs


def _plain(text: str) -> str:
    return fold(printable(" ".join(text.replace("↵", " ").split())))
