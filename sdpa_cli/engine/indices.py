"""Shim."""

# ruff: noqa
from sdpa_cli.engine.reduce import Heads as Heads
from sdpa_cli.engine.reduce import group_by_layer as by_layer
from sdpa_cli.engine.reduce import select_heads as chosen_heads
from sdpa_cli.engine.reduce import parse_indices as indices
from sdpa_cli.engine.reduce import has_head_pairs as names_pairs
