"""What the destination of an answer asks of it, known before the work starts."""

from collections.abc import Sequence
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.printable import plural


class Limit(NamedTuple):
    holder: str  # such as "csv output"
    numbers: int
    cells: int | None = None  # that it can draw one by one


class Needs(NamedTuple):
    limits: Sequence[Limit] = ()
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
