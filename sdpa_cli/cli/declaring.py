"""From a plain function to a Typer command.

A command names the options that it takes as plain parameters. A parameter whose type is a record,
such as `RenderOptions`, stands for all of that record's fields, or for those that `Only` names.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import typer

from sdpa_cli.cli.argv import unshielded
from sdpa_cli.cli.options import EXTRAS, PANELS, Option
from sdpa_cli.options import Indices, Messages

TextArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TEXT]", help="The text; or - or nothing, to read standard input."),
]

Topic = Literal["Start here", "Learn the formula", "Study heads", "Check a model", "Process files"]
"""The groups of commands in `sdpa --help`, in their order."""


class Only(NamedTuple):
    names: str  # with spaces between them


class Declared(NamedTuple):
    name: str
    place: tuple[Topic, int]  # in `sdpa --help`: its group, and its number there
    run: Callable[..., None]  # as Typer wants it: with a flat list of annotated parameters
    takes_text: bool
    valued: dict[str, str]  # the flags that take a value, each with its option


def command(
    place: tuple[Topic, int],
    formats: Sequence[str] = (),
    own: Mapping[str, Mapping[str, Option]] | None = None,
    helps: Mapping[str, str] | None = None,
    layout: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., None]], Declared]:
    """`own` has the options that only this command takes, by panel. `helps` rewords shared ones.

    `layout` has panels to stand in place of the usual ones, each with the names of its options.
    """
    listed = " or ".join(filter(None, [", ".join(formats[:-1]), *formats[-1:]]))
    options: dict[str, tuple[str, Option]] = {}
    for panel, shared in PANELS.items():
        for name, option in {**(own or {}).get(panel, {}), **shared}.items():
            help = (helps or {}).get(name, option.help).replace("{formats}", listed)
            options[name] = panel, option._replace(help=help)
    for panel, names in (layout or {}).items():
        for name in names.split():
            options[name] = panel, options.pop(name)[1]

    def declare(function: Callable[..., None]) -> Declared:
        run = _flattened(function, options)
        taken = inspect.signature(run).parameters
        valued = {
            flag: name
            for name, (_, option) in options.items()
            if name in taken and taken[name].default is not False and not _is_list(taken[name])
            for flag in option.flags.split()
        }
        return Declared(function.__name__, place, run, "text" in taken, valued)

    return declare


def _is_list(parameter: inspect.Parameter) -> bool:
    """Such an option may be given several times."""
    return bool(get_args(parameter.annotation)[0] == list[str] | None)


def _record_of(annotation: Any) -> tuple[Any, list[str]] | None:
    """If a parameter is a record: its class, and the fields that become options."""
    record, *extras = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if not is_dataclass(record):
        return None
    return record, extras[0].names.split() if extras else [field.name for field in fields(record)]


def _flattened(
    function: Callable[..., None], options: dict[str, tuple[str, Option]]
) -> Callable[..., None]:
    flat: dict[str, inspect.Parameter] = {}
    records: dict[str, tuple[Any, list[str]]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if found := _record_of(parameter.annotation):
            record, names = records[name] = found
            offered = inspect.signature(record).parameters
            flat |= {field: offered[field] for field in names}
        else:
            flat[name] = parameter

    parameters = [parameter for name, parameter in flat.items() if name not in options]
    parameters += [_as_option(flat[name], *options[name]) for name in options if name in flat]

    def run(**given: Any) -> None:
        values = {name: unshielded(value) for name, value in given.items()}
        for name, (record, names) in records.items():
            values[name] = record(**{field: values.pop(field) for field in names})
        function(**values)

    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__doc__ = function.__doc__
    run.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in named}
    return run


def _as_option(parameter: inspect.Parameter, panel: str, option: Option) -> inspect.Parameter:
    (flags, metavar, help), kind = option, parameter.annotation
    for literal in (kind, *get_args(kind)):
        if get_origin(literal) is Literal:  # in the help, where there is room to wrap them
            metavar, help = "CHOICE", help.replace("{choices}", " | ".join(get_args(literal)))
    extras = EXTRAS.get(parameter.name, {})
    declared = typer.Option(
        *flags.split(), metavar=metavar, help=help, rich_help_panel=panel, **extras
    )
    typed = {Indices: str, Messages: str | None}.get(kind, kind)
    return parameter.replace(annotation=Annotated[typed, declared])
