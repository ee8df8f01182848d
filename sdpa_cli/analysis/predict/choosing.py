"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.predict.selection import available_tasks as offered_tasks
from sdpa_cli.analysis.predict.selection import dry_run as rehearse
from sdpa_cli.analysis.predict.selection import make_task as task_for
from sdpa_cli.analysis.predict.selection import trained_tasks as trained_tasks
