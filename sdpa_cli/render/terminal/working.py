"""A working on a terminal: the whole matrices, or one query followed through them."""

import math

import numpy as np
from rich.segment import Segment

from sdpa_cli.printable import printable, quote
from sdpa_cli.records import Array, Head, Working
from sdpa_cli.render import lesson
from sdpa_cli.render.colours import Scale
from sdpa_cli.render.lesson import Step, written
from sdpa_cli.render.terminal.columns import Cell, columns
from sdpa_cli.render.terminal.lists import BAR
from sdpa_cli.render.terminal.matrices import INDENT, WRITTEN_OUT, matrix
from sdpa_cli.render.terminal.screen import BOLD, DIM, Line, Screen, bar, cut, flow

MOST_ROWS = 20


def draw(working: Working, screen: Screen) -> list[Line]:
    page = _Page(working, screen)
    if head := working.head:
        page.tokens(head)
        for step in lesson.inputs(head):
            page.step(step, by_query=True)
    for step in lesson.projections(working):
        page.step(step, by_query=step.name == "Q")
    if working.focused:
        page.one_query()
        page.why_scale()
        page.mix()
    else:
        weights, output = lesson.mixing(working)
        for step in (*lesson.scoring(working), weights):
            page.step(step, by_query=True)
        page.why_scale()
        page.step(output, by_query=True)
    return page.finish()


