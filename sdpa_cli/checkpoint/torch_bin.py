"""Read the tensors of a torch.save file as views of the memory-mapped file, without running it.

The file holds storages (flat runs of bytes) and a pickle that says where each tensor lies in them.
Since torch 1.6 these are members of a zip archive. In the legacy format they follow one another.

A pickle is a program for a small stack machine. `_unpickle` interprets only the opcodes that a
state dict needs, and imports or calls nothing that the file names. `pickle.Unpickler` isn't safe
enough even with restricted globals: nine bytes make it allocate gigabytes for its memo, and a
deeply nested key crashes Python.

Any ValueError, LookupError or TypeError here is reported by `weights._map_file` as a damaged file.
"""

import io
import math
import mmap
import pickletools
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from sdpa_cli.checkpoint.tensors import DTYPES, Stored, truncation_error
from sdpa_cli.errors import ModelError
from sdpa_cli.formatting import quote

MAX_PICKLE_BYTES = 4_000_000  # a tensor takes about 200
MAX_OPCODES = 1_000_000  # a tensor takes about 40
MAX_KEY_LENGTH = 1000
MAX_DIMENSIONS = 16
ZIP_MAGIC = b"PK\3\4"
LEGACY_MAGIC, LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
SAVE_AGAIN = "Save the model again with save_pretrained()."


class _ForbiddenGlobal(Exception):
    """The pickle names a class or function that a plain state dict doesn't need."""


@dataclass(frozen=True)
class _DType:
    name: str  # as in safetensors
    itemsize: int


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: _DType
    nbytes: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage  # several tensors may share one
    dtype: _DType
    offset: int  # in elements, like the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def map_tensors(path: Path, data: mmap.mmap) -> dict[str, Stored | str]:
    """The file's tensors by name. One with an unsupported dtype is given as that dtype's name."""
    try:
        return _read_zip(path, data) if data[:4] == ZIP_MAGIC else _read_legacy(path, data)
    except _ForbiddenGlobal as name:
        raise ModelError(
            f"{path} asks for {quote(str(name))}, which is no part of a plain state dict. "
            "sdpa runs nothing from a pickle. If you made this file, save the model again with "
            "save_pretrained()."
        ) from None
    except (zipfile.BadZipFile, NotImplementedError, struct.error) as error:
        raise ValueError("a damaged archive") from error


def _read_zip(path: Path, data: mmap.mmap) -> dict[str, Stored | str]:
    with zipfile.ZipFile(path) as archive:
        # All members are in one folder, which may have any name.
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

    def read(name: str) -> memoryview:
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
            raise ModelError(
                f"{path} is compressed or encrypted, which torch.save never does. Use the original "
                "file, or unzip this one and pack its folder again with `zip -0 -r`."
            )
        # A local header has 30 bytes, a name, and padding that the central directory doesn't list.
        magic, name_length, padding = struct.unpack_from("<4s22xHH", data, member.header_offset)
        start = member.header_offset + 30 + name_length + padding
        if member.header_offset < 0 or magic != ZIP_MAGIC or start + member.file_size > len(data):
            raise ValueError("a member lies outside the archive")
        return memoryview(data)[start : start + member.file_size]

    tensors = _read_state_dict(path, io.BytesIO(read("data.pkl")[:MAX_PICKLE_BYTES]))
    byteorder = bytes(read("byteorder")[:8]) if "byteorder" in members else b"little"
    order = {b"little": "<", b"big": ">"}[byteorder]
    return {
        name: _view(path, tensor, read(f"data/{tensor.storage.key}"), order, len(data))
        for name, tensor in tensors.items()
    }


