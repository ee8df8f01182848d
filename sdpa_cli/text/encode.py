"""Check a user's text and turn it into the tokens that a model is fed."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import takewhile

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import code_point, plural, quote
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Part, Tokens

MAX_BYTES = 1_000_000
MAX_TOKENS = 32_768
MAX_WHOLE = 4096  # tokens, for what needs whole maps of tokens × tokens

Strings = dict[Part, str]

_CONTROL = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]"  # slow to compile

# No abbreviation that `--split sentence` knows is this long, so it is sure to cut here.
_SENTENCE_BREAK = r"([a-z]{5}\.|[!?])\s+[A-Z]|[。！？]\w"


def too_long(what: str, text: str) -> str:
    """`text` is as much of it as was read."""
    return f"{what} is over 1 MB, the limit for one text. To read it, {_how_to_shorten(text)}."


def _how_to_shorten(text: str) -> str:
    """Splitting is advised only where it helps, and so never for a text that it produced."""
    if re.search(_SENTENCE_BREAK, text):
        return "split it with `sdpa batch --split sentence`"
    return "break it into shorter texts"


def check(text: str, what: str = "The text") -> None:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError(too_long(what, text))
    if not text.isprintable() and (found := re.search(_CONTROL, text)):
        place = f"at character {found.start() + 1}"
        if found[0] >= "\ud800":
            raise InputError(
                f"{what} has bytes that aren't valid UTF-8, {place}. "
                "Save it as UTF-8; or, for a file or a pipe, name its --encoding."
            )
        raise InputError(
            f"{what} has a control character, {code_point(found[0])}, {place}. Remove it."
        )
    if not text.strip():
        raise InputError(f'{what} is empty. Give some words, such as "a quick brown fox".')


def fit(
    strings: Strings,
    encode: Callable[[Strings], Tokens],
    room: int,
    limit: str,
    truncate: bool,
    roles: Strings,
) -> tuple[Strings, Tokens, list[Notice]]:
    """Encode a text that has to fit in `room` tokens. `limit` says why, for the messages.

    A conversation, which has `roles`, first loses its oldest exchanges.
    """
    tokens = encode(strings)
    notices = []
    if (whole := len(tokens)) > room:
        what = "conversation" if roles else " with its ".join(strings)
        problem = f"The {what} has {whole:,} tokens, and {limit}."
        if not truncate:
            # Only a text on its own can be split: not a pair, and not a target.
            advice = _how_to_shorten(strings["text"]) if list(strings) == ["text"] else "shorten it"
            raise InputError(f"{problem} Add --truncate to cut it, or {advice}.")
        given = strings
        while len(tokens) > room and (old := _oldest(roles, tokens, len(tokens) - room)):
            strings = {part: text for part, text in strings.items() if part not in old}
            roles = {part: roles[part] for part in strings}
            tokens = encode(strings)
        while len(tokens) > room:
            strings = _cut(strings, tokens, len(tokens) - room)
            if not all(strings.values()):
                raise InputError(f"{problem} Not even its first word fits, so it can't be cut.")
            tokens = encode(strings)
        cut = f"{problem} It was truncated to {plural(len(tokens), 'token')}"
        notices.append(Notice("truncated", f"{cut}{_losses(given, strings) if roles else ''}."))
    present = set(tokens.parts)
    for part in strings:
        if part not in present:
            raise InputError(f"The {part} gives no tokens: it has only invisible characters.")
    return strings, tokens, notices


def _oldest(roles: Strings, tokens: Tokens, excess: int) -> set[Part]:
    """Whole exchanges before the user's last message: enough for about half of the excess."""
    counts, parts = Counter(tokens.parts), list(roles)
    earlier = [part for part in takewhile(lambda part: part != "text", parts) if part != "system"]
    around = counts["special"] / max(len(parts), 1)  # the template's tokens for each message
    old: set[Part] = set()
    lost = 0.0
    for part in earlier:
        if old and roles[part] == "user" and lost >= excess / 2:
            break
        old.add(part)
        lost += counts[part] + around
    return old


def _losses(given: Strings, left: Strings) -> str:
    losses = []
    if gone := len(given) - len(left):
        losses.append("its oldest message" if gone == 1 else f"its {gone} oldest messages")
    names = {"text": "the user's last message", "system": "the system prompt"}
    losses += [f"the end of {names.get(p, p)}" for p, text in left.items() if text != given[p]]
    return f", and lost {' and '.join(losses)}"


def _cut(strings: Strings, tokens: Tokens, excess: int) -> Strings:
    """Take tokens off the end of the longer string, back to the end of a word."""
    counts = sorted((tokens.parts.count(part), part) for part in strings)
    longest, part = counts[-1]
    if len(counts) > 1:
        excess = min(excess, max(longest - counts[0][0], excess // 2, 1))
    spans = [span for span, p in zip(tokens.spans, tokens.parts, strict=True) if span and p == part]
    text = strings[part]
    first_lost = min(spans[max(longest - excess, 0)][0] if spans else 0, len(text) - 1)
    ends = [end for _, end in find_words(text[: first_lost + 3]) if end <= first_lost]
    return strings | {part: text[: max(ends, default=0)]}


def lost_text(strings: Strings, tokens: Tokens, unknown: int | None) -> list[Notice]:
    """A warning if some of the text reaches the model only as its unknown token."""
    pieces = [
        strings[part][span[0] : span[1]].strip()
        for token, part, span in zip(tokens.ids, tokens.parts, tokens.spans, strict=True)
        if token == unknown and span
    ]
    lost = [piece for piece in dict.fromkeys(pieces) if piece not in ("[UNK]", "<unk>")]
    if not lost:
        return []
    named = ", ".join(map(quote, lost[:5]))
    if len(lost) > 5:
        named += f" and {len(lost) - 5} more"
    text = (
        f"The model's vocabulary lacks {named}. It sees only its unknown token there, "
        "so those rows say nothing about that text; try a multilingual model."
    )
    return [Notice("unknown-tokens", text)]
