"""From a user's text to tokens and words."""
