"""Shim."""

# ruff: noqa
from sdpa_cli.readers.lines import display_name as display_name
from sdpa_cli.readers.lines import suffix_of as suffix_of
