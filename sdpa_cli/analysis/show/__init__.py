"""How much does each word attend to each other word? From a model, or from a saved file."""
