"""The parameters of the Python API, and checks on its arguments that give a plain message."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial, wraps
from inspect import Parameter, Signature, cleandoc
from numbers import Integral, Real
from types import UnionType
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from sdpa_cli.conversation import Conversation
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import shorten
from sdpa_cli.options.base import Declaration, Options, flag_of
from sdpa_cli.text.limits import check_text

P = ParamSpec("P")
T = TypeVar("T")

Call = TypeVar("Call", bound=Options)
Owner = TypeVar("Owner")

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


def takes(
    call_class: Callable[P, Call],
) -> Callable[[Callable[[Call], T]], Callable[P, T]]:
    """Give a function the fields of `call_class` as its parameters, and pass it them as one object.

    Editors and type checkers see those parameters, and `help()` describes them.
    """
    return partial(_with_parameters, call_class, ())


def method_takes(
    call_class: Callable[P, Call],
) -> Callable[[Callable[[Owner, Call], T]], Callable[Concatenate[Owner, P], T]]:
    """`takes`, for a method."""
    return partial(_with_parameters, call_class, ("self",))


def _with_parameters(call_class: Any, leading: tuple[str, ...], function: Any) -> Any:
    @wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() & declared.keys():
            check_option(declared[name], keywords[name])
        call = call_class(*arguments[len(leading) :], **keywords)
        for name in vars(call).keys() & declared.keys() - keywords.keys():
            check_option(declared[name], getattr(call, name))
        return function(*arguments[: len(leading)], call)

    declared = call_class.declared
    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in leading]
    for one in sorted(fields(call_class), key=lambda one: bool(one.kw_only)):
        kind = Parameter.KEYWORD_ONLY if one.kw_only else Parameter.POSITIONAL_OR_KEYWORD
        annotation = declared[one.name].type if one.name in declared else one.type
        parameters.append(Parameter(one.name, kind, default=one.default, annotation=annotation))
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    helps = (f"    {name}: {call_class.help_of(name)}" for name in declared)
    run.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", "Keywords:", *helps])
    return run


def check_option(declared: Declaration, value: Any) -> None:
    check_type(declared.name, value, declared.type)
    minimum = declared.option.minimum
    if minimum is not None and value is not None and value < minimum:
        raise InputError(f"{flag_of(declared.name)} is {minimum} or more, not {value}.")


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
