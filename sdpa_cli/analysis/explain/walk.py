"""A working as numbered sections: the whole matrices, or one query followed through them."""

import math

import numpy as np

from sdpa_cli.analysis.explain import steps
from sdpa_cli.analysis.explain.steps import Step
from sdpa_cli.analysis.explain.working import Head, Working
from sdpa_cli.formatting import quote, written
from sdpa_cli.types import blocks as b
from sdpa_cli.types.blocks import places_for

MOST_ROWS = 20
LONG = 60
"""With more tokens than this, one row is followed to its strongest keys, to fit two screens."""
BY_HAND = 4
"""A head's vectors up to this long can be followed on paper, so they get more decimals."""


def sections(working: Working) -> list[b.Section]:
    walk, found = _Walk(working), []
    if working.head:
        found.append(_tokens(working.head, working.row))
        found += [walk.step(step) for step in steps.inputs(working.head)]
    found += [walk.step(step, by_query=step.name == "Q") for step in steps.projections(working)]
    if walk.follows_one:
        found += [walk.one_query(), walk.why_scale(), walk.mix()]
    else:
        weights, output = steps.mixing(working)
        found += [walk.step(step) for step in (*steps.scoring(working), weights)]
        found += [walk.why_scale(), walk.step(output)]
    return [part._replace(title=f"{n}. {part.title}") for n, part in enumerate(found, 1)]


def _tokens(head: Head, row: int) -> b.Section:
    reader = "The decoder's input" if head.spec.kind in ("decoder", "cross") else "The text"
    about = b.Prose(f"{reader} is cut into tokens, and each has an id.")
    pairs = [(token, str(n)) for token, n in zip(head.fed, head.ids, strict=True)]
    blocks: list[b.Block] = [about, b.Pairs(pairs)]
    if len(pairs) > LONG:
        some = around(row, len(pairs), 7)
        shown = f"Tokens {some.start} to {some.stop - 1} of {len(pairs)}; --json has all."
        blocks[1:] = [b.Prose(shown, "faint"), b.Pairs(pairs[some])]
    return b.Section(blocks, "Tokens", str(len(head.ids)))


