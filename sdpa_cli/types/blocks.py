"""Blocks: the paragraphs, tables and grids that show a record.

`describe` builds a `Document` of blocks, and `render` draws it on a terminal, as a figure or as a
page. Any user text in a block must already have passed through `formatting.printable`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli import formatting
from sdpa_cli.errors import Notice
from sdpa_cli.types.activations import Array, Mask
from sdpa_cli.types.maps import MapSet
from sdpa_cli.types.output import ShellCommand

Medium = Literal["terminal", "figure", "page", "sheet"]
Tone = Literal["plain", "strong", "faint"]

NO_SOURCE = "[no source]"
VERDICT_SIGNS = {"supported": "✓", "contradicted": "✗", "not stated": "?"}


class Extent(NamedTuple):
    """The range of a colour scale or a bar: 0 to `top`, or −top to top if it is signed."""

    top: float
    # --vmax applies to a share, which lies between 0 and 1, and not to any other amount.
    kind: Literal["share", "amount", "signed"] = "share"

    @classmethod
    def around_zero(cls, numbers: Array) -> "Extent":
        """A signed range for `numbers`. Above 400 numbers, it ignores the largest 1%."""
        sizes = np.abs(numbers[np.isfinite(numbers)])
        top = np.quantile(sizes, 0.99) if sizes.size > 400 else sizes.max(initial=0)
        return cls(float(top) or 1, "signed")

    def cell_text(self, value: float) -> str:
        """`value` in as few characters as possible, for a cell of a grid."""
        if self.kind == "signed":
            return formatting.format_signed(value, self.top)
        return formatting.format_weight(value) if self.top <= 1 else f"{value:.1f}"

    def bar_span(self, value: float) -> tuple[float, float]:
        """A bar's start and end, from 0 to 1. A signed bar grows from the middle."""
        share = max(min(value / (self.top or 1), 1), -1)
        if self.kind != "signed":
            return 0, share
        return 0.5 + min(share, 0) / 2, 0.5 + max(share, 0) / 2

    def error_span(self, value: float, error: float) -> tuple[float, float]:
        """The start and end of the error bar `value` ± `error`, from 0 to 1."""
        bottom = -self.top if self.kind == "signed" else 0
        low, high = ((end - bottom) / (self.top - bottom) for end in (value - error, value + error))
        return max(low, 0), min(high, 1)


class Paragraph(NamedTuple):
    text: str
    tone: Tone = "plain"


class AnnotatedWords(NamedTuple):
    """Running text in which each word is followed by a faint note."""

    items: Sequence[tuple[str, str]]  # word and note


class TextSpan(NamedTuple):
    """A word, sentence or other piece of a `ShadedText`."""

    text: str
    value: float | None  # None leaves it unshaded
    gap: str  # the white space before it
    speaker: str = ""  # set on the first span of a chat message, or of a copy of the text
    mark: Literal["", "own", "masked", "sink"] = ""  # the query itself, hidden from it, or grey


class ShadedText(NamedTuple):
    """Running text in which each span's background colour shows its value."""

    spans: Sequence[TextSpan]
    extent: Extent
    ends: tuple[str, str]  # labels for the low and the high end of the colour bar


class TextColumn(NamedTuple):
    name: str
    texts: Sequence[str]
    align: Literal["<", ">"] = ">"
    tone: Tone = "plain"


class ShadedColumn(NamedTuple):
    """A column of numbers whose background colours show their values."""

    name: str
    texts: Sequence[str]
    values: Sequence[float]
    extent: Extent


class BarColumn(NamedTuple):
    """A column of numbers, each with a bar. Texts beyond the last value get no bar."""

    name: str
    texts: Sequence[str]
    values: Sequence[float]
    extent: Extent
    marks: Sequence[float] = ()  # a baseline for each value, drawn as a tick in figures
    mark_name: str = ""
    quiet: bool = False  # draw the bars in grey, because another column matters more
    errors: Sequence[float] = ()  # the half-width of each value's error bar


Column = TextColumn | ShadedColumn | BarColumn


class Table(NamedTuple):
    columns: Sequence[Column]
    faint: Collection[int] = ()  # the rows to draw in grey
    title: str = ""


class HeadGrid(NamedTuple):
    """A number for each head, with layers down and heads across."""

    scores: Array  # [layers, heads]
    layers: Sequence[int]
    heads: Sequence[int]
    extent: Extent
    measure: str = ""  # what the numbers are
    title: str = ""
    marked: Sequence[tuple[int, int]] = ()  # (layer, head) of the cells to outline
    small: bool = False  # one of many grids: figures and pages draw its colours without numbers
    ends: tuple[str, str] = ("", "")  # labels for the low and the high end of the colour bar
    columns: Sequence[str] = ()  # labels in place of the heads' numbers, such as words
    unshaded: Mask | None = None  # the cells that keep their number, but get the colour of 0

    @property
    def shades(self) -> Array:
        return self.scores if self.unshaded is None else np.where(self.unshaded, 0, self.scores)


class Matrix(NamedTuple):
    """A matrix with labelled rows. Without `columns`, each row is a vector."""

    numbers: Array  # [rows, columns]
    rows: Sequence[str]
    columns: Sequence[str] | None
    extent: Extent
    decimals: int = 2  # at most
    # A terminal wraps a wide matrix into at most this many parts, or else draws colour strips.
    max_parts: int = 2
    masked: Mask | None = None
    exact: bool = False  # a figure prints every decimal too, as large as fits
    outlined: Sequence[tuple[int, int]] = ()  # the row and column of each cell to outline


