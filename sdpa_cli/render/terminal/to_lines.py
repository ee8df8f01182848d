"""Shim."""

# ruff: noqa
from sdpa_cli.render.terminal import for_screen as for_screen
