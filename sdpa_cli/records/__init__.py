"""The few records that pass between layers: text → Tokens → Layer → Result → bytes."""

from sdpa_cli.records.arrays import Array, Ints, Mask
from sdpa_cli.records.layer import Kind, Layer, Site
from sdpa_cli.records.report import HeadMap, Report, Row
from sdpa_cli.records.result import SPECIAL, Axis, Detail, Link, Map, Result, Source
from sdpa_cli.records.tokens import Part, Passage, Span, Tokens
from sdpa_cli.records.working import Head, Working

__all__ = [
    "SPECIAL",
    "Array",
    "Axis",
    "Detail",
    "Head",
    "HeadMap",
    "Ints",
    "Kind",
    "Layer",
    "Link",
    "Map",
    "Mask",
    "Part",
    "Passage",
    "Report",
    "Result",
    "Row",
    "Site",
    "Source",
    "Span",
    "Tokens",
    "Working",
]
