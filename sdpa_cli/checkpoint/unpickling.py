"""The pickle of a state dict, read as data. Nothing that it names is imported or called.

A pickle is a program for a small stack machine. `pickletools` splits it into steps, and the machine
here knows only those that a state dict needs. `pickle.Unpickler` isn't used, even with its names
restricted: nine bytes make it fill gigabytes of memo, and a deeply nested key crashes Python.
"""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

MOST_STEPS = 1_000_000  # a tensor takes about 40
LONGEST_KEY = 1000
MOST_AXES = 16


class ForeignName(Exception):
    """The pickle asks for a class or function that no plain state dict needs."""


@dataclass(frozen=True)
class Element:
    """A type of number, by the name that safetensors has for it."""

    name: str
    size: int


@dataclass(frozen=True)
class Storage:
    """A run of numbers in the file, which several tensors may share."""

    key: str
    element: Element
    size: int  # in bytes


@dataclass(frozen=True)
class Tensor:
    """Where a tensor lies in its storage, counted in elements."""

    storage: Storage
    element: Element
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def unpickle(stream: IO[bytes]) -> Any:
    """Read one pickle, and leave the stream at its end."""
    machine = _Machine()
    for count, (step, argument, _) in enumerate(pickletools.genops(stream)):
        if count == MOST_STEPS:
            raise ValueError("too long for a state dict")
        machine.do(step.name, argument)
    (result,) = machine.stack
    return result


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("not a count")
    return value


def _key(value: Any) -> str:
    """Only short strings are keys, so that none takes long to hash or to compare."""
    if not isinstance(value, str) or len(value) > LONGEST_KEY:
        raise ValueError("not a key")
    return value


def _storage(
    kind: Any, element: Any, key: Any, device: Any, count: Any, view: Any = None
) -> Storage:
    if kind != "storage" or not isinstance(element, Element) or view is not None:
        raise ValueError("not a storage")
    return Storage(_key(key), element, _count(count) * element.size)


def _ordered_dict(pairs: Any = None) -> dict[str, Any]:
    if pairs is None:
        return {}
    items = {_key(key): value for key, value in pairs}  # as Python 2 wrote it
    pairs.clear()  # or one long list could be copied again at every step
    return items


def _typed_tensor(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any,
    hooks: Any,
    element: Any,
    flags: Any = None,
) -> Tensor:
    # The flags would say that the numbers are to be negated or conjugated.
    if not isinstance(storage, Storage) or not isinstance(element, Element) or flags:
        raise ValueError("not a tensor")
    if not len(shape) == len(strides) <= MOST_AXES:
        raise ValueError("not a shape")
    return Tensor(
        storage, element, _count(offset), tuple(map(_count, shape)), tuple(map(_count, strides))
    )


def _tensor(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    element = storage.element
    return _typed_tensor(storage, offset, shape, strides, requires_grad, hooks, element, flags)


def _parameter(tensor: Any, requires_grad: Any, hooks: Any, attributes: Any = None) -> Any:
    return tensor


_STAND_INS: dict[str, Element | Callable[..., Any]] = {
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.FloatStorage": Element("F32", 4),
    "torch.HalfStorage": Element("F16", 2),
    "torch.BFloat16Storage": Element("BF16", 2),
    "torch.DoubleStorage": Element("F64", 8),
    "torch.LongStorage": Element("I64", 8),
    "torch.IntStorage": Element("I32", 4),
    "torch.ShortStorage": Element("I16", 2),
    "torch.CharStorage": Element("I8", 1),
    "torch.ByteStorage": Element("U8", 1),
    "torch.BoolStorage": Element("BOOL", 1),
    "torch.storage.UntypedStorage": Element("U8", 1),
    "torch.float8_e4m3fn": Element("F8_E4M3", 1),
    "torch.float8_e5m2": Element("F8_E5M2", 1),
}


def _stand_in(module: Any, name: Any) -> Element | Callable[..., Any]:
    full = f"{_key(module)}.{_key(name)}"
    if full not in _STAND_INS:
        raise ForeignName(full)
    return _STAND_INS[full]


class _Machine:
    """Builds numbers, strings, containers and the records above. It can call only stand-ins."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._beneath: list[list[Any]] = []  # the stack as it was at each open mark
        self._memo: dict[int, Any] = {}

    def do(self, step: str, argument: Any) -> None:
        stack = self.stack
        match step:
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "BININT" | "BININT1" | "BININT2" | "INT" | "LONG1" | "BINFLOAT" | "NONE":
                stack.append(argument)
            case "BINUNICODE" | "SHORT_BINUNICODE" | "BINSTRING" | "SHORT_BINSTRING":
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(step == "NEWTRUE")
            case "MARK":
                self._beneath.append(stack)
                self.stack = []
            case "TUPLE":
                items = self._since_mark()
                self.stack.append(tuple(items))
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(int(step[-1]))))
            case "EMPTY_LIST":
                stack.append([])
            case "APPEND" | "APPENDS":
                items = self._take(1) if step == "APPEND" else self._since_mark()
                self.stack[-1].extend(items)
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if step == "SETITEM" else self._since_mark()
                self.stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL":
                module, _, name = argument.partition(" ")
                stack.append(_stand_in(module, name))
            case "STACK_GLOBAL":
                stack.append(_stand_in(*self._take(2)))
            case "INST":
                raise ForeignName(argument.replace(" ", "."))
            case "REDUCE":
                stand_in, arguments = self._take(2)
                stack.append(stand_in(*arguments))
            case "BINPERSID":
                stack.append(_storage(*stack.pop()))
            case "BUILD":
                stack.pop()  # the dict's `_metadata`: the versions of torch's modules
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"a state dict has no {step}")

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._beneath.pop()
        return items
