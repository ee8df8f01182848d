"""Shim."""

# ruff: noqa
WORDS = {}  # shim: leave it out of `own`
