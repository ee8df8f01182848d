"""Shim."""

# ruff: noqa
from sdpa_cli.engine.run import attention_layers as layers
from sdpa_cli.engine.run import encode as remember
from sdpa_cli.engine.run import row_and_column_tokens as sides
from sdpa_cli.engine.run import query_tokens as fed_for
