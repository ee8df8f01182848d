"""`predict`: the model's own answer to a text. `why` scores that answer with the same tasks."""
