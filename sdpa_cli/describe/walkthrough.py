"""One head's steps as numbered sections: whole matrices, or one query followed through them."""

import math

import numpy as np

from sdpa_cli.describe.formula import (
    BY_HAND,
    Step,
    input_steps,
    output_steps,
    qkv_steps,
    scale_comparison,
    score_sentences,
    score_steps,
    shape_text,
    step_title,
    strongest_keys,
    tokens_text,
    window_around,
)
from sdpa_cli.formatting import format_number, quote
from sdpa_cli.ops import entropy
from sdpa_cli.records.steps import Explanation, ModelHead
from sdpa_cli.types import Array
from sdpa_cli.types import blocks as b

MAX_ROWS = 20  # of a matrix in the walkthrough
LONG_TEXT = 60  # with more tokens, the walkthrough follows one query, so that it fits two screens


class Walkthrough:
    def __init__(self, result: Explanation) -> None:
        self.result, self.query = result, quote(result.queries[result.row])
        self.by_hand = not result.head or result.q.shape[1] <= BY_HAND
        self.decimals = 4 if self.by_hand else 2
        self.weight_decimals = max(self.decimals, 3)
        self.is_long = bool(result.head) and max(result.weights.shape) > LONG_TEXT
        self.one_query = result.focused or self.is_long
        self.weights = result.weights[result.row]
        self.top_key = int(self.weights.argmax())
        self.top_keys = strongest_keys(self.weights, 3 if self.is_long else MAX_ROWS)
        # The queries and the keys whose rows are shown.
        row_count = 1 if self.one_query else MAX_ROWS
        self.rows = window_around(result.row, len(result.queries), row_count)
        self.keys = window_around(result.row, len(result.keys), MAX_ROWS)
        if self.is_long:
            self.keys = slice(self.top_key, self.top_key + 1)

    def sections(self) -> list[b.Section]:
        result, sections = self.result, []
        if head := result.head:
            sections.append(self._tokens(head))
            sections += [self._matrix(step, head.tokens) for step in input_steps(head, self.rows)]
        q, k, v = qkv_steps(result, self.rows, self.keys)
        sections.append(self._matrix(q, result.queries))
        sections += [self._matrix(step, result.keys, by_key=True) for step in (k, v)]
        scores = score_steps(result, self.rows)
        weights, output = output_steps(result, self.rows)
        if self.one_query:
            sections += [self._query_scores(scores), self._weighted_sum(output)]
        else:
            sections += [self._matrix(step, result.queries) for step in (*scores, weights, output)]
        if result.why_scale:
            sections.insert(-1, self._why_scale())
        return [part._replace(title=f"{n}. {part.title}") for n, part in enumerate(sections, 1)]

    def _tokens(self, head: ModelHead) -> b.Section:
        blocks: list[b.Block] = [b.Paragraph(tokens_text(head))]
        pairs = [(token, str(n)) for token, n in zip(head.tokens, head.ids, strict=True)]
        if len(pairs) > LONG_TEXT:
            shown = window_around(self.result.row, len(pairs), 7)
            blocks.append(_cropped("Tokens", shown, len(pairs)))
            pairs = pairs[shown]
        return b.Section([*blocks, b.AnnotatedWords(pairs)], "Tokens", str(len(head.ids)))

    def _matrix(self, step: Step, labels: list[str], by_key: bool = False) -> b.Section:
        """One step's matrix. `labels` has all its rows, which are keys if `by_key`."""
        rows = self.keys if by_key else self.rows
        blocks: list[b.Block] = [b.Paragraph(step.text)]
        remark = shape_text((len(labels), step.numbers.shape[1]))
        if self.one_query and not by_key:
            remark += ", one row shown"
        elif self.is_long:
            remark += ", the strongest key's row shown"
        elif len(labels) > MAX_ROWS:
            blocks.append(_cropped("Rows", rows, len(labels)))

        matrix = self._vectors(step.numbers, labels[rows])
        if step.kind != "vectors":
            matrix = matrix._replace(columns=self.result.keys, max_parts=4 if self.by_hand else 2)
        if step.kind == "weights":
            extent = b.Extent(float(self.result.weights.max()))
            matrix = matrix._replace(extent=extent, decimals=self.weight_decimals)
        return b.Section([*blocks, matrix], step_title(self.result, step), remark)

    def _vectors(self, numbers: Array, labels: list[str]) -> b.Matrix:
        extent = b.Extent.around_zero(numbers)
        return b.Matrix(numbers, labels, None, extent, self.decimals, 4 if self.by_hand else 0)

    def _query_scores(self, steps: list[Step]) -> b.Section:
        """The example query's arithmetic, from its dot products to its weights."""
        result = self.result
        scores = result.scores[result.row].astype(float)
        visible = scores[np.isfinite(scores)]
        shift = float(visible.max()) if visible.size and abs(visible.max()) > 9 else 0.0
        shifted = f", less the largest ({shift:.6g}) to keep it in range" if shift else ""
        sentences = [
            "q·k: multiply the query's numbers with the key's in pairs, and add up.",
            *score_sentences(result),
            f"Softmax: raise e to each score{shifted}, and divide by the total.",
        ]
        table = self._score_table(steps, np.exp(scores - shift))
        blocks: list[b.Block] = [*map(b.Paragraph, sentences), table]
        if self.by_hand and result.q.shape[1] <= 2 * BY_HAND:
            blocks.append(b.Paragraph(self._dot_product(self.top_key)))
        return b.Section(blocks, f"From {self.query} to each key", f"1 × {len(scores)}")

    def _score_table(self, steps: list[Step], exponentials: Array) -> b.Table:
        """A line for each key, and one for the totals."""
        result, weights = self.result, self.weights
        stages = {step.heading: step.numbers[0] for step in steps if step.heading}
        if result.mask is not None or result.bias is not None:
            stages["score"] = result.scores[result.row]
        keys = self.top_keys if self.is_long else list(range(len(result.keys)))
        total = f"total of {len(result.keys):,}" if self.is_long else "total"
        labels = [*(result.keys[key] for key in keys), total]
        columns: list[b.Column] = [b.TextColumn("key", labels, tone="strong")]
        for heading, numbers in stages.items():
            decimals = b.decimals_needed(numbers, self.decimals)
            texts = [format_number(n, decimals) for n in numbers[keys].tolist()]
            columns.append(b.TextColumn(heading, [*texts, ""]))

        def with_total(numbers: Array) -> list[str]:
            listed = [*numbers[keys].tolist(), float(numbers.sum())]
            return [format_number(n, self.weight_decimals) for n in listed]

        columns += [
            b.TextColumn("exp", with_total(exponentials)),
            b.BarColumn("weight", with_total(weights), weights[keys].tolist(), b.Extent(1)),
        ]
        return b.Table(columns, faint=[len(keys)])

    def _dot_product(self, key: int) -> str:
        """The example query's dot product with one key, written out."""

        def factor(number: float) -> str:
            return f"({number:.6g})" if number < 0 else f"{number:z.6g}"

        result = self.result
        pairs = zip(result.q[result.row].tolist(), result.k[key].tolist(), strict=True)
        terms = " + ".join(f"{factor(q)}×{factor(k)}" for q, k in pairs)
        return f"For {quote(result.keys[key])}: q·k = {terms} = {result.dot[result.row, key]:z.6g}"

    def _why_scale(self) -> b.Section:
        result, keys = self.result, self.top_keys
        distributions, text = scale_comparison(result)
        labels = [*(result.keys[key] for key in keys), "entropy"]
        columns: list[b.Column] = [b.TextColumn("key", labels, tone="strong")]
        for name, weights in distributions.items():
            shown = weights[keys].tolist()
            texts = [f"{n:.{self.weight_decimals}f}" for n in (*shown, float(entropy(weights)))]
            columns.append(b.BarColumn(name, texts, shown, b.Extent(1)))

        counts = " and ".join(f"{math.exp(entropy(p)):.1f}" for p in distributions.values())
        note = f"Entropy, in nats, measures spread: as if shared evenly by {counts} keys."
        if len(keys) < len(result.keys):
            note += f" These are the {len(keys)} strongest keys."
        blocks = b.Paragraph(text), b.Table(columns, faint=[len(keys)]), b.Paragraph(note, "faint")
        return b.Section(blocks, "Why scale?", f"the row of {self.query}")

    def _weighted_sum(self, step: Step) -> b.Section:
        """The example query's output, as the sum of each weight times its value."""
        result, (output,) = self.result, step.numbers
        weights, keys = self.weights, self.top_keys
        terms = [weights[key] * result.v[key] for key in keys]
        labels = [f"{weights[key]:.{self.decimals}f} × {result.keys[key]}" for key in keys]
        if len(keys) < len(weights):
            terms.append(output - sum(terms))
            labels.append("all others")
        matrix = self._vectors(np.stack([*terms, output]), [*labels, "sum"])
        blocks = b.Paragraph(step.text), matrix
        return b.Section(blocks, f"Output of {self.query}", f"1 × {len(output)}")


def _cropped(noun: str, shown: slice, total: int) -> b.Paragraph:
    text = f"{noun} {shown.start} to {shown.stop - 1} of {total}; --json has all."
    return b.Paragraph(text, "faint")
