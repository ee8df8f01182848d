"""A checkpoint's JSON files, read with a clear message for whatever is missing or malformed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from sdpa_cli.errors import ModelError


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if there is no such file."""
    try:
        values = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as problem:
        raise ModelError(f"{path} can't be read ({problem}). Fetch or save it again.") from problem
    if not isinstance(values, dict):
        raise ModelError(f"{path} doesn't hold a JSON object. Fetch or save it again.")
    return values


@dataclass(frozen=True)
class Config:
    """A model's config.json. A setting of null counts as absent, except in `optional`."""

    model: str
    values: dict[str, Any]

    def with_defaults(self, **defaults: Any) -> "Config":
        return Config(self.model, defaults | self.values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < 1:
            self._malformed(key, "a whole number above 0")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float):
            self._malformed(key, "a number")
        return float(value)

    def optional(self, key: str) -> float | None:
        return None if self.get(key) is None else self.number(key)

    def expect(self, key: str, *known: Any) -> None:
        """Refuse a setting that would change the attention in a way that isn't implemented."""
        if self.get(key, known[0]) not in known:
            self.refuse(f"{key} = {json.dumps(self.get(key))}")

    def refuse(self, feature: str) -> NoReturn:
        raise ModelError(
            f"{self.model} needs {feature}, which sdpa doesn't implement, so its attention would "
            "come out wrong. `sdpa models` lists what is supported."
        )

    def _malformed(self, key: str, wanted: str) -> NoReturn:
        raise ModelError(
            f"The config.json of {self.model} needs {wanted} for {key}, and has "
            f"{json.dumps(self.get(key))}. Fetch or save the model again."
        )
