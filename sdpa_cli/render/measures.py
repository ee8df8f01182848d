"""How a number within an extent is written and how long its bar is, alike in every medium."""

from sdpa_cli import formatting
from sdpa_cli.types.blocks import Extent


def grid_number(value: float, extent: Extent) -> str:
    """As short as it can be, for a cell of a grid."""
    if extent.kind == "signed":
        return formatting.signed(value, extent.top)
    return formatting.short(value) if extent.top <= 1 else f"{value:.1f}"


def whisker_span(value: float, error: float, extent: Extent) -> tuple[float, float]:
    """Where a whisker starts and ends, as shares of its bar's room."""
    bottom = -extent.top if extent.kind == "signed" else 0
    low, high = ((end - bottom) / (extent.top - bottom) for end in (value - error, value + error))
    return max(low, 0), min(high, 1)


def bar_span(value: float, extent: Extent) -> tuple[float, float]:
    """Where a bar starts and ends, as shares of its room. A signed one grows from the middle."""
    share = max(min(value / (extent.top or 1), 1), -1)
    if extent.kind != "signed":
        return 0, share
    return 0.5 + min(share, 0) / 2, 0.5 + max(share, 0) / 2
