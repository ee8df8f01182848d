"""Limits on a text: validating it, and truncating it to a number of tokens."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import takewhile

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import code_point
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Part, Tokens

MAX_BYTES = 1_000_000
MAX_TOKENS = 32_768
MAX_FULL_MAP_TOKENS = 4096  # for anything that needs whole [tokens, tokens] maps

Strings = dict[Part, str]

# Control characters, and the surrogates that stand for undecodable bytes. U+0080 to U+009F are
# allowed: they are common in scraped text. Compiled on first use, which is slow.
_FORBIDDEN = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]"

# A place where `--split sentence` always splits: none of its abbreviations has five letters.
_SENTENCE_BREAK = r"([a-z]{5}\.|[!?])\s+[A-Z]|[。！？]\w"


def check_text(text: str, what: str = "The text") -> None:
    """Refuse a text that is too long, empty or not plain text. `what` names it in the message."""
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError(too_long_message(what, text))
    if not text.isprintable() and (found := re.search(_FORBIDDEN, text)):
        where = f"at character {found.start() + 1}"
        if found[0] >= "\ud800":
            raise InputError(
                f"{what} has bytes that aren't valid UTF-8, {where}. "
                "Save it as UTF-8; or, for a file or a pipe, name its --encoding."
            )
        raise InputError(
            f"{what} has a control character, {code_point(found[0])}, {where}. Remove it."
        )
    if not text.strip():
        raise InputError(f'{what} is empty. Give some words, such as "a quick brown fox".')


def too_long_message(what: str, text: str) -> str:
    """The message for a text over MAX_BYTES. `text` may be only its beginning."""
    return f"{what} is over 1 MB, the limit for one text. To read it, {splitting_advice(text)}."


def splitting_advice(text: str) -> str:
    """Suggest `--split sentence` only if the text has more than one sentence."""
    if re.search(_SENTENCE_BREAK, text):
        return "split it with `sdpa batch --split sentence`"
    return "break it into shorter texts"


def truncate(
    strings: Strings,
    tokens: Tokens,
    limit: int,
    encode: Callable[[Strings], Tokens],
    roles: Strings,
) -> tuple[Strings, Tokens] | None:
    """Shorten an input to `limit` tokens, or return None if not even a first word fits.

    A conversation, which has `roles`, first loses its oldest exchanges.
    """
    while len(tokens) > limit and (old := _oldest_messages(roles, tokens, len(tokens) - limit)):
        strings = {part: text for part, text in strings.items() if part not in old}
        roles = {part: roles[part] for part in strings}
        tokens = encode(strings)
    while len(tokens) > limit:
        strings = _cut_longest(strings, tokens, len(tokens) - limit)
        if not all(strings.values()):
            return None
        tokens = encode(strings)
    return strings, tokens


def _oldest_messages(roles: Strings, tokens: Tokens, excess: int) -> set[Part]:
    """Whole exchanges before the user's last message, with about half of `excess` tokens."""
    counts = Counter(tokens.parts)
    overhead = counts["special"] / max(len(roles), 1)  # the template's tokens for each message
    old: set[Part] = set()
    dropped = 0.0
    for part in takewhile(lambda part: part != "text", roles):
        if old and roles[part] == "user" and dropped >= excess / 2:
            break
        if part != "system":
            old.add(part)
            dropped += counts[part] + overhead
    return old


def _cut_longest(strings: Strings, tokens: Tokens, excess: int) -> Strings:
    """Take tokens off the end of the longest string, back to the end of a word."""
    counts = sorted((tokens.parts.count(part), part) for part in strings)
    longest, part = counts[-1]
    if len(counts) > 1:
        excess = min(excess, max(longest - counts[0][0], excess // 2, 1))
    spans = [span for span, p in zip(tokens.spans, tokens.parts, strict=True) if span and p == part]
    text = strings[part]
    first_lost = min(spans[max(longest - excess, 0)][0] if spans else 0, len(text) - 1)
    ends = [end for _, end in find_words(text[: first_lost + 3]) if end <= first_lost]
    return strings | {part: text[: max(ends, default=0)]}


def describe_losses(before: Strings, after: Strings) -> str:
    """What truncation took from a conversation, such as "its 4 oldest messages"."""
    losses = []
    if dropped := len(before) - len(after):
        losses.append("its oldest message" if dropped == 1 else f"its {dropped} oldest messages")
    names = {"text": "the user's last message", "system": "the system prompt"}
    losses += [f"the end of {names.get(p, p)}" for p, text in after.items() if text != before[p]]
    return " and ".join(losses)
