"""Shim."""

# ruff: noqa
from sdpa_cli.engine.inputs import Plan as Plan
from sdpa_cli.engine.inputs import make_plan as make_plan
