"""Which heads link these two words?"""

import shlex
from contextlib import nullcontext
from dataclasses import fields, replace

import numpy as np

from sdpa_cli import messages
from sdpa_cli.analysis.find import habits, rank
from sdpa_cli.analysis.views import head_maps
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline import forward
from sdpa_cli.pipeline.maps import draft
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import Plan
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.printable import quote
from sdpa_cli.records import Array, HeadMap, Passage, Report, Result, Row
from sdpa_cli.render import captions
from sdpa_cli.text.words import distinct, pick

ADDED_START = (
    "A start token was added (--bos). Without one, a decoder's idle heads all rest on the first "
    "word, and would look like links to it."
)


def find(
    model: Model,
    plan: Plan,
    text: str,
    source: str,
    target: str | None,
    top: int,
    naming: list[str],
) -> Report:
    """`naming` holds the options by which the user named the model."""
    passage = prepare(model, text, plan.feeding)
    result = draft(model, plan, passage).result
    aims_at_sink = result.sink and (target is None or pick(result.keys.labels, target, "--to") == 0)
    if aims_at_sink and model.start_token is not None:
        plan = replace(
            plan, feeding=replace(plan.feeding, bos=True), warnings=[*plan.warnings, ADDED_START]
        )
        # With special tokens kept, the new one moves every index along.
        shift = plan.selection.special == "keep"
        source, target = _shifted(source, shift), target and _shifted(target, shift)
        return find(model, plan, text, source, target, top, naming)

    query = pick(result.queries.labels, source, "--from")
    own = result.own_key(query)
    weights, habit = _rows(model, plan, passage, query)
    seen = weights.max(axis=(0, 1)) > 0
    if target is None:
        keys = [key for key in np.flatnonzero(seen & ~result.keys.special).tolist() if key != own]
    else:
        keys = [pick(result.keys.labels, target, "--to")]
    if not keys or not seen[keys[0]]:
        raise InputError(_unreachable(result, source, target))

    rows: list[Row] = [
        {
            "layer": plan.layers[layer],
            "head": plan.heads[head],
            "weight": float(weights[layer, head, key]),
            "key": result.keys.labels[key],
            "key_index": key,
            "neighbour": positional,
        }
        for layer, head, key, positional in rank(weights, habit, own, keys, target is None)[:top]
    ]
    asker = captions.labels(result, result.queries, True)[query]
    answerer = captions.labels(result, result.keys, True)[keys[0]]
    facts = {
        "revision": model.revision,
        "text": result.text,
        "view": result.view,
        "from": result.queries.labels[query],
        "to": None if target is None else result.keys.labels[keys[0]],
        "command": _command(plan, result, text, naming, query, rows[0]["layer"], rows[0]["head"]),
    }
    title = f'Heads in which "{asker}" attends to "{answerer}"'
    name = result.view.removesuffix("s")
    if target is None:
        title, name = f'What "{asker}" attends to, each in its strongest head', f"strongest {name}"
    title += ", by contribution" * (result.view == "contribution")
    title += ", with special tokens dropped" * (plan.selection.special == "drop")
    scores = HeadMap(name, plan.layers, plan.heads, weights[..., keys].max(axis=-1))
    warnings = [w for w in result.warnings if w != captions.SINK or aims_at_sink]
    return Report("find", model.name, title, rows, [scores], facts, warnings)


def _rows(model: Model, plan: Plan, passage: Passage, query: int) -> tuple[Array, Array]:
    """One word's row in every head, and each head's habit of looking next door."""
    begun, rows, habit = draft(model, plan, passage), [], []
    words = ~begun.result.queries.special & (plan.kind != "cross")
    slow = len(passage.tokens) > 200
    bar = messages.progress("Attending", lambda: plan.layers[-1] + 1, "layers")
    with bar if slow else nullcontext(lambda done: None) as show:
        for _, layer in forward.layers(model, [passage], plan.kind, plan.layers[-1]):
            if layer.site.index in plan.layers:
                maps = begun.reduction.weights(head_maps(layer, plan.selection.view, plan.heads)[0])
                rows.append(maps[:, query].copy())
                habit.append(habits(maps, query, words))
            show(layer.site.index + 1)
    return np.stack(rows), np.stack(habit)


def _unreachable(result: Result, source: str, target: str | None) -> str:
    if target is None:
        return f"{quote(source)} can see no other word here. Choose another with --from."
    why = (
        "A decoder looks only backwards: swap --from and --to."
        if result.causal
        else "It lies outside the window of these layers: add others with -l."
    )
    return f"{quote(source)} can't attend to {quote(target)}. {why}"


def _shifted(name: str, shift: int) -> str:
    return f"@{int(name[1:]) + shift}" if name[:1] == "@" and name[1:].isdecimal() else name


def _command(
    plan: Plan, result: Result, text: str, naming: list[str], query: int, layer: int, head: int
) -> str:
    """The `show` that prints the best link."""
    words = ["sdpa", "show", text, *naming]
    for settings in (plan.feeding, replace(plan.selection, layer="all", head="all", each=None)):
        for field in fields(settings):
            if (value := getattr(settings, field.name)) != field.default:
                words += [f"--{field.name}", *([] if value is True else [str(value)])]
    name = distinct(result.queries.labels)[query]
    focus = name if name.replace("#", "").isalnum() else f"@{query}"
    return shlex.join([*words, "-l", str(layer), "-H", str(head), "--focus", focus])
