"""Which head tracks this relation over many labelled sentences?"""

import os

import numpy as np

from sdpa_cli import messages
from sdpa_cli.analysis.probe import Tally, strongest_other
from sdpa_cli.analysis.words import Reduction, by_word
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.survey import Survey
from sdpa_cli.printable import plural
from sdpa_cli.reading.lines import display_name
from sdpa_cli.reading.links import Example, read_links
from sdpa_cli.records import Ints, Passage, Report
from sdpa_cli.settings import Reading


def probe(model: Model, path: str, reading: Reading, truncate: bool) -> Report:
    name, survey = display_name(path), Survey[Example](model, truncate)
    examples, directions = read_links(path, reading.column, reading.encoding, messages.note)
    plan = survey.plan
    tally, lost = Tally(len(plan.layers), len(plan.heads)), 0

    def count() -> int | None:
        if not os.path.isfile(path):
            return None
        return sum(1 for _ in read_links(path, reading.column, reading.encoding, lambda _: None)[0])

    items = ((e, e.text, e.problem, f"{name}:{e.line}: ") for e in examples)
    for chunk in survey.chunks(items, count):
        reductions = [_by_own_words(example, passage) for example, passage in chunk]
        guesses: list[list[Ints]] = [[] for _ in chunk]
        for members, layer in forward.layers(
            model, [p for _, p in chunk], plan.kind, plan.layers[-1]
        ):
            for member, weights in zip(members, layer.weights, strict=True):
                guesses[member].append(strongest_other(reductions[member].weights(weights)))
        for (example, _), reduction, by_layer in zip(chunk, reductions, guesses, strict=True):
            row_of = {span: row for row, span in enumerate(reduction.queries.spans)}
            stacked = np.stack(by_layer)
            for relation, *ends in example.links:
                source, target = (row_of.get(example.words[end]) for end in ends)
                if source is None or target is None:
                    lost += 1
                else:
                    tally.add(relation, source, target, stacked)
    if not tally:
        raise InputError(
            f"{name} has no links to score. `sdpa probe --help` describes the formats."
        )

    rows, warnings = tally.rows(directions), survey.warnings()
    if lost:
        warnings.append(
            f"{plural(lost, 'link')} left out, since a word of each has no token of its own."
        )
    title = f"The best head for each relation, over {plural(sum(r['count'] for r in rows), 'link')}"
    facts = {"revision": model.revision, "texts": survey.done, "failed": survey.failed}
    return Report("probe", model.name, title, rows, [], facts, warnings)


def _by_own_words(example: Example, passage: Passage) -> Reduction:
    words = by_word(passage.strings, passage.tokens, lambda text: example.words)
    return Reduction(words, words, "drop")
