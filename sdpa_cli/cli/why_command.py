"""Shim."""

# ruff: noqa
CHANGES = {}  # shim: leave it out of `own`
