"""The tensors of a file written by torch.save, as views of the mapped file.

Such a file is a pickle that says where each tensor lies in a storage, and the storages' bytes.
Since torch 1.6 they are the members of a zip archive. Before, they followed one another.
"""

import io
import math
import mmap
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sdpa_cli.checkpoint.unpickling import ForeignName, Tensor, unpickle
from sdpa_cli.checkpoint.weights import DTYPES, Stored, cut_off
from sdpa_cli.errors import ModelError
from sdpa_cli.formatting import quote

LONGEST_PICKLE = 4_000_000  # a tensor takes about 200 bytes
ZIP_MAGIC = b"PK\3\4"
OLDER_MAGIC, OLDER_VERSION = 0x1950A86A20F9469CFC6C, 1001
SAVE_AGAIN = "Save the model again with save_pretrained()."


class _Oversized(Exception):
    """With a stride of 0, a few bytes can stand for a tensor that no memory can hold a copy of."""


@dataclass(frozen=True)
class _Contents:
    tensors: dict[str, Tensor]
    storages: dict[str, range]  # the bytes of the file that each key stands for
    order: str = "<"


def map_tensors(path: Path, data: mmap.mmap) -> dict[str, Stored | str]:
    try:
        contents = _zipped(path, data) if data[:4] == ZIP_MAGIC else _older(path, data)
        return {name: _view(data, contents, tensor) for name, tensor in contents.tensors.items()}
    except ForeignName as name:
        raise ModelError(
            f"{path} asks for {quote(str(name))}, which is no part of a plain state dict. "
            "sdpa runs nothing from a pickle. If you made this file, save the model again with "
            "save_pretrained()."
        ) from None
    except _Oversized:
        raise ModelError(
            f"{path} describes a tensor that is larger than the whole file. {SAVE_AGAIN}"
        ) from None
    except (zipfile.BadZipFile, NotImplementedError, struct.error) as problem:
        raise ValueError("a damaged archive") from problem


def _zipped(path: Path, data: mmap.mmap) -> _Contents:
    with zipfile.ZipFile(path) as archive:
        # All members lie in one folder, which may have any name.
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

    def place(name: str) -> range:
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
            raise ModelError(
                f"{path} is compressed or encrypted, which torch.save never does. Use the original "
                "file, or unzip this one and pack its folder again with `zip -0 -r`."
            )
        # A member's own header has 30 bytes, a name, and padding that the directory doesn't list.
        magic, named, padded = struct.unpack_from("<4s22xHH", data, member.header_offset)
        start = member.header_offset + 30 + named + padded
        if member.header_offset < 0 or magic != ZIP_MAGIC or start + member.file_size > len(data):
            raise ValueError("a member lies outside the archive")
        return range(start, start + member.file_size)

    def read(name: str) -> bytes:
        span = place(name)[:LONGEST_PICKLE]
        return data[span.start : span.stop]

    tensors = _tensors(path, unpickle(io.BytesIO(read("data.pkl"))))
    keys = {tensor.storage.key for tensor in tensors.values()}
    order = {b"little": "<", b"big": ">"}[read("byteorder")] if "byteorder" in members else "<"
    return _Contents(tensors, {key: place(f"data/{key}") for key in keys}, order)


def _older(path: Path, data: mmap.mmap) -> _Contents:
    """Five pickles, then each storage after 8 bytes of count. Any machine wrote little-endian."""
    stream = io.BytesIO(data[:LONGEST_PICKLE])
    if unpickle(stream) != OLDER_MAGIC or unpickle(stream) != OLDER_VERSION:
        raise ValueError("not torch's")
    unpickle(stream)  # facts about the machine
    tensors = _tensors(path, unpickle(stream))
    known = {tensor.storage.key: tensor.storage for tensor in tensors.values()}
    keys = unpickle(stream)
    # Only a tensor tells a storage's size, so those of nested values would hide the rest.
    if not all(isinstance(key, str) and key in known for key in keys):
        raise ModelError(f"{path} holds more than a plain state dict, or is damaged. {SAVE_AGAIN}")

    storages, end = {}, stream.tell()
    for key in keys:
        storages[key] = range(end + 8, end + 8 + known[key].size)
        end = storages[key].stop
    if end > len(data):
        raise cut_off(path, len(data), end)
    for key, span in storages.items():
        count = int.from_bytes(data[span.start - 8 : span.start], "little")
        if count * known[key].element.size != len(span):
            raise ValueError("a storage isn't where the pickle puts it")
    return _Contents(tensors, storages)


def _tensors(path: Path, state: Any) -> dict[str, Tensor]:
    entries = state if isinstance(state, dict) else {}
    tensors = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
    if not tensors:
        held = f" It holds {quote(', '.join(list(entries)[:5]))}." if entries else ""
        raise ModelError(f"{path} isn't a state dict of names and tensors.{held} {SAVE_AGAIN}")
    return tensors


def _view(data: mmap.mmap, contents: _Contents, tensor: Tensor) -> Stored | str:
    span, size = contents.storages[tensor.storage.key], tensor.element.size
    if len(span) != tensor.storage.size:
        raise ValueError("a storage isn't as long as the pickle says")
    axes = list(zip(tensor.shape, tensor.strides, strict=True))
    last = tensor.offset + sum((length - 1) * stride for length, stride in axes)
    if all(tensor.shape) and (last + 1) * size > len(span):
        raise ValueError("a tensor reaches beyond its storage")
    if tensor.element.name not in DTYPES:
        return tensor.element.name
    if math.prod(max(length, 1) for length in tensor.shape) * size > len(data):
        raise _Oversized

    dtype = np.dtype(DTYPES[tensor.element.name].replace("<", contents.order))
    if not all(tensor.shape):
        return np.empty(tensor.shape, dtype)
    strides = [stride * size if length > 1 else size for length, stride in axes]
    return np.ndarray(tensor.shape, dtype, data, span.start + tensor.offset * size, strides)
