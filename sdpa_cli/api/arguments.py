"""Checks on the arguments of the Python API, which raise `InputError` with a plain message."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial, wraps
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, cast, get_args, get_origin

from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import shorten
from sdpa_cli.options import Conversation
from sdpa_cli.text.limits import check_text

P = ParamSpec("P")
T = TypeVar("T")

PathLike = str | os.PathLike[str]
ChatMessages = PathLike | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Conversation
"""Dicts with `role` and `content`: in a list, under the key "messages", or in a JSON file."""

TEXT_AND_MESSAGES = (
    "--messages takes the place of the text. Leave out one, or add the text as a message."
)

_ACCEPTED = {int: Integral, float: Real, Sequence: Iterable}  # so that NumPy's types pass too
_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "True or False",
    Sequence: "a list",
    os.PathLike: "a path",
    Callable: "a function",
}


def checked(ignore: str = "") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Check each keyword-only argument of a function against its annotation.

    An unknown keyword raises `InputError` too. `ignore` lists keywords, separated by spaces, that
    have no effect on this function but are accepted so that existing callers keep working.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        annotations, keywords = function.__annotations__, function.__kwdefaults__ or {}

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            for name in ignore.split():
                kwargs.pop(name, None)
            for name, value in kwargs.items():
                if name in keywords:
                    check_type(name, value, annotations[name])
                elif name not in annotations:
                    known = ", ".join(keywords)
                    raise InputError(f"There is no option {name!r}. There are: {known}.")
            return function(*args, **kwargs)

        return call

    return decorate


def one_or_many(method: Callable[P, T]) -> Callable[P, T]:
    """Let a method take a list, an array or a column in place of its text, and return a list."""

    @wraps(method)
    def call(model: object, text: object = None, *args: Any, **kwargs: Any) -> Any:
        single = partial(cast("Any", method), model)
        if (texts := as_texts(text)) is None:
            return single(text, *args, **kwargs)
        results = []
        for index, one in enumerate(texts):
            try:
                results.append(single(one, *args, **kwargs))
            except InputError as error:
                raise InputError(f"texts[{index}]: {error}") from error
        return results

    return cast("Callable[P, T]", call)


def check_type(name: str, value: object, annotation: Any) -> None:
    """Raise `InputError`, naming what is wanted, unless `value` matches the annotation."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else (annotation,)
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    types = [get_origin(kind) or kind for kind in kinds if get_origin(kind) is not Literal]
    is_choice = isinstance(value, str) and value in choices
    if not is_choice and not isinstance(value, tuple(_ACCEPTED.get(t, t) for t in types)):
        wanted = " or ".join(_TYPE_NAMES[t] for t in types if t in _TYPE_NAMES)
        advice = f"Use one of {', '.join(choices)}." if choices else f"It must be {wanted}."
        raise InputError(f"{name} can't be {shorten(repr(value))}. {advice}")
    if name == "top" and isinstance(value, Integral) and int(value) < 1:
        raise InputError(f"--top is 1 or more, not {value}.")


def collect(record: type[T], keywords: Mapping[str, Any]) -> T:
    """Build an options dataclass from those of the keywords that are its fields."""
    names = [field.name for field in fields(record)]  # type: ignore[arg-type]
    return record(**{name: keywords[name] for name in names if name in keywords})


def as_path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"Expected a name or a path, not an object of type {type(value).__name__}."
        )
    return os.fsdecode(value)


def as_text(value: object, method: str) -> str:
    """Check that `value` is one string. `method` is the caller's name, for the message."""
    if value is None:
        raise InputError(f"{method}() takes a text, or a conversation as messages=.")
    if not isinstance(value, str):
        raise InputError(f"{method}() takes a string, not {type(value).__name__}.")
    return value


def as_texts(value: object) -> list[str] | None:
    """Return the strings of a list, an array or a table's column, or None for a single value."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return None
    if getattr(value, "ndim", 1) != 1:  # iterating a DataFrame would give its column names
        raise InputError('Give one column of texts, such as table["text"].')
    texts = list(value)
    for index, text in enumerate(texts):
        if isinstance(text, Mapping):
            raise InputError("Give a conversation as messages=.")
        if not isinstance(text, str):
            raise InputError(f"texts[{index}] is {shorten(repr(text))}, and not a string.")
    return [str(text) for text in texts]


def as_phrases(value: Any) -> list[str] | None:
    phrases = None if value is None else [value] if isinstance(value, str) else list(value)
    if phrases is not None and not (phrases and all(isinstance(one, str) for one in phrases)):
        raise InputError("phrases is a list of one or more strings from the text.")
    return phrases


def load_conversation(messages: object, encoding: str | None, listener: Listener) -> Conversation:
    """Read and validate a conversation, from a path or from the messages themselves."""
    from sdpa_cli.readers.conversations import parse_conversation, read_conversation
    from sdpa_cli.readers.lines import display_name

    if isinstance(messages, str | os.PathLike):
        name = display_name(as_path(messages))
        conversation = read_conversation(as_path(messages), encoding, listener.note)
    else:
        name = "messages="
        conversation = parse_conversation(messages, name, listener.note)
    for number, message in enumerate(conversation.finished().messages, 1):
        if message.content:
            check_text(message.content, f"Message {number} of {name}")
    return conversation
