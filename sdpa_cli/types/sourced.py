"""Shim."""

# ruff: noqa
from sdpa_cli.types.result import Sourced as Sourced
