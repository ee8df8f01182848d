"""Shim."""

# ruff: noqa
from sdpa_cli.engine.inputs import append_generated as continued
from sdpa_cli.engine.inputs import decoder_prefix as decoder_opening
from sdpa_cli.engine.inputs import decoder_start as decoder_start
from sdpa_cli.engine.inputs import prepare_input as prepare
from sdpa_cli.engine.inputs import prepare_prompt as prompt_of
from sdpa_cli.engine.inputs import reply_ignored_notice as reply_left_out
from sdpa_cli.engine.inputs import encode_reply as reply_tokens
from sdpa_cli.engine.inputs import retokenize as retokenized
