"""Shim."""

# ruff: noqa
from sdpa_cli.text.tokenizer_config import CLASSES as CLASSES
from sdpa_cli.text.tokenizer_config import TokenizerConfig as Conventions
