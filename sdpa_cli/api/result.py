"""`Result`: what the API returns. It prints, saves, converts to NumPy and shows in a notebook."""

import json
import os
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from sdpa_cli import files
from sdpa_cli.api.arguments import PathLike, as_path, checked
from sdpa_cli.errors import Listener
from sdpa_cli.options import RenderOptions, Style, Theme
from sdpa_cli.render import formats
from sdpa_cli.render.formats import Encoded
from sdpa_cli.types import Array
from sdpa_cli.types.result import AnalysisResult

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
        keywords = locals()
        overrides = {k: keywords[k] for k in vars(self.render_options) if keywords[k] is not None}
        return formats.encode(self.value, replace(self.render_options, **overrides), format)

    @checked()
    def save(
        self,
        path: PathLike,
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
        """Write a file, by default in the format of its suffix. The keywords are as in `encode`."""
        keywords = locals()
        output = os.path.expanduser(as_path(path))
        files.check_writable(output)
        format = formats.choose(format, output, self.value.formats)
        encoded = self.encode(format, **{k: keywords[k] for k in vars(self.render_options)})
        for notice in encoded.notices:
            self._listener.warn(notice.text)
        files.write(output, encoded.content)

    def __repr__(self) -> str:
        return self.encode("table").content.decode()

    def _repr_html_(self) -> str:
        from sdpa_cli.render.page import for_notebook

        return for_notebook(self.value, self.render_options)
