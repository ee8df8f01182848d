"""The base class of every command's result, and helpers for its JSON record."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import model_name, plural, printable, shorten
from sdpa_cli.options import ROW_FORMATS, Conversation, Message
from sdpa_cli.types.activations import Array
from sdpa_cli.types.blocks import Document, Medium, Paragraph, ShellCommand
from sdpa_cli.types.maps import MapSet, Source

SCHEMA = 1

Record = dict[str, Any]
"""A JSON object."""

Arrays = Mapping[str, Array]
"""The arrays of an NPZ file by name, apart from `meta`. A JSON file has none."""

HeadScores = dict[tuple[int, int], float]
"""One number for each (layer, head)."""


class OutputLimit(NamedTuple):
    """The most that one output format can hold."""

    holder: str  # its name in an error message, such as "csv output"
    numbers: int
    cells: int | None = None  # for vector formats, which draw a shape for each cell


class OutputNeeds(NamedTuple):
    """What the requested output formats require of a result."""

    limits: Sequence[OutputLimit] = ()
    detail: bool = False  # an interactive page needs every head, token by token
    head_links: bool = False  # a heatmap shows each word's clearest link in one head

    def check(self, maps: int, rows: int, columns: int, smaller: str = "") -> None:
        """Raise InputError if maps of this size exceed a limit.

        A command that can't show less than all its maps passes `smaller`, the input that would
        make them fit, such as "a shorter text".
        """
        narrower = "--focus, --rows or --level sentence"
        if maps > 1:
            narrower = "-l or -H" if self.detail else "-l, -H or --focus, or leave out --each"
        numbers = maps * rows * columns
        for limit in self.limits:
            if numbers > limit.numbers:
                raise InputError(
                    f"{plural(maps, 'map')} of {rows:,} × {columns:,} make {numbers:,} numbers, "
                    f"and {limit.holder} takes {limit.numbers:,} at most. "
                    f"Narrow it with {smaller or narrower}."
                )
        if maps > 1 and not smaller:  # several maps are drawn as thumbnails
            return
        instead = f"-f png or {smaller}" if smaller else "-f png, --focus or --style links"
        for limit in self.limits:
            if limit.cells and numbers > limit.cells:
                raise InputError(
                    f"There are {numbers:,} cells to draw, and {limit.holder} has a shape for "
                    f"each, so it takes {limit.cells:,} at most. Use {instead}."
                )


class MeanCaption(NamedTuple):
    """How `render --mean` words the mean of a command's results."""

    title: str  # such as "Which heads matter"
    measure: str  # the name of the number, such as "effect"
    meaning: str = ""  # a sentence that defines a head's score
    # Only for scores that can be negative: what the lowest and the highest mean.
    ends: tuple[str, str] | None = None


class AnalysisResult(ABC):
    """The result of a command: its data, and the blocks that display it. `render` draws both."""

    formats: ClassVar[Sequence[str]] = ROW_FORMATS
    notices: Sequence[Notice]
    source: Source | None = None  # the file and line of its text, in a batch
    failed = 0  # how many of its texts were skipped

    @abstractmethod
    def record(self, top: int) -> Record:
        """Return the JSON record. A map lists the `top` strongest links of each word."""

    @abstractmethod
    def describe(self, medium: Medium) -> Document:
        """Return the blocks that display the result."""

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> "AnalysisResult":
        """Rebuild a result from its JSON record, or from an NPZ's `meta` and other arrays.

        It must display as the original did, and its `record` must hold all that was stored.
        Records of earlier releases lack later keys. For a malformed record, let KeyError,
        TypeError or ValueError escape: the caller reports them as one message.
        """
        raise NotImplementedError

    def with_top(self, top: int) -> "AnalysisResult":
        """Return the result set to list `top` rows, for `render --top`."""
        return self

    def mean_settings(self) -> Record:
        """Return the settings, besides the model, that results must share to be averaged.

        A bool stands for whether the option of that name was given. Raises InputError if this
        result can't be averaged.
        """
        raise InputError("It has no attention maps, and no score for each head.")

    def named_words(self) -> dict[str, str]:
        """Return the words that options named, by option, for the caption of a mean."""
        return {}

    def head_scores(self) -> HeadScores:
        """Return the score of every head that was measured, for `render --mean`."""
        return {}

    @classmethod
    def mean_caption(cls, settings: Record) -> MeanCaption:
        """Return the wording for a mean of results that have these `mean_settings`.

        The key `names` has a phrase for each of `named_words` that is true of all the results.
        """
        return MeanCaption("Which heads score highest", "score")

    def table(self) -> MapSet | list[Record]:
        """Return the data for CSV: by default, the rows of the record."""
        record = self.record(top=1)
        return [row | {"model": model_name(record["model"])} for row in record["rows"]]

    def manifest_fields(self) -> Record:
        """Return the fields for a batch's manifest, where `summary` is one line of text."""
        return {}

    def arrays(self) -> dict[str, Any]:
        """Return the data for NPZ: arrays, and a record as `meta`."""
        return {"meta": self.record(top=1)}

    def as_array(self) -> Array:
        """Return what `numpy.asarray` gives: by default, the numbers in the record's rows.

        A result of the API also has `labels`, which name the first axis.
        """
        rows = self.record(top=1).get("rows", [])
        return np.array([[v for v in row.values() if isinstance(v, int | float)] for row in rows])

    def for_output(self, needs: OutputNeeds) -> "AnalysisResult":
        """Return the result in the detail that an output needs, or refuse it as too large."""
        return self

    @property
    def warnings(self) -> list[str]:
        return [notice.text for notice in self.notices]