def around(row: int, total: int, count: int) -> slice:
    first = min(max(row - count // 2, 0), max(total - count, 0))
    return slice(first, first + count)


class _Walk:
    def __init__(self, working: Working) -> None:
        self.working, self.name = working, quote(working.queries[working.row])
        self.by_hand = not working.head or working.q.shape[1] <= BY_HAND
        self.places = 4 if self.by_hand else 2
        self.weight_places = max(self.places, 3)
        self.is_long = bool(working.head) and max(working.weights.shape) > LONG
        self.follows_one = working.focused or self.is_long
        self.most_keys = 3 if self.is_long else MOST_ROWS

    def step(self, step: Step, by_query: bool = True) -> b.Section:
        """One matrix: all of it, its example row, or as many rows around that as can be read."""
        working, total = self.working, len(step.rows)
        blocks: list[b.Block] = [b.Prose(step.about)]
        some, remark = around(working.row, total, MOST_ROWS), step.shape
        if self.follows_one and by_query:
            some, remark = slice(working.row, working.row + 1), f"{step.shape}, one row shown"
        elif self.is_long:
            key = int(working.weights[working.row].argmax())
            some, remark = slice(key, key + 1), f"{step.shape}, the strongest key's row shown"
        elif total > MOST_ROWS:
            shown = f"Rows {some.start} to {some.stop - 1} of {total}; --json has all."
            blocks.append(b.Prose(shown, "faint"))

        numbers, is_vectors = step.numbers[some], step.kind == "vectors"
        extent, places = b.Extent.around_zero(numbers), self.places
        if step.kind == "weights":
            extent, places = b.Extent(float(step.numbers.max())), self.weight_places
        columns = None if is_vectors else working.keys
        matrix = b.Matrix(
            numbers, step.rows[some], columns, extent, places, self._parts(is_vectors)
        )
        return b.Section([*blocks, matrix], step.name, remark)

    def _parts(self, is_vectors: bool) -> int:
        if self.by_hand:
            return 4
        return 0 if is_vectors else 2

    def one_query(self) -> b.Section:
        working, row = self.working, self.working.row
        scoring, scores = steps.scoring(working), working.scores[row].astype(float)
        seen = scores[np.isfinite(scores)]
        shift = float(seen.max()) if seen.size and abs(seen.max()) > 9 else 0.0
        taken = f", less the largest ({shift:.6g}) to keep it in range" if shift else ""
        sentences = [
            "q·k: multiply the query's numbers with the key's in pairs, and add up.",
            *(step.about for step in scoring[1:] if step.name != "With bias"),
            f"Softmax: raise e to each score{taken}, and divide by the total.",
        ]
        blocks: list[b.Block] = [*map(b.Prose, sentences), self._sums(scoring, shift)]
        if self.by_hand and working.q.shape[1] <= 2 * BY_HAND:
            blocks.append(b.Prose(self._one_product(int(working.weights[row].argmax()))))
        return b.Section(blocks, f"From {self.name} to each key", f"1 × {len(scores)}")

    def _sums(self, scoring: list[Step], shift: float) -> b.Table:
        """A line for each key, from its dot product to its weight, and then the totals."""
        working, row = self.working, self.working.row
        titles = {
            "QKᵀ": "q·k",
            "Scaled": scoring[1].sign,
            "Position bias": "bias",
            "Content → position": "c→p",
            "Position → content": "p→c",
            "Soft cap": "capped",
        }
        stages = {titles[step.name]: step.numbers[row] for step in scoring if step.name in titles}
        if working.mask is not None or working.bias is not None:
            stages["score"] = working.scores[row]
        keys = steps.strongest_keys(working, self.most_keys if self.is_long else len(working.keys))
        last = f"total of {len(working.keys):,}" if self.is_long else "total"
        names = [*(working.keys[key] for key in keys), last]
        columns: list[b.Column] = [b.Words("key", names, tone="strong")]
        for title, numbers in stages.items():
            places = places_for(numbers, self.places)
            texts = [written(n, places) for n in numbers[keys].tolist()]
            columns.append(b.Words(title, [*texts, ""]))

        powers, weights = np.exp(working.scores[row].astype(float) - shift), working.weights[row]
        power_texts, weight_texts = (
            [
                written(n, self.weight_places)
                for n in (*numbers[keys].tolist(), float(numbers.sum()))
            ]
            for numbers in (powers, weights)
        )
        columns.append(b.Words("exp", power_texts))
        columns.append(b.Bars("weight", weight_texts, weights[keys].tolist(), b.Extent(1)))
        return b.Table(columns, faint=[len(keys)])

    def _one_product(self, key: int) -> str:
        def factor(number: float) -> str:
            return f"({number:.6g})" if number < 0 else f"{number:z.6g}"

        working = self.working
        pairs = zip(working.q[working.row].tolist(), working.k[key].tolist(), strict=True)
        terms = " + ".join(f"{factor(q)}×{factor(k)}" for q, k in pairs)
        dot = working.dot[working.row, key]
        return f"For {quote(working.keys[key])}: q·k = {terms} = {dot:z.6g}"

    def why_scale(self) -> b.Section:
        working = self.working
        names, moral = steps.comparison(working)
        keys = steps.strongest_keys(working, self.most_keys)
        labels = [working.keys[key] for key in keys]
        columns: list[b.Column] = [b.Words("key", [*labels, "entropy"], tone="strong")]
        rows = working.weights[working.row], working.rival
        for name, weights, spread in zip(names, rows, working.entropies, strict=True):
            shares = weights[keys].tolist()
            texts = [f"{number:.{self.weight_places}f}" for number in (*shares, spread)]
            columns.append(b.Bars(name, texts, shares, b.Extent(1)))

        spreads = " and ".join(f"{math.exp(spread):.1f}" for spread in working.entropies)
        note = f"Entropy, in nats, measures spread: as if shared evenly by {spreads} keys."
        if len(keys) < len(working.keys):
            note += f" These are the {len(keys)} strongest keys."
        blocks = b.Prose(moral), b.Table(columns, faint=[len(keys)]), b.Prose(note, "faint")
        return b.Section(blocks, "Why scale?", f"the row of {self.name}")

    def mix(self) -> b.Section:
        working = self.working
        weights, output = working.weights[working.row], working.output[working.row]
        keys = steps.strongest_keys(working, self.most_keys)
        parts = [weights[key] * working.v[key] for key in keys]
        labels = [f"{weights[key]:.{self.places}f} × {working.keys[key]}" for key in keys]
        if len(keys) < len(weights):
            parts.append(output - sum(parts))
            labels.append("all others")
        numbers = np.stack([*parts, output])
        extent, parts_across = b.Extent.around_zero(numbers), self._parts(is_vectors=True)
        matrix = b.Matrix(numbers, [*labels, "sum"], None, extent, self.places, parts_across)
        about = b.Prose(steps.mixing(working)[1].about)
        return b.Section([about, matrix], f"Output of {self.name}", f"1 × {len(output)}")
