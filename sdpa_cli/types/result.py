"""What every question gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import model_name, plural
from sdpa_cli.options import ROW_FORMATS
from sdpa_cli.types.arrays import Array
from sdpa_cli.types.blocks import Document, Medium
from sdpa_cli.types.maps import MapSet, Source


class OutputLimit(NamedTuple):
    holder: str  # such as "csv output"
    numbers: int
    cells: int | None = None  # that it can draw one by one


class OutputNeeds(NamedTuple):
    limits: Sequence[OutputLimit] = ()
    detail: bool = False  # every head, token by token

    def check(self, maps: int, rows: int, columns: int, smaller: str = "") -> None:
        """Refuse maps of this size if they won't fit.

        Where they are all needed in full, `smaller` names the input that would make them fit.
        """
        narrower = "--focus, --rows or --level sentence"
        if maps > 1:
            narrower = "-l or -H" if self.detail else "-l, -H or --focus, or leave out --each"
        self._check_numbers(maps, rows, columns, smaller or narrower)
        if smaller:
            self._check_cells(maps * rows * columns, f"-f png or {smaller}")
        elif maps == 1:  # of several, only thumbnails are drawn
            self._check_cells(rows * columns, "-f png, --focus or --style links")

    def _check_cells(self, cells: int, instead: str) -> None:
        for limit in self.limits:
            if limit.cells and cells > limit.cells:
                raise InputError(
                    f"There are {cells:,} cells to draw, and {limit.holder} has a shape for each, "
                    f"so it takes {limit.cells:,} at most. Use {instead}."
                )

    def _check_numbers(self, maps: int, rows: int, columns: int, narrower: str) -> None:
        numbers = maps * rows * columns
        for limit in self.limits:
            if numbers > limit.numbers:
                raise InputError(
                    f"{plural(maps, 'map')} of {rows:,} × {columns:,} make {numbers:,} numbers, "
                    f"and {limit.holder} takes {limit.numbers:,} at most. "
                    f"Narrow it with {narrower}."
                )


SCHEMA = 1

Record = dict[str, Any]
"""A JSON object."""


class AnalysisResult(ABC):
    """An answer gives its data and describes its looks. Drawing either is up to `render`."""

    formats: ClassVar[Sequence[str]] = ROW_FORMATS
    notices: Sequence[Notice]
    source: Source | None = None  # of its text, in a batch
    failed = 0  # how many of its texts had to be left out

    @abstractmethod
    def record(self, top: int) -> Record:
        """The JSON record. A map lists the `top` strongest links of each word."""

    @abstractmethod
    def describe(self, medium: Medium) -> Document:
        """The blocks that show it."""

    def table(self) -> MapSet | list[Record]:
        """What goes into CSV: unless an answer says otherwise, the rows of its record."""
        record = self.record(top=1)
        return [row | {"model": model_name(record["model"])} for row in record["rows"]]

    def manifest_fields(self) -> Record:
        """What a list of many answers says of this one. `summary` has it in a line."""
        return {}

    def arrays(self) -> dict[str, Any]:
        """What goes into NPZ: arrays, and a record as `meta`."""
        return {"meta": self.record(top=1)}

    def as_array(self) -> Array:
        """What `numpy.asarray` gives: unless an answer says otherwise, the numbers of its rows."""
        rows = self.record(top=1)["rows"]
        return np.array([[v for v in row.values() if isinstance(v, int | float)] for row in rows])

    def for_output(self, needs: OutputNeeds) -> "AnalysisResult":
        """This answer as a destination needs it."""
        return self

    @property
    def warnings(self) -> list[str]:
        return [notice.text for notice in self.notices]


def rounded(numbers: Array) -> Any:
    """Lists with six decimals. A float64 beyond 1e15 has none, and scaling it could overflow."""
    exact = numbers.astype(float)
    return np.where(np.abs(exact) < 1e15, exact.clip(-1e15, 1e15).round(6), exact).tolist()


def rounded_rows(rows: Iterable[Record]) -> list[Record]:
    return [
        {key: round(value, 6) if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]
