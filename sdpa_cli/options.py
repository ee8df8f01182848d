"""The options of all commands, grouped into dataclasses that the CLI and the API both fill in.

`Model.attention`, `Model.predict` and `Model.why` document what each option means.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

from sdpa_cli.errors import InputError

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
TaskName = Literal[
    "classification",
    "score",
    "tokens",
    "question",
    "mask",
    "next",
    "similarity",
    "likelihood",
    "attention",
]
By = Literal[Unit, "part", "link", "head", "mlp", "layer"]
Method = Literal["occlusion", "shapley"]
Patch = Literal["output", "q", "k", "v", "pattern"]
Piece = Literal["sentence", "word"]
Split = Literal["line", "sentence", "paragraph", "file"]

STEP_FORMATS = ("table", "json", "png", "svg", "pdf", "html")
ROW_FORMATS = ("table", "json", "csv", "png", "svg", "pdf", "html")
MAP_FORMATS = (*ROW_FORMATS, "npz")

Indices = str | int | Sequence[int]
"""Layers or heads: 3, [0, 2], "4-7", "-1" or "all". Heads may also be "9.9,10.7"."""


class Message(NamedTuple):
    role: str  # "document" for one of a conversation's documents
    content: str  # empty if it has only tool calls
    extra: str = "{}"  # its other keys for the chat template, such as tool_calls, as JSON
    pieces: tuple[tuple[int, int], ...] = ()  # if the content was a list: the span of each item


@dataclass(frozen=True)
class Conversation:
    """Chat messages and documents. Each is a named part of the input: see `parts`."""

    messages: tuple[Message, ...]  # at least one is from the user
    reply: str | None = None  # a final assistant message, which is kept out of `messages`
    file: str | None = None  # the file that it came from, for suggested commands
    tools: str = "null"  # the functions that the model may call, as JSON

    @property
    def parts(self) -> list[str]:
        """The name of each message, in order.

        A leading system message is `system`, the last user message is `text`, and the others are
        `turn1`, `turn2` … or `document1`, `document2` …
        """
        roles = [message.role for message in self.messages]
        named = {len(roles) - 1 - roles[::-1].index("user"): "text"}
        if roles[0] == "system":
            named[0] = "system"
        documents = (index for index, role in enumerate(roles) if role == "document")
        named |= {index: f"document{number}" for number, index in enumerate(documents, 1)}
        others = (index for index in range(len(roles)) if index not in named)
        turns = {index: f"turn{number}" for number, index in enumerate(others, 1)}
        return [part for _, part in sorted((named | turns).items())]

    @property
    def by_part(self) -> dict[str, Message]:
        return dict(zip(self.parts, self.messages, strict=True))

    @property
    def strings(self) -> dict[str, str]:
        """The content of each part that has any."""
        return {part: message.content for part, message in self.by_part.items() if message.content}

    @property
    def roles(self) -> dict[str, str]:
        """The role of each part."""
        return {part: message.role for part, message in self.by_part.items()}

    @property
    def awaits_reply(self) -> bool:
        """Whether the chat template should add the header of the assistant's turn."""
        return self.reply is not None or self.messages[-1].role != "assistant"

    def with_documents_inline(self) -> "Conversation":
        """Put the documents before the question, for a chat template that would ignore them."""
        texts = [
            "\n".join(filter(None, [json.loads(one.extra).get("title"), one.content]))
            for one in self.messages
            if one.role == "document"
        ]
        parts = self.by_part
        content, pieces = join_with_spans([*texts, parts["text"].content], "\n\n")
        parts["text"] = parts["text"]._replace(content=content, pieces=pieces)
        others = (one for one in parts.values() if one.role != "document")
        return replace(self, messages=tuple(others))

    def as_json(self) -> object:
        """The conversation as --messages reads it."""
        messages, documents = [], []
        for role, content, extra, pieces in self.finished().messages:
            listed = [{"type": "text", "text": content[start:end]} for start, end in pieces]
            if role == "document":
                documents.append(json.loads(extra) | {"text": content})
            else:
                messages.append({"role": role, "content": listed or content} | json.loads(extra))
        others = {"documents": documents, "tools": json.loads(self.tools)}
        others = {key: value for key, value in others.items() if value}
        return {"messages": messages} | others if others else messages

    def finished(self) -> "Conversation":
        """Move the reply into `messages`, for a model that scores replies, such as a classifier."""
        if self.reply is None:
            return self
        messages = (*self.messages, Message("assistant", self.reply))
        return replace(self, messages=messages, reply=None)


