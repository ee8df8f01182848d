"""A tensor as its file stores it."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from sdpa_cli.errors import ModelError

Stored = NDArray[Any]
"""A tensor in its file's dtype: float32, float16, or bfloat16 viewed as uint16.

A quantised tensor is [..., blocks]. Its dtype has one field, which holds the bytes of a block and
is named after the quantisation, such as Q4_K.
"""

DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def truncation_error(path: Path, size: int, expected: int) -> ModelError:
    return ModelError(
        f"{path} is cut off: it has {size:,} of its {expected:,} bytes. "
        "Delete it, and fetch or copy it again."
    )
