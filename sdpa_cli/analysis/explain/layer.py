"""The result of `explain --all-heads`: a layer's heads, concatenated and projected by W_O."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdpa_cli.analysis.explain.head import (
    BY_HAND,
    axis_labels,
    read_array,
    read_example_row,
    shape_text,
    strongest_keys,
    window_around,
)
from sdpa_cli.checkpoint.names import TEXTBOOK
from sdpa_cli.errors import Notice
from sdpa_cli.formatting import plural, printable, quote
from sdpa_cli.options import STEP_FORMATS
from sdpa_cli.text import captions
from sdpa_cli.types import Array, MapAxes, Mask, OutputNeeds
from sdpa_cli.types import blocks as b
from sdpa_cli.types.map_records import axes_record, read_axes
from sdpa_cli.types.result import AnalysisResult, Arrays, Record, read_notices, rounded

MAX_TOKENS = 14  # rows or keys that are drawn; more can't be read with a dozen heads side by side


def check_size(needs: OutputNeeds, heads: int, queries: int, keys: int) -> None:
    """Refuse too many numbers. The limit on cells doesn't apply, since figures are cropped."""
    limits = [limit._replace(cells=None) for limit in needs.limits]
    OutputNeeds(limits).check(heads, queries, keys, "a shorter text")


