"""Self-contained HTML pages: the interactive map, other blocks, and the gallery of a batch."""