def _read_legacy(path: Path, data: mmap.mmap) -> dict[str, Stored | str]:
    """Five pickles, then each storage after an 8-byte element count. Always little-endian."""
    stream = io.BytesIO(data[:MAX_PICKLE_BYTES])
    if _unpickle(stream) != LEGACY_MAGIC or _unpickle(stream) != LEGACY_VERSION:
        raise ValueError("not written by torch")
    _unpickle(stream)  # information about the machine that wrote it
    tensors = _read_state_dict(path, stream)
    storages = {tensor.storage.key: tensor.storage for tensor in tensors.values()}
    keys = _unpickle(stream)  # in the order of the file
    # A storage's size is known only from its tensor, so an unknown one hides all that follow it.
    if not all(isinstance(key, str) and key in storages for key in keys):
        raise ModelError(f"{path} holds more than a plain state dict, or is damaged. {SAVE_AGAIN}")
    start = stream.tell()
    if (expected := start + sum(8 + storages[key].nbytes for key in keys)) > len(data):
        raise truncation_error(path, len(data), expected)

    buffers = {}
    for key in keys:
        storage, count = storages[key], int.from_bytes(data[start : start + 8], "little")
        if count * storage.dtype.itemsize != storage.nbytes:
            raise ValueError("a storage isn't where the pickle says")
        buffers[key] = memoryview(data)[start + 8 : start + 8 + storage.nbytes]
        start += 8 + storage.nbytes
    return {
        name: _view(path, tensor, buffers[tensor.storage.key], "<", len(data))
        for name, tensor in tensors.items()
    }


def _read_state_dict(path: Path, stream: IO[bytes]) -> dict[str, _Tensor]:
    state = _unpickle(stream)
    entries = state if isinstance(state, dict) else {}
    tensors = {name: value for name, value in entries.items() if isinstance(value, _Tensor)}
    if not tensors:
        held = f" It holds {quote(', '.join(list(entries)[:5]))}." if entries else ""
        raise ModelError(f"{path} isn't a state dict of names and tensors.{held} {SAVE_AGAIN}")
    return tensors


def _view(
    path: Path, tensor: _Tensor, storage: memoryview, order: str, file_size: int
) -> Stored | str:
    """A NumPy view of the tensor, after checking that it lies inside its storage."""
    if len(storage) != tensor.storage.nbytes:
        raise ValueError("a storage isn't as long as the pickle says")
    itemsize, axes = tensor.dtype.itemsize, list(zip(tensor.shape, tensor.strides, strict=True))
    last = tensor.offset + sum((length - 1) * stride for length, stride in axes)
    if all(tensor.shape) and (last + 1) * itemsize > len(storage):
        raise ValueError("a tensor extends beyond its storage")
    if tensor.dtype.name not in DTYPES:
        return tensor.dtype.name
    # With a stride of 0, a few bytes can describe a tensor that is too large to copy.
    if math.prod(max(length, 1) for length in tensor.shape) * itemsize > file_size:
        raise ModelError(
            f"{path} describes a tensor that is larger than the whole file. {SAVE_AGAIN}"
        )
    dtype = np.dtype(DTYPES[tensor.dtype.name].replace("<", order))
    if not all(tensor.shape):
        return np.empty(tensor.shape, dtype)
    strides = [stride * itemsize if length > 1 else itemsize for length, stride in axes]
    return np.ndarray(tensor.shape, dtype, storage, tensor.offset * itemsize, strides)


