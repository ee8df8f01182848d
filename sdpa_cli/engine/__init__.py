"""Load, prepare, run, reduce: the one way from a text to its attention."""
