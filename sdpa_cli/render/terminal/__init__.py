"""Blocks as lines of coloured text."""
