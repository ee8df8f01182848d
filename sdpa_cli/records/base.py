"""What all records share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sdpa_cli.conversation import Conversation, Message
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import model_name
from sdpa_cli.options import ROW_FORMATS
from sdpa_cli.records.json_form import Form, Json, from_json, optional, stored, to_json
from sdpa_cli.types import Array, MapSet, OutputNeeds, ShellCommand, Source

SCHEMA = 1

HeadScores = dict[tuple[int, int], float]
"""One number for each (layer, head)."""


def read_notices(warnings: Sequence[object]) -> list[Notice]:
    return [Notice("saved", str(warning)) for warning in warnings]


def read_source(source: Json) -> Source:
    columns = {
        name: "" if cell is None else str(cell)
        for name, cell in dict(source.get("columns", {})).items()
    }
    return Source(str(source["file"]), int(source["line"]), int(source.get("place", 1)), columns)


@dataclass(kw_only=True, eq=False, repr=False)
class Record:
    """All that a computation returns. Every screen, figure and file is made from it alone.

    Its fields are its JSON keys, unless it writes its arrays itself in `keys_for_json`.
    """

    kind: ClassVar[str]  # it starts with the name of the command
    formats: ClassVar[Sequence[str]] = ROW_FORMATS

    notices: Sequence[Notice] = stored((), saved=False)
    source: Source | None = stored(None, saved=False)  # of its text, in a batch
    set_from: dict[str, str] | None = optional()  # the column of each option that --set filled
    # The keys of a stored record that this release doesn't know.
    unknown: Json = field(default_factory=dict, metadata={"form": Form(saved=False)})

    @property
    def command_name(self) -> str:
        return self.kind.partition("-")[0]

    @property
    def warnings(self) -> list[str]:
        return [notice.text for notice in self.notices]

    @property
    def has_failures(self) -> bool:
        """Whether some of its texts had to be left out."""
        return bool(getattr(self, "failed", 0))

    def to_json(self, top: int = 1) -> Json:
        """A map lists the `top` strongest links of each word."""
        data: Json = {"schema": SCHEMA, "kind": self.kind}
        data |= {"source": self.source.as_record()} if self.source else {}
        return data | self.keys_for_json(top) | self.unknown | {"warnings": self.warnings}

    def keys_for_json(self, top: int) -> Json:
        data: Json = to_json(self)
        return data

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Raises KeyError, TypeError or ValueError if the data is malformed."""
        record = cls.from_keys(data)
        record.notices = [*read_notices(data.get("warnings", [])), *record.notices]
        record.source = read_source(data["source"]) if data.get("source") else None
        return record

    @classmethod
    def from_keys(cls, data: Json) -> Self:
        """Reverse `keys_for_json`. Records of earlier releases lack later keys."""
        return from_json(cls, data)

    def with_top(self, top: int) -> Self:
        """The same record, set to list `top` rows."""
        changes: Json = {"top": top} if hasattr(self, "top") else {}
        return replace(self, **changes)

    def with_steps(self, given: Json) -> Self:
        """The same record, set to show what these `StepOptions` ask for."""
        if any(given.values()):
            raise InputError(
                "--step and --no-answers are for `compute`, and one head of `explain`."
            )
        return self

    def lacks(self, needs: OutputNeeds) -> bool:
        """Whether the model has to run again for an output."""
        return False

    def check_size(self, needs: OutputNeeds) -> None:
        """Raise InputError if it is too large for an output."""

    def csv_rows(self) -> MapSet | list[Json]:
        """By default, the rows of its JSON."""
        data = self.to_json()
        return [row | {"model": model_name(data["model"])} for row in data["rows"]]

    def csv_context(self) -> Json:
        """The cells that each line of a batch's CSV repeats."""
        return {}

    def npz_arrays(self) -> dict[str, Any]:
        """The arrays by name, and JSON as `meta`."""
        return {"meta": self.to_json()}

    def as_array(self) -> Array:
        """What `numpy.asarray` gives. The record's `labels` name its first axis."""
        return np.empty(0)

    # For `render --mean`

    def mean_settings(self) -> Json:
        """The settings, besides the model, that records must share to be averaged.

        A bool stands for whether the option of that name was given. Raises InputError if this
        record can't be averaged.
        """
        raise InputError("It has no attention maps, and no score for each head.")

    def named_words(self) -> dict[str, str]:
        """The words that options named, by option."""
        return {}

    def head_scores(self) -> HeadScores:
        """The score of every head that was measured."""
        return {}


@dataclass(kw_only=True, eq=False, repr=False)
class ModelRecord(Record):
    model: str
    revision: str | None = None


def read_strings(data: Json) -> dict[str, str]:
    """The strings of the input and the output, by part."""
    if not isinstance(data["text"], str):
        raise ValueError("its text isn't a string")
    others = ("text", "pair", "target", "generated", "like", "against")
    parts = [*read_roles(data), *(part for part in others if data.get(part) is not None)]
    return {part: str(data[part]) for part in parts}


def read_roles(data: Json) -> dict[str, str]:
    return {str(entry["part"]): str(entry["role"]) for entry in data.get("messages", [])}


def roles_json(roles: dict[str, str]) -> Json:
    """The key `messages`, or no key if the input wasn't a conversation."""
    listed = [{"role": role, "part": part} for part, role in roles.items()]
    return {"messages": listed} if listed else {}


def command_json(command: ShellCommand) -> Json:
    """An option is True, strings or a conversation."""
    options: Json = {}
    for name, value in command.options.items():
        if isinstance(value, Conversation):
            options[name] = asdict(value)
        else:
            options[name] = value if value is True or isinstance(value, list) else str(value)
    return {"name": command.name, "text": command.text, "options": options}


def read_command(data: Json) -> ShellCommand:
    options = dict(data["options"])
    if isinstance(chat := options.get("messages"), dict):
        messages = tuple(Message(*message) for message in chat["messages"])
        reply, file = (chat[key] and str(chat[key]) for key in ("reply", "file"))
        options["messages"] = Conversation(messages, reply, file, chat["tools"])
    return ShellCommand(str(data["name"]), str(data["text"]), options)
