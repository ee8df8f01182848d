"""The Python API: `sdpa_cli.load(model).attention(text)`."""

import html
import json
import os
from dataclasses import fields
from typing import Any

import numpy as np

from sdpa_cli import files
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import model as models
from sdpa_cli.pipeline.maps import attention
from sdpa_cli.pipeline.plan import plan
from sdpa_cli.records import Array, Map
from sdpa_cli.render import formats
from sdpa_cli.settings import Feeding, Look, Selection


def load(model: str | os.PathLike[str] | None = None, revision: str | None = None) -> "Model":
    """A model by alias, Hub id or folder. With no name, the one that `sdpa show` would use."""
    name = os.environ.get("SDPA_MODEL") if model is None else _path(model)
    return Model(models.load(name, revision))


class Model:
    def __init__(self, loaded: models.Model) -> None:
        self._loaded = loaded
        self.name, self.layers, self.heads = loaded.name, loaded.shape.layers, loaded.shape.heads

    def attention(self, text: str, **options: Any) -> "Attention":
        """What `sdpa show` prints. The keywords are its options:

        layer, head, each, view, level, special, focus, top,
        pair, bos, chat, generate, target, attention, truncate.
        """
        if not isinstance(text, str):
            raise InputError(
                f"attention() takes one string, not {type(text).__name__}. Call it for each text."
            )
        feeding, selection, look = _sort(options, Feeding, Selection, Look)
        return Attention(self._loaded, text, feeding, selection, look)

    def __repr__(self) -> str:
        return f"<sdpa model {self.name}: {self.layers} layers × {self.heads} heads>"


class Attention:
    """`weights[i, j]` is what `queries[i]` gives to `keys[j]`."""

    def __init__(
        self, model: models.Model, text: str, feeding: Feeding, selection: Selection, look: Look
    ) -> None:
        self._model, self._plan, self._look = model, plan(model, feeding, selection), look
        self._given = text
        self._result = result = attention(model, self._plan, text, formats.Needs())
        self.model, self.text, self.warnings = result.model, result.text, result.warnings
        self.queries: list[str] = result.queries.labels
        self.keys: list[str] = result.keys.labels
        self.maps: list[Map] = result.maps

    @property
    def weights(self) -> Array:
        """[queries, keys]; or with `each`, [maps, queries, keys] in the order of `maps`."""
        if self._plan.selection.each:
            return np.stack([shown.weights for shown in self.maps])
        return self.maps[0].weights

    def to_dict(self) -> dict[str, Any]:
        """The JSON record."""
        record: dict[str, Any] = json.loads(self._encode("json", self._look))
        return record

    def save(self, path: str | os.PathLike[str], format: str | None = None, **look: Any) -> None:
        """Write any format. The keywords are style, top, cmap, vmax, theme, title and dpi."""
        output = os.path.expanduser(_path(path))
        files.check_writable(output)
        (wanted,) = _sort(vars(self._look) | look, Look)
        files.write(output, self._encode(formats.choose(format, output), wanted))

    def _encode(self, name: str, look: Look) -> bytes:
        needs = formats.Needs([name])
        needs.check(len(self.maps), len(self.queries), len(self.keys))
        result = self._result
        if needs.detail:  # single heads weren't kept, so the page needs a pass of its own
            result = attention(self._model, self._plan, self._given, needs)
        return formats.writer(name)(result, look)

    def __repr__(self) -> str:
        return self._encode("table", self._look).decode()

    def _repr_html_(self) -> str:
        """A notebook shows the interactive page, in a frame of its own."""
        page = html.escape(self._encode("html", self._look).decode())
        style = "width:100%;height:780px;border:0"
        return (
            f'<iframe title="Attention" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{page}"></iframe>'
        )


def _path(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A name or a path is wanted here, not {given!r}.")
    return os.fsdecode(given)


def _sort(options: dict[str, Any], *records: Any) -> list[Any]:
    """Deal keywords out to the records that have such fields."""
    names = [[field.name for field in fields(record)] for record in records]
    known = [name for group in names for name in group]
    for name in options:
        if name not in known:
            raise InputError(f"There is no option {name!r}. There are: {', '.join(known)}.")
    return [
        record(**{name: options[name] for name in group if name in options})
        for record, group in zip(records, names, strict=True)
    ]
