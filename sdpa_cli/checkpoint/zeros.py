"""Find the zeros that a broken copy or an interrupted download leaves in a file of full size.

Such zeros come in long runs, so only the ends of files and tensors are read, and only as far as
the first byte that isn't zero.
"""

import math
from pathlib import Path

from sdpa_cli.checkpoint.tensors import Stored

CHUNK = 4096  # bytes


def file_ends_in_zeros(path: Path) -> bool:
    """Whether the last tenth of a file is all zeros."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size - math.ceil(size / 10))
        return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(CHUNK), b""))


def tensor_ends_in_zeros(tensor: Stored) -> bool:
    """Whether the last sixteenth of its rows is all zeros."""
    rows = range(len(tensor) * 15 // 16, len(tensor)) if tensor.ndim else ()
    return bool(rows) and not any(tensor[n : n + 1].tobytes().strip(b"\0") for n in reversed(rows))
