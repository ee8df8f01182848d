"""Shim."""

# ruff: noqa
from sdpa_cli.text.words import index_name as index_of
from sdpa_cli.text.selection import merge_entries as joined
from sdpa_cli.text.selection import select_range as pick_run
