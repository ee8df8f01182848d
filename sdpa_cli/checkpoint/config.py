"""Read config.json and similar files, with a clear error for a missing or malformed setting."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from sdpa_cli.errors import ModelError

# Far beyond any real model, yet small enough that nothing built from a config takes long.
MAX_LAYERS = MAX_HEADS = 1024
MAX_WIDTH = 2**17


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or {} if the file doesn't exist."""
    try:
        values = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as problem:
        raise ModelError(f"{path} can't be read ({problem}). Fetch or save it again.") from problem
    if not isinstance(values, dict):
        raise ModelError(f"{path} doesn't hold a JSON object. Fetch or save it again.")
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Config:
    """The settings in a model's config.json. Every getter treats null as absent."""

    model: str
    values: dict[str, Any]
    cautions: list[str] = field(default_factory=list)  # warnings, shared with all derived configs
    file: str = "config.json"

    def with_defaults(self, /, **defaults: Any) -> "Config":
        return replace(self, values=defaults | self.values)

    def with_settings(self, /, **settings: Any) -> "Config":
        return replace(self, values=self.values | settings)

    def with_aliases(self, **aliases: str) -> "Config":
        """Read each setting under its second name too, which wins if the config has both."""
        given = {key: self.get(alias) for key, alias in aliases.items() if self.get(alias)}
        return self.with_settings(**given)

    def section(self, key: str) -> "Config":
        """The settings nested under a key; empty if the key is absent."""
        values = self.get(key, {})
        if not isinstance(values, dict):
            self._reject_value(key, "an object")
        return replace(self, values=values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = 2**40) -> int:
        """An integer setting from `least` to `most`. Without a default, it is required."""
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            self._reject_value(key, f"a whole number from {least} to {most:,}")
        return value

    def number(self, key: str, default: float | None = None, above: int | None = None) -> float:
        """A finite, non-negative setting. Without a default, it is required."""
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < 1e38:
            self._reject_value(key, "a number of 0 or more")
        if above is not None and value <= above:
            self._reject_value(key, f"a number above {above}")
        return float(value)

    def optional(self, key: str) -> float | None:
        """Like `number`, but None if the setting is absent."""
        return None if self.get(key) is None else self.number(key)

    def expect(self, key: str, *known: Any) -> None:
        """Raise unless the setting is absent or has one of the `known` (implemented) values."""
        if self.get(key, known[0]) not in known:
            self.refuse(f"{key} = {json.dumps(self.get(key))}")

    def caution(self, text: str) -> None:
        """Warn about a setting that is applied as in transformers, but is probably a mistake."""
        if text not in self.cautions:
            self.cautions.append(text)

    def refuse(self, feature: str) -> NoReturn:
        raise ModelError(
            f"{self.model} needs {feature}, which sdpa doesn't implement, so its attention would "
            "come out wrong. `sdpa models` lists what is supported."
        )

    def _reject_value(self, key: str, wanted: str) -> NoReturn:
        raise ModelError(
            f"The {self.file} of {self.model} needs {wanted} for {key}, and has "
            f"{json.dumps(self.get(key))[:80]}. Fetch or save the model again."
        )
