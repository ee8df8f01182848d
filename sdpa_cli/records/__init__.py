"""The few records that pass between layers: text → Tokens → Layer → an answer → blocks → bytes."""

from sdpa_cli.records.arrays import Array, Ints, Mask
from sdpa_cli.records.layer import Kind, Layer, Site
from sdpa_cli.records.maps import SPECIAL, Axis, Detail, Frame, Link, Map, MapSet, Source
from sdpa_cli.records.needs import Limit, Needs
from sdpa_cli.records.tokens import Part, Passage, Span, Tokens

__all__ = [
    "SPECIAL",
    "Array",
    "Axis",
    "Detail",
    "Frame",
    "Ints",
    "Kind",
    "Layer",
    "Limit",
    "Link",
    "Map",
    "MapSet",
    "Mask",
    "Needs",
    "Part",
    "Passage",
    "Site",
    "Source",
    "Span",
    "Tokens",
]
