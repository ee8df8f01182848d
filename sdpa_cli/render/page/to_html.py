"""Shim."""

# ruff: noqa
from sdpa_cli.render.page import for_notebook as for_notebook
