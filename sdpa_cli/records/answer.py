"""What every question gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from sdpa_cli.notices import Notice
from sdpa_cli.printable import model_name
from sdpa_cli.records.arrays import Array
from sdpa_cli.records.blocks import Document, Medium
from sdpa_cli.records.maps import MapSet, Source
from sdpa_cli.records.needs import Needs
from sdpa_cli.settings import ROW_FORMATS

SCHEMA = 1

Record = dict[str, Any]
"""A JSON object."""


class Answer(ABC):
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

    def gist(self) -> Record:
        """What a list of many answers says of this one. `summary` has it in a line."""
        return {}

    def arrays(self) -> dict[str, Any]:
        """What goes into NPZ: arrays, and a record as `meta`."""
        return {"meta": self.record(top=1)}

    def as_array(self) -> Array:
        """What `numpy.asarray` gives: unless an answer says otherwise, the numbers of its rows."""
        rows = self.record(top=1)["rows"]
        return np.array([[v for v in row.values() if isinstance(v, int | float)] for row in rows])

    def suited(self, needs: Needs) -> "Answer":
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
