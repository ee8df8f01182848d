"""The answer of `explain` and `compute`."""

import numpy as np

from sdpa_cli.analysis.explain import steps, walk
from sdpa_cli.analysis.explain.steps import Step
from sdpa_cli.analysis.explain.working import Working
from sdpa_cli.analysis.show.shown import frame_record
from sdpa_cli.formatting import quote
from sdpa_cli.options import STEP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record, rounded

CONTRASTED = 14  # keys
PICTURED = 64  # tokens; with more, the chain can't be read at the width of a page


class Explanation(AnalysisResult):
    """One head's `q`, `k`, `v`, `dot`, `scores`, `weights` and `output`, as arrays."""

    formats = STEP_FORMATS

    def __init__(self, working: Working) -> None:
        self.working, self.notices = working, working.notices
        self.queries, self.keys = working.queries, working.keys
        self.q, self.k, self.v, self.dot = working.q, working.k, working.v, working.dot
        self.scores, self.weights, self.output = working.scores, working.weights, working.output

    def for_output(self, needs: OutputNeeds) -> "Explanation":
        needs.check(4, len(self.queries), len(self.keys), "a shorter text")
        return self

    def as_array(self) -> Array:
        return self.weights

    def record(self, top: int) -> Record:
        working = self.working
        record: Record = {"schema": SCHEMA, "queries": self.queries, "keys": self.keys}
        if head := working.head:
            record = frame_record(head.result) | {
                "layer": head.spec.index,
                "head": head.index,
                "key_head": head.key_head,
                "ids": head.ids,
                "embeddings": rounded(head.embeddings),
                "x": rounded(head.x),
            }
        record["focus"] = working.row if working.focused else None
        record |= {"q": rounded(self.q), "k": rounded(self.k), "v": rounded(self.v)}
        record |= {"dot": rounded(self.dot), "scale": working.scale}
        if working.bias is not None:
            record["bias"] = rounded(working.bias)
        record |= {name: rounded(term) for name, term in working.terms.items()}
        if working.softcap is not None:
            record["softcap"] = working.softcap
        if working.mask is not None:
            record["mask"] = working.mask.tolist()
        scores = [[None if n == -np.inf else n for n in row] for row in rounded(self.scores)]
        return record | {
            "scores": scores,
            "weights": rounded(self.weights),
            "output": rounded(self.output),
            "warnings": [one.text for one in self.notices if one.code != "sink"],
        }

    def describe(self, medium: b.Medium) -> b.Document:
        working, head = self.working, self.working.head
        title = steps.formula(working)
        subject = captions.subject(head.result) if head else "your own matrices, in float64"
        if medium != "terminal" and head:
            subject = f"{quote(head.result.text)} · {subject}"
        if medium == "figure":
            notes = [self._key()]
            notes += [step.about for step in steps.scoring(working)[1:] if step.name != "With bias"]
            return b.Document(title, [self._chain()], subject, notes=notes, notices=self.notices)

        lead = [b.Prose(head.chosen, "faint")] if head and head.chosen else []
        blocks: list[b.Block] = [*walk.sections(working)]
        if medium == "page":
            if max(self.weights.shape) <= PICTURED:
                blocks.insert(0, b.Section([self._chain(), b.Prose(self._key(), "faint")]))
            return b.Document(title, blocks, subject, lead, notices=self.notices)
        if not working.focused:
            name = "WORD" if head else "@0"
            blocks.append(b.Prose(f"--focus {name} follows one row alone through the sums."))
        return b.Document(title, blocks, lead=[b.Prose(subject), *lead], notices=self.notices)

    def _key(self) -> str:
        key = (
            f"Each row is a token; the outlined one is {quote(self.queries[self.working.row])}. "
            "Q · K pairs each row of Q with each row of K. Orange is negative and blue positive."
        )
        return key if self.working.mask is None else f"{key} Hatched cells are masked."

    def _chain(self) -> b.Chain:
        working = self.working
        q, k, v = steps.projections(working)
        scoring = steps.scoring(working)
        weights, output = steps.mixing(working)
        # The scores share one colour scale, so that the division shows as a fading.
        of_scores = b.Extent.around_zero(np.stack([step.numbers for step in scoring]))
        drawn = [q, k, *(s for s in scoring if s.name != "Not scaled"), weights, v, output]
        return b.Chain([self._stage(step, of_scores) for step in drawn], self._contrast())

    def _stage(self, step: Step, of_scores: b.Extent) -> b.Stage:
        working, extent = self.working, of_scores
        if step.kind == "vectors":
            extent = b.Extent.around_zero(step.numbers)
        elif step.kind == "weights":
            extent = b.Extent(float(step.numbers.max()))
        masked = None
        if working.mask is not None and step.name in ("Masked", "Weights"):
            masked = ~working.mask
        columns = None if step.kind == "vectors" else self.keys
        matrix = b.Matrix(step.numbers, step.rows, columns, extent, masked=masked)
        example = None if step.name in ("K", "V") else working.row
        return b.Stage(step.sign, step.name, matrix, example)

    def _contrast(self) -> b.Contrast:
        """The example row with and without the scale."""
        working = self.working
        keys = steps.strongest_keys(working, CONTRASTED)
        (own, rival), _ = steps.comparison(working)
        own_entropy, rival_entropy = working.entropies
        return b.Contrast(
            "Why scale?",
            [self.keys[key] for key in keys],
            (self.weights[working.row, keys].tolist(), working.rival[keys].tolist()),
            (f"{own}: entropy {own_entropy:.2f}", f"{rival}: entropy {rival_entropy:.2f}"),
        )
