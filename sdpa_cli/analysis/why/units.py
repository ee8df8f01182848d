"""The units of a prompt that `why` deletes, and the prompt without them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from sdpa_cli.analysis.predict.task import Location, Shift, Task
from sdpa_cli.engine.inputs import retokenize
from sdpa_cli.engine.pooling import Grouping, group_by_level, group_by_word
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import Unit, WhyOptions
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Part, Span, TokenizedInput

_EMPTIED = Notice(
    "emptied-message",
    "Where this model's chat template can't do without a message, it is left empty, not dropped.",
)
_DEFAULT_SYSTEM = Notice(
    "default-system",
    "Once the system prompt is deleted, the chat template puts in a default one. So its effect is "
    "that of yours against the default.",
)


class TextUnit(NamedTuple):
    """A word, a longer unit or a phrase of the prompt."""

    part: Part
    span: Span
    tokens: Sequence[int]  # their positions


def find_units(task: Task, options: WhyOptions, level: Unit | None) -> list[TextUnit]:
    """The units, in the text's order: of a `level`, or else --phrase or --by part."""
    prompt, within = task.prompt, options.within
    if within is not None and within not in prompt.strings:
        raise InputError(f"--within takes one of {', '.join(prompt.strings)}, not {quote(within)}.")
    parts = [part for part in prompt.strings if within in (None, part)]
    if level:
        groups = group_by_level(prompt.strings, prompt.tokens, level)
        return [unit for unit in _units_of(groups) if unit.part in parts]
    if options.phrases:
        locations = [_find_phrase(prompt, parts, phrase) for phrase in options.phrases]
    else:
        locations = [one for one in _conversation_parts(task) if one[0] in parts]
    locations.sort(key=lambda location: (parts.index(location[0]), location[1]))
    for (part, span), later in pairwise(locations):
        if overlaps((part, span), [later]):
            phrase = quote(prompt.strings[part][slice(*span)])
            raise InputError(f"{phrase} overlaps another --phrase. Give phrases that are apart.")
    return [TextUnit(*location, tokens_in(prompt, location)) for location in locations]


def _units_of(groups: Grouping) -> list[TextUnit]:
    columns = zip(groups.axis.parts, groups.axis.spans, groups.starts, groups.sizes, strict=True)
    return [
        TextUnit(part, span, range(start, start + size))
        for part, span, start, size in columns
        if span
    ]


def _find_phrase(prompt: TokenizedInput, parts: list[Part], given: str) -> Location:
    """Whole words in their own case are tried first. "phrase#2" is its second occurrence."""
    numbered = re.fullmatch(r"(?s)(.+)#([1-9][0-9]{0,5})", given)
    if numbered and any(given in prompt.strings[part] for part in parts):
        numbered = None
    phrase = numbered[1] if numbered else given
    words = r"\s+".join(map(re.escape, phrase.split()))
    for pattern in (rf"(?<!\w){words}(?!\w)", rf"(?i)(?<!\w){words}(?!\w)", words):
        found = [
            (part, match.span())
            for part in parts
            for match in re.finditer(pattern, prompt.strings[part])
            if match[0]
        ]
        if len(found) > 1 and not numbered:
            raise InputError(
                f"--phrase {quote(phrase)} occurs {len(found)} times. Add #1 or #2 to it for the "
                "first or the second, or name its part with --within."
            )
        if len(found) >= (number := int(numbered[2]) if numbered else 1):
            return found[number - 1]
    raise InputError(f"--phrase {quote(given)} isn't in the text. Copy it from there.")


def _conversation_parts(task: Task) -> list[Location]:
    """The documents, or else the items of the messages' content lists except the question."""
    strings, messages = task.prompt.strings, task.input_options.conversation.by_part
    documents = [part for part in strings if task.prompt.roles.get(part) == "document"]
    locations = [(part, (0, len(strings[part]))) for part in documents] or [
        (part, (start, end))
        for part in strings
        if part in messages
        for start, end in messages[part].pieces[: -1 if part == "text" else None]
        if strings[part][start:end].strip()  # --truncate may have cut it
    ]
    if not locations:
        raise InputError(
            '--by part needs --messages with "documents", or with a message whose "content" is a '
            "list of texts. For this prompt, use --by paragraph or --phrase."
        )
    return locations


def tokens_in(prompt: TokenizedInput, location: Location) -> list[int]:
    """The tokens of the words there. A word's first token may be just the space before it."""
    words = _units_of(group_by_word(prompt.strings, prompt.tokens))
    return [n for word in words if overlaps(word[:2], [location]) for n in word.tokens]


def overlaps(location: Location, others: Sequence[Location]) -> bool:
    part, (start, end) = location
    return any(part == other and first < end and last > start for other, (first, last) in others)


def delete(prompt: TokenizedInput, units: Sequence[TextUnit]) -> tuple[dict[Part, str], Shift]:
    """The strings without these units, and a function that tells where other characters go.

    A unit goes with the white space before it, or after it if it comes first.
    """
    strings, cuts = dict(prompt.strings), []
    for part, (start, end), _ in reversed(units):  # so that the earlier spans stay valid
        before, after = strings[part][:start], strings[part][end:]
        before, after = (before.rstrip(), after) if before.strip() else (before, after.lstrip())
        cuts.append((part, len(before), len(strings[part]) - len(before) - len(after)))
        strings[part] = before + after

    def shift(location: Location) -> Location:
        part, (start, end) = location
        for cut_part, at, length in cuts:
            if cut_part == part and start >= at + length:
                start, end = start - length, end - length
        return part, (start, end)

    return strings, shift


def joins_words(prompt: TokenizedInput, unit: TextUnit) -> bool:
    """Whether deleting a unit, such as a hyphen, makes one word of its neighbours."""
    before = prompt.strings[unit.part][: unit.span[0]].rstrip()
    seam = before[-1:] + prompt.strings[unit.part][unit.span[1] :][:1]
    return len(seam) == 2 and find_words(seam) == [(0, 2)]


def tokenize_remainder(task: Task, strings: dict[Part, str]) -> TokenizedInput:
    """Tokenize what deletions have left. A message that lost all its words is dropped."""
    model, prompt, options = task.model, task.prompt, task.input_options
    left = {part: text for part, text in strings.items() if text.strip()}
    emptied = dict.fromkeys(strings, "") | left
    if not prompt.roles or not left or len(left) == len(strings):
        tokenized = retokenize(model, emptied, options)
        if tokenized.tokens:
            return tokenized
        if model.start_token is None:
            raise InputError(
                f"Deleting the whole text leaves {model.name} nothing to read, since it has no "
                "start token. Choose what to delete with --phrase."
            )
        return retokenize(model, emptied, replace(options, bos=True))

    from sdpa_cli.text.chat import TemplateError

    try:
        shorter = retokenize(model, left, options)
    except TemplateError:
        return replace(retokenize(model, emptied, options), notices=[_EMPTIED])
    before, after = (one.tokens.parts.count("special") for one in (prompt, shorter))
    has_default = "system" in strings.keys() - left.keys() and after > before
    return replace(shorter, notices=[_DEFAULT_SYSTEM] if has_default else [])
