"""Shim."""

# ruff: noqa
from sdpa_cli.readers.texts import NO_EXTRAS as NO_EXTRAS
from sdpa_cli.readers.texts import Extras as Extras
from sdpa_cli.readers.texts import flag_of as flag_of
