"""`sdpa explore`: a full-screen terminal app."""
