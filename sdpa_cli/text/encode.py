"""Shim."""

# ruff: noqa
from sdpa_cli.text.limits import MAX_BYTES as MAX_BYTES
from sdpa_cli.text.limits import MAX_TOKENS as MAX_TOKENS
from sdpa_cli.text.limits import MAX_FULL_MAP_TOKENS as MAX_WHOLE
from sdpa_cli.text.limits import check_text as check
from sdpa_cli.text.limits import too_long_message as too_long
