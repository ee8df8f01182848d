"""Shim."""

# ruff: noqa
from sdpa_cli.cli.io import Output as Outlet
from sdpa_cli.cli.io import check_cmap as check_look