class _Page:
    def __init__(self, working: Working, screen: Screen) -> None:
        self.working, self.screen, self.count = working, screen, 0
        self.name = quote(working.queries[working.row])
        self.by_hand = not working.head or working.q.shape[1] <= WRITTEN_OUT // 2
        self.places = 4 if self.by_hand else 2
        self.lines = screen.prose(lesson.formula(working), BOLD) + screen.prose(
            lesson.subject(working)
        )
        if working.head and working.head.chosen:
            self.lines += screen.prose(working.head.chosen, DIM)

    def section(self, title: str, shape: str, about: str) -> None:
        self.count += 1
        self.lines += [[], [Segment(f"{self.count}. {title}", BOLD), Segment(f"  {shape}", DIM)]]
        self.say(about)

    def say(self, text: str) -> None:
        self.lines += self.screen.prose(text, indent=INDENT)

    def table(self, header: list[str], rows: list[list[Cell]], align: str) -> None:
        self.lines += [[Segment(" " * INDENT), *line] for line in columns(header, rows, align)]

    def tokens(self, head: Head) -> None:
        reader = "The decoder's input" if head.site.kind in ("decoder", "cross") else "The text"
        self.section(
            "Tokens", str(len(head.ids)), f"{reader} is cut into tokens, and each has an id."
        )
        pairs = (
            [Segment(t, BOLD), Segment(f" {i}", DIM)]
            for t, i in zip(head.fed, head.ids, strict=True)
        )
        self.lines += [
            [Segment(" " * INDENT), *line] for line in flow(pairs, self.screen.width - INDENT, "  ")
        ]

    def step(self, step: Step, by_query: bool) -> None:
        working, total = self.working, len(step.rows)
        one_row = ", one row shown" * (working.focused and by_query)
        self.section(step.name, step.shape + one_row, step.about)
        first = min(max(working.row - MOST_ROWS // 2, 0), max(total - MOST_ROWS, 0))
        some = slice(first, first + MOST_ROWS)
        if working.focused and by_query:
            some = slice(working.row, working.row + 1)
        elif total > MOST_ROWS:
            self.lines += self.screen.prose(
                f"Rows {first} to {first + MOST_ROWS - 1} of {total}; --json has all.", DIM, INDENT
            )
        is_weights = step.kind == "weights"
        self.lines += matrix(
            step.numbers[some],
            step.rows[some],
            None if step.kind == "vectors" else working.keys,
            self.screen,
            max(self.places, 3 * is_weights),
            Scale(self.screen.theme, float(step.numbers.max()) or 1) if is_weights else None,
            blocks=4 if self.by_hand else 0 if step.kind == "vectors" else 2,
        )

    def one_query(self) -> None:
        working, row = self.working, self.working.row
        steps, scores = lesson.scoring(working), working.scores[row].astype(float)
        seen = scores[np.isfinite(scores)]
        shift = float(seen.max()) if seen.size and abs(seen.max()) > 9 else 0.0
        powers = np.exp(scores - shift)

        self.section(
            f"From {self.name} to each key",
            f"1 × {len(scores)}",
            "q·k: multiply the query's numbers with the key's in pairs, and add up.",
        )
        for step in steps[1:]:
            if step.name != "With bias":
                self.say(step.about)
        taken = f", less the largest ({shift:.6g}) to keep it in range" if shift else ""
        self.say(f"Softmax: raise e to each score{taken}, and divide by the total.")

        titles = {
            "QKᵀ": "q·k",
            "Scaled": steps[1].sign,
            "Position bias": "bias",
            "Soft cap": "capped",
        }
        fields = {titles[s.name]: s.numbers[row] for s in steps if s.name in titles}
        if working.mask is not None or working.bias is not None:
            fields["score"] = working.scores[row]
        texts = [
            [written(n, lesson.decimals(f, self.places)) for n in f.tolist()]
            for f in fields.values()
        ]
        places, weights = max(self.places, 3), working.weights[row]
        texts += [[written(n, places) for n in f.tolist()] for f in (powers, weights)]
        room = max(min(self.screen.width - 26 - sum(max(map(len, t)) + 3 for t in texts), 20), 0)
        rows: list[list[Cell]] = [
            [Segment(cut(key, 14), BOLD), *cells, Segment(bar(weight, room), BAR)]
            for key, weight, *cells in zip(working.keys, weights.tolist(), *texts, strict=True)
        ]
        totals = [written(float(f.sum()), places) for f in (powers, weights)]
        rows.append([Segment(text, DIM) for text in ("total", *[""] * len(fields), *totals, "")])
        self.table(["key", *fields, "exp", "weight", ""], rows, ">" * (len(fields) + 3) + "<")
        if self.by_hand and working.q.shape[1] <= WRITTEN_OUT:
            self.say(self._one_product(int(weights.argmax())))

    def _one_product(self, key: int) -> str:
        working = self.working
        pairs = zip(working.q[working.row].tolist(), working.k[key].tolist(), strict=True)
        terms = " + ".join(
            "×".join(f"({n:.6g})" if n < 0 else f"{n:z.6g}" for n in pair) for pair in pairs
        )
        return (
            f"For {quote(working.keys[key])}: q·k = {terms} = {working.dot[working.row, key]:z.6g}"
        )

    def why_scale(self) -> None:
        working = self.working
        names, moral = lesson.comparison(working)
        self.section("Why scale?", f"the row of {self.name}", moral)
        both: tuple[Array, Array] = working.weights[working.row], working.rival
        keys = sorted(np.argsort(-both[0], kind="stable")[:MOST_ROWS].tolist())
        room, places = max(min((self.screen.width - 46) // 2, 16), 1), max(self.places, 3)
        rows: list[list[Cell]] = []
        for key in keys:
            rows.append([Segment(cut(working.keys[key], 14), BOLD)])
            for weights in both:
                rows[-1] += [
                    f"{weights[key]:.{places}f}",
                    Segment(bar(weights[key], room).ljust(room), BAR),
                ]
        own, rival = (f"{value:.{places}f}" for value in working.entropies)
        rows.append([Segment("entropy", DIM), own, "", rival, ""])
        self.table(["key", names[0], "", names[1], ""], rows, ">><><")
        spreads = " and ".join(f"{math.exp(value):.1f}" for value in working.entropies)
        cut_short = f" These are the {len(keys)} strongest keys." * (len(keys) < len(working.keys))
        self.lines += self.screen.prose(
            f"Entropy, in nats, measures spread: as if shared evenly by {spreads} keys.{cut_short}",
            DIM,
            INDENT,
        )

    def mix(self) -> None:
        working, row = self.working, self.working.row
        output = lesson.mixing(working)[1]
        self.section(f"Output of {self.name}", f"1 × {working.v.shape[1]}", output.about)
        weights = working.weights[row]
        keys = sorted(np.argsort(-weights, kind="stable")[:MOST_ROWS].tolist())
        parts = [weights[key] * working.v[key] for key in keys]
        labels = [f"{weights[key]:.{self.places}f} × {working.keys[key]}" for key in keys]
        if len(keys) < len(weights):
            parts.append(working.output[row] - sum(parts))
            labels.append("all others")
        numbers = np.stack([*parts, working.output[row]])
        self.lines += matrix(
            numbers, [*labels, "sum"], None, self.screen, self.places, blocks=4 * self.by_hand
        )

    def finish(self) -> list[Line]:
        notes = [printable(warning) for warning in self.working.warnings]
        if not self.working.focused:
            notes.append(
                f"--focus {'WORD' if self.working.head else '@0'} follows one row alone through "
                "the sums."
            )
        return [
            *self.lines,
            *([[]] if notes else []),
            *(line for n in notes for line in self.screen.prose(n)),
        ]
