"""Finding a model's files and reading its config and weights."""