@dataclass(kw_only=True, eq=False)
class LayerExplanation(AnalysisResult):
    """Multi-head attention as arrays: `joined` @ `w_o` + `output_bias` = `output`."""

    formats = STEP_FORMATS

    frame: MapAxes
    layer: int
    weights: Array  # [heads, queries, keys]
    mask: Mask | None  # [queries, keys]: True where visible
    v: Array  # [key heads, keys, dᵥ]
    head_outputs: Array  # [heads, queries, dᵥ]
    w_o: Array | None  # [heads × dᵥ, width]. It is too large to store, so a saved result has none
    output_bias: Array  # [width]
    output: Array  # [queries, width]
    added: Array  # [heads, queries]: the norm of each head's contribution to the output
    row: int  # the query that serves as the example
    focused: bool  # whether --focus named that query
    choice: str  # why this layer was picked, if the user didn't name it
    notices: Sequence[Notice]

    def __post_init__(self) -> None:
        heads = len(self.weights)
        self.queries, self.keys = axis_labels(self.frame)
        self.joined = np.concatenate(list(self.head_outputs), axis=1)
        self.key_heads = [head * len(self.v) // heads for head in range(heads)]
        self._shown_keys = strongest_keys(self.weights[:, self.row].max(axis=0), MAX_TOKENS)
        self._query = quote(self.queries[self.row])
        self._head_names = [captions.head_name(self.layer, head) for head in range(heads)]

    def for_output(self, needs: OutputNeeds) -> "LayerExplanation":
        check_size(needs, *self.weights.shape)
        return self

    @property
    def labels(self) -> list[str]:
        return [f"head {head}" for head in range(len(self.weights))]

    def table(self) -> list[Record]:
        queries, keys = self.frame.queries.labels, self.frame.keys.labels
        return [
            {"head": head, "query_index": i, "query": queries[i], "key_index": j, "key": keys[j]}
            | {"weight": weight}
            for (head, i, j), weight in np.ndenumerate(self.weights)
        ]

    def as_array(self) -> Array:
        return self.weights

    def record(self, top: int) -> Record:
        arrays = ("weights", "v", "head_outputs", "joined", "output_bias", "output", "added")
        return {
            **axes_record(self.frame),
            "focus": self.row if self.focused else None,
            "example": self.row,
            "choice": self.choice,
            "layer": self.layer,
            "key_heads": self.key_heads,
            **({} if self.mask is None else {"mask": self.mask.tolist()}),
            **{name: rounded(getattr(self, name)) for name in arrays},
            "warnings": self.warnings,
        }

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "LayerExplanation":
        frame = read_axes(record | {"focus": None})
        heads, queries, keys = len(record["key_heads"]), len(frame.queries), len(frame.keys)
        mask = np.tri(queries, keys, dtype=bool) if frame.causal else None  # for early releases
        return cls(
            frame=frame,
            layer=int(record["layer"]),
            weights=read_array(record, "weights", (heads, queries, keys)),
            mask=read_array(record, "mask", (queries, keys)) != 0 if "mask" in record else mask,
            v=read_array(record, "v", (None, keys, None)),
            head_outputs=read_array(record, "head_outputs", (heads, queries, None)),
            w_o=None,
            output_bias=read_array(record, "output_bias", (None,)),
            output=read_array(record, "output", (queries, len(record["output_bias"]))),
            added=read_array(record, "added", (heads, queries)),
            row=read_example_row(record),
            focused=record["focus"] is not None,
            choice=printable(str(record.get("choice", ""))),
            notices=read_notices(record),
        )

    def describe(self, medium: b.Medium) -> b.Document:
        heads, frame = len(self.weights), self.frame
        names = ["head 0", *(["…"] if heads > 2 else []), f"head {heads - 1}"][:heads]
        title = f"MultiHead(Q, K, V) = Concat({', '.join(names)}) W_O"
        title += " + b" if self.output_bias.any() else ""
        subject = f"{captions.model_title(frame)} · layer {self.layer}, {plural(heads, 'head')}"
        if medium != "terminal":
            subject = f"{quote(frame.text)} · {subject}"
        if medium == "figure":
            notes = [self._legend(), *self._model_notes()]
            return b.Document(title, [self._diagram()], subject, notes=notes, notices=self.notices)

        lead = [b.Paragraph(self.choice, "faint")] if self.choice else []
        blocks: list[b.Block] = [self._patterns(), self._outputs(), self._concat(), self._project()]
        if medium == "page":
            blocks.insert(0, b.Section([self._diagram(), b.Paragraph(self._legend(), "faint")]))
            return b.Document(title, blocks, subject, lead, notices=self.notices)
        if not self.focused:
            blocks.append(b.Paragraph("--focus WORD follows another row. -o layer.png draws it."))
        lead.insert(0, b.Paragraph(subject))
        return b.Document(title, blocks, lead=lead, notices=self.notices, in_steps=True)

    def _model_notes(self) -> list[str]:
        """How this layer differs from plain multi-head self-attention."""
        notes, group = [], len(self.weights) // len(self.v)
        if self.frame.model == TEXTBOOK:
            notes.append(
                "The textbook model has one head, and its W_O is the identity, so joining and "
                "projecting change nothing. Leave out -m textbook to see several heads."
            )
        if group > 1:
            notes.append(f"Each head has its own Q, but groups of {group} share K and V.")
        if self.frame.attention == "cross":
            notes.append(
                "K and V come from the encoder, and each row is named for the token that it goes "
                "on to produce."
            )
        return notes

    def _patterns(self) -> b.Section:
        keys = self._shown_keys
        text = [f"Every head works the formula by itself. These are its weights for {self._query}."]
        if len(keys) < len(self.keys):
            text.append(f"Only the {len(keys)} strongest keys are shown; --json has all.")
        numbers, columns = self.weights[:, self.row, keys], [self.keys[key] for key in keys]
        decimals = 3 if len(keys) < 10 else 2
        matrix = b.Matrix(numbers, self._head_names, columns, b.Extent(1), decimals)
        remark = f"{shape_text(self.weights.shape[1:])} for each head, one row shown"
        paragraph = b.Paragraph(" ".join(text + self._model_notes()))
        return b.Section([paragraph, matrix], "1. Side by side", remark)

    def _outputs(self) -> b.Section:
        text = b.Paragraph(f"With those weights each head mixes its values, for {self._query}.")
        matrix = _vectors(self.head_outputs[:, self.row], self._head_names)
        remark = f"{shape_text(self.head_outputs.shape[1:])} for each head, one row shown"
        return b.Section([text, matrix], "2. Each head's output", remark)

    def _concat(self) -> b.Section:
        heads, _, size = self.head_outputs.shape
        text = b.Paragraph(
            f"The outputs are concatenated, with no arithmetic: {heads} × {size} = "
            f"{heads * size} numbers for each token."
        )
        matrix = _vectors(self.joined[[self.row]], [self.queries[self.row]])
        remark = f"{shape_text(self.joined.shape)}, one row shown"
        return b.Section([text, matrix], "3. Joined", remark)

    def _project(self) -> b.Section:
        output, size = self.output[self.row], self.head_outputs.shape[2]
        text = (
            f"W_O is {self.joined.shape[1]} × {len(output)}. Each head's output is multiplied by "
            f"its own {size} rows of it, so the product adds up one vector from each head. Their "
            f"lengths, for {self._query}:"
        )
        norms = self.added[:, self.row].tolist()
        strongest = self.weights[:, self.row].argmax(axis=1)
        extent = b.Extent(max(norms) or 1, "amount")
        columns: list[b.Column] = [
            b.TextColumn("head", self._head_names, tone="strong"),
            b.TextColumn("strongest key", [self.keys[key] for key in strongest]),
            b.BarColumn("length", [f"{norm:.2f}" for norm in norms], norms, extent),
        ]
        rows = {"output": output}
        if self.output_bias.any():
            rows = {"sum of heads": output - self.output_bias, "bias b": self.output_bias, **rows}
        matrix = _vectors(np.stack(list(rows.values())), list(rows))
        blocks: list[b.Block] = [b.Paragraph(text), b.Table(columns), matrix]
        if self.frame.model != TEXTBOOK:
            text = "That is the layer's attention output. Its residual sum and norms come next."
            blocks.append(b.Paragraph(text, "faint"))
        remark = f"{shape_text(self.output.shape)}, one row shown"
        return b.Section(blocks, "4. Through W_O", remark)

    def _legend(self) -> str:
        legend = (
            f"Each row is a token; the outlined one is {self._query}. In the vectors, orange is "
            "negative and blue positive. W_O is drawn as a schematic: each band is the rows that "
            "multiply one head's output."
        )
        if self.mask is not None:
            legend += " Hatched cells are masked."
        if max(self.weights.shape[1:]) > MAX_TOKENS:
            legend += (
                f" Only {MAX_TOKENS} rows and that row's {MAX_TOKENS} strongest keys are drawn, "
                "at most."
            )
        return legend

    def _diagram(self) -> b.HeadConcat:
        rows, keys = window_around(self.row, len(self.queries), MAX_TOKENS), self._shown_keys
        labels, columns = self.queries[rows], [self.keys[key] for key in keys]
        masked = None if self.mask is None else ~self.mask[rows, keys]
        return b.HeadConcat(
            [
                b.Matrix(pattern[rows, keys], labels, columns, b.Extent(1), masked=masked)
                for pattern in self.weights
            ],
            _vectors(self.joined[rows], labels),
            _vectors(self.output[rows], labels),
            has_bias=bool(self.output_bias.any()),
            outlined=self.row - rows.start,
            tokens=len(self.queries),
        )


def _vectors(numbers: Array, labels: list[str]) -> b.Matrix:
    decimals, max_parts = (4, 4) if numbers.shape[1] <= BY_HAND else (2, 0)
    return b.Matrix(numbers, labels, None, b.Extent.around_zero(numbers), decimals, max_parts)
