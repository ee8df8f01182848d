"""From an answer to bytes. Each medium draws every kind of block, and knows no question by name."""
