"""Run texts through every head, and random tokens said twice, to score what each does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sdpa_cli.analysis.heads.atlas import Atlas, label
from sdpa_cli.analysis.heads.profiles import Profile, Profiles
from sdpa_cli.engine import forward
from sdpa_cli.engine.grouping import by_token
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.engine.survey import Sample, Survey
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import plural
from sdpa_cli.options import SCORES, HeadScore, ReadOptions
from sdpa_cli.readers.corpus import count_texts, read_texts
from sdpa_cli.readers.paths import find_files
from sdpa_cli.text.words import is_punctuation
from sdpa_cli.types import Array, TokenizedInput, Tokens

PARAGRAPHS = Path(__file__).with_name("paragraphs.txt")
PERIOD, REPEATS = 40, 8


def heads(
    model: LoadedModel,
    paths: Sequence[str],
    reading: ReadOptions,
    listener: Listener,
    *,
    truncate: bool,
    sort: HeadScore | None,
    top: int | None,
) -> Profiles:
    noun = "text"
    if not paths:
        paths, reading = [str(PARAGRAPHS)], ReadOptions("paragraph")
        noun, truncate = "built-in paragraph", True
    files, survey = find_files(paths), Survey[None](model, truncate, listener)
    plan = survey.plan
    atlas = Atlas(len(plan.layers), len(plan.heads))

    entries = read_texts(files, reading, listener.note)
    samples = (Sample(None, entry.text, entry.problem, entry.tell("")) for entry in entries)
    for chunk in survey.chunks(samples, lambda: count_texts(files, reading)):
        _add_texts(atlas, model, plan, [passage for _, passage in chunk])
    if not survey.done:
        raise InputError("None of the texts could be used.")
    _add_repeats(atlas, model, plan)

    scores = atlas.scores()
    which = "encoder head" if plan.kind == "encoder" else "head"
    return Profiles(
        model=model.name,
        revision=model.revision,
        title=f"What each {which} does, over {plural(survey.done, noun)}",
        scores={name: scores[name] for name in SCORES},
        rows=_profiles(scores, sort)[:top],
        sort=sort,
        texts=survey.done,
        failed=survey.failed,
        notices=survey.notices(),
    )


def _profiles(scores: dict[str, Array], sort: HeadScore | None) -> list[Profile]:
    profiles = []
    for layer, head in np.ndindex(scores["self"].shape):
        own = {name: float(grid[layer, head]) for name, grid in scores.items()}
        profiles.append(Profile(layer, head, {name: own[name] for name in SCORES}, label(own)))
    if sort:
        profiles.sort(key=lambda profile: -profile.scores[sort])
    return profiles


def _add_texts(
    atlas: Atlas, model: LoadedModel, plan: Plan, passages: list[TokenizedInput]
) -> None:
    axes = [by_token(passage.strings, passage.tokens).axis for passage in passages]
    own = [~axis.special for axis in axes]
    punctuation = [~axis.special & list(map(is_punctuation, axis.labels)) for axis in axes]
    for members, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        for text, weights in zip(members, layer.weights, strict=True):
            atlas.add_text(layer.spec.index, weights, own[text], punctuation[text], layer.masked)


def _add_repeats(atlas: Atlas, model: LoadedModel, plan: Plan) -> None:
    """Random tokens said twice, inside the special ones that the model puts around any text."""
    example = prepare(model, "a", plan.input_options)
    own = [place for place, part in enumerate(example.tokens.parts) if part != "special"]
    before, after = example.tokens[: own[0]], example.tokens[own[-1] + 1 :]
    period = min(PERIOD, (model.room - len(before) - len(after)) // 2)
    vocabulary, random = model.tokenizer.ordinary_ids(), np.random.default_rng(0)
    passages = []
    for _ in range(REPEATS):
        ids = random.choice(vocabulary, period, replace=len(vocabulary) < period).tolist() * 2
        count = len(ids)
        tokens = Tokens(ids, [0] * count, ["text"] * count, [None] * count, [""] * count)
        passages.append(replace(example, tokens=before + tokens + after))
    for _, layer in forward.layers(model, passages, plan.kind, plan.layers[-1]):
        for weights in layer.weights:
            atlas.add_repeat(layer.spec.index, weights, len(before), period)
