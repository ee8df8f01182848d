"""The types that pass between packages: text → tokens → activations → a record → blocks."""

from sdpa_cli.types.activations import Array, AttentionActivations, AttentionSpec, Ints, Kind, Mask
from sdpa_cli.types.maps import SPECIAL, Axis, Detail, Link, Map, MapAxes, MapSet, Source
from sdpa_cli.types.output import OutputLimit, OutputNeeds, ShellCommand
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
    "ShellCommand",
    "Source",
    "Span",
    "TokenizedInput",
    "Tokens",
]
