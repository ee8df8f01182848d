"""Read a GGUF file: a header of typed key-value pairs, a list of tensors, and their aligned data.

The `gguf` package dequantises the tensors. Its reader isn't used: it makes an array for each string
of the vocabulary, and so takes 3 s for SmolLM2's header, where `_Parser` takes 0.07 s.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import quants
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

from sdpa_cli.checkpoint.tensors import DTYPES, Stored, truncation_error
from sdpa_cli.errors import ModelError

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


class Gguf(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Stored]


def architecture_in(opening: bytes) -> str | None:
    """The architecture, if the first bytes of a file name it."""
    found = re.search(rb"(?s)general\.architecture\x08\0{3}(.)\0{7}(.{64})", opening)
    return found[2][: ord(found[1])].decode(errors="replace") if found else None


def read_part(path: Path) -> Gguf:
    try:
        with path.open("rb") as file:
            return _Parser(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).parse()
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}.") from error
    except (struct.error, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"{path} is cut off or isn't a GGUF file. Delete it, and fetch or copy it again."
        ) from error


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at = path, data, 0

    def parse(self) -> Gguf:
        magic, version, tensor_count, key_count = self._unpack("4sIQQ")
        if magic != b"GGUF":
            raise ValueError("another format")
        if version not in (2, 3):
            raise ModelError(
                f"{self._path} is a GGUF file of version {version}. sdpa reads little-endian files "
                "of versions 2 and 3. Convert the model again with llama.cpp."
            )
        metadata = {self._string(): self._value(*self._unpack("I")) for _ in range(key_count)}
        listed = {self._string(): self._tensor_entry() for _ in range(tensor_count)}
        alignment = max(metadata.get("general.alignment", 32), 1)
        start = math.ceil(self._at / alignment) * alignment
        tensors = {
            name: self._view(name, shape, kind, start + offset)
            # From the file's end, so that an error gives the whole size of one that is cut off.
            for name, (shape, kind, offset) in reversed(listed.items())
        }
        return Gguf(metadata, tensors)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        start = self._at + 8
        self._at = start + struct.unpack_from("<Q", self._data, self._at)[0]
        return self._data[start : self._at].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_NUMBERS[kind])[0]
        kind, count = self._unpack("IQ")
        if kind in _NUMBERS:
            return list(self._unpack(f"{count}{_NUMBERS[kind]}"))
        return [self._value(kind) for _ in range(count)]

    def _tensor_entry(self) -> tuple[list[int], int, int]:
        """A tensor's shape, type and offset. The file lists its fastest axis first."""
        *sizes, kind, offset = self._unpack(f"{self._unpack('I')[0]}QIQ")
        return sizes[::-1], kind, offset

    def _view(self, name: str, shape: list[int], kind: int, start: int) -> Stored:
        known = {int(one): one.name for one in GGMLQuantizationType}
        dtype: np.dtype[Any]
        if (type_name := known.get(kind, f"type {kind}")) in DTYPES:
            dtype = np.dtype(DTYPES[type_name])
        elif hasattr(getattr(quants, type_name, None), "dequantize_blocks"):
            numbers, size = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
            if not shape or shape[-1] % numbers:
                raise ValueError("a row isn't whole blocks")
            dtype, shape = np.dtype([(type_name, "u1", size)]), [*shape[:-1], shape[-1] // numbers]
        else:
            raise ModelError(
                f"{self._path} stores {name} as {type_name}, which sdpa doesn't read. Use another "
                "quantisation, such as Q4_K_M."
            )
        if (end := start + math.prod(shape) * dtype.itemsize) > len(self._data):
            raise truncation_error(self._path, len(self._data), end)
        return np.ndarray(shape, dtype, self._data, start)
