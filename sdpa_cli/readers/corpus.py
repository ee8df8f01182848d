"""Shim."""

# ruff: noqa
from sdpa_cli.readers.texts import Entry as Entry
from sdpa_cli.readers.texts import count_texts as count_texts
from sdpa_cli.readers.texts import has_column as has_column
from sdpa_cli.readers.texts import read_texts as read_texts
