"""`why --by word`, or by a longer unit: leave-one-out occlusion (Li et al. 2016).

Each unit is deleted in turn, and what is left is tokenized and run again.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from sdpa_cli.analysis.predict.task import Location, Metric, Task
from sdpa_cli.analysis.why.attribution import DEFAULT_TOP, Attribution, Row
from sdpa_cli.analysis.why.excerpt import MAX_WORDS, Excerpt, Piece, drop_common_starts, first_words
from sdpa_cli.analysis.why.experiment import Experiment, check_cost
from sdpa_cli.engine.inputs import Plan, retokenize
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.pooling import group_by_level
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import Unit, WhyOptions
from sdpa_cli.text import captions
from sdpa_cli.text.words import find_words, number_repeats
from sdpa_cli.types import Part, Span, TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record

DEFAULT_PASSAGES = 16  # rows for the passages of a prompt, without --top
QUOTED_WORDS = 80  # of the passage that matters most

_CHEAPER: dict[Unit, str] = {
    "word": "--by sentence or --by paragraph",
    "sentence": "--by paragraph",
    "line": "--by paragraph",
    "paragraph": "a shorter text or a smaller model",
    "turn": "a shorter conversation or a smaller model",
}
_EMPTIED = Notice(
    "emptied-message",
    "Where this model's chat template can't do without a message, it is left empty, not dropped.",
)
_DEFAULT_SYSTEM = Notice(
    "default-system",
    "Once the system prompt is deleted, the chat template puts in a default one. So its effect is "
    "that of yours against the default.",
)
_NOT_DELETED = {"effect": None, "probability": None, "flips_to": None}


class _Deletion(NamedTuple):
    """The characters of a unit and the white space before it, or after it if it comes first."""

    part: Part
    start: int
    end: int

    @classmethod
    def of(cls, prompt: TokenizedInput, part: Part, span: Span) -> "_Deletion":
        text, (start, end) = prompt.strings[part], span
        if text[:start].strip():
            return cls(part, len(text[:start].rstrip()), end)
        return cls(part, start, len(text) - len(text[end:].lstrip()))

    def remainder(self, prompt: TokenizedInput) -> str:
        text = prompt.strings[self.part]
        return text[: self.start] + text[self.end :]

    def shift(self, location: Location) -> Location:
        """Where other characters of the prompt are after this deletion."""
        part, (start, end) = location
        lost = self.end - self.start if part == self.part and start >= self.end else 0
        return part, (start - lost, end - lost)

    def overlaps(self, locations: Sequence[Location]) -> bool:
        return any(
            part == self.part and start < self.end and end > self.start
            for part, (start, end) in locations
        )

    def joins_words(self, prompt: TokenizedInput) -> bool:
        text = prompt.strings[self.part]
        seam = text[: self.start][-1:] + text[self.end :][:1]
        return len(seam) == 2 and find_words(seam) == [(0, 2)]


def occlude(task: Task, plan: Plan, options: WhyOptions, unit: Unit) -> "Occlusion":
    prompt, sizes = task.prompt, task.model.sizes
    units = group_by_level(prompt.strings, prompt.tokens, unit)
    axis = units.axis
    ordinary = {n: span for n, span in enumerate(axis.spans) if span}
    deletions = {n: _Deletion.of(prompt, axis.parts[n], span) for n, span in ordinary.items()}
    # A conversation may lose a whole message, and a text its only unit. A pair keeps both texts.
    if len(prompt.roles) < 2 and len(prompt.strings) > 1:
        deletions = {n: one for n, one in deletions.items() if one.remainder(prompt).strip()}

    layers = sizes.layers + (sizes.decoder[0] / 2 if sizes.decoder else 0)
    cost = check_cost(task, len(deletions), f"{unit}s", layers, _CHEAPER[unit])
    experiment = Experiment(task, plan, options)
    protected = experiment.target.protected
    deletions = {n: one for n, one in deletions.items() if not one.overlaps(protected)}
    if not deletions or (unit == "turn" and len(ordinary) < 2):
        finer = "--by head" if unit == "word" else "--by word"
        more = "several messages (--system, --messages)" if unit == "turn" else "a longer text"
        raise InputError(
            f"No {unit} can be deleted here: each is all of its text, or the answer needs it. "
            f"Give {more}, or use {finer}."
        )
    notices: dict[str, Notice] = {}

    def make_variants(metric: Metric, clean: CleanRun) -> Iterator[ModelInput]:
        for deletion in deletions.values():
            shorter = _tokenize_without(task, deletion)
            notices.update((notice.code, notice) for notice in shorter.notices)
            yield clean.with_text(metric.model_input(shorter, deletion.shift))

    measured = experiment.measure(make_variants, len(deletions), f"{unit}s", cost)
    outcomes = dict(zip(deletions, measured, strict=True))
    if joined := [axis.labels[n] for n, one in deletions.items() if one.joins_words(prompt)]:
        text = (
            f"Deleting {', '.join(map(quote, dict.fromkeys(joined[:5])))} joins the words on "
            "either side, so its effect includes that of merging them."
        )
        notices["joined-words"] = Notice("joined-words", text)

    attention = np.array(experiment.clean_runs[0].attention)  # [layers, heads, keys]
    by_token = np.mean([attention[layer, head] for layer, head in plan.every_head], axis=0)
    by_unit = np.add.reduceat(by_token[: len(prompt.tokens)], units.starts)
    rows, counts = [], Counter[Part]()
    for position, (n, span) in enumerate(ordinary.items()):
        part = axis.parts[n]
        row = {"label": axis.labels[n], "part": part, "index": counts[part], "span": span}
        row |= {"tokens": units.sizes[n], "attention": float(by_unit[n])}
        rows.append(row | outcomes.get(n, _NOT_DELETED) | {"position": position})
        counts[part] += 1
    sink = task.model.network.causal and not axis.special[0]
    return Occlusion(experiment.record(rows, sink=sink), [*task.notices, *notices.values()])


def _tokenize_without(task: Task, deletion: _Deletion) -> TokenizedInput:
    model, prompt, options = task.model, task.prompt, task.input_options
    strings = prompt.strings | {deletion.part: deletion.remainder(prompt)}
    if strings[deletion.part].strip():
        return retokenize(model, strings, options)
    strings[deletion.part] = ""
    if len(strings) == 1:  # nothing is left but the special tokens, or a decoder's start token
        empty = retokenize(model, strings, options)
        if not empty.tokens and model.start_token is None:
            raise InputError(
                f"Deleting the whole text leaves {model.name} nothing to read, since it has no "
                "start token. Give a longer text."
            )
        return empty if empty.tokens else retokenize(model, strings, replace(options, bos=True))

    from sdpa_cli.text.chat import TemplateError

    try:  # a message that loses all its words is dropped from the conversation
        others = {part: text for part, text in strings.items() if part != deletion.part}
        shorter = retokenize(model, others, options)
    except TemplateError:
        return replace(retokenize(model, strings, options), notices=[_EMPTIED])
    before, after = (one.tokens.parts.count("special") for one in (prompt, shorter))
    has_default = deletion.part == "system" and after > before
    return replace(shorter, notices=[_DEFAULT_SYSTEM] if has_default else [])


@dataclass(frozen=True, kw_only=True)
class UnitRow(Row):
    label: str
    part: Part
    index: int  # within the part
    position: int  # through all parts: the printed @N, and its place in `effects`
    span: Span
    tokens: int
    attention: float  # that it gets from the positions where the answer is read


class Occlusion(Attribution[UnitRow]):
    """`labels`, `effects` and `attention` are in the text's order. NaN marks what has to stay."""

    handles = get_args(Unit)
    row_type = UnitRow

    def __init__(self, record: Record, notices: Sequence[Notice]) -> None:
        super().__init__(record | {"rows": _with_positions(record)}, notices)
        self._in_order = sorted(self.rows, key=lambda row: row.position)
        self.labels = [row.label for row in self._in_order]
        self.effects = np.array([row.effect for row in self._in_order], float)
        self.attention = np.array([row.attention for row in self._in_order])
        if self.by == "word":
            names = number_repeats(self.labels)
        else:
            names = captions.numbered_excerpts(drop_common_starts(self.labels))
        self._names = [captions.display_name(name) for name in names]
        self._is_prompt = self.task == "next" and self.by != "word"
        self._sink = self._in_order[0] if record.get("sink") else None

    def name_of(self, row: UnitRow) -> str:
        return f'"{self._names[row.position]}"'

    def body(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        rows = self.top_rows(DEFAULT_PASSAGES if self._is_prompt else DEFAULT_TOP)
        findings = b.Section([b.Paragraph(finding) for finding in self._findings()])
        blocks: list[b.Block] = [self._table(rows, medium), findings]
        notes, first = self._notes(len(rows)), rows[0]
        if self.by == "word" or medium != "terminal":
            shaded, is_shortened = self._shaded_text(rows, medium)
            blocks.insert(0, shaded)
            if is_shortened:
                notes.append(f"… stands for omitted text. --top {len(self.rows)} shows all.")
        elif self._is_prompt and self.has_finding and "…" in self.name_of(first):
            passage = b.Paragraph(first_words(first.label, QUOTED_WORDS))
            blocks.insert(1, b.Section([passage], f"@{first.position}", "has the largest effect:"))
        return blocks, notes

    def _notes(self, listed: int) -> list[str]:
        unit = self.by
        kind = "Cross-attention" if self._record.get("attention") == "cross" else "Attention"
        attention = (
            f"{kind}: the share that a {unit} gets where the answer is read, in the mean of "
            f"{self.heads_caption() or 'the chosen heads'}."
        )
        if unit != "word":
            attention += f" A longer {unit} gets more, so compare it with its number of words."
        if self._is_prompt:
            attention += " Attention sinks inflate some passages too: trust the effect."
        if self._sink:
            attention += (
                " A decoder's first word is an attention sink, so it has no bar; --bos avoids that."
            )
        notes = [
            f"Leave-one-out occlusion deletes one {unit} at a time, so if two {unit}s say the "
            "same, neither seems to matter.",
            attention,
        ]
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
        pieces = [Piece(row.label, row.part, row.span, row.effect) for row in self._in_order]
        excerpt = Excerpt(pieces, self.strings, self.roles)
        strongest = [row.position for row in rows]
        limit = sys.maxsize if (self._top or 0) >= len(pieces) else MAX_WORDS[medium]
        select = excerpt.of_words if self.by == "word" else excerpt.of_passages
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
        if self.by == "word":
            return [b.TextColumn("word", names, tone="strong")]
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

    def _findings(self) -> list[str]:
        """What matters most, whether attention says the same, and what couldn't be measured."""
        measured = [row for row in self.rows if row.effect is not None]
        kept = [row for row in self.rows if row.effect is None]
        among = f"of the {self.by}s that can be deleted, " if kept else ""
        findings = [self.conclusion("without {}", among)]
        if len(self.rows) == 1:
            findings = [f"This is the only {self.by}, so its effect is against the empty text."]
        elif self.has_finding:
            findings += self._compare_with_attention(measured, " of these" if kept else "")
        if kept:
            most = max(kept, key=lambda row: row.attention)
            others = f" and {len(kept) - 1} more" if kept[1:] else ""
            findings.append(
                f"The answer needs {self.name_of(most)} (attention {most.attention:.3f}){others}, "
                "which can't be deleted to measure an effect."
            )
        return findings

    def _compare_with_attention(self, ranked: list[UnitRow], among: str) -> list[str]:
        candidates = [row for row in ranked if row is not self._sink]
        if len(candidates) < 2:
            return []
        if ranked[0] is self._sink:
            return [
                f"Attention can't confirm that, since the first {self.by} is an attention sink."
            ]
        most = max(candidates, key=lambda row: row.attention)
        name = self.name_of(most)
        if self._sink and self._sink.attention > most.attention:
            among += f" after the first {self.by}, an attention sink"
        if most in self.tied_rows():
            return [f"Attention agrees: {name} also gets the most{among}."]
        if abs(most.effect or 0) > 0.8 * abs(ranked[0].effect or 0):
            return [
                f"Attention roughly agrees: {name} gets the most{among}, and its effect is nearly "
                "as large."
            ]
        finding = (
            f"Attention disagrees: {name} gets the most{among}, yet its effect is only number "
            f"{ranked.index(most) + 1} of {len(ranked)}."
        )
        is_longest = all(most.tokens > row.tokens for row in ranked if row is not most)
        return [
            f"{finding} It is also the longest." if self.by != "word" and is_longest else finding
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
