"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.predict.selection import architecture_tasks as tasks_of
