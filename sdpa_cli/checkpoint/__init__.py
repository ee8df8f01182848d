"""Find a model's files, download those that are missing, and read its config and weights."""
