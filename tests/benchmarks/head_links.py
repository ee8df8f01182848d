"""How good each word's clearest link is, on a treebank in CoNLL-U. It needs only sdpa.

python -m tests.benchmarks.head_links TREEBANK [MODEL...]

A link is an "arc" if it joins a word to its head or to a dependent. It is in a "column" if, in the
head that is named, most of the other words have the same strongest key.
"""

import sys
from collections import Counter

import numpy as np

import sdpa_cli
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.links import read_links
from sdpa_cli.text.words import Words, is_punctuation

SHORTEST, LONGEST = 4, 60  # words and punctuation marks


def is_in_column(weights, is_word, is_key, causal, query, key):
    """Only the words that can see the key have a say."""
    others = [
        n
        for n in np.flatnonzero(is_word)
        if n not in (query, key) and (n > key or not causal)
    ]  # fmt: skip
    to_other_words = weights * is_key * ~np.eye(len(weights), dtype=bool)
    return 2 * sum(to_other_words[n].argmax() == key for n in others) > len(others)


def score(model, sentences):
    counts = Counter()
    for sentence in sentences:
        text = Words([sentence.text[start:end] for start, end in sentence.words])
        shown = model.attention(text, head_links=True)
        size, causal = len(shown.queries), shown.result.causal
        if size != len(sentence.words):  # a token straddles two words
            continue
        heads = model.attention(text, each="head").by_head()[..., :size]
        arcs = {frozenset(link[1:]) for link in sentence.links}
        is_word = np.array([not is_punctuation(word) for word in shown.queries])
        is_key = is_word & ~shown.result.sink_mask[:size]
        words = np.flatnonzero(is_word).tolist()
        step = -1 if causal else 1
        counts["words"] += len(words)
        counts["neighbours"] += sum(n + step in words for n in words)
        counts["neighbour arcs"] += sum(n + step in words and {n, n + step} in arcs for n in words)
        for link in shown.head_links:
            query, key = link["query_index"], link["key_index"]
            weights = heads[link["layer"], link["head"]]
            counts["links"] += 1
            counts["arcs"] += {query, key} in arcs
            counts["columns"] += is_in_column(weights, is_word, is_key, causal, query, key)
    return counts


def main(path, *models):
    examples, _ = read_links(path, ReadOptions(), print)
    sentences = [one for one in examples if SHORTEST <= len(one.words) <= LONGEST]
    print("| model | words | with a link | arc | column | arc, guessing the neighbour |")
    print("|---|---|---|---|---|---|")
    for name in models or ("minilm", "bert", "gpt2"):
        counts = score(sdpa_cli.load(name), sentences)
        shares = (
            counts["links"] / counts["words"],
            counts["arcs"] / counts["links"],
            counts["columns"] / counts["links"],
            counts["neighbour arcs"] / counts["neighbours"],
        )
        print(f"| {name} | {counts['words']:,} | {' | '.join(f'{n:.1%}' for n in shares)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