def join_with_spans(texts: Sequence[str], gap: str) -> tuple[str, tuple[tuple[int, int], ...]]:
    """Join texts, and return where each one is in the result."""
    starts = accumulate((len(text) + len(gap) for text in texts), initial=0)
    spans = ((start, start + len(text)) for start, text in zip(starts, texts, strict=False))
    return gap.join(texts), tuple(spans)


def messages_record(roles: Mapping[str, str]) -> dict[str, list[dict[str, str]]]:
    """Return the `messages` key of a JSON record, or no key if the input was not a conversation."""
    listed = [{"role": role, "part": part} for part, role in roles.items()]
    return {"messages": listed} if listed else {}


Messages = str | Conversation | None
"""A conversation, or the name of its file before that has been read."""


@dataclass(frozen=True)
class ModelOptions:
    """Which model to load, and where to find a tokenizer or a base model that it lacks."""

    model: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    base: str | None = None
    no_positions: bool = False


@dataclass(frozen=True)
class InputOptions:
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
        """The messages of a chat. The caller puts its text in place of the last user message."""
        given = self.messages
        if not isinstance(given, Conversation):
            given = Conversation((Message("user", ""),))
        if self.system is None:
            return given
        return replace(given, messages=(Message("system", self.system), *given.messages))

    @property
    def reply(self) -> str | None:
        """The reply to feed in: `target`, or else the conversation's, unless one is generated."""
        return self.conversation.reply if self.target is None and not self.generate else self.target


@dataclass(frozen=True)
class Selection:
    """Which heads to use, and how their attention is reduced to maps."""

    layer: Indices = "all"
    head: Indices = "all"
    each: Each | None = None
    view: View = "weights"
    level: Level = "word"
    special: Special = "column"
    focus: str | None = None
    rows: Rows | None = None
    head_links: bool = False


@dataclass(frozen=True)
class RenderOptions:
    """How a result is drawn."""

    style: Style = "heatmap"
    top: int = 1
    cmap: str | None = None
    vmax: float | None = None
    theme: Theme | None = None
    title: str | None = None
    dpi: int = 144
    all: bool = False
    no_notes: bool = False

    def __post_init__(self) -> None:
        if self.vmax is not None and not 0 < self.vmax <= 1:
            raise InputError(f"--vmax is a weight above 0 and at most 1, not {self.vmax}.")
        if not 30 <= self.dpi <= 1200:
            raise InputError(f"--dpi lies between 30 and 1200, not {self.dpi}.")


@dataclass(frozen=True)
class ReadOptions:
    """How files are split into texts."""

    split: Split = "line"
    column: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class TargetOptions:
    """Which output of the model `predict` reports and `why` explains."""

    task: TaskName | None = None
    like: str | None = None
    answer: str | None = None
    versus: str | None = None
    focus: str | None = None
    # An attention weight as the answer: of this word to that one, in this head.
    from_: str | None = None
    to: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class WhyOptions:
    """What `why` occludes, knocks out, ablates or patches, and how many effects it lists."""

    by: By = "word"
    method: Method = "occlusion"
    runs: int | None = None
    seed: int = 0
    phrases: list[str] | None = None
    within: str | None = None
    together: bool = False
    each: Piece | None = None
    against: str | None = None
    patch: Patch = "output"
    through: str | None = None
    layer: Indices = "all"
    head: Indices = "all"
    top: int | None = None


@dataclass(frozen=True)
class ComputeOptions:
    """The input of `compute`. Each matrix is typed out, or is the name of a file."""

    q: str | None = None
    k: str | None = None
    v: str | None = None
    causal: bool = False
    mask: str | None = None
    scale: str | None = None
    labels: str | None = None
    key_labels: str | None = None
    focus: str | None = None
    why_scale: bool = False


def non_defaults(*options: Any) -> dict[str, Any]:
    """Return the fields of these dataclasses that differ from their defaults, as keywords."""
    return {
        field.name: getattr(group, field.name)
        for group in options
        for field in fields(group)
        if getattr(group, field.name) != field.default
    }
