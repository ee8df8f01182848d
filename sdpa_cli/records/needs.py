"""What the destination of an answer asks of it, known before the work starts."""

from collections.abc import Sequence
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.printable import plural


class Limit(NamedTuple):
    holder: str  # such as "csv output"
    numbers: int


class Needs(NamedTuple):
    limits: Sequence[Limit] = ()
    detail: bool = False  # every head, token by token

    def check(self, maps: int, rows: int, columns: int, narrower: str = "") -> None:
        """Refuse maps of this size if they won't fit. `narrower` names the way out."""
        numbers = maps * rows * columns
        usual = "-l or -H" if self.detail else "-l, -H or --focus, or leave out --each"
        for limit in self.limits:
            if numbers > limit.numbers:
                raise InputError(
                    f"{plural(maps, 'map')} of {rows:,} × {columns:,} make {numbers:,} numbers, "
                    f"and {limit.holder} takes {limit.numbers:,} at most. "
                    f"Narrow it with {narrower or usual}."
                )
