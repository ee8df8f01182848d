"""Shim."""

# ruff: noqa
from sdpa_cli.engine.pooling import Grouping as Grouping
from sdpa_cli.engine.pooling import group_by_level as by_level
from sdpa_cli.engine.pooling import group_by_token as by_token
from sdpa_cli.engine.pooling import group_by_word as by_word
