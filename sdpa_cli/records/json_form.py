"""Write dataclasses as JSON and read them back, by their fields and annotations.

pydantic and msgspec would do most of this, but neither merges a field's keys into its parent's,
which the released formats need. Reading raises KeyError, TypeError or ValueError for bad data.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    is_typeddict,
)

import numpy as np

from sdpa_cli.types import Array

T = TypeVar("T")

Json = dict[str, Any]
"""A JSON object."""


class Form(NamedTuple):
    """How a field departs from being one key with its own name."""

    key: str = ""
    omit_default: bool = False
    inline: bool = False  # its value is an object, whose keys stand among those of its parent
    saved: bool = True
    write: Callable[[Any], Any] | None = None
    read: Callable[[Any], Any] | None = None  # an inline field gets the whole parent


def stored(default: Any = MISSING, **form: Any) -> Any:
    """Declare a field with a `Form`."""
    return field(default=default, metadata={"form": Form(**form)})


def optional(default: Any = None, **form: Any) -> Any:
    """Declare a field that has no key in JSON while it has its default."""
    return stored(default, omit_default=True, **form)


@cache
def _forms(kind: type) -> list[tuple[Any, Form]]:
    forms = ((one, one.metadata.get("form", Form())) for one in fields(kind))
    return [(one, form._replace(key=form.key or one.name)) for one, form in forms if form.saved]


def to_json(value: Any) -> Any:
    """Numbers get six decimals."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return round(value, 6)
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return list(map(to_json, value))
    data: Json = {}
    for one, form in _forms(cast("Any", type(value))):
        item = getattr(value, one.name)
        if form.omit_default and item == one.default:
            continue
        written = None if item is None else (form.write or to_json)(item)
        data |= written or {} if form.inline else {form.key: written}
    return data


def from_json(kind: type[T], data: Json, **values: Any) -> T:
    """A key that is missing leaves its field's default, as records of earlier releases need.

    `values` are fields that the caller has read itself.
    """
    if not isinstance(data, dict):
        raise TypeError("one of its entries isn't an object")
    for one, form in _forms(cast("Any", kind)):
        if form.inline and form.read:
            values[one.name] = form.read(data)
        elif form.key in data or one.default is one.default_factory is MISSING:
            item = data[form.key]
            if form.read and item is not None:
                values[one.name] = form.read(item)
            else:
                values[one.name] = _read(one.type, item, form.key)
    return kind(**values)


def _read(kind: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # of one type and None
        return None if value is None and NoneType in arguments else _read(arguments[0], value, key)
    if origin is NotRequired:
        return _read(arguments[0], value, key)
    if is_dataclass(kind) and isinstance(kind, type):
        return from_json(kind, value)
    if is_typeddict(kind):
        given = (
            name for name in kind.__annotations__ if name in value or name in kind.__required_keys__
        )
        return {name: _read(kind.__annotations__[name], value[name], name) for name in given}
    if origin in (list, Sequence) and isinstance(value, list):
        return [_read(arguments[0], item, key) for item in value]
    if origin is tuple and isinstance(value, list):
        return tuple(_read(own, item, key) for own, item in zip(arguments, value, strict=True))
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {name: _read(arguments[1], item, key) for name, item in value.items()}
    if (
        kind is float
        and isinstance(value, int | float)
        and type(value) is not bool
        and math.isfinite(value)
    ):
        return float(value)
    if kind is Any or (origin is Literal and value in arguments):
        return value
    if kind is not float and type(value) is kind:
        return value
    raise TypeError(f"its {key} is {str(value)[:40]!r}")


def rounded(numbers: Array) -> Any:
    """Convert to lists with six decimals. Values beyond 1e15 have none, and would overflow."""
    exact = numbers.astype(float)
    return np.where(np.abs(exact) < 1e15, exact.clip(-1e15, 1e15).round(6), exact).tolist()


def round_probability(probability: float) -> float:
    """Six decimals, or three significant digits where that is more: a long reply's is tiny."""
    return round(probability, 6) if probability >= 1e-4 else float(f"{probability:.3g}")
