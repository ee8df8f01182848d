"""What does each head of this model do?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sdpa_cli import messages
from sdpa_cli.analysis.atlas import Atlas, label
from sdpa_cli.analysis.words import by_token
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.pipeline.survey import Survey
from sdpa_cli.printable import plural
from sdpa_cli.reading.corpus import File, count_texts, find_files, read_texts
from sdpa_cli.records import HeadMap, Passage, Report, Row, Tokens
from sdpa_cli.settings import SCORES, Reading, Score
from sdpa_cli.text.words import is_punctuation

PARAGRAPHS = Path(__file__).with_name("paragraphs.txt")
PERIOD, REPEATS = 40, 8


def heads(
    model: Model, files: Sequence[File], reading: Reading, truncate: bool, sort: Score | None
) -> Report:
    noun = "text" if files else "built-in paragraph"
    survey = Survey[None](model, truncate or not files)
    if not files:
        files, reading = find_files([str(PARAGRAPHS)]), Reading("paragraph")
    plan = survey.plan
    atlas = Atlas(len(plan.layers), len(plan.heads))

    items = (
        (None, t.text, t.problem, t.tell("")) for t in read_texts(files, reading, messages.note)
    )
    for chunk in survey.chunks(items, lambda: count_texts(files, reading)):
        passages = [passage for _, passage in chunk]
        axes = [by_token(passage.strings, passage.tokens).axis for passage in passages]
        kinds = [(~a.special, ~a.special & list(map(is_punctuation, a.labels))) for a in axes]
        for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
            for member, weights in zip(members, layer.weights, strict=True):
                atlas.add_text(layer.site.index, weights, *kinds[member], layer.mask)
    if not survey.done:
        raise InputError("None of the texts could be used.")

    repeats, start, period = _repeats(model, prepare(model, "a", plan.feeding))
    for _, layer in forward.layers(model, repeats, plan.kind, plan.layers[-1]):
        for weights in layer.weights:
            atlas.add_repeat(layer.site.index, weights, start, period)

    scores = atlas.scores()
    rows: list[Row] = []
    for index in np.ndindex(len(plan.layers), len(plan.heads)):
        own = {name: float(grid[index]) for name, grid in scores.items()}
        rows.append(
            {
                "layer": index[0],
                "head": index[1],
                **{str(n): own[n] for n in SCORES},
                "label": label(own),
            }
        )
    if sort:
        rows.sort(key=lambda row: -row[sort])
    stack = " encoder" * (plan.kind == "encoder")
    return Report(
        "heads",
        model.name,
        f"What each{stack} head does, over {plural(survey.done, noun)}",
        rows,
        [HeadMap(name, plan.layers, plan.heads, scores[name]) for name in SCORES],
        {"revision": model.revision, "texts": survey.done, "failed": survey.failed, "sort": sort},
        survey.warnings(),
    )


def _repeats(model: Model, frame: Passage) -> tuple[list[Passage], int, int]:
    """Random tokens said twice inside the special ones of `frame`, their start, and how many."""
    own = [place for place, part in enumerate(frame.tokens.parts) if part != "special"]
    before, after = frame.tokens[: own[0]], frame.tokens[own[-1] + 1 :]
    period = min(PERIOD, (model.room - len(before) - len(after)) // 2)
    vocabulary, random = model.tokenizer.ordinary_ids(), np.random.default_rng(0)
    passages = []
    for _ in range(REPEATS):
        ids = random.choice(vocabulary, period, replace=len(vocabulary) < period).tolist() * 2
        tokens = Tokens(
            ids, [0] * len(ids), ["text"] * len(ids), [None] * len(ids), [""] * len(ids)
        )
        passages.append(replace(frame, tokens=before + tokens + after))
    return passages, len(before), period
