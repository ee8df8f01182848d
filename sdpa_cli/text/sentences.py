"""Where sentences end, by rule."""

import re
from collections.abc import Iterator

CONTEXT = 40
"""The rules look at this many characters before a stop, and at the start of a sentence."""

_WIDE_STOPS, _WIDE_CLOSERS = "。！？", "」』”’）"  # Chinese and Japanese put no space after them

# This never fails after its first character, so a run of stops is passed over just once.
_ENDING = re.compile(
    r"""(?P<stop>[.!?…؟।]+)(?P<closers>["'”’»)\]]*)(?P<space>\s*)"""
    rf"|[{_WIDE_STOPS}]+[{_WIDE_CLOSERS}]*\s*"
)
_NEVER_LAST = (
    "mr mrs ms mx dr prof st sr jr mt gen col lt sgt capt rev gov sen vs cf e.g i.e".split()
)
_BEFORE_NUMBER = (
    "no nos p pp fig figs eq vol ch sec art approx ca al "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
).split()
_LAST_ONLY_BEFORE_CAPITAL = (
    "etc al approx ca incl excl esp resp viz inc ltd co corp dept govt univ ave rd "
    "min max avg est misc hr hrs ft lb lbs oz tsp tbsp pct sp spp var "
    "jan feb apr jun jul aug sep sept oct nov dec"
).split()
_INITIALS = re.compile(r"[A-HJ-Z]|([A-Z]\.)+[A-Z]")  # J., U.S.
_SMALL_INITIALS = re.compile(r"[a-hj-z]|([a-z]{1,2}\.)+[a-z]")  # j., p.m., ph.d.
_LETTERS = re.compile(r"[^\W\d_]+")


def sentence_ends(text: str, seen: int, opening: str) -> Iterator[int]:
    """Each place in `text` where a sentence has ended and the next begins.

    The first `seen` characters are only context. They are the end of an unfinished sentence,
    which began with `opening`.
    """
    start = seen
    for ending in _ENDING.finditer(text):
        if seen <= ending.end() < len(text):
            beginning = opening + text[start : min(start + CONTEXT, ending.end())]
            if _is_end(text, ending, beginning):
                yield ending.end()
                start, opening = ending.end(), ""


def _is_end(text: str, ending: re.Match[str], beginning: str) -> bool:
    if not ending["stop"]:
        return text[ending.end()] not in _WIDE_STOPS + _WIDE_CLOSERS
    if not ending["space"]:
        return False
    before = text[max(ending.start() - CONTEXT, 0) : ending.start()]
    word = re.split(r"[\s(\[\"“]", before)[-1]
    following = text[ending.end() : ending.end() + 4].lstrip("\"'“‘«([")[:1]
    if following.islower():
        # As in "Why?" she asked, or wait... what; unless this writer begins with small letters.
        is_plain_stop = not ending["closers"] and not ending["stop"].endswith(("..", "…"))
        if not (is_plain_stop and _begins_small(beginning)):
            return False
    if ending["stop"] != ".":
        return True
    is_item_number = word == before and word.isdigit() and len(word) < 3
    return not is_item_number and not _is_abbreviation(word, following)


def _begins_small(sentence: str) -> bool:
    first_word = _LETTERS.search(sentence)
    return first_word is not None and first_word[0].islower()


def _is_abbreviation(word: str, following: str) -> bool:
    if word.lower() in _NEVER_LAST or _INITIALS.fullmatch(word):
        return True
    if following.isdigit():
        return word.lower() in _BEFORE_NUMBER
    if following.islower():
        return word.lower() in _LAST_ONLY_BEFORE_CAPITAL or bool(_SMALL_INITIALS.fullmatch(word))
    return False
