"""How often `why --each` cites the right sentences, on planted facts and on XQuAD's real text.

    python -m tests.benchmarks.citations xquad.en.json [WAY ...]

Every other case serves to choose the thresholds, and the table is of the rest. WAY is default,
knockout or deletion.
"""

import json
import random
import sys
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import sdpa_cli
from sdpa_cli.analysis.why import citations
from sdpa_cli.analysis.why.experiment import Experiment
from sdpa_cli.describe.citations import WEAK_DROP
from sdpa_cli.text.sentences import find_sentences

WAYS = {
    "default": {},
    "knockout": {"method": "occlusion", "knockout": True},
    "deletion": {"method": "occlusion"},
}
SYSTEM = "Answer from the notes."
CASES_PER_KIND = 32


class Case(NamedTuple):
    kind: str
    notes: list  # of sentences
    question: str
    reply: str
    right: set  # the notes that state the reply's fact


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


def planted_case(generator, times):
    """Five notes that state the reply's fact 0, 1 or 2 times, among facts about other places."""
    place, *others = generator.sample(PLACES, 6 - times)
    question, reply, *statements, values = generator.choice(FACTS)
    value = generator.choice(values)
    planted = [one.format(place, value) for one in generator.sample(statements, times)]
    notes = list(planted)
    for other in others:
        _, _, *forms, choices = generator.choice(FACTS)
        other_value = generator.choice([one for one in choices if one != value])
        notes.append(generator.choice(forms).format(other, other_value))
    generator.shuffle(notes)
    right = {notes.index(one) for one in planted}
    return Case("planted", notes, question.format(place), reply.format(place, value), right)


def real_case(generator, articles, times):
    """Three paragraphs of one article. A second statement is a copy, as in chunks that overlap."""
    while True:
        own, *others = generator.sample(generator.choice(articles)["paragraphs"], 4)
        asked = generator.choice(own["qas"])
        answer = asked["answers"][0]["text"]
        paragraphs = [own, *others[:2]] if times else others
        generator.shuffle(paragraphs)
        texts = [one["context"] for one in paragraphs]
        notes = [text[start:end] for text in texts for start, end in find_sentences(text)]
        holding = [note for note in notes if answer.casefold() in note.casefold()]
        if len(holding) == min(times, 1) and len(" ".join(notes)) < 2500:
            break
    if times == 2:
        notes.insert(generator.randrange(len(notes)), holding[0])
    right = {n for n, note in enumerate(notes) if note in holding}
    question = asked["question"].strip().rstrip("?.") + "?"
    return Case("XQuAD, given reply", notes, question, f"The answer is {answer}.", right), answer


def prompt_of(case):
    return "\n\n".join([*case.notes, case.question])


def with_own_reply(model, generator, articles):
    """A case in which the first sentence that the model writes holds the labelled answer."""
    while True:
        case, answer = real_case(generator, articles, 1)
        if len(answer.split()) > 3:  # which it would hardly repeat word for word
            continue
        reply = model.predict(prompt_of(case), system=SYSTEM, generate=28).to_dict()["generated"]
        reply = reply[slice(*find_sentences(reply)[0])]
        if answer.casefold() in reply.casefold():
            return case._replace(kind="XQuAD, own reply", reply=reply)


def make_cases(model, path):
    articles, generator = json.loads(Path(path).read_text("utf-8"))["data"], random.Random(0)
    kinds = [times for times in (0, 1, 2) for _ in range(CASES_PER_KIND)]
    return [
        *(planted_case(generator, times) for times in kinds),
        *(real_case(generator, articles, times)[0] for times in kinds),
        *(with_own_reply(model, generator, articles) for _ in range(CASES_PER_KIND // 2)),
    ]


class Measured(NamedTuple):
    case: Case
    ranked: list  # the notes with the largest effects
    effects: list  # of those
    drops: list  # without the first of them, the first two, and so on

    def cited(self, min_effect, min_share, min_drop):
        count = sum(one >= max(min_effect, min_share * self.effects[0]) for one in self.effects)
        drop = self.drops[count - 1] if count else 0
        return (set(self.ranked[:count]) if drop >= min_drop * count else set()), drop


def measure(model, case, options):
    """Also run what other thresholds would check, so that they can be tried afterwards."""
    found, replies = [], Experiment._replies

    def watch(experiment, changes, units, effects, uncited):
        own = effects[:, 0] * [unit not in uncited for unit in units]
        ranked = np.argsort(-own, kind="stable")[: citations.MAX_SOURCES].tolist()
        subsets = [tuple(sorted(ranked[: n + 1])) for n in range(len(ranked))]
        before = experiment.clean.parts[0]
        drops = [before - after.parts[0] for after in experiment.measure(changes, subsets)]
        found.append(Measured(case, ranked, own[ranked].tolist(), drops))
        return replies(experiment, changes, units, effects, uncited)

    asked = {"system": SYSTEM, "target": case.reply, "by": "paragraph", "within": "text"}
    with mock.patch.object(Experiment, "_replies", watch):
        result = model.why(prompt_of(case), each="sentence", **asked, **options)
    assert set(result.replies[0]["sources"]) == found[0].cited(*THRESHOLDS)[0]
    return found[0]


THRESHOLDS = citations.MIN_EFFECT, citations.MIN_SHARE, citations.MIN_DROP


def shares(measured, thresholds):
    """Precision; recall of a fact stated once and twice; how often no source is rightly given."""
    pairs = [(one.cited(*thresholds)[0], one.case.right) for one in measured]
    groups = [
        [note in right for cited, right in pairs for note in cited],
        *(
            [note in cited for cited, right in pairs if len(right) == times for note in right]
            for times in (1, 2)
        ),
        [not cited for cited, right in pairs if not right],
    ]
    return [np.mean(group) if group else np.nan for group in groups]


def report(way, measured):
    choosing, held_out = measured[::2], measured[1::2]
    for kind in [*dict.fromkeys(one.case.kind for one in measured), "all"]:
        own = [one for one in held_out if kind in (one.case.kind, "all")]
        cells = " | ".join(f"{share:.0%}" for share in shares(own, THRESHOLDS))
        print(f"| {way} | {kind}, {len(own)} | {cells} |")
    grid = product((1.5, 2, 3), (0.3, 0.35, 0.4, 0.5), (2, 2.5, 3, 4))
    found = {one: shares(choosing, one) for one in grid}
    best = max(found, key=lambda one: (min(found[one][0], 0.9), sum(found[one][1:3])))
    print(f"On the other half, the best thresholds are {best}; sdpa has {THRESHOLDS}.")
    for is_weak in (True, False):
        right = [
            note in one.case.right
            for one in held_out
            for cited, drop in [one.cited(*THRESHOLDS)]
            for note in cited
            if (drop < WEAK_DROP) == is_weak
        ]
        print(f"{'Weak' if is_weak else 'Other'} citations: {sum(right)} of {len(right)} right.")


if __name__ == "__main__":
    model = sdpa_cli.load("smollm2")
    cases = make_cases(model, sys.argv[1])
    print("| way | cases | precision | recall, stated once | twice | rightly cites nothing |")
    for way in sys.argv[2:] or ["default"]:
        start = time.perf_counter()
        report(way, [measure(model, case, WAYS[way]) for case in cases])
        print(f"That took {time.perf_counter() - start:.0f} s.", flush=True)
