"""Which method of `why` finds the words that an answer needs, on the sentences of real reviews.

    python -m tests.benchmarks.faithfulness en_ewt-ud-dev.conllu

Each method ranks the words, and the top fifth is then deleted at once. It needs only sdpa.
"""

import random
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import sdpa_cli
from sdpa_cli.analysis.why.experiment import MEASURED
from sdpa_cli.records.effects import MIN_AGREEMENT

SENTENCES = 100


def reviews(path):
    found = re.findall(
        r"sent_id = reviews.*\n(?:#.*\n)*?# text = (.*)", Path(path).read_text("utf-8")
    )
    return [" ".join(re.findall(r"[\w']+", text)) for text in found]


def compare_methods(model, texts):
    falls, runs, generator = defaultdict(list), defaultdict(list), np.random.default_rng(0)
    for text in texts:
        plain = model.why(text)
        rankings = {
            "at random": (generator.random(len(plain.labels)), 0),
            "attention": (plain.attention, 1),
        }
        for method in ("gradient", "integrated"):
            rankings[method] = (
                model.why(text, method=method).estimates,
                1 if method == "gradient" else 32,
            )
        sampled = model.why(text, method="shapley", runs=128)
        rankings |= {
            "occlusion": (plain.effects, plain.runs),
            "shapley": (sampled.effects, sampled.runs),
        }
        for method, (numbers, count) in rankings.items():
            deleted = np.argsort(-numbers)[: round(len(numbers) / 5)]
            left = " ".join(np.delete(plain.labels, deleted))
            falls[method].append(plain.score - model.predict(left, answer=plain.answer).score)
            runs[method].append(count)
    print("| method | fall in log-odds | runs |")
    for method, own in falls.items():
        error = np.std(own, ddof=1) / len(own) ** 0.5
        print(f"| {method} | {np.mean(own):.1f} ± {error:.1f} | {np.mean(runs[method]):.0f} |")


def check_agreement(model, texts):
    """Whether the largest effect is among those measured, by how well the estimates agree."""
    found = defaultdict(list)
    for text in texts:
        for by in ("link", "head"):
            whole, quick = model.why(text, by=by), model.why(text, by=by, method="gradient")
            is_found = np.isfinite(quick.effects.flat[np.nanargmax(abs(whole.effects))])
            found[quick.agreement >= MIN_AGREEMENT].append(is_found)
    for agrees, own in found.items():
        side = "at least" if agrees else "below"
        print(f"r {side} {MIN_AGREEMENT}: the {MEASURED} hold it in {sum(own)} of {len(own)}.")


if __name__ == "__main__":
    model, texts = sdpa_cli.load("sst2"), reviews(sys.argv[1])
    random.Random(0).shuffle(texts)
    compare_methods(model, [one for one in texts if 8 <= len(one.split()) <= 20][:SENTENCES])
    check_agreement(model, [one for one in texts if 8 <= len(one.split()) <= 10][:30])
