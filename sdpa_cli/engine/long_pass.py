"""Shim."""

# ruff: noqa
from sdpa_cli.engine.run import is_long
