"""What the requested outputs need of a result, and the commands that it may suggest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural


class OutputLimit(NamedTuple):
    """The most that one output format can hold."""

    holder: str  # its name in an error message, such as "csv output"
    numbers: int
    cells: int | None = None  # for vector formats, which draw a shape for each cell


class OutputNeeds(NamedTuple):
    """What the requested output formats require of a result."""

    limits: Sequence[OutputLimit] = ()
    detail: bool = False  # an interactive page needs every head, token by token
    head_links: bool = False  # a heatmap shows each word's clearest link in one head
    suggestion: bool = False  # a terminal suggests what to run next

    def check(self, maps: int, rows: int, columns: int, smaller: str = "") -> None:
        """Raise InputError if maps of this size exceed a limit.

        A command that can't show less than all its maps passes `smaller`, the input that would
        make them fit, such as "a shorter text".
        """
        narrower = "--focus, --rows or --level sentence"
        if maps > 1:
            narrower = "-l or -H" if self.detail else "-l, -H or --focus, or leave out --each"
        numbers = maps * rows * columns
        for limit in self.limits:
            if numbers > limit.numbers:
                raise InputError(
                    f"{plural(maps, 'map')} of {rows:,} × {columns:,} make {numbers:,} numbers, "
                    f"and {limit.holder} takes {limit.numbers:,} at most. "
                    f"Narrow it with {smaller or narrower}."
                )
        if maps > 1 and not smaller:  # several maps are drawn as thumbnails
            return
        instead = f"-f png or {smaller}" if smaller else "-f png, --focus or --style links"
        for limit in self.limits:
            if limit.cells and numbers > limit.cells:
                raise InputError(
                    f"There are {numbers:,} cells to draw, and {limit.holder} has a shape for "
                    f"each, so it takes {limit.cells:,} at most. Use {instead}."
                )


class ShellCommand(NamedTuple):
    """An sdpa command line to suggest. An option whose value is True is a bare flag."""

    name: str
    text: str
    options: Mapping[str, object]
