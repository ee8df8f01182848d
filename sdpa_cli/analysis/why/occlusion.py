"""`why` for words and other units of a text: occlusion (Li et al. 2016).

Units are deleted, and what is left is tokenized and run again. Leave-one-out deletes one at a
time, and Shapley values take many subsets.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Task
from sdpa_cli.analysis.why.experiment import Changes, Experiment, check_cost
from sdpa_cli.analysis.why.shapley import Subset
from sdpa_cli.analysis.why.unit_effects import UnitEffects
from sdpa_cli.analysis.why.units import (
    TextUnit,
    delete,
    find_units,
    joins_words,
    overlaps,
    tokenize_remainder,
)
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.run import ModelInput
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import Unit, WhyOptions, non_defaults
from sdpa_cli.types import Part, TokenizedInput
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import Record, suggestion_record

MAX_SHARING_TOKENS = 1536  # in a longer prompt, whole maps would cost more than sharing saves
_CHEAPER = {
    "word": "--by sentence or --by paragraph",
    "sentence": "--by paragraph",
    "line": "--by paragraph",
}
_NOT_DELETED = {"effect": None, "probability": None, "flips_to": None}


def occlude(
    task: Task, plan: Plan, options: WhyOptions, model_flags: Mapping[str, object]
) -> UnitEffects:
    """Delete units of the prompt. `model_flags` are repeated in a suggested command."""
    prompt, sizes = task.prompt, task.model.sizes
    by = "phrase" if options.phrases else options.by
    units = find_units(task, options, next((one for one in get_args(Unit) if one == by), None))
    deletable = list(range(len(units)))
    # Deleting a unit may empty a message or a single text, but never one text of a pair.
    if "pair" in prompt.strings and options.method == "occlusion" and not options.phrases:
        deletable = [
            n for n in deletable if all(map(str.strip, delete(prompt, [units[n]])[0].values()))
        ]
    layers = sizes.layers + (sizes.decoder[0] / 2 if sizes.decoder else 0)
    advice = _CHEAPER.get(by, "a shorter text or a smaller model")
    cost = check_cost(task, options, len(deletable), f"{by}s", layers, advice)

    # Texts that run whole, and not in chunks, can share their prefixes with each other.
    shares = options.method == "shapley" and len(prompt.tokens) <= MAX_SHARING_TOKENS
    is_whole = task.name == "attention" or (shares and task.model.network.causal)
    experiment = Experiment(task, plan, options, save=["k"] if is_whole else [])
    deletable = [n for n in deletable if not overlaps(units[n][:2], experiment.target.protected)]
    if not deletable or (by == "turn" and len(prompt.strings) < 2):
        finer = "--by head" if by == "word" else "--by word"
        more = "several messages (--system, --messages)" if by == "turn" else "a longer text"
        raise InputError(
            f"No {by} can be deleted here: each is all of its text, or the answer needs it. "
            f"Give {more}, or use {finer}."
        )
    notices = _joining_notices(prompt, [units[n] for n in deletable])

    def make_variants(
        metric: Metric, clean: CleanRun, subsets: Sequence[Subset]
    ) -> Iterator[ModelInput]:
        for subset in subsets:
            strings, shift = delete(prompt, [units[deletable[n]] for n in subset])
            shorter = tokenize_remainder(task, strings)
            if len(subset) == 1 or options.method == "shapley" or options.together:
                notices.update((notice.code, notice) for notice in shorter.notices)
            yield clean.with_text(metric.model_input(shorter, shift))

    can_be_empty = task.model.start_token is not None or "special" in prompt.tokens.parts
    changes = Changes(len(deletable), make_variants, cost)
    outcomes = experiment.attribute(changes, deletable)
    if options.method == "occlusion" and can_be_empty and experiment.has_room_for(1):
        experiment.add_baseline(changes)
    rows = _unit_rows(experiment, units)
    if options.together:
        rows = [_joined_row([rows[n] for n in deletable]) | outcomes[0]]
    else:
        by_unit = dict(zip(deletable, outcomes, strict=True))
        rows = [row | by_unit.get(n, _NOT_DELETED) for n, row in enumerate(rows)]
    for reply in experiment.findings.get("replies", ()):
        reply["effects"] = [reply["effects"].get(n) for n in range(len(units))]

    given = non_defaults(task.input_options, task.target_options, options)
    command = b.ShellCommand(
        "why", prompt.strings["text"], {**model_flags, **given, "method": "shapley"}
    )
    sink = task.model.network.causal and list(units[0].tokens[:1]) == [0]
    record = experiment.record(rows, by=by, sink=sink, suggestion=suggestion_record(command))
    return UnitEffects(record, [*task.notices, *notices.values()])


def _joining_notices(prompt: TokenizedInput, units: list[TextUnit]) -> dict[str, Notice]:
    joining = [prompt.strings[u.part][slice(*u.span)] for u in units if joins_words(prompt, u)]
    text = (
        f"Deleting {', '.join(map(quote, dict.fromkeys(joining[:5])))} joins the words on "
        "either side, so its effect includes that of merging them."
    )
    return {"joined-words": Notice("joined-words", text)} if joining else {}


def _unit_rows(experiment: Experiment, units: list[TextUnit]) -> list[Record]:
    """Each unit's text, its place, and the attention that it gets where the answer is read."""
    attention = np.array(experiment.clean_runs[0].attention)  # [layers, heads, keys]
    by_token = np.mean([attention[layer, head] for layer, head in experiment.plan.every_head], 0)
    strings, rows, counts = experiment.task.prompt.strings, [], Counter[Part]()
    for position, (part, span, tokens) in enumerate(units):
        row = {"label": strings[part][slice(*span)], "part": part, "index": counts[part]}
        row |= {"span": span, "tokens": len(tokens), "attention": float(by_token[tokens].sum())}
        rows.append(row | _NOT_DELETED | {"position": position})
        counts[part] += 1
    return rows


def _joined_row(rows: list[Record]) -> Record:
    """One row for --together. Its place is that of the first unit."""
    totals = {key: sum(row[key] for row in rows) for key in ("tokens", "attention")}
    return rows[0] | totals | {"label": " + ".join(row["label"] for row in rows), "position": 0}
