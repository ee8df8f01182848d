"""The text of `why` as shaded stretches. Of a long one, only what matters is kept."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sdpa_cli.formatting import printable
from sdpa_cli.types import Part, Span
from sdpa_cli.types import blocks as b

ROOM: dict[b.Medium, int] = {"terminal": 150, "figure": 450, "page": 600}
"""How many words are shown whole."""

_LETTERS = 12  # for each word, at most: some scripts have no spaces


class Piece(NamedTuple):
    """A word, or a longer unit."""

    text: str
    part: Part
    span: Span
    effect: float | None


def opening(text: str, words: int) -> str:
    """The first words of a text, on one line and safe to print."""
    whole = " ".join(text.split())
    kept = " ".join(whole.split(" ")[:words])[: words * _LETTERS]
    return printable(whole if len(whole) - len(kept) < _LETTERS else f"{kept}…")


def telling(units: Sequence[str], length: int = 20) -> list[str]:
    """Units that begin alike for `length` characters lose the words that they all begin with."""
    texts, alike = [" ".join(unit.split()) for unit in units], defaultdict[str, set[str]](set)
    for text in texts:
        alike[text[:length]].add(text)
    shared = {start: _shared(min(own), max(own)) for start, own in alike.items() if len(own) > 1}
    for place, text in enumerate(texts):
        if common := shared.get(text[:length]):
            skipped = common.rfind(" ") + 1 or len(common) - 1
            texts[place] = f"…{text[skipped:]}"
    return texts


def _shared(one: str, other: str) -> str:
    parting = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(parting, len(one))]


class Excerpt:
    def __init__(
        self, pieces: Sequence[Piece], strings: Mapping[Part, str], roles: Mapping[Part, str]
    ) -> None:
        self._pieces, self._strings, self._roles = pieces, strings, roles
        self.is_cut = False

    def of_words(self, strongest: Collection[int], room: int) -> list[b.Stretch]:
        """Where they don't all fit, the words around the strongest."""
        places = range(len(self._pieces))
        near = set(places)
        if len(places) > room:
            reach = max(room // (3 * len(strongest)), 5)
            near = {place + step for place in strongest for step in range(-reach, reach + 1)}
        texts = {
            n: printable(" ".join(self._pieces[n].text.split())) or "↵" for n in places if n in near
        }
        return self._joined(texts, numbered=False)

    def of_passages(self, strongest: Sequence[int], room: int) -> list[b.Stretch]:
        """Where they don't all fit, the strongest get the most room, and the others just begin."""
        sizes = [max(len(p.text.split()), len(p.text) // _LETTERS) for p in self._pieces]
        shares = dict(enumerate(sizes))
        if sum(sizes) > room:
            few = len(sizes) <= 24
            shares = {n: min(size, 10) for n, size in enumerate(sizes) if few or n in strongest}
            spare = room - sum(shares.values())
            for place in strongest:
                extra = max(min(sizes[place] - 10, spare // 2), 0)
                shares[place] += extra
                spare -= extra
        texts = {n: opening(self._pieces[n].text, share + 1) for n, share in shares.items()}
        stretches = self._joined(texts, numbered=True)
        self.is_cut |= any(share < sizes[n] - 1 for n, share in shares.items())
        return stretches

    def _joined(self, texts: Mapping[int, str], numbered: bool) -> list[b.Stretch]:
        stretches: list[b.Stretch] = []
        left_out, last = b.Stretch("[…]" if numbered else "…", None, " "), -1
        for place, text in texts.items():
            piece, before = self._pieces[place], self._pieces[max(last, 0)]
            is_same_part = last >= 0 and before.part == piece.part
            is_after_gap = place > last + 1
            if is_after_gap and last >= 0 and self._pieces[last + 1].part == before.part:
                stretches.append(left_out)
            gap, speaker = "\n\n" if self._roles else "\n", self._roles.get(piece.part, "")
            if is_same_part:
                gap, speaker = self._strings[piece.part][before.span[1] : piece.span[0]], ""
                gap = " " if is_after_gap and not numbered else gap
            elif place and self._pieces[place - 1].part == piece.part:  # its beginning is left out
                stretches.append(left_out._replace(gap=gap if stretches else "", speaker=speaker))
                gap, speaker = " ", ""
            if not stretches:
                gap = ""
            if numbered:
                stretches.append(b.Stretch(f"@{place}", None, gap, speaker))
                gap, speaker = "", ""
            stretches.append(b.Stretch(text, piece.effect, gap, speaker))
            last = place
        if last < len(self._pieces) - 1:
            stretches.append(left_out)
        self.is_cut = len(texts) < len(self._pieces)
        return stretches
