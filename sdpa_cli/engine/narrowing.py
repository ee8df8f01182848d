"""Shim."""

# ruff: noqa
from sdpa_cli.engine.pooling import select_rows as narrowed
from sdpa_cli.engine.pooling import rows_of_part as rows_in
