"""Shim."""

# ruff: noqa
from sdpa_cli.analysis.show import attention_maps as attention
from sdpa_cli.analysis.show import attention_with_preview as first_look
from sdpa_cli.analysis.show import attention_of_many as attention_of_many
