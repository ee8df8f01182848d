"""Shim."""

# ruff: noqa
from sdpa_cli.engine.run import final_states as states_of_many
