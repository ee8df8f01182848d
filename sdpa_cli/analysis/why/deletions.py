"""The answer of `why` by word, or by a longer unit."""

import sys
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sdpa_cli.analysis.predict.task import Score
from sdpa_cli.analysis.why.dependence import Attribution, Change, by_size
from sdpa_cli.analysis.why.excerpts import ROOM, Excerpt, Piece, opening, telling
from sdpa_cli.analysis.why.experiment import Experiment
from sdpa_cli.engine.grouping import Grouping
from sdpa_cli.engine.plan import Plan
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import Unit
from sdpa_cli.text import captions
from sdpa_cli.text.words import distinct, find_words
from sdpa_cli.types import Part, Span
from sdpa_cli.types import blocks as b

PASSAGES = 16  # rows for a prompt, where the user didn't say how many
QUOTED = 80  # words of the passage that matters most


@dataclass(frozen=True, kw_only=True)
class Deletion(Change):
    label: str
    part: Part
    index: int  # within the part
    span: Span
    tokens: int
    attention: float  # that it gets from the positions where the answer is read

    @property
    def name(self) -> str:
        return quote(self.label)


class Deletions(Attribution):
    """`effects` and `attention` are in the order of the text, with NaN for what has to stay."""

    rows: list[Deletion]

    def __init__(
        self,
        experiment: Experiment,
        unit: Unit,
        top: int | None,
        units: Grouping,
        verdicts: dict[int, Score],
        plan: Plan,
    ) -> None:
        """`verdicts` goes by the place among `units`. `plan` says whose attention is reported."""
        super().__init__(experiment, unit, top)
        self._unit, self._plan = unit, plan
        passage, axis = experiment.task.passage, units.axis
        attention = np.array(experiment.traces[0].attention)  # [layers, heads, keys]
        by_head = attention[np.ix_(plan.layers, plan.heads)][plan.is_chosen]
        received = np.add.reduceat(by_head.mean(axis=0)[: len(passage.tokens)], units.starts)

        self._in_order: list[Deletion] = []
        counts = Counter[Part]()
        for place, (part, span) in enumerate(zip(axis.parts, axis.spans, strict=True)):
            if span:
                row = Deletion(
                    label=axis.labels[place],
                    part=part,
                    index=counts[part],
                    span=span,
                    tokens=units.sizes[place],
                    attention=float(received[place]),
                    **self.outcome(verdicts.get(place)),
                )
                self._in_order.append(row)
                counts[part] += 1
        self.rows = by_size(self._in_order)
        self.effects = np.array([row.effect for row in self._in_order], float)
        self.attention = np.array([row.attention for row in self._in_order])

        labels = [row.label for row in self._in_order]
        names = distinct(labels) if unit == "word" else captions.abridged(telling(labels))
        self._names = dict(zip(self._in_order, map(captions.visible, names), strict=True))
        self._places = {row: place for place, row in enumerate(self._in_order)}
        self._is_prompt = self.task == "next" and unit != "word"
        input_options = experiment.task.input_options
        is_given = (
            input_options.generate or input_options.reply or experiment.task.target_options.answer
        )
        self._is_one_token_of_a_reply = (
            self.task == "next" and input_options.is_chat and not is_given
        )
        if self._is_prompt:
            self.listed = top or PASSAGES
        is_sink = experiment.model.network.causal and not axis.special[0]
        self._sink = self._in_order[0] if is_sink else None

    def blocks(self, medium: b.Medium) -> tuple[list[b.Block], list[str]]:
        unit, rows, plan = self._unit, self.shown(), self._plan
        kind = "Cross-attention" if plan.kind == "cross" else "Attention"
        table = self._passages(rows, medium) if self._is_prompt else self._table(rows)
        blocks: list[b.Block] = [table, b.Section(self._findings())]
        shaded, is_cut = self._shaded(medium)
        if unit == "word" or medium != "terminal":
            blocks.insert(0, shaded)
        elif self._is_prompt and "…" in self._names[rows[0]]:
            whole = b.Prose(opening(rows[0].label, QUOTED))
            blocks.insert(
                1, b.Section([whole], f"@{self._places[rows[0]]}", "has the largest effect:")
            )
        notes = [
            f"Each {unit} is deleted on its own, so {unit}s that stand in for each other can all "
            "seem not to matter.",
            f"{kind}: the share that a {unit} gets where the answer is read, in the mean of "
            f"{captions.layers_and_heads(plan.layers, plan.heads, plan.pairs)}.",
        ]
        if unit != "word":
            notes[-1] += f" A longer {unit} gathers more, so weigh it against its words."
        if self._is_prompt:
            notes[-1] += " Idle heads lift some passages too: trust the effect."
        if self._is_one_token_of_a_reply:
            notes.insert(
                0, "This is only the reply's first token. --generate 30 follows all of it."
            )
        if self._sink:
            notes[-1] += (
                " Idle heads rest on a decoder's first word, so it has no bar; --bos frees it."
            )
        if len(rows) < sum(row.effect is not None for row in self.rows):
            notes.append(
                f"The table has the {len(rows)} largest effects of {plural(len(self.rows), unit)}. "
                "--top N lists more, and --json all."
            )
        if is_cut and shaded in blocks:
            notes.append(f"… stands for text that is left out. --top {len(self.rows)} shows all.")
        return blocks, notes

    def _shaded(self, medium: b.Medium) -> tuple[b.ShadedText, bool]:
        """The text, and whether some of it is left out."""
        pieces = [Piece(row.label, row.part, row.span, row.effect) for row in self._in_order]
        excerpt = Excerpt(pieces, self.strings, self.roles)
        strongest = [self._places[row] for row in self.shown()]
        room = sys.maxsize if (self._top or 0) >= len(pieces) else ROOM[medium]
        if self._unit == "word":
            stretches = excerpt.of_words(strongest, room)
        else:
            stretches = excerpt.of_passages(strongest, room)
        return b.ShadedText(stretches, self.extent(), self.ends()), excerpt.is_cut

    def _table(self, rows: list[Deletion]) -> b.Table:
        changes = self.columns(rows, "without it")
        return b.Table([*self._naming(rows), *changes, self._attention(rows)])

    def _passages(self, rows: list[Deletion], medium: b.Medium) -> b.Table:
        """The passages of a prompt stay in its order."""
        rows = sorted(rows, key=self._places.__getitem__)
        effect = self.effect_bars(rows)
        if medium == "terminal" and -min(effect.values) < effect.extent.top / 32:
            # Those below zero are too small for a bar, so the others get all the room.
            values = [max(value, 0) for value in effect.values]
            effect = effect._replace(values=values, extent=b.Extent(effect.extent.top, "amount"))
        return b.Table([*self._naming(rows), effect, self._attention(rows)])

    def _naming(self, rows: list[Deletion]) -> list[b.Column]:
        names = [self._names[row] for row in rows]
        if self._unit == "word":
            return [b.Words("word", names, tone="strong")]
        lengths = [len(find_words(row.label)) for row in rows]
        columns: list[b.Column] = [
            b.Words(self._unit, names, "<", "strong"),
            b.Words("words", [f"{length:,}" for length in lengths], tone="faint"),
        ]
        if self.roles and self._is_prompt:
            parts = [row.part for row in rows]
            roles = ["" if own == last else self.roles[own] for last, own in pairwise(["", *parts])]
            columns.insert(0, b.Words("", roles, "<", "faint"))
        return columns

    def _attention(self, rows: list[Deletion]) -> b.Bars:
        most = max((row.attention for row in self.rows if row is not self._sink), default=1)
        texts = [f"{row.attention:.3f}" for row in rows]
        shares = [0 if row is self._sink else row.attention for row in rows]  # it is off the scale
        return b.Bars("attention", texts, shares, b.Extent(most), quiet=True)

    def _findings(self) -> list[b.Block]:
        """What matters most, and whether attention says the same."""
        ranked = [row for row in self.rows if row.effect is not None]
        staying = [row for row in self.rows if row.effect is None]
        first, names = ranked[0], self._names
        among = f"Of the {self._unit}s that can be deleted, " if staying else ""
        outcome = f"without it, {self.consequence(first)}"
        if self.is_distance:
            outcome = "deleting it moves the embedding furthest"
        findings = [f'{among}"{names[first]}" matters most: {outcome}.']
        if self.is_idle:
            findings = [f"No {self._unit} makes a difference when it is deleted."]
        elif verdict := self._agreement(ranked, " of these" if staying else ""):
            findings.append(verdict)
        if staying:
            most = max(staying, key=lambda row: row.attention)
            others = f" and {len(staying) - 1} more" if staying[1:] else ""
            findings.append(
                f'The answer needs "{names[most]}" (attention {most.attention:.3f}){others}, '
                "which can't be deleted and weighed."
            )
        return [b.Prose(finding) for finding in findings]

    def _agreement(self, ranked: list[Deletion], among: str) -> str | None:
        noticed = [row for row in ranked if row is not self._sink]
        if len(noticed) < 2:
            return None
        if ranked[0] is self._sink:
            return "Attention can't confirm that, since idle heads rest there in any case."
        most = max(noticed, key=lambda row: row.attention)
        if self._sink and self._sink.attention > most.attention:
            among += f" after the first {self._unit}, where idle heads rest"
        if most is ranked[0]:
            return f'Attention agrees: "{self._names[most]}" also gets the most{among}.'
        if abs(most.effect or 0) > 0.8 * abs(ranked[0].effect or 0):
            return (
                f'Attention roughly agrees: "{self._names[most]}" gets the most{among}, and its '
                "effect is nearly as large."
            )
        verdict = (
            f'Attention disagrees: "{self._names[most]}" gets the most{among}, yet its effect '
            f"is only number {ranked.index(most) + 1} of {len(ranked)}."
        )
        others = (row.tokens for row in ranked if row is not most)
        is_longest = self._unit != "word" and most.tokens > max(others)
        return f"{verdict} It is also the longest." if is_longest else verdict
