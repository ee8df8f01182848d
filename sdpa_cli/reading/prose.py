"""Cut a stream of lines into texts: lines, sentences, paragraphs or the whole."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from sdpa_cli.reading.lines import LONGEST
from sdpa_cli.settings import Split

Numbered = tuple[int, str]
"""A text, and the line on which it starts."""

_ENDING = re.compile(
    r"""([.!?…؟।]+)["'”’»)\]]*\s+(?=\S)|[。！？]+[」』”’）]*\s*(?=[^。！？」』”’）\s])"""
)
_NEVER_LAST = (
    "mr mrs ms mx dr prof st sr jr mt gen col lt sgt capt rev gov sen vs cf e.g i.e".split()
)
_BEFORE_NUMBER = (
    "no nos p pp fig figs eq vol ch sec art approx ca al "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
).split()
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_ITEM = re.compile(r"([-*•]|#+|\d{1,2}[.)])\s")


def split(lines: Iterable[str], how: Split) -> Iterator[Numbered]:
    numbered = ((number, _tidy(line)) for number, line in enumerate(lines, 1))
    if how == "line":
        return ((number, line) for number, line in numbered if line)
    return _whole(numbered) if how == "file" else _rejoined(numbered, how == "sentence")


def _tidy(line: str) -> str:
    return line.replace("\f", " ").strip()  # a form feed is a page break


def _whole(lines: Iterable[Numbered]) -> Iterator[Numbered]:
    first, kept, size = 0, [], 0
    for number, line in lines:
        if line and not first:
            first = number
        kept.append(line)
        if (size := size + len(line)) > LONGEST:
            break
    if first:
        yield first, "\n".join(kept).strip()


def _rejoined(lines: Iterable[Numbered], sentences: bool) -> Iterator[Numbered]:
    """Undo hard wrapping. A sentence is given out as soon as the next one has begun."""
    text = ""
    starts: list[int] = []  # of each line within `text`
    first = 0
    for number, line in lines:
        # A list item or a heading starts a new sentence, whatever came before it.
        new_item = (
            sentences
            and _ITEM.match(line)
            and (line[0] in "-*•#" or text[-1:] in ".:" or _ITEM.match(text))
        )
        if text and (not line or new_item):
            yield first, text
            text = ""
        if not line or len(text) > LONGEST:
            continue
        if not text:
            first, starts = number, []
        elif not _UNSPACED.match(text[-1] + line[0]):
            text += " "
        starts.append(len(text))
        text += line
        done = 0
        for end in _sentence_ends(text, max(starts[-1] - 12, 0)) if sentences else ():
            yield first + bisect_right(starts, done) - 1, text[done:end].strip()
            done = end
        if done:
            passed = bisect_right(starts, done) - 1
            first, text = first + passed, text[done:]
            starts = [max(start - done, 0) for start in starts[passed:]]
    if text:
        yield first, text


def _sentence_ends(text: str, start: int) -> Iterator[int]:
    for ending in _ENDING.finditer(text, start):
        following = text[ending.end() : ending.end() + 4].lstrip("\"'“‘«([")[:1]
        before = text[max(ending.start() - 20, 0) : ending.start()]
        word = re.split(r"[\s(\[\"“]", before)[-1]
        if ending[1] and following.islower():
            continue
        if ending[1] == "." and (
            word.lower() in _NEVER_LAST
            or (word.lower() in _BEFORE_NUMBER and following.isdigit())
            or re.fullmatch(r"[A-HJ-Z]|([A-Z]\.)+[A-Z]", word)  # initials, U.S.
            or (word.isdigit() and ending.start() == len(word) < 3)  # a numbered item
        ):
            continue
        yield ending.end()
