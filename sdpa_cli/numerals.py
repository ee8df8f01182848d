"""How numbers are written for people to read."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from sdpa_cli.records import Array


def short(weight: float, decimals: int = 2) -> str:
    """A weight in `decimals` + 1 characters: .07, or 1.0."""
    text = f"{weight:.{decimals}f}"
    return text[1:] if text.startswith("0") else text[:-1]


def signed(number: float, largest: float) -> str:
    """With its sign, in four characters where it can be: +.07, −1.5 or +12."""
    if not 0.00495 <= largest < 9999.5:
        mantissa, exponent = f"{abs(number):.0e}".split("e")
        digits = f"{mantissa}e{int(exponent)}" if abs(number) > largest / 100 else "0"
    elif largest < 0.995:
        digits = short(abs(number), 3 if largest < 0.0995 else 2)
    else:
        digits = f"{abs(number):.{1 if abs(number) < 9.95 else 0}f}"
    if float(digits) == 0:
        return "0"
    return f"+{digits}" if number > 0 else f"−{digits}"


def percent(probability: float) -> str:
    """With more digits near either end, and never rounded to all or nothing."""
    if probability < 0.00005:
        return "<0.01%"
    if probability > 0.99995:
        return ">99.99%"
    return f"{probability:.1%}" if 0.01 <= probability <= 0.99 else f"{probability:.2%}"


def written(number: float, places: int) -> str:
    """Any number, however large, with no minus sign on a zero."""
    if number == -math.inf:
        return "-∞"
    return f"{number:.3e}" if abs(number) >= 1e9 else f"{number:z.{places}f}"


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


def ranges(numbers: Sequence[int], dash: str = "–") -> str:
    """[0, 1, 2, 5] → "0–2,5" """
    pieces = []
    # Along a run of consecutive numbers, each is the same distance from its place in the list.
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        pieces.append(f"{first}{dash}{rest[-1]}" if rest else str(first))
    return ",".join(pieces)
