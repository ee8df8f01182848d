"""Tokenizers, words and sentences, chat templates, and the labels of a map."""
