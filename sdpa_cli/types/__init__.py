"""The few records that pass between layers: text → Tokens → Layer → an answer → blocks → bytes."""

from sdpa_cli.types.activations import AttentionActivations, AttentionSpec, Kind
from sdpa_cli.types.arrays import Array, Ints, Mask
from sdpa_cli.types.maps import SPECIAL, Axis, Detail, Link, Map, MapAxes, MapSet, Source
from sdpa_cli.types.result import OutputLimit, OutputNeeds
from sdpa_cli.types.tokens import Part, Span, TokenizedInput, Tokens

__all__ = [
    "SPECIAL",
    "Array",
    "AttentionActivations",
    "AttentionSpec",
    "Axis",
    "Detail",
    "Ints",
    "Kind",
    "Link",
    "Map",
    "MapAxes",
    "MapSet",
    "Mask",
    "OutputLimit",
    "OutputNeeds",
    "Part",
    "Source",
    "Span",
    "TokenizedInput",
    "Tokens",
]
