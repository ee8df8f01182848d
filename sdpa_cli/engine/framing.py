"""Shim."""

# ruff: noqa
from sdpa_cli.engine.pooling import SINK_NOTICE as SINK
from sdpa_cli.engine.pooling import map_axes as frame_of
from sdpa_cli.engine.pooling import group_sides as groupings
