"""Shim."""

# ruff: noqa
from sdpa_cli.readers.conversations import as_conversation as as_conversation
from sdpa_cli.readers.conversations import read_conversation as read_conversation
