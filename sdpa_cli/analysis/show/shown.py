"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.show import Attention as Attention
from sdpa_cli.types.map_records import axes_record as frame_record
