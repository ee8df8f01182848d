"""Shim."""

# ruff: noqa
from sdpa_cli.checkpoint.resolve import fetch_optional as complete
