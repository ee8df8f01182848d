"""Shim."""

# ruff: noqa
from sdpa_cli.engine.reduce import Reducer as Reducer
from sdpa_cli.engine.reduce import mean_map as mean
