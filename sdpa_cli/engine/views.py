"""Shim."""

# ruff: noqa
from sdpa_cli.engine.maps import LayerView as LiveLayer