class CitedPiece(NamedTuple):
    text: str
    sources: Sequence[int]  # keys of `Citations.sources`
    drop: float  # in its log-odds, without them
    is_weak: bool = False
    verdict: str = ""
    certainty: str = ""  # of the verdict, as a percentage

    @property
    def marks(self) -> str:
        return ("".join(f"[{n}]" for n in self.sources) or NO_SOURCE) + " (weak)" * self.is_weak


class Citations(NamedTuple):
    """A reply whose pieces cite numbered sources. On a page, a piece lights up its sources."""

    pieces: Sequence[CitedPiece]
    sources: Mapping[int, str]

    def as_paragraphs(self) -> "Section":
        reply = [Paragraph(" ".join(f"{one.text} {one.marks}" for one in self.pieces), "strong")]
        if self.pieces[0].verdict:  # each then needs a line of its own
            reply = []
            for one in self.pieces:
                verdict = f"{VERDICT_SIGNS[one.verdict]} {one.verdict} ({one.certainty})"
                reply += [Paragraph(f"{one.text} {one.marks}", "strong"), Paragraph(verdict)]
        listed = (Paragraph(f"[{number}] {text}") for number, text in self.sources.items())
        return Section([*reply, Paragraph(""), *listed])


class Series(NamedTuple):
    name: str
    values: Sequence[float]  # from 0 at the bottom of the chart to 1 at its top
    ticks: Mapping[float, str]


class LineCharts(NamedTuple):
    """A small line chart for each series, over the same x axis. Terminals skip it."""

    x_name: str
    x_labels: Sequence[str]
    series: Sequence[Series]


class PairedDots(NamedTuple):
    """Matched pairs as lines, beside their differences and an interval. Terminals skip it."""

    names: tuple[str, str]
    values: Array  # [pairs, 2]
    measure: str
    margin: float  # half the width of the interval; NaN for a single pair
    is_significant: bool


def decimals_needed(numbers: Array, most: int) -> int:
    """The fewest decimals that show `numbers` exactly, up to `most`, or more if all are tiny."""
    finite = numbers[np.isfinite(numbers)].astype(float).clip(-1e15, 1e15)
    largest = np.abs(finite).max(initial=0)
    if 0 < largest < 0.1:
        most = min(max(most, 1 - math.floor(math.log10(largest))), 11)
    tolerance = 2e-6 if numbers.dtype == np.float32 else 1e-12
    for decimals in range(most):
        if np.allclose(finite.round(decimals), finite, rtol=0, atol=tolerance):
            return decimals
    return most


class ChainStep(NamedTuple):
    """One matrix of a `MatrixChain`."""

    operator: str  # drawn between the previous matrix and this one, such as "=" or "→"
    name: str
    matrix: Matrix
    outlined: int | None = None  # the row to outline
    transposed: bool = False  # draw the vectors as labelled columns, as for Kᵀ; with no outline


class PairedBars(NamedTuple):
    """A bar chart that compares two distributions over the same labels."""

    title: str
    labels: Sequence[str]
    shares: tuple[Sequence[float], Sequence[float]]
    names: tuple[str, str]


class MatrixChain(NamedTuple):
    """A diagram of the steps of attention, from Q and K to the output. Terminals skip it."""

    steps: Sequence[ChainStep]
    comparison: PairedBars | None
    first_row: int  # how many of the steps stand in the upper of two rows


class HeadConcat(NamedTuple):
    """A diagram of a layer's heads, concatenated and projected. Terminals skip it."""

    weights: Sequence[Matrix]  # the attention pattern of each head
    joined: Matrix  # the heads' outputs, concatenated: [rows, heads × head size]
    output: Matrix
    has_bias: bool
    outlined: int  # the row to outline
    tokens: int  # the length of the text, of which the matrices may show only some rows


class Lesson(NamedTuple):
    """An interactive page that works one head's formula. It must be a document's only block."""

    data: dict[str, object]  # Q, K, V and the head's settings, as web/lesson.js reads them
    texts: Mapping[str, str]  # by the id of their element
    appendix: Sequence["Block"] = ()


class Equation(NamedTuple):
    """`left` = a matrix, in a sheet. `left` is LaTeX, and holds nothing that a user wrote."""

    left: str
    cells: Sequence[Sequence[str]]  # numbers; or empty, for a student to fill in
    rows: Sequence[str] = ()


class Section(NamedTuple):
    """Blocks that belong together, indented under a title if there is one."""

    blocks: Sequence["Block"]
    title: str = ""
    remark: str = ""


class Panels(NamedTuple):
    """Blocks side by side, where there is room."""

    blocks: Sequence["Block"]
    across: int = 2


Diagram = MatrixChain | HeadConcat | LineCharts | PairedDots
Text = Paragraph | AnnotatedWords | ShadedText | Citations
Block = Text | Equation | Table | HeadGrid | Matrix | Diagram | Lesson | MapSet | Section | Panels


class Document(NamedTuple):
    """Everything that is drawn for one result."""

    title: str
    blocks: Sequence[Block]
    subject: str = ""  # the model, layers and heads that the result is about
    lead: Sequence[Paragraph] = ()  # directly under the title
    notes: Sequence[str] = ()  # how to read the blocks
    notices: Sequence[Notice] = ()
    in_steps: bool = False  # a terminal waits for a key between its sections
    is_slide: bool = False  # a figure is then 16:9
    suggestion: tuple[str, ShellCommand] | None = None  # what to try next, and its command
    second_suggestion: tuple[str, ShellCommand] | None = None
