"""What a word is, and how a user names one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.text.tokenizer import finder

_LETTER = r"(?:(?!\d\x{FE0F}?\x{20E3})[\p{L}\p{N}\p{M}&&[^\p{Han}\p{Hiragana}\p{Katakana}]])"
_JOINER = rf"['’\-_\x{{AD}}\x{{200C}}\x{{200D}}](?={_LETTER})|(?<=\d)[.,](?=\d)"

find_words = finder(rf"{_LETTER}(?:{_LETTER}|{_JOINER})*|(?=\S)\X")
"""The span of each word: a run of letters, digits and marks, which continues across an inner
apostrophe, hyphen or underscore and across . or , between digits. Any other grapheme stands alone.
"""


def is_punctuation(label: str) -> bool:
    return bool(label.strip()) and all(unicodedata.category(c)[0] == "P" for c in label.strip())


def is_filler(label: str) -> bool:
    return not label.strip() or is_punctuation(label)


def looks_special(label: str) -> bool:
    """Whether it is one of the well-known tokens that models put around a text."""
    return bool(re.fullmatch(r"\[(special|CLS|SEP|PAD)\]|<(/?s|pad|bos|eos|\|\w+\|)>", label))


def pick(labels: Sequence[str], name: str, option: str) -> int:
    """The index that a name stands for: `dog`, `dog#2` for the second one, or `@4`."""
    if by_index := re.fullmatch(r"@(-?\d{1,9})", name):
        if not -len(labels) <= int(by_index[1]) < len(labels):
            raise InputError(f"{option} {name}: the indices run from @0 to @{len(labels) - 1}.")
        return int(by_index[1]) % len(labels)
    numbered = re.fullmatch(r"(.+)#(\d{1,9})", name, re.DOTALL)
    word = numbered[1] if numbered else name
    matches = [index for index, label in enumerate(labels) if fold(label) == fold(word)]
    if not matches:
        raise not_found(option, word, "words", labels)
    if numbered and 1 <= int(numbered[2]) <= len(matches):
        return matches[int(numbered[2]) - 1]
    if len(matches) == 1 and not numbered:
        return matches[0]
    raise undecided(option, word, {n: f"@{index}" for n, index in enumerate(matches, 1)})


def not_found(option: str, word: str, what: str, labels: Sequence[str]) -> InputError:
    known = printable(shorten(" ".join(labels), 200))
    problem = f"{option} {quote(word)} isn't one of the {what}: {known}"
    if looks_special(word):
        problem += "\nTo name a special token, add --special keep (in explain, --level token)."
    return InputError(problem)


def undecided(option: str, word: str, places: dict[int, str]) -> InputError:
    """`places` has the index of each occurrence, by its number."""
    shown = printable(shorten(word))
    listed = ", ".join(f"{shown}#{n} ({place})" for n, place in [*places.items()][:12])
    times = "once" if len(places) == 1 else f"{len(places)} times"
    more = " …" if len(places) > 12 else "."
    return InputError(f"{option} {quote(word)} occurs {times}. Choose one of {listed}{more}")


def distinct(labels: Sequence[str]) -> list[str]:
    """The labels, with a number on each repeated one, as `pick` takes them: dog#1, dog#2."""
    words = [fold(label) for label in labels]
    total, seen, names = Counter(words), Counter[str](), []
    for label, word in zip(labels, words, strict=True):
        seen[word] += 1
        names.append(f"{label}#{seen[word]}" if total[word] > 1 else label)
    return names


def fold(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold()).replace("’", "'")
