"""How close estimated Shapley values are to the exact ones. It needs only sdpa.

python -m tests.benchmarks.attribution
"""

import math

import numpy as np

import sdpa_cli
from sdpa_cli.analysis.why import shapley

REVIEWS = [
    "awful acting and a dreadful script but very fine music",
    "I did not expect to love this slow little film",
    "not as bad as I feared but hardly good either",
    "a smart and funny story that never quite finds its feet",
    "the cast tries hard yet nothing can save this tired old plot",
]
SEEDS = 40


def scores_of_all_subsets(model, text):
    """The log-odds of POSITIVE, indexed by the bit mask of the words that are kept."""
    words = text.split()
    empty = model.why(words[0], answer="POSITIVE").baseline
    kept = (
        " ".join(w for n, w in enumerate(words) if mask >> n & 1)
        for mask in range(1, 2 ** len(words))
    )
    return np.array([empty, *(model.predict(one, answer="POSITIVE").score for one in kept)])


def exact_values(scores, count):
    masks = np.arange(len(scores))
    weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    without = (masks[masks >> n & 1 == 0] for n in range(count))
    return np.array(
        [
            weights[np.bitwise_count(own)] @ (scores[own | 1 << n] - scores[own])
            for n, own in enumerate(without)
        ]
    )


def by_regression(scores, count, runs, seed):
    subsets = shapley.sample_subsets(count, (runs - 2) // 2, seed)
    deleted = np.array([sum(1 << n for n in subset) for subset in subsets])
    gaps = scores[deleted] - scores[len(scores) - 1 - deleted]
    values, errors = shapley.estimate(subsets, gaps[:, None], scores[-1:] - scores[0], count)
    return values[:, 0], errors[:, 0]


def by_permutations(scores, count, runs, seed):
    """Each order with its reverse, until `runs` different subsets have been used."""
    generator, seen, samples = np.random.default_rng(seed), set(), []
    while len(seen) < runs - count:
        order, pair = generator.permutation(count), np.zeros(count)
        for one in (order, order[::-1]):
            masks = np.concatenate([[0], np.cumsum(1 << one)])
            pair[one] += np.diff(scores[masks]) / 2
            seen.update(masks.tolist())
        samples.append(pair)
    return np.mean(samples, axis=0), np.std(samples, axis=0, ddof=1) / len(samples) ** 0.5


def estimators():
    model = sdpa_cli.load("sst2")
    tables = [(scores_of_all_subsets(model, text), len(text.split())) for text in REVIEWS]
    print(
        "| runs | regression: error | within 2 standard errors | permutations: error | within 2 |"
    )
    for runs in (64, 128, 256, 512):
        cells = []
        for estimator in (by_regression, by_permutations):
            misses, covered = [], []
            for scores, count in tables:
                exact = exact_values(scores, count)
                for seed in range(SEEDS):
                    values, errors = estimator(scores, count, runs, seed)
                    misses += list(values - exact)
                    covered += list(abs(values - exact) <= 2 * errors)
            cells += [f"{np.sqrt(np.mean(np.square(misses))):.2f}", f"{np.mean(covered):.0%}"]
        print(f"| {runs} | {' | '.join(cells)} |")


if __name__ == "__main__":
    estimators()
