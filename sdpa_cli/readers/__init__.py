"""Readers for users' files: texts, tables, conversations, matrices, links and saved results."""
