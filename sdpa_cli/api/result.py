"""An answer as its asker gets it: ready to be printed, saved or shown in a notebook."""

import json
import os
from typing import Any, Generic, TypeVar

import numpy as np

from sdpa_cli import files
from sdpa_cli.api.arguments import PathLike, as_path, deal
from sdpa_cli.notices import Listener
from sdpa_cli.records import Array
from sdpa_cli.records.answer import Answer
from sdpa_cli.render import formats
from sdpa_cli.render.formats import Encoded
from sdpa_cli.settings import Look

SomeAnswer = TypeVar("SomeAnswer", bound=Answer, covariant=True)


class Result(Generic[SomeAnswer]):
    """All attributes of the answer, such as `weights` or `rows`, can be read from here too."""

    def __init__(self, value: SomeAnswer, look: Look, listener: Listener) -> None:
        self.value, self.look, self._listener = value, look, listener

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

    def encode(self, format: str, **look: Any) -> Encoded:
        """The bytes of a format. The keywords are style, top, cmap, vmax, theme, title and dpi."""
        (wanted,) = deal(vars(self.look) | look, Look) if look else (self.look,)
        return formats.encode(self.value, wanted, format)

    def save(self, path: PathLike, format: str | None = None, **look: Any) -> None:
        """Write any format that the answer has. The keywords are those of `encode`."""
        output = os.path.expanduser(as_path(path))
        files.check_writable(output)
        encoded = self.encode(formats.choose(format, output, self.value.formats), **look)
        for notice in encoded.notices:
            self._listener.warn(notice.text)
        files.write(output, encoded.content)

    def __repr__(self) -> str:
        return self.encode("table").content.decode()

    def _repr_html_(self) -> str:
        from sdpa_cli.render.page.to_html import for_notebook

        return for_notebook(self.value, self.look)
