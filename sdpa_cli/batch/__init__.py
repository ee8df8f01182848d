"""`sdpa batch`: one command on many texts, written to standard output or to a folder."""