class Sourced(AnalysisResult):
    """A result with rows, plus the file and line of its text. Maps carry their own source."""

    source: Source

    def __init__(
        self,
        result: AnalysisResult,
        source: Source,
        context: tuple[str, ...],
        extra: Record | None = None,
    ) -> None:
        """`context` names the keys that each line of CSV repeats. `extra` extends the record."""
        self._result, self.source = result, source
        self._context, self._extra = context, extra or {}
        self.notices = result.notices

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._result, name)

    def as_array(self) -> Array:
        return self._result.as_array()

    def with_top(self, top: int) -> "Sourced":
        return Sourced(self._result.with_top(top), self.source, self._context, self._extra)

    def record(self, top: int) -> Record:
        record = self._result.record(top)
        return (
            {"schema": record["schema"], "source": self.source.as_record()} | record | self._extra
        )

    def table(self) -> list[Record]:
        record, rows = self._result.record(top=1), self._result.table()
        assert isinstance(rows, list)
        context = {key: record[key] for key in self._context if key in record}
        return [context | row for row in rows]

    def manifest_fields(self) -> Record:
        return self._result.manifest_fields()

    def describe(self, medium: Medium) -> Document:
        document = self._result.describe(medium)
        if medium != "terminal":  # so that a figure stays valid if its text moves to another line
            return document
        cells = (f"{name}: {shorten(cell)}" for name, cell in self.source.columns.items())
        place = " · ".join([f"{self.source.file}:{self.source.line}", *cells])
        text = shorten(self._result.record(top=1)["text"], 300)
        lead = [Paragraph(printable(place), "strong"), Paragraph(printable(text), "faint")]
        return document._replace(lead=[*lead, *document.lead])


def rounded(numbers: Array) -> Any:
    """Convert to lists with six decimals. Values beyond 1e15 have none, and would overflow."""
    exact = numbers.astype(float)
    return np.where(np.abs(exact) < 1e15, exact.clip(-1e15, 1e15).round(6), exact).tolist()


def rounded_rows(rows: Iterable[Record]) -> list[Record]:
    return [
        {key: round(value, 6) if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]


def read_notices(record: Record) -> list[Notice]:
    """Return a stored record's warnings."""
    return [Notice("saved", str(warning)) for warning in record.get("warnings", [])]


def read_strings(record: Record, *others: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return a stored record's input strings by part, and the role of each chat message.

    `others` are further keys that hold a string, such as "against".
    """
    if not isinstance(record["text"], str):
        raise ValueError("its text isn't a string")
    roles = {str(entry["part"]): str(entry["role"]) for entry in record.get("messages", [])}
    optional = ("text", "pair", "target", "generated", *others)
    parts = [*roles, *(part for part in optional if record.get(part) is not None)]
    return {part: str(record[part]) for part in parts}, roles


def suggestion_record(command: ShellCommand) -> Record:
    """Return a suggested command as JSON. An option is True, strings or a conversation."""
    options: Record = {}
    for name, value in command.options.items():
        if isinstance(value, Conversation):
            options[name] = asdict(value)
        else:
            options[name] = value if value is True or isinstance(value, list) else str(value)
    return {"name": command.name, "text": command.text, "options": options}


def read_suggestion(stored: Record | None) -> ShellCommand | None:
    """Reverse `suggestion_record`."""
    if stored is None:
        return None
    options = dict(stored["options"])
    if isinstance(chat := options.get("messages"), dict):
        messages = tuple(Message(*message) for message in chat["messages"])
        reply, file = (chat[key] and str(chat[key]) for key in ("reply", "file"))
        options["messages"] = Conversation(messages, reply, file, chat["tools"])
    return ShellCommand(str(stored["name"]), str(stored["text"]), options)


def round_probability(probability: float | None) -> float | None:
    """Six decimals, or three significant digits where that is more: a long reply's is tiny."""
    if probability is None:
        return None
    return round(probability, 6) if probability >= 1e-4 else float(f"{probability:.3g}")
