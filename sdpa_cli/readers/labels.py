"""Shim."""

# ruff: noqa
from sdpa_cli.readers.matrices import read_labels as read_labels
