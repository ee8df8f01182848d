"""A checkpoint's JSON files, read with a clear message for whatever is missing or malformed."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from sdpa_cli.errors import ModelError

# Far beyond any real model, yet small enough that nothing built from a config takes long.
MOST_LAYERS = MOST_HEADS = 1024
MOST_WIDTH = 2**17


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if there is no such file."""
    try:
        values = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as problem:
        raise ModelError(f"{path} can't be read ({problem}). Fetch or save it again.") from problem
    if not isinstance(values, dict):
        raise ModelError(f"{path} doesn't hold a JSON object. Fetch or save it again.")
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Config:
    """A model's config.json. A setting of null counts as absent, except in `optional`."""

    model: str
    values: dict[str, Any]
    cautions: list[str] = field(default_factory=list)  # shared with every config made from this
    file: str = "config.json"

    def with_defaults(self, /, **defaults: Any) -> "Config":
        return replace(self, values=defaults | self.values)

    def with_settings(self, /, **settings: Any) -> "Config":
        return replace(self, values=self.values | settings)

    def with_aliases(self, **aliases: str) -> "Config":
        """Some settings also go by a second name, which wins where a config has both."""
        given = {key: self.get(alias) for key, alias in aliases.items() if self.get(alias)}
        return self.with_settings(**given)

    def section(self, key: str) -> "Config":
        """The settings nested under a key. There may be none."""
        values = self.get(key, {})
        if not isinstance(values, dict):
            self._malformed(key, "an object")
        return replace(self, values=values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = 2**40) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            self._malformed(key, f"a whole number from {least} to {most:,}")
        return value

    def number(self, key: str, default: float | None = None, above: int | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < 1e38:
            self._malformed(key, "a number of 0 or more")
        if above is not None and value <= above:
            self._malformed(key, f"a number above {above}")
        return float(value)

    def optional(self, key: str) -> float | None:
        return None if self.get(key) is None else self.number(key)

    def expect(self, key: str, *known: Any) -> None:
        """Refuse a setting that would change the attention in a way that isn't implemented."""
        if self.get(key, known[0]) not in known:
            self.refuse(f"{key} = {json.dumps(self.get(key))}")

    def caution(self, text: str) -> None:
        """Note a setting that is followed as transformers does, but may not do what was meant."""
        if text not in self.cautions:
            self.cautions.append(text)

    def refuse(self, feature: str) -> NoReturn:
        raise ModelError(
            f"{self.model} needs {feature}, which sdpa doesn't implement, so its attention would "
            "come out wrong. `sdpa models` lists what is supported."
        )

    def _malformed(self, key: str, wanted: str) -> NoReturn:
        raise ModelError(
            f"The {self.file} of {self.model} needs {wanted} for {key}, and has "
            f"{json.dumps(self.get(key))[:80]}. Fetch or save the model again."
        )