def _unpickle(stream: IO[bytes]) -> Any:
    """Read one pickle, and leave the stream at its end. Only `_GLOBALS` can be called."""
    stack: list[Any] = []
    marks: list[int] = []  # the height of the stack at each open MARK
    memo: dict[int, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        """Take the top `count` items; by default, all since the last MARK."""
        count = len(stack) - marks.pop() if count is None else count
        return [stack.pop() for _ in range(count)][::-1]

    argument: Any
    for index, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if index == MAX_OPCODES:
            raise ValueError("too long for a state dict")
        match opcode.name:
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "BININT" | "BININT1" | "BININT2" | "INT" | "LONG1" | "BINFLOAT" | "NONE":
                stack.append(argument)
            case "BINUNICODE" | "SHORT_BINUNICODE" | "BINSTRING" | "SHORT_BINSTRING":
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode.name == "NEWTRUE")
            case "MARK":
                marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(pop()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(int(opcode.name[-1]))))
            case "EMPTY_TUPLE":
                stack.append(())
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS":
                items = pop(1) if opcode.name == "APPEND" else pop()
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop(2) if opcode.name == "SETITEM" else pop()
                stack[-1].update(zip(map(_check_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ", 1) if opcode.name == "GLOBAL" else pop(2)
                if (name := ".".join(map(_check_key, parts))) not in _GLOBALS:
                    raise _ForbiddenGlobal(name)
                stack.append(_GLOBALS[name])
            case "INST":
                raise _ForbiddenGlobal(argument.replace(" ", "."))
            case "REDUCE":
                function, arguments = pop(2)
                stack.append(function(*arguments))
            case "BINPERSID":
                stack.append(_load_storage(*stack.pop()))
            case "BUILD":
                stack.pop()  # the state dict's `_metadata`: the versions of torch's modules
            case "PROTO" | "FRAME" | "STOP":
                pass
            case other:
                raise ValueError(f"a state dict has no {other}")
    (result,) = stack
    return result


def _check_count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("not a count")
    return value


def _check_key(value: Any) -> str:
    """Allow only short strings as keys, so that none is slow to hash or compare."""
    if not isinstance(value, str) or len(value) > MAX_KEY_LENGTH:
        raise ValueError("not a key")
    return value


# The functions below replace those that a pickle names, and take the same arguments.


def _load_storage(
    kind: Any, dtype: Any, key: Any, device: Any, count: Any, view: Any = None
) -> _Storage:
    if kind != "storage" or not isinstance(dtype, _DType) or view is not None:
        raise ValueError("not a storage")
    return _Storage(_check_key(key), dtype, _check_count(count) * dtype.itemsize)


def _ordered_dict(pairs: Any = None) -> dict[str, Any]:
    if pairs is None:
        return {}
    items = {_check_key(key): value for key, value in pairs}  # Python 2 passes the items
    pairs.clear()  # otherwise a short pickle could copy one long list many times
    return items


def _rebuild_tensor_v3(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any,
    hooks: Any,
    dtype: Any,
    flags: Any = None,  # these would mark the numbers as negated or conjugated
) -> _Tensor:
    if not isinstance(storage, _Storage) or not isinstance(dtype, _DType) or flags:
        raise ValueError("not a tensor")
    if not len(shape) == len(strides) <= MAX_DIMENSIONS:
        raise ValueError("not a shape")
    shape, strides = tuple(map(_check_count, shape)), tuple(map(_check_count, strides))
    return _Tensor(storage, dtype, _check_count(offset), shape, strides)


def _rebuild_tensor(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> _Tensor:
    """Versions 1 and 2 take the dtype from the storage. `rest` is requires_grad, hooks, flags."""
    dtype = storage.dtype
    return _rebuild_tensor_v3(storage, offset, shape, strides, False, None, dtype, *rest[2:])


def _rebuild_parameter(tensor: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Any:
    return tensor


_GLOBALS: dict[str, _DType | Callable[..., Any]] = {
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_tensor_v3,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch.FloatStorage": _DType("F32", 4),
    "torch.HalfStorage": _DType("F16", 2),
    "torch.BFloat16Storage": _DType("BF16", 2),
    "torch.DoubleStorage": _DType("F64", 8),
    "torch.LongStorage": _DType("I64", 8),
    "torch.IntStorage": _DType("I32", 4),
    "torch.ShortStorage": _DType("I16", 2),
    "torch.CharStorage": _DType("I8", 1),
    "torch.ByteStorage": _DType("U8", 1),
    "torch.BoolStorage": _DType("BOOL", 1),
    "torch.storage.UntypedStorage": _DType("U8", 1),
    "torch.float8_e4m3fn": _DType("F8_E4M3", 1),
    "torch.float8_e5m2": _DType("F8_E5M2", 1),
}
