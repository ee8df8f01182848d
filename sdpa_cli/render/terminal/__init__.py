"""Results as lines of coloured text."""
