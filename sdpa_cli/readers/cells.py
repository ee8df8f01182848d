"""Shim."""

# ruff: noqa
from sdpa_cli.readers.matrices import parse_number as number
