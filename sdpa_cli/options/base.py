"""How an option is declared: as a field with a type, a default and an `Option`.

    class WhyOptions(Options, panel="Which answer"):
        seed: Annotated[int, Option("The seed for sampling Shapley values.", "N")] = 0

From that follow the flag --seed, its line in `--help`, the keyword `seed=` with its type check,
and what `batch` and `--set` accept.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import count
from typing import (
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from sdpa_cli.errors import InputError

Group = TypeVar("Group", bound="Options")


class Option(NamedTuple):
    help: str  # {choices} stands for those of its type
    metavar: str | None = None
    flags: str = ""  # if it has a short flag too, or one that isn't its name
    typed_as: Any = None  # on the command line, if Python takes more types
    minimum: int | None = None
    panel: str = ""  # in `--help-all`. Default: that of its class


class Declaration(NamedTuple):
    name: str
    type: Any
    default: Any
    option: Option
    order: int  # in the source


_FLAGS: dict[str, str] = {}
_ORDER = count()


def flags_of(name: str) -> list[str]:
    """An option's flags, the shortest first."""
    return _FLAGS.get(name, "").split() or [f"--{name.removesuffix('_').replace('_', '-')}"]


def flag_of(name: str) -> str:
    return flags_of(name)[-1]


def choices_of(kind: Any) -> tuple[str, ...]:
    """Those of a `Literal`, which may be optional."""
    literals = (one for one in (kind, *get_args(kind)) if get_origin(one) is Literal)
    return get_args(next(literals, None))


def declare(name: str, annotation: Any, default: Any, panel: str = "") -> Declaration | None:
    """Read `Annotated[type, Option(…)]`. Any other annotation declares no option."""
    option = getattr(annotation, "__metadata__", [None])[0]
    if not isinstance(option, Option):
        return None
    option = option._replace(panel=option.panel or panel)
    if option.flags:
        _FLAGS[name] = option.flags
    return Declaration(name, get_args(annotation)[0], default, option, next(_ORDER))


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Options:
    """A dataclass of options, which a command combines with others by inheriting from them.

    Its methods are written once here. Generating them for each class would add 20 ms to every run.
    """

    declared: ClassVar[dict[str, Declaration]] = {}
    helps: ClassVar[Mapping[str, str]] = {}  # for inherited options that mean something else here
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, panel: str = "") -> None:
        found = {name: one for base in cls.__bases__ for name, one in base.declared.items()}  # type: ignore[attr-defined]
        for name, annotation in cls.__annotations__.items():
            default = getattr(cls, name)
            if one := declare(name, annotation, getattr(default, "default", default), panel):
                found[name] = one
        cls.declared = dict(sorted(found.items(), key=lambda item: item[1].order))
        cls.__doc__ = cls.__doc__ or cls.__name__  # or else `dataclass` takes time to write one
        dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)

    def __init__(self, *positional: Any, **given: Any) -> None:
        """What isn't given stays a class attribute, so `vars` has only the given options."""
        if positional:
            names = [one.name for one in fields(self) if not one.kw_only]
            if len(positional) > len(names) or given.keys() & names[: len(positional)]:
                raise TypeError(f"The only positional arguments are {names}, each given once.")
            given |= zip(names, positional, strict=False)
        for name in (name for name in given if name not in self.__dataclass_fields__):
            raise InputError(f"There is no option {name!r}. There are: {', '.join(self.declared)}.")
        vars(self).update(given)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Raise InputError for values that can't be used."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and non_defaults(self) == non_defaults(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({non_defaults(self)})"

    @classmethod
    def help_of(cls, name: str) -> str:
        declared = cls.declared[name]
        choices = " | ".join(choices_of(declared.type))
        return cls.helps.get(name, declared.option.help).replace("{choices}", choices)

    def given(self, group: "type[Options]") -> dict[str, Any]:
        """The options of `group` that were given here. Another of the same name doesn't count."""
        own, wanted = self.declared, group.declared
        return {
            name: value
            for name, value in vars(self).items()
            if name in wanted and wanted[name] is own.get(name)
        }

    def subset(self, group: type[Group]) -> Group:
        """Its options of `group`, with defaults for those that it doesn't have."""
        return group(**self.given(group))


def non_defaults(*groups: Options) -> dict[str, Any]:
    """The options that differ from their defaults, as keywords."""
    return {
        name: getattr(group, name)
        for group in groups
        for name, one in group.declared.items()
        if getattr(group, name) != one.default
    }
