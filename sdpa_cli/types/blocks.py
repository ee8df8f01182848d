"""The blocks in which an answer describes itself. Each medium knows how to draw each of them.

Users' text in a block has already been made printable.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sdpa_cli.errors import Notice
from sdpa_cli.types.arrays import Array, Mask
from sdpa_cli.types.maps import MapSet

Medium = Literal["terminal", "figure", "page"]
Tone = Literal["plain", "strong", "faint"]


class Extent(NamedTuple):
    """The numbers that a colour scale or a bar spans."""

    top: float
    # A share lies between 0 and 1, and obeys --vmax. Signed numbers run from −top to top.
    kind: Literal["share", "amount", "signed"] = "share"

    @classmethod
    def around_zero(cls, numbers: Array) -> "Extent":
        """Where there are many numbers, a few outliers don't set the ends."""
        sizes = np.abs(numbers[np.isfinite(numbers)])
        top = np.quantile(sizes, 0.99) if sizes.size > 400 else sizes.max(initial=0)
        return cls(float(top) or 1, "signed")


class Prose(NamedTuple):
    text: str
    tone: Tone = "plain"


class Pairs(NamedTuple):
    """Words that each carry a remark, set as running text."""

    items: Sequence[tuple[str, str]]


class Stretch(NamedTuple):
    text: str
    value: float | None
    gap: str  # the white space before it
    speaker: str = ""  # whose message begins here


class ShadedText(NamedTuple):
    """Running text, with each stretch on the colour of its value."""

    stretches: Sequence[Stretch]
    extent: Extent
    ends: tuple[str, str]  # what the lowest and the highest values mean


class Words(NamedTuple):
    """A column of text."""

    name: str
    texts: Sequence[str]
    align: Literal["<", ">"] = ">"
    tone: Tone = "plain"


class Shades(NamedTuple):
    """A column of numbers, each on its colour."""

    name: str
    texts: Sequence[str]
    values: Sequence[float]
    extent: Extent


class Bars(NamedTuple):
    """A column of numbers, each with its bar. Texts beyond the last value have none."""

    name: str
    texts: Sequence[str]
    values: Sequence[float]
    extent: Extent
    marks: Sequence[float] = ()  # a value to compare each with
    mark_name: str = ""
    quiet: bool = False  # grey, beside other bars that matter more
    errors: Sequence[float] = ()  # how far a whisker reaches on either side of each value


Column = Words | Shades | Bars


class Table(NamedTuple):
    columns: Sequence[Column]
    faint: Collection[int] = ()  # the rows that count for less
    title: str = ""


class HeadGrid(NamedTuple):
    """A number for each head, with layers down and heads across."""

    scores: Array
    layers: Sequence[int]
    heads: Sequence[int]
    extent: Extent
    measure: str = ""  # what the numbers are
    title: str = ""
    marked: Sequence[tuple[int, int]] = ()  # layer and head
    small: bool = False  # one of many, so a figure gives only its colours
    ends: tuple[str, str] = ("", "")  # what the lowest and the highest scores mean


class Matrix(NamedTuple):
    """Any numbers, with a label on each row. Without `columns`, the rows are vectors."""

    numbers: Array
    rows: Sequence[str]
    columns: Sequence[str] | None
    extent: Extent
    places: int = 2  # decimals, at most
    parts: int = 2  # how many parts a wide matrix may be written in, before it becomes strips
    masked: Mask | None = None


def places_for(numbers: Array, most: int) -> int:
    """As few decimals as show these numbers exactly, up to `most`; or more, if all are tiny."""
    finite = numbers[np.isfinite(numbers)].astype(float).clip(-1e15, 1e15)
    largest = np.abs(finite).max(initial=0)
    if 0 < largest < 0.1:
        most = min(max(most, 1 - math.floor(math.log10(largest))), 11)
    slack = 2e-6 if numbers.dtype == np.float32 else 1e-12
    for places in range(most):
        if np.allclose(finite.round(places), finite, rtol=0, atol=slack):
            return places
    return most


class Stage(NamedTuple):
    """One matrix of a chain."""

    sign: str  # how it follows from the one before
    name: str
    matrix: Matrix
    outlined: int | None  # a row


class Contrast(NamedTuple):
    """Two sets of shares over the same labels."""

    title: str
    labels: Sequence[str]
    shares: tuple[Sequence[float], Sequence[float]]
    names: tuple[str, str]


class Chain(NamedTuple):
    """Matrices that follow from one another, as one picture. A terminal has no room for it."""

    stages: Sequence[Stage]
    contrast: Contrast


class HeadConcat(NamedTuple):
    """A layer's heads side by side, joined and projected, as one picture. Not for a terminal."""

    weights: Sequence[Matrix]  # of each head
    joined: Matrix  # their outputs, in equal parts
    output: Matrix
    has_bias: bool
    outlined: int  # a row
    tokens: int  # how many rows there are, of which these may be a few


class Section(NamedTuple):
    """Blocks that belong together, indented under a title if there is one."""

    blocks: Sequence["Block"]
    title: str = ""
    remark: str = ""


class Panels(NamedTuple):
    """Blocks side by side, where there is room."""

    blocks: Sequence["Block"]
    across: int = 2


Picture = Chain | HeadConcat
Block = Prose | Pairs | ShadedText | Table | HeadGrid | Matrix | Picture | MapSet | Section | Panels


class Command(NamedTuple):
    """A run of sdpa to suggest. An option that is True is a bare flag."""

    name: str
    text: str
    options: Mapping[str, object]


class Document(NamedTuple):
    title: str
    blocks: Sequence[Block]
    subject: str = ""  # the model, and what else the answer is of
    lead: Sequence[Prose] = ()  # directly under the title
    notes: Sequence[str] = ()  # how to read the blocks
    notices: Sequence[Notice] = ()
    suggestion: tuple[str, Command] | None = None  # what to do next, in words and as a command
    teaser: Sequence[Block] = ()  # on a terminal, what leads up to that
