"""The result of `why` for words and other units of a text, and its citations for a reply."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

import numpy as np

from sdpa_cli.analysis.why.attribution import DEFAULT_TOP, Attribution, Row, format_effect
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import model_name, plural, printable, quote, shorten
from sdpa_cli.options import Unit
from sdpa_cli.text import captions
from sdpa_cli.text.words import find_words, number_repeats
from sdpa_cli.types import MapSet, Part, Span
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, read_suggestion

DEFAULT_PASSAGES = 16  # rows for the passages of a prompt, without --top
QUOTED_WORDS = 80  # of the passage that matters most

MAX_WORDS: dict[b.Medium, int] = {"terminal": 150, "figure": 450, "page": 600}
"""A text of up to this many words is shown in full."""

MAX_WORD_LENGTH = 12  # characters counted as one word, since some scripts have no spaces


@dataclass(frozen=True, kw_only=True)
class UnitRow(Row):
    label: str
    part: Part
    index: int  # within the part
    position: int  # through all parts: the printed @N, and its place in `effects`
    span: Span
    tokens: int
    attention: float  # that it gets from the positions where the answer is read


class UnitEffects(Attribution[UnitRow]):
    """`labels`, `effects` and `attention` are in the text's order. NaN marks what has to stay."""

    handles = (*get_args(Unit), "phrase", "part")
    row_type = UnitRow

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        super().__init__(record | {"rows": _with_positions(record)}, notices)
        self._in_order = sorted(self.rows, key=lambda row: row.position)
        self.labels = [row.label for row in self._in_order]
        self.effects = np.array([row.effect for row in self._in_order], float)
        self.attention = np.array([row.attention for row in self._in_order])
        self.replies: list[Record] = record.get("replies", [])
        if self._has_short_units:
            names = number_repeats(self.labels)
        else:
            names = captions.numbered_excerpts(drop_common_starts(self.labels))
        self._names = [captions.display_name(name) for name in names]
        self._is_prompt = self.task == "next" and not self._has_short_units
        self._sink = self._in_order[0] if record.get("sink") else None

    @property
    def _has_short_units(self) -> bool:
        is_short = max(map(len, self.labels)) <= captions.MAX_LABEL
        return self.by == "word" or self.is_together or (self.by == "phrase" and is_short)

    def name_of(self, row: UnitRow) -> str:
        return f'"{self._names[row.position]}"'

    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        if self.replies:
            return self._citations(medium)
        rows = self.top_rows(DEFAULT_PASSAGES if self._is_prompt else DEFAULT_TOP)
        findings = b.Section(
            [
                b.Paragraph(finding)
                for finding in (self.conclusion("without {}"), *self._interaction())
            ]
        )
        blocks: list[b.Block] = [self._table(rows, medium), findings]
        notes, first = self._notes(len(rows)), rows[0]
        if self.is_together:
            return blocks, notes
        if self._has_short_units or medium != "terminal":
            shaded, is_shortened = self._shaded_text(rows, medium)
            blocks.insert(0, shaded)
            if is_shortened:
                notes.append(f"… stands for omitted text. --top {len(self.rows)} shows all.")
        elif self._is_prompt and self.has_finding and "…" in self.name_of(first):
            passage = b.Paragraph(first_words(first.label, QUOTED_WORDS))
            blocks.insert(1, b.Section([passage], f"@{first.position}:"))
        return blocks, notes

    def _notes(self, listed: int) -> list[str]:
        unit = self.by
        kind = "Cross-attention" if self._record.get("attention") == "cross" else "Attention"
        attention = (
            f"{kind}: the share that a {unit} gets where the answer is read, in the mean of "
            f"{self.heads_caption() or 'the chosen heads'}."
        )
        if self._sink:
            attention += " A decoder's first word is an attention sink, so it has no bar."
        if self.task == "attention":
            attention = f"Attention: how much the first word attends to each {unit}, in that head."
        notes = [attention]
        if kept := [self.name_of(row) for row in self._in_order if row.effect is None]:
            more = f" and {len(kept) - 3} more" if kept[3:] else ""
            notes.append(f"Not deleted, since the answer needs them: {', '.join(kept[:3])}{more}.")
        if self._record.get("first_token_only"):
            notes.insert(0, "This is only the reply's first token. --generate 30 covers all of it.")
        if listed < sum(row.effect is not None for row in self.rows):
            notes.append(
                f"The table has the {listed} largest effects of {plural(len(self.rows), unit)}. "
                "--top N lists more, and --json all."
            )
        return notes

    def _shaded_text(self, rows: list[UnitRow], medium: b.Medium) -> tuple[b.ShadedText, bool]:
        """The text, shaded by effect, and whether some of it is omitted."""
        excerpt = Excerpt(self._in_order, self.strings, self.roles)
        strongest = [row.position for row in rows]
        limit = sys.maxsize if (self._top or 0) >= len(self.rows) else MAX_WORDS[medium]
        select = excerpt.of_words if self._has_short_units else excerpt.of_passages
        spans = select(strongest, limit)
        return b.ShadedText(spans, self.extent(), self.scale_ends()), excerpt.is_shortened

    def _table(self, rows: list[UnitRow], medium: b.Medium) -> b.Table:
        if not self._is_prompt:
            outcomes = self.outcome_columns(rows, "without it")
            return b.Table([*self._name_columns(rows), *outcomes, self._attention_column(rows)])
        rows = sorted(rows, key=lambda row: row.position)  # a prompt's passages stay in its order
        effect = self.effect_column(rows)
        if medium == "terminal" and -min(effect.values) < effect.extent.top / 32:
            # The negative effects are too small for a bar, so the positive ones get the full width.
            values = [max(value, 0) for value in effect.values]
            effect = effect._replace(values=values, extent=b.Extent(effect.extent.top, "amount"))
        return b.Table([*self._name_columns(rows), effect, self._attention_column(rows)])

    def _name_columns(self, rows: list[UnitRow]) -> list[b.Column]:
        names = [self._names[row.position] for row in rows]
        if self._has_short_units:
            return [b.TextColumn(self.by, names, tone="strong")]
        lengths = [f"{len(find_words(row.label)):,}" for row in rows]
        columns: list[b.Column] = [
            b.TextColumn(self.by, names, "<", "strong"),
            b.TextColumn("words", lengths, tone="faint"),
        ]
        if self.roles and self._is_prompt:
            parts = pairwise(["", *(row.part for row in rows)])
            roles = ["" if part == previous else self.roles[part] for previous, part in parts]
            columns.insert(0, b.TextColumn("", roles, "<", "faint"))
        return columns

    def _attention_column(self, rows: list[UnitRow]) -> b.BarColumn:
        largest = max((row.attention for row in self.rows if row is not self._sink), default=1)
        texts = [f"{row.attention:.3f}" for row in rows]
        values = [0 if row is self._sink else row.attention for row in rows]
        return b.BarColumn("attention", texts, values, b.Extent(largest), quiet=True)

    def suggestion(self) -> tuple[str, b.ShellCommand] | None:
        command = read_suggestion(self._record.get("suggestion"))
        if command and self.method == "occlusion" and len(self.rows) > 1:
            advice = f"Two {self.by}s that say the same hide each other's effect. To share it out:"
            return advice, command
        return None

    def _interaction(self) -> list[str]:
        """The strongest pair, if its interaction is larger than any one Shapley value."""
        if not (pair := self._record.get("interaction")):
            return []
        departure = abs(pair["together"] - sum(pair["alone"]))
        if departure < max(abs(self.rows[0].effect or 0), 10 * self.min_effect):
            return []
        first, second = (self.name_of(self._in_order[n]) for n in pair["positions"])
        one, other, both = map(format_effect, (*pair["alone"], pair["together"]))
        return [
            f"Deleting {first} has an effect of {one}, {second} of {other}, and both of {both}."
        ]

    def _citations(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        """The reply with numbered citations, and the cited units."""
        cited = list(dict.fromkeys(unit for reply in self.replies for unit in reply["sources"]))
        passages = {number: self._in_order[unit].label for number, unit in enumerate(cited, 1)}
        citations = b.Citations(
            [
                b.CitedPiece(
                    printable(" ".join(reply["label"].split())),
                    [cited.index(unit) + 1 for unit in reply["sources"]],
                    float(reply["drop"]),
                )
                for reply in self.replies
            ],
            {number: first_words(text, QUOTED_WORDS) for number, text in passages.items()},
        )
        notes = [
            f"The {self.by}s with the largest effects are cited, if deleting them makes those "
            "words at least 20 times less likely (in odds). That shows what "
            "the model used, not that the words are true."
        ]
        blocks: list[b.Block] = [citations]
        if medium != "terminal":
            blocks.append(self._effects_by_piece(cited, citations))
            notes.append("In the grid, each row is a piece of the reply. Citations are outlined.")
        return blocks, notes

    def _effects_by_piece(self, cited: list[int], citations: b.Citations) -> b.Matrix:
        effects = np.array([reply["effects"] for reply in self.replies], float)
        by_size = np.argsort(-np.nan_to_num(abs(effects)).max(axis=0), kind="stable").tolist()
        shown = sorted({*cited, *by_size[:DEFAULT_PASSAGES]})
        marks = {unit: f"[{number}] " for number, unit in enumerate(cited, 1)}
        names = [marks.get(n, "") + re.sub(r"^@\d+ ", "", self._names[n]) for n in shown]
        effects = effects[:, shown]
        return b.Matrix(
            np.nan_to_num(effects),
            [shorten(piece.text, 40) for piece in citations.pieces],
            names,
            b.Extent(float(np.nanmax(abs(effects), initial=5)), "signed"),
            decimals=1,
            masked=np.isnan(effects),
            outlined=[
                (row, shown.index(unit))
                for row, reply in enumerate(self.replies)
                for unit in reply["sources"]
            ],
        )

    def mean_settings(self) -> Record:
        if self.by != "word" or self.is_together:
            return super().mean_settings()
        return {"task": self.task, "by": self.by, "method": self.method, "versus": self.versus}

    def manifest_fields(self) -> Record:
        if not self.replies:
            return super().manifest_fields()
        unsupported = [reply["label"] for reply in self.replies if not reply["sources"]]
        summary = f"{len(unsupported)} of {len(self.replies)} with no source"
        summary += f": {quote(unsupported[0])}" if unsupported else ""
        reply = [
            [one["label"], [shorten(self.labels[unit], 300) for unit in one["sources"]]]
            for one in self.replies
        ]
        return {"summary": summary, "unsupported": len(unsupported), "reply": reply}

    def table(self) -> MapSet | list[Record]:
        """With --each, a line for each piece of the reply and each unit."""
        if not self.replies:
            return super().table()
        return [
            {"reply": reply["label"], "reply_score": reply["score"], "drop": reply["drop"]}
            | {"label": row.label, "position": row.position, "effect": effect}
            | {"cited": row.position in reply["sources"], "model": model_name(self.model)}
            for reply in self.replies
            for row, effect in zip(self._in_order, reply["effects"], strict=True)
        ]


def _with_positions(record: Record) -> list[Record]:
    """The rows with a `position`, which older records lack, and with each span as a tuple."""
    parts, rows = list(record), record["rows"]  # a record lists its parts in the text's order
    in_order = sorted((parts.index(row["part"]), row["index"]) for row in rows)
    positions = {(parts[part], index): n for n, (part, index) in enumerate(in_order)}
    return [
        row
        | {
            "span": tuple(row["span"]),
            "position": row.get("position", positions[row["part"], row["index"]]),
        }
        for row in rows
    ]


# Shortening a long text to the parts with the largest effects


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
        self, units: Sequence[UnitRow], strings: Mapping[Part, str], roles: Mapping[Part, str]
    ) -> None:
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
            spans.append(b.TextSpan(text, unit.effect, gap, speaker))
            last = index
        if last < len(self._units) - 1:
            spans.append(ellipsis)
        self.is_shortened = len(texts) < len(self._units)
        return spans
