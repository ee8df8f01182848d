"""Shim."""

# ruff: noqa
from sdpa_cli.engine.generate import generate
