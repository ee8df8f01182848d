"""`Result`: what the API returns. It prints, saves, converts to NumPy and shows in a notebook."""

import io
import json
import os
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from sdpa_cli import files
from sdpa_cli.api.arguments import as_path, method_takes
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import RenderOptions, StepOptions
from sdpa_cli.options.calls import EncodeCall, Overrides, PlotCall, SaveCall
from sdpa_cli.records import Record
from sdpa_cli.render import data, formats
from sdpa_cli.render.formats import Encoded
from sdpa_cli.types import Array, OutputNeeds
from sdpa_cli.types.blocks import Document, Medium

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMAT_OF = {"terminal": "table", "figure": "png", "page": "html", "sheet": "md"}

ResultType = TypeVar("ResultType", bound=Record, covariant=True)


class Result(Generic[ResultType]):
    """An analysis result (`value`), together with the options for drawing it.

    The attributes of `value`, such as `weights` or `rows`, can be read directly from this object.
    """

    def __init__(
        self,
        value: ResultType,
        render_options: RenderOptions,
        listener: Listener,
        rerun: Callable[[OutputNeeds], Record] | None = None,
    ) -> None:
        """`rerun` runs the model again, for an output that needs more than `value` holds."""
        self.value, self.render_options, self._listener = value, render_options, listener
        self._rerun = rerun

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the data without the model."""
        return Result, (self.value, self.render_options, self._listener)

    def _value_for(self, format: str, options: RenderOptions) -> Record:
        needs = formats.output_needs([format], options)
        value = self._rerun(needs) if self._rerun and self.value.lacks(needs) else self.value
        value.check_size(needs)
        return value

    def document(self, medium: Medium) -> Document:
        """The blocks that a terminal, a figure or a page draws."""
        value = self._value_for(_FORMAT_OF[medium], self.render_options)
        return formats.describe(value, self.render_options, medium)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.value)})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value.as_array(), dtype, copy=copy)

    def to_dict(self) -> dict[str, Any]:
        """Return the record that the command prints with --json."""
        record: dict[str, Any] = json.loads(self.encode("json").content)
        return record

    @method_takes(EncodeCall)
    def encode(self, call: EncodeCall) -> Encoded:
        """Return the bytes (`content`) of one format, and any warnings from drawing (`notices`).

        The formats are table, json, csv, png, svg, pdf, html and, for maps, npz. Each keyword that
        is given overrides the one that the result was made with.
        """
        format = formats.parse_format(call.format, self.value.formats)
        return formats.encode(*self._overridden(call, format), format)

    @method_takes(SaveCall)
    def save(self, call: SaveCall) -> None:
        """Write to a path or an open file. The default format is that of the file's suffix.

        Each keyword that is given overrides the one that the result was made with.
        """
        path, format = call.path, call.format
        if hasattr(path, "write"):
            output = str(getattr(path, "name", ""))
            if not (format or formats.format_of_path(output)):
                raise InputError('Name the format for an open file, as in save(file, "png").')
        else:
            output = os.path.expanduser(as_path(path))
            files.check_writable(output)
        format = formats.choose(format, output, self.value.formats)
        encoded = self.encode(format, **call.given(Overrides))
        for notice in encoded.notices:
            self._listener.warn(notice.text)
        if not hasattr(path, "write"):
            files.write(output, encoded.content)
        elif not isinstance(path, io.TextIOBase):
            path.write(encoded.content)
        elif format in ("png", "pdf", "npz"):
            raise InputError(f'{format} is binary. Open the file with "wb".')
        else:
            path.write(encoded.content.decode())

    @method_takes(PlotCall)
    def plot(self, call: PlotCall) -> "Axes":
        """Draw the plot into a matplotlib Axes, or else the whole figure into a new one of pyplot.

        Returns the Axes.
        """
        from sdpa_cli.render import figure

        value, options = self._overridden(call, "png")
        if call.ax is not None and "no_notes" not in vars(call):
            options = replace(options, no_notes=True)
        return figure.plot(formats.describe(value, options, "figure"), options, call.ax)

    def _overridden(self, call: Overrides, format: str) -> tuple[Record, RenderOptions]:
        """The record and the options to draw it with."""
        given = call.given(RenderOptions)
        options = replace(self.render_options, **given) if given else self.render_options
        value = self._value_for(format, options).with_steps(call.given(StepOptions))
        return value.with_top(given["top"]) if "top" in given else value, options

    def to_frame(self) -> Any:
        """Return a pandas DataFrame: the rows of a ranking, or a line for each cell of a map."""
        return _frame(data.frame_rows(self.value))

    def __str__(self) -> str:
        return self.encode("table").content.decode()

    def __repr__(self) -> str:
        array = self.value.as_array()
        shape = ", " + " × ".join(map(str, array.shape)) if array.size else ""
        return f"<sdpa {type(self.value).__name__}{shape}. print() shows it>"

    def _repr_html_(self) -> str:
        from sdpa_cli.render.page import for_notebook

        return for_notebook(self.document("page"), self.render_options)


class Results(list[Result[Record]]):
    """The results of many texts, in their order."""

    def to_frame(self) -> Any:
        """Return one pandas DataFrame for all. Its first columns are `text_index` and `text`."""
        return _frame(
            [
                {"text_index": index, "text": result.text} | row
                for index, result in enumerate(self)
                for row in data.frame_rows(result.value)
            ]
        )


def _frame(rows: list[dict[str, Any]]) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise InputError("to_frame() needs pandas: pip install pandas") from None
    return pandas.DataFrame(rows)
