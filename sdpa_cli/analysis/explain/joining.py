"""The answer of `explain --all-heads`: a layer's heads side by side, joined, and through W_O."""

import numpy as np

from sdpa_cli.analysis.explain.example import Showcase
from sdpa_cli.analysis.explain.walk import BY_HAND, around
from sdpa_cli.analysis.show.shown import frame_record
from sdpa_cli.checkpoint.names import TEXTBOOK
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import STEP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import AnalysisResult, Record, rounded

SHOWN = 14  # rows or keys; more can't be read with a dozen heads abreast


def check_size(needs: OutputNeeds, heads: int, queries: int, keys: int) -> None:
    """A picture has only a few rows and keys, so there is no limit to its cells."""
    limits = [limit._replace(cells=None) for limit in needs.limits]
    OutputNeeds(limits).check(heads, queries, keys, "a shorter text")


class Joining(AnalysisResult):
    """Arrays: `joined` @ `w_o` + `output_bias` = `output`.

    `weights`, `head_outputs` and `added` have a first axis for the heads, and `v` for key heads.
    """

    formats = STEP_FORMATS

    def __init__(self, example: Showcase, choice: str) -> None:
        layer, frame = example.best.layer, example.frame
        self._frame, self._row, self._focus = frame, example.row, example.focus
        self._choice, self.notices, self.layer = choice, frame.notices, layer.spec.index
        self.queries = captions.labels(frame, frame.queries)
        self.keys = captions.labels(frame, frame.keys)
        self._masked = layer.masked

        self.weights: Array = layer.weights[0]
        self.v: Array = layer.v[0]
        self.head_outputs = layer.output[0].astype(np.float32)
        self.joined = np.concatenate(list(self.head_outputs), axis=1)
        project = layer.spec.projection  # the very one that the forward pass goes on with
        self.output = project(self.joined)
        self.w_o = project.matrix().T
        self.output_bias = project(np.zeros_like(self.joined[:1]))[0]

        heads = len(self.weights)
        self.key_heads = [head // (heads // len(self.v)) for head in range(heads)]
        # Each head meets only its own rows of W_O. This is the length of what it adds to a token.
        bands = zip(self.head_outputs, np.split(self.w_o, heads), strict=True)
        self.added = np.stack([np.linalg.norm(own @ band, axis=1) for own, band in bands])

    def for_output(self, needs: OutputNeeds) -> "Joining":
        check_size(needs, *self.weights.shape)
        return self

    def as_array(self) -> Array:
        return self.weights

    def record(self, top: int) -> Record:
        arrays = ("weights", "v", "head_outputs", "joined", "output_bias", "output", "added")
        return (
            frame_record(self._frame)
            | {"focus": self._focus, "layer": self.layer, "key_heads": self.key_heads}
            | {name: rounded(getattr(self, name)) for name in arrays}
            | {"warnings": self.warnings}
        )

    def describe(self, medium: b.Medium) -> b.Document:
        heads, frame = len(self.weights), self._frame
        names = ["head 0", *(["…"] if heads > 2 else []), f"head {heads - 1}"][:heads]
        title = f"MultiHead(Q, K, V) = Concat({', '.join(names)}) W_O"
        title += " + b" if self.output_bias.any() else ""
        subject = f"{captions.origin(frame)} · layer {self.layer}, {plural(heads, 'head')}"
        if medium != "terminal":
            subject = f"{quote(frame.text)} · {subject}"
        if medium == "figure":
            notes = [self._key(), *self._peculiarities()]
            return b.Document(title, [self._picture()], subject, notes=notes, notices=self.notices)

        lead = [b.Prose(self._choice, "faint")] if self._choice else []
        blocks: list[b.Block] = [self._weighing(), self._mixing(), self._join(), self._projecting()]
        if medium == "page":
            blocks.insert(0, b.Section([self._picture(), b.Prose(self._key(), "faint")]))
            return b.Document(title, blocks, subject, lead, notices=self.notices)
        if self._focus is None:
            blocks.append(b.Prose("--focus WORD follows another row. -o layer.png draws it."))
        return b.Document(title, blocks, lead=[b.Prose(subject), *lead], notices=self.notices)

    def _peculiarities(self) -> list[str]:
        heads, found = len(self.weights), []
        if self._frame.model == TEXTBOOK:
            found.append(
                "The textbook model has one head, and its W_O is the identity, so joining and "
                "projecting change nothing. Leave out -m textbook to see several heads."
            )
        if len(self.v) < heads:
            found.append(
                f"Each head has its own Q, but groups of {heads // len(self.v)} share K and V."
            )
        if self._frame.attention == "cross":
            found.append(
                "K and V come from the encoder, and each row is named for the token that it goes "
                "on to produce."
            )
        return found

    def _shown_keys(self) -> list[int]:
        """Those that some head weighs most for the example, in the order of the text."""
        most = self.weights[:, self._row].max(axis=0)
        return sorted(np.argsort(-most, kind="stable")[:SHOWN].tolist())

    def _vectors(self, numbers: Array, rows: list[str]) -> b.Matrix:
        places, parts = (4, 4) if numbers.shape[1] <= BY_HAND else (2, 0)
        return b.Matrix(numbers, rows, None, b.Extent.around_zero(numbers), places, parts)

    @property
    def _name(self) -> str:
        return quote(self.queries[self._row])

    @property
    def _heads(self) -> list[str]:
        return [captions.head_name(self.layer, head) for head in range(len(self.weights))]

    def _weighing(self) -> b.Section:
        keys = self._shown_keys()
        about = [f"Every head works the formula by itself. These are its weights for {self._name}."]
        if len(keys) < len(self.keys):
            about.append(f"Only the {len(keys)} strongest keys are shown; --json has all.")
        numbers, columns = self.weights[:, self._row, keys], [self.keys[key] for key in keys]
        matrix = b.Matrix(numbers, self._heads, columns, b.Extent(1), 3 if len(keys) < 10 else 2)
        prose = b.Prose(" ".join(about + self._peculiarities()))
        return b.Section([prose, matrix], "1. Side by side", _each(self.weights))

    def _mixing(self) -> b.Section:
        about = b.Prose(f"With those weights each head mixes its values, for {self._name}.")
        matrix = self._vectors(self.head_outputs[:, self._row], self._heads)
        return b.Section([about, matrix], "2. Each head's output", _each(self.head_outputs))

    def _join(self) -> b.Section:
        heads, _, size = self.head_outputs.shape
        about = b.Prose(
            f"The outputs are laid end to end, with no arithmetic: {heads} × {size} = "
            f"{heads * size} numbers for each token."
        )
        matrix = self._vectors(self.joined[[self._row]], [self.queries[self._row]])
        return b.Section([about, matrix], "3. Joined", f"{_shape(self.joined)}, one row shown")

    def _projecting(self) -> b.Section:
        output, size = self.output[self._row], self.head_outputs.shape[2]
        about = (
            f"W_O is {_shape(self.w_o)}. Each head's output meets its own {size} rows of it, so "
            f"the product adds up one vector from each head. Their lengths, for {self._name}:"
        )
        lengths, weights = self.added[:, self._row].tolist(), self.weights[:, self._row]
        texts, extent = [f"{n:.2f}" for n in lengths], b.Extent(max(lengths) or 1, "amount")
        columns: list[b.Column] = [
            b.Words("head", self._heads, tone="strong"),
            b.Words("strongest key", [self.keys[key] for key in weights.argmax(axis=1)]),
            b.Bars("length", texts, lengths, extent),
        ]
        rows = {"sum of heads": output - self.output_bias, "bias b": self.output_bias}
        rows = (rows if self.output_bias.any() else {}) | {"output": output}
        matrix = self._vectors(np.stack(list(rows.values())), list(rows))
        blocks: list[b.Block] = [b.Prose(about), b.Table(columns), matrix]
        if self._frame.model != TEXTBOOK:
            then = "That is the layer's attention output. Its residual sum and norms come next."
            blocks.append(b.Prose(then, "faint"))
        return b.Section(blocks, "4. Through W_O", f"{_shape(self.output)}, one row shown")

    def _key(self) -> str:
        key = (
            f"Each row is a token; the outlined one is {self._name}. In the vectors, orange is "
            "negative and blue positive. W_O is drawn as a plan: each band is the rows that one "
            "head's output meets."
        )
        if self._masked is not None:
            key += " Hatched cells are masked."
        if max(self.weights.shape[1:]) > SHOWN:
            key += f" Only {SHOWN} rows and that row's {SHOWN} strongest keys are drawn, at most."
        return key

    def _picture(self) -> b.HeadConcat:
        some, keys = around(self._row, len(self.queries), SHOWN), self._shown_keys()
        rows, columns = self.queries[some], [self.keys[key] for key in keys]
        masked = None if self._masked is None else self._masked[some, keys]
        return b.HeadConcat(
            [
                b.Matrix(own[some, keys], rows, columns, b.Extent(1), masked=masked)
                for own in self.weights
            ],
            self._vectors(self.joined[some], rows),
            self._vectors(self.output[some], rows),
            has_bias=bool(self.output_bias.any()),
            outlined=self._row - some.start,
            tokens=len(self.queries),
        )


def _shape(numbers: Array) -> str:
    return " × ".join(map(str, numbers.shape))


def _each(by_head: Array) -> str:
    return f"{_shape(by_head[0])} for each head, one row shown"
