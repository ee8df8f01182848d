"""Records: the typed data that each computation returns, and its JSON, CSV and NPZ.

`analysis` makes them, and `describe` turns them into blocks. Their classes are named by their
paths here, so that a command imports only its own. Every key is described in ../schema.json,
which the tests hold each record against.
"""

from importlib import import_module

from sdpa_cli.records.base import SCHEMA, Record
from sdpa_cli.records.json_form import Json

__all__ = ["KINDS", "SCHEMA", "Json", "Record", "read_record", "record_class"]

KINDS = {
    "show": "attention:Attention",
    "diff": "attention:Difference",
    "predict": "answers:Prediction",
    "why-units": "effects:UnitEffects",
    "why-links": "effects:LinkEffects",
    "why-components": "effects:ComponentEffects",
    "explain": "steps:Explanation",
    "explain-layer": "steps:LayerExplanation",
    "find": "heads:Ranking",
    "heads": "heads:Profiles",
    "probe": "heads:Relations",
    "models": "models:ModelList",
    "models-one": "models:ModelInfo",
    "mean-heads": "means:HeadMean",
    "mean-scores": "means:ScoreMean",
    "mean-words": "means:WordMean",
}

# Records of the first three releases have no `kind`. The first key here that one has tells it.
_TELLING_KEYS = {
    "min_count": "mean-words",
    "share": "mean-scores",
    "mean_of": "mean-heads",
    "task": "predict",
    "joined": "explain-layer",
    "output": "explain",
    "compared": "diff",
    "maps": "show",
    "from": "find",
    "sort": "heads",
    "texts": "probe",
    "on_disk": "models-one",
    "models": "models",
}
_WHY_KINDS = {"link": "why-links"} | dict.fromkeys(("head", "mlp", "layer"), "why-components")


def record_class(kind: str) -> type[Record]:
    module, name = KINDS[kind].split(":")
    found: type[Record] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def read_record(data: Json) -> Record:
    """Open JSON of any release. Raises KeyError, TypeError or ValueError if it is malformed."""
    kind = data.get("kind") or _guess_kind(data)
    if kind not in KINDS:
        raise ValueError(f"its kind is {kind!r}, which may be from a newer sdpa")
    return record_class(kind).from_json(data)


def _guess_kind(data: Json) -> str:
    if "by" in data:
        return _WHY_KINDS.get(data["by"], "why-units")
    for key, kind in _TELLING_KEYS.items():
        if key in data:
            return kind
    raise ValueError("it lacks the keys of any command, such as 'maps' or 'task'")
