"""What a user can ask for. The command line and the Python API fill in the same records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from sdpa_cli.errors import InputError


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]  # at least one is the user's
    reply: str | None = None  # a closing message of the assistant, which isn't among `messages`
    file: str | None = None  # where it can be read again

    @property
    def parts(self) -> list[str]:
        """An opening system message is `system`, the user's last is `text`, the rest `turn1` …"""
        roles = [message.role for message in self.messages]
        named = {len(roles) - 1 - roles[::-1].index("user"): "text"}
        if roles[0] == "system":
            named[0] = "system"
        others = (place for place in range(len(roles)) if place not in named)
        turns = {place: f"turn{number}" for number, place in enumerate(others, 1)}
        return [part for _, part in sorted((named | turns).items())]

    @property
    def strings(self) -> dict[str, str]:
        return {part: own.content for part, own in zip(self.parts, self.messages, strict=True)}

    @property
    def roles(self) -> dict[str, str]:
        return {part: own.role for part, own in zip(self.parts, self.messages, strict=True)}

    @property
    def awaits_reply(self) -> bool:
        return self.reply is not None or self.messages[-1].role != "assistant"

    def finished(self) -> "Conversation":
        """With the reply as one more message, for a model that judges it and doesn't write it."""
        if self.reply is None:
            return self
        messages = (*self.messages, Message("assistant", self.reply))
        return replace(self, messages=messages, reply=None)


def messages_record(roles: Mapping[str, str]) -> dict[str, list[dict[str, str]]]:
    """What a JSON record says of its conversation, if it has one."""
    listed = [{"role": role, "part": part} for part, role in roles.items()]
    return {"messages": listed} if listed else {}


View = Literal["weights", "contribution", "rollout"]
Unit = Literal["word", "sentence", "line", "paragraph", "turn"]
Level = Literal[Unit, "token"]
LONG_LEVELS = tuple(unit for unit in get_args(Unit) if unit != "word")
Rows = Literal["text", "pair", "reply"]
Special = Literal["column", "keep", "drop"]
Each = Literal["layer", "head"]
Stack = Literal["encoder", "decoder", "cross"]
Style = Literal["heatmap", "arcs", "text", "links"]
Theme = Literal["light", "dark"]
HeadScore = Literal[
    "previous",
    "next",
    "self",
    "special",
    "punctuation",
    "duplicate",
    "induction",
    "entropy",
    "distance",
]
SCORES: tuple[HeadScore, ...] = get_args(HeadScore)
TaskName = Literal["classification", "score", "tokens", "question", "mask", "next", "similarity"]
By = Literal[Unit, "link", "head"]
Ask = Literal["show", "predict", "why", "find"]
Split = Literal["line", "sentence", "paragraph", "file"]

STEP_FORMATS = ("table", "json", "png", "svg", "pdf", "html")
ROW_FORMATS = ("table", "json", "csv", "png", "svg", "pdf", "html")
MAP_FORMATS = (*ROW_FORMATS, "npz")

Indices = str | int | Sequence[int]
"""Layers or heads: 3, [0, 2], "4-7", "-1" or "all". Heads may also be "9.9,10.7"."""

Messages = str | Conversation | None
"""The name of a file, until it has been read."""


class Checked:
    """Options that are checked against their types as they are set."""

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            check_option(field.name, getattr(self, field.name), field.type)


def check_option(name: str, value: object, annotation: Any) -> None:
    """Refuse a value that isn't among an option's choices, or isn't of its type."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else (annotation,)
    if not any(_suits(value, kind) for kind in kinds):
        literals = [kind for kind in kinds if get_origin(kind) is Literal]
        choices = ", ".join(choice for kind in literals for choice in get_args(kind))
        advice = f"Use one of {choices}." if choices else "Give what the command's option takes."
        raise InputError(f"{name} can't be {value!r}. {advice}")
    if name == "top" and isinstance(value, Integral) and int(value) < 1:
        raise InputError(f"--top is 1 or more, not {value}.")


def changed(*records: Any) -> dict[str, Any]:
    """What differs from its default in these records, as options or keywords."""
    return {
        field.name: getattr(record, field.name)
        for record in records
        for field in fields(record)
        if getattr(record, field.name) != field.default
    }


def _suits(value: object, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return isinstance(value, str) and value in get_args(kind)
    broad = {int: Integral, float: Real, Sequence[int]: Iterable}  # NumPy's kinds count too
    return isinstance(value, broad.get(kind, kind))


@dataclass(frozen=True)
class ModelOptions:
    """Which model is meant, and where its parts are if it doesn't have them all."""

    model: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    no_positions: bool = False


@dataclass(frozen=True)
class InputOptions(Checked):
    """How a text is fed to the model."""

    pair: str | None = None
    bos: bool = False
    chat: bool = False
    generate: int | None = None
    target: str | None = None
    attention: Stack | None = None
    truncate: bool = False
    system: str | None = None
    messages: Messages = None

    @property
    def is_chat(self) -> bool:
        return self.chat or self.system is not None or self.messages is not None

    @property
    def conversation(self) -> Conversation:
        """Of a chat. The text of the question stands in for the user's last message."""
        given = self.messages
        if not isinstance(given, Conversation):
            given = Conversation((Message("user", ""),))
        if self.system is None:
            return given
        return replace(given, messages=(Message("system", self.system), *given.messages))

    @property
    def reply(self) -> str | None:
        """The output that is given: by --target, or else by the conversation."""
        return self.conversation.reply if self.target is None and not self.generate else self.target


@dataclass(frozen=True)
class Selection(Checked):
    """Which attention is wanted, and how it is reduced to a map."""

    layer: Indices = "all"
    head: Indices = "all"
    each: Each | None = None
    view: View = "weights"
    level: Level = "word"
    special: Special = "column"
    focus: str | None = None
    rows: Rows | None = None


@dataclass(frozen=True)
class RenderOptions(Checked):
    """How a map is presented."""

    style: Style = "heatmap"
    top: int = 1
    cmap: str | None = None
    vmax: float | None = None
    theme: Theme | None = None
    title: str | None = None
    dpi: int = 144
    all: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vmax is not None and not 0 < self.vmax <= 1:
            raise InputError(f"--vmax is a weight above 0 and at most 1, not {self.vmax}.")
        if not 30 <= self.dpi <= 1200:
            raise InputError(f"--dpi lies between 30 and 1200, not {self.dpi}.")


@dataclass(frozen=True)
class ReadOptions(Checked):
    """How files are cut into texts."""

    split: Split = "line"
    column: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class TargetOptions(Checked):
    """Which of a model's answers is meant."""

    task: TaskName | None = None
    like: str | None = None
    answer: str | None = None
    versus: str | None = None
    focus: str | None = None


@dataclass(frozen=True)
class WhyOptions(Checked):
    """What `why` changes, and how many of the changes it lists."""

    by: By = "word"
    against: str | None = None
    layer: Indices = "all"
    head: Indices = "all"
    top: int | None = None


@dataclass(frozen=True)
class ComputeOptions:
    """The user's own matrices for `compute`, each typed out or the name of a file."""

    q: str
    k: str | None = None
    v: str | None = None
    causal: bool = False
    mask: str | None = None
    scale: str | None = None
    labels: str | None = None
    key_labels: str | None = None
    focus: str | None = None
