"""From the attention of tokens to maps over words, and to answers about heads."""
