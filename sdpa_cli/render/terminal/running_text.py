"""Shim."""

# ruff: noqa
from sdpa_cli.render.terminal.text import shaded_words as shaded_words
