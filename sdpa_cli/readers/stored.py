"""Shim."""

# ruff: noqa
from sdpa_cli.readers.saved import read_records as read_records
