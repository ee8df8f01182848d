"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.model_info import describe_model as description
from sdpa_cli.analysis.model_info import list_models as listing
