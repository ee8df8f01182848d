"""Shim."""

# ruff: noqa
from sdpa_cli.cli.options import Only as Only
from sdpa_cli.cli.options import command as command
