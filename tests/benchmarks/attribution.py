"""How good `why`'s estimates and citations are. It needs only sdpa.

python -m tests.benchmarks.attribution [estimators] [citations]
"""

import math
import random
import sys
from collections import Counter

import numpy as np

import sdpa_cli
from sdpa_cli.analysis.why import citations, shapley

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


NAMES = "Halvorsen Okafor Brandt Moreau Tanaka Ferreira Lindqvist Novak Adeyemi Castellano".split()
PLACES = "bridge library tower museum harbour theatre observatory lighthouse".split()
# A question, the reply, two ways to state its fact, and the values that the fact can have.
FACTS = [
    (
        "Who designed the {0}?",
        "It was designed by {1}.",
        "The {0} was designed by {1}.",
        "{1} drew up the plans for the {0}.",
        NAMES,
    ),
    (
        "When did the {0} open?",
        "It opened in {1}.",
        "The {0} opened in {1}.",
        "In {1}, the {0} had its first visitors.",
        range(1850, 1990),
    ),
    (
        "How tall is the {0}?",
        "It is {1} metres tall.",
        "The {0} is {1} metres tall.",
        "The height of the {0} is {1} metres.",
        range(23, 190),
    ),
    (
        "Who paid for the {0}?",
        "{1} paid for it.",
        "The {0} was paid for by {1}.",
        "The money for the {0} came from {1}.",
        NAMES,
    ),
]
PASSAGES, CASES_PER_KIND = 5, 16


def make_case(generator, times):
    """Notes that state the reply's fact 0, 1 or 2 times, among facts about other places."""
    place, *others = generator.sample(PLACES, PASSAGES + 1)
    question, reply, *statements, values = generator.choice(FACTS)
    value = generator.choice(values)
    planted = [one.format(place, value) for one in generator.sample(statements, times)]
    notes = list(planted)
    for other in others[: PASSAGES - times]:
        _, _, *forms, choices = generator.choice(FACTS)
        notes.append(
            generator.choice(forms).format(
                other, generator.choice([c for c in choices if c != value])
            )
        )
    generator.shuffle(notes)
    return (
        notes,
        question.format(place),
        reply.format(place, value),
        {notes.index(one) for one in planted},
    )


def cited(model, method, notes, question, reply):
    text, options = (
        "\n\n".join([*notes, question]),
        {"system": "Answer from the notes.", "target": reply},
    )
    if method != "attention":
        return set(
            model.why(text, phrases=notes, each="sentence", method=method, **options).replies[0][
                "sources"
            ]
        )
    result = model.attention(text, level="paragraph", rows="reply", **options)
    weights = np.array([result.weights[0, result.keys.index(note)] for note in notes])
    return set(np.flatnonzero(weights >= 2 * citations.MIN_SHARE * weights.max()).tolist())


def citation_quality():
    model, generator = sdpa_cli.load("smollm2"), random.Random(0)
    cases = [make_case(generator, times) for times in (0, 1, 2) for _ in range(CASES_PER_KIND)]
    print("| method | precision | recall, stated once | stated twice | rightly cites nothing |")
    for method in ("attention", "occlusion", "shapley"):
        counts = Counter()
        for *case, planted in cases:
            found = cited(model, method, *case)
            counts.update({"cited": len(found), len(planted): len(found & planted)})
            counts["abstained"] += not found and not planted
        shares = [(counts[1] + counts[2]) / counts["cited"], counts[1] / CASES_PER_KIND]
        shares += [counts[2] / 2 / CASES_PER_KIND, counts["abstained"] / CASES_PER_KIND]
        print(f"| {method} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    parts = {"estimators": estimators, "citations": citation_quality}
    for name in sys.argv[1:] or parts:
        parts[name]()
