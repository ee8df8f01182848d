"""How users name layers and heads."""

import re

from sdpa_cli.errors import InputError
from sdpa_cli.printable import plural, quote
from sdpa_cli.settings import Indices


def indices(wanted: Indices, count: int, noun: str, model: str) -> list[int]:
    """The sorted layers or heads that `3`, `0,2`, `4-7`, `-1` or `all` stands for."""
    if not isinstance(wanted, str):
        wanted = ",".join(map(str, wanted)) if hasattr(wanted, "__iter__") else str(wanted)
    if wanted.strip().lower() == "all":
        return list(range(count))
    chosen: set[int] = set()
    for piece in wanted.split(","):
        found = re.fullmatch(r"\s*(-?[0-9]{1,9})(?:\s*[-–]\s*(-?[0-9]{1,9}))?\s*", piece)
        if not found:
            raise InputError(f"--{noun} takes 3, 0,2, 4-7, -1 or all, not {quote(wanted)}.")
        ends = int(found[1]), int(found[2] or found[1])
        for end in ends:
            if not -count <= end < count:
                raise InputError(
                    f"There is no {noun} {end}: {model} has {plural(count, noun)}, "
                    f"numbered 0 to {count - 1}."
                )
        first, last = (end % count for end in ends)
        if first > last:
            raise InputError(f"--{noun} {piece} runs backwards. Write {last}-{first}.")
        chosen.update(range(first, last + 1))
    return sorted(chosen)
