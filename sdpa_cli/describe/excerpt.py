"""Shorten a long text to the parts with the largest effects."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sdpa_cli.formatting import printable
from sdpa_cli.records.effects import UnitRow
from sdpa_cli.types import Part
from sdpa_cli.types import blocks as b

MAX_WORD_LENGTH = 12  # characters counted as one word, since some scripts have no spaces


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
        self,
        units: Sequence[UnitRow],
        strings: Mapping[Part, str],
        roles: Mapping[Part, str],
        field: str,
    ) -> None:
        """`field` is the number of each unit that shades it."""
        self._field = field
        self._units, self._strings, self._roles = units, strings, roles
        self.is_shortened = False

    def of_words(self, strongest: Collection[int], limit: int) -> list[b.TextSpan]:
        """All the words, or if there are more than `limit`, those around the `strongest`."""
        indices = range(len(self._units))
        near = set(indices)
        if len(indices) > limit:
            radius = max(limit // (3 * len(strongest)), 5)
            near = {index + step for index in strongest for step in range(-radius, radius + 1)}
        texts = {
            n: printable(" ".join(self._units[n].label.split())) or "↵"
            for n in indices
            if n in near
        }
        return self._to_spans(texts, numbered=False)

    def of_passages(self, strongest: Sequence[int], limit: int) -> list[b.TextSpan]:
        """Every passage's first ten words. The `strongest` share what is left of `limit` words."""
        sizes = [max(len(u.label.split()), len(u.label) // MAX_WORD_LENGTH) for u in self._units]
        lengths = dict(enumerate(sizes))
        if sum(sizes) > limit:
            few = len(sizes) <= 24
            lengths = {n: min(size, 10) for n, size in enumerate(sizes) if few or n in strongest}
            spare = limit - sum(lengths.values())
            for index in strongest:
                extra = max(min(sizes[index] - 10, spare // 2), 0)
                lengths[index] += extra
                spare -= extra
        texts = {n: first_words(self._units[n].label, length + 1) for n, length in lengths.items()}
        spans = self._to_spans(texts, numbered=True)
        self.is_shortened |= any(length < sizes[n] - 1 for n, length in lengths.items())
        return spans

    def _to_spans(self, texts: Mapping[int, str], numbered: bool) -> list[b.TextSpan]:
        """Join the chosen units with their own white space, and mark each gap by an ellipsis."""
        spans: list[b.TextSpan] = []
        ellipsis, last = b.TextSpan("[…]" if numbered else "…", None, " "), -1
        for index, text in texts.items():
            unit, before = self._units[index], self._units[max(last, 0)]
            is_same_part = last >= 0 and before.part == unit.part
            is_after_gap = index > last + 1
            if is_after_gap and last >= 0 and self._units[last + 1].part == before.part:
                spans.append(ellipsis)
            gap, speaker = "\n\n" if self._roles else "\n", self._roles.get(unit.part, "")
            if is_same_part:
                gap, speaker = self._strings[unit.part][before.span[1] : unit.span[0]], ""
                if gap.strip() and not is_after_gap:  # the text between two phrases
                    spans.append(b.TextSpan(first_words(gap, 12), None, " "))
                gap = " " if gap.strip() or (is_after_gap and not numbered) else gap
            elif index and self._units[index - 1].part == unit.part:  # its beginning is left out
                spans.append(ellipsis._replace(gap=gap if spans else "", speaker=speaker))
                gap, speaker = " ", ""
            if not spans:
                gap = ""
            if numbered:
                spans.append(b.TextSpan(f"@{index}", None, gap, speaker))
                gap, speaker = "", ""
            spans.append(b.TextSpan(text, getattr(unit, self._field), gap, speaker))
            last = index
        if last < len(self._units) - 1:
            spans.append(ellipsis)
        self.is_shortened = len(texts) < len(self._units)
        return spans
