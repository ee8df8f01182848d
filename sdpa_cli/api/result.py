"""`Result`: what the API returns. It prints, saves, converts to NumPy and shows in a notebook."""

import io
import json
import os
from dataclasses import replace
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from sdpa_cli import files
from sdpa_cli.api.arguments import PathLike, as_path, checked
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import RenderOptions, Style, Theme
from sdpa_cli.render import data, formats
from sdpa_cli.render.formats import Encoded
from sdpa_cli.types import Array
from sdpa_cli.types.result import AnalysisResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ResultType = TypeVar("ResultType", bound=AnalysisResult, covariant=True)


class Result(Generic[ResultType]):
    """An analysis result (`value`), together with the options for drawing it.

    The attributes of `value`, such as `weights` or `rows`, can be read directly from this object.
    """

    def __init__(
        self, value: ResultType, render_options: RenderOptions, listener: Listener
    ) -> None:
        self.value, self.render_options, self._listener = value, render_options, listener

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

    @checked()
    def encode(
        self,
        format: str,
        *,
        style: Style | None = None,
        top: int | None = None,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int | None = None,
        all: bool | None = None,
        no_notes: bool | None = None,
    ) -> Encoded:
        """Return the bytes (`content`) of one format, and any warnings from drawing (`notices`).

        The formats are table, json, csv, png, svg, pdf, html and, for maps, npz. Each keyword that
        is given overrides the one that the result was made with; see `Model.attention`.
        """
        return formats.encode(*self._overridden(locals()), format)

    @checked()
    def save(
        self,
        path: PathLike | IO[Any],
        format: str | None = None,
        *,
        style: Style | None = None,
        top: int | None = None,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        dpi: int | None = None,
        all: bool | None = None,
        no_notes: bool | None = None,
    ) -> None:
        """Write to a path or an open file. The other keywords are as in `encode`.

        The default format is that of the file's suffix.
        """
        keywords = locals()
        if hasattr(path, "write"):
            output = str(getattr(path, "name", ""))
            if not (format or formats.format_of_path(output)):
                raise InputError('Name the format for an open file, as in save(file, "png").')
        else:
            output = os.path.expanduser(as_path(path))
            files.check_writable(output)
        format = formats.choose(format, output, self.value.formats)
        encoded = self.encode(format, **{k: keywords[k] for k in vars(self.render_options)})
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

    @checked()
    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        style: Style | None = None,
        top: int | None = None,
        cmap: str | None = None,
        vmax: float | None = None,
        theme: Theme | None = None,
        title: str | None = None,
        no_notes: bool | None = None,
    ) -> "Axes":
        """Draw the figure into a matplotlib Axes, or else a new one of pyplot. Returns the Axes.

        The keywords are as in `encode`.
        """
        keywords = locals()
        from sdpa_cli.render import figure

        return figure.plot(*self._overridden(keywords), ax)

    def _overridden(self, keywords: dict[str, Any]) -> tuple[AnalysisResult, RenderOptions]:
        """The result and its options for drawing, with those among `keywords` that aren't None."""
        given = {k: keywords[k] for k in vars(self.render_options) if keywords.get(k) is not None}
        value = self.value.with_top(given["top"]) if "top" in given else self.value
        return value, replace(self.render_options, **given)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame: the rows of a ranking, or a line for each cell of a map."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise InputError("to_frame() needs pandas: pip install pandas") from None
        return pandas.DataFrame(data.frame_rows(self.value))

    def __str__(self) -> str:
        return self.encode("table").content.decode()

    def __repr__(self) -> str:
        array = self.value.as_array()
        shape = ", " + " × ".join(map(str, array.shape)) if array.size else ""
        return f"<sdpa {type(self.value).__name__}{shape}. print() shows it>"

    def _repr_html_(self) -> str:
        from sdpa_cli.render.page import for_notebook

        return for_notebook(self.value, self.render_options)
