"""An answer as its asker gets it: ready to be printed, saved or shown in a notebook."""

import json
import os
from typing import Any, Generic, TypeVar

import numpy as np

from sdpa_cli import files
from sdpa_cli.api.arguments import PathLike, as_path, deal
from sdpa_cli.errors import Listener
from sdpa_cli.options import RenderOptions
from sdpa_cli.render import formats
from sdpa_cli.render.formats import Encoded
from sdpa_cli.types import Array
from sdpa_cli.types.result import AnalysisResult

ResultType = TypeVar("ResultType", bound=AnalysisResult, covariant=True)


class Result(Generic[ResultType]):
    """All attributes of the answer, such as `weights` or `rows`, can be read from here too."""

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
        """The JSON record."""
        record: dict[str, Any] = json.loads(self.encode("json").content)
        return record

    def encode(self, format: str, **render_options: Any) -> Encoded:
        """The bytes of a format. The keywords are style, top, cmap, vmax, theme, title and dpi."""
        (wanted,) = (
            deal(vars(self.render_options) | render_options, RenderOptions)
            if render_options
            else (self.render_options,)
        )
        return formats.encode(self.value, wanted, format)

    def save(self, path: PathLike, format: str | None = None, **render_options: Any) -> None:
        """Write any format that the answer has. The keywords are those of `encode`."""
        output = os.path.expanduser(as_path(path))
        files.check_writable(output)
        encoded = self.encode(formats.choose(format, output, self.value.formats), **render_options)
        for notice in encoded.notices:
            self._listener.warn(notice.text)
        files.write(output, encoded.content)

    def __repr__(self) -> str:
        return self.encode("table").content.decode()

    def _repr_html_(self) -> str:
        from sdpa_cli.render.page.to_html import for_notebook

        return for_notebook(self.value, self.render_options)
