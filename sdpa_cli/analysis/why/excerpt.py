"""The shaded text of `why`. A long text is shortened to the parts with the largest effects."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sdpa_cli.formatting import printable
from sdpa_cli.types import Part, Span
from sdpa_cli.types import blocks as b

MAX_WORDS: dict[b.Medium, int] = {"terminal": 150, "figure": 450, "page": 600}
"""A text of up to this many words is shown in full."""

MAX_WORD_LENGTH = 12  # characters counted as one word, since some scripts have no spaces


class Piece(NamedTuple):
    """A word, or a longer unit."""

    text: str
    part: Part
    span: Span
    effect: float | None


def first_words(text: str, words: int) -> str:
    """The first words of a text, on one line and safe to print."""
    whole = " ".join(text.split())
    kept = " ".join(whole.split(" ")[:words])[: words * MAX_WORD_LENGTH]
    return printable(whole if len(whole) - len(kept) < MAX_WORD_LENGTH else f"{kept}…")


def drop_common_starts(units: Sequence[str], length: int = 20) -> list[str]:
    """Replace the common first words by "…", among units whose first `length` characters match."""
    texts, alike = [" ".join(unit.split()) for unit in units], defaultdict[str, set[str]](set)
    for text in texts:
        alike[text[:length]].add(text)
    shared = {start: _common_start(own) for start, own in alike.items() if len(own) > 1}
    for index, text in enumerate(texts):
        if common := shared.get(text[:length]):
            skipped = common.rfind(" ") + 1 or len(common) - 1
            texts[index] = f"…{text[skipped:]}"
    return texts


def _common_start(texts: Collection[str]) -> str:
    first, last = min(texts), max(texts)
    differences = (n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differences, len(first))]


class Excerpt:
    def __init__(
        self, pieces: Sequence[Piece], strings: Mapping[Part, str], roles: Mapping[Part, str]
    ) -> None:
        self._pieces, self._strings, self._roles = pieces, strings, roles
        self.is_shortened = False

    def of_words(self, strongest: Collection[int], limit: int) -> list[b.TextSpan]:
        """All the words, or if there are more than `limit`, those around the `strongest`."""
        indices = range(len(self._pieces))
        near = set(indices)
        if len(indices) > limit:
            radius = max(limit // (3 * len(strongest)), 5)
            near = {index + step for index in strongest for step in range(-radius, radius + 1)}
        texts = {
            n: printable(" ".join(self._pieces[n].text.split())) or "↵"
            for n in indices
            if n in near
        }
        return self._to_spans(texts, numbered=False)

    def of_passages(self, strongest: Sequence[int], limit: int) -> list[b.TextSpan]:
        """Every passage's first ten words. The `strongest` share what is left of `limit` words."""
        sizes = [max(len(p.text.split()), len(p.text) // MAX_WORD_LENGTH) for p in self._pieces]
        lengths = dict(enumerate(sizes))
        if sum(sizes) > limit:
            few = len(sizes) <= 24
            lengths = {n: min(size, 10) for n, size in enumerate(sizes) if few or n in strongest}
            spare = limit - sum(lengths.values())
            for index in strongest:
                extra = max(min(sizes[index] - 10, spare // 2), 0)
                lengths[index] += extra
                spare -= extra
        texts = {n: first_words(self._pieces[n].text, length + 1) for n, length in lengths.items()}
        spans = self._to_spans(texts, numbered=True)
        self.is_shortened |= any(length < sizes[n] - 1 for n, length in lengths.items())
        return spans

    def _to_spans(self, texts: Mapping[int, str], numbered: bool) -> list[b.TextSpan]:
        """Join the chosen pieces with their own white space, and mark each gap by an ellipsis."""
        spans: list[b.TextSpan] = []
        ellipsis, last = b.TextSpan("[…]" if numbered else "…", None, " "), -1
        for index, text in texts.items():
            piece, before = self._pieces[index], self._pieces[max(last, 0)]
            is_same_part = last >= 0 and before.part == piece.part
            is_after_gap = index > last + 1
            if is_after_gap and last >= 0 and self._pieces[last + 1].part == before.part:
                spans.append(ellipsis)
            gap, speaker = "\n\n" if self._roles else "\n", self._roles.get(piece.part, "")
            if is_same_part:
                gap, speaker = self._strings[piece.part][before.span[1] : piece.span[0]], ""
                if gap.strip() and not is_after_gap:  # the text between two phrases
                    spans.append(b.TextSpan(first_words(gap, 12), None, " "))
                gap = " " if gap.strip() or (is_after_gap and not numbered) else gap
            elif index and self._pieces[index - 1].part == piece.part:  # its beginning is left out
                spans.append(ellipsis._replace(gap=gap if spans else "", speaker=speaker))
                gap, speaker = " ", ""
            if not spans:
                gap = ""
            if numbered:
                spans.append(b.TextSpan(f"@{index}", None, gap, speaker))
                gap, speaker = "", ""
            spans.append(b.TextSpan(text, piece.effect, gap, speaker))
            last = index
        if last < len(self._pieces) - 1:
            spans.append(ellipsis)
        self.is_shortened = len(texts) < len(self._pieces)
        return spans
