"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.why import check_why, why
