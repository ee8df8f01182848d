"""An answer about heads: rows of scores, and maps of layers × heads."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sdpa_cli.records.arrays import Array

Row = dict[str, Any]


@dataclass(frozen=True)
class HeadMap:
    name: str
    layers: list[int]
    heads: list[int]
    scores: Array  # [layers, heads]


@dataclass(frozen=True)
class Report:
    kind: Literal["find", "heads", "probe"]
    model: str
    title: str
    rows: list[Row]  # the best first
    maps: list[HeadMap]
    facts: dict[str, Any]  # further keys of the JSON record
    warnings: list[str] = field(default_factory=list)
