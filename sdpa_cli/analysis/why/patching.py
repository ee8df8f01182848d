"""`why --by head`, `mlp` or `layer`: zero-ablation, activation patching and path patching.

Ablation (Michel et al. 2019) sets an activation to zero. Patching (Vig et al. 2020) replaces it by
its value on another text. Path patching (Wang et al. 2022) lets that change reach only some later
heads, or only the logits.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from sdpa_cli.analysis.predict.task import Metric, Task
from sdpa_cli.analysis.why import gradients
from sdpa_cli.analysis.why.experiment import Changes, Experiment, Settings, check_cost
from sdpa_cli.analysis.why.shapley import Subset
from sdpa_cli.engine.inputs import Plan, prepare_prompt
from sdpa_cli.engine.interventions import CleanRun
from sdpa_cli.engine.pooling import text_units
from sdpa_cli.engine.reduce import Heads, has_head_pairs, select_heads
from sdpa_cli.engine.states import ModelInput, Pattern
from sdpa_cli.errors import InputError
from sdpa_cli.models.batch import Cache, Hook, HookName, HookPoint, save_to
from sdpa_cli.options import Patch
from sdpa_cli.records.effects import MIN_GAP, Component, ComponentEffects, ComponentRow
from sdpa_cli.text.limits import check_text
from sdpa_cli.types import Array, Ints, Kind, Mask, TokenizedInput

_HOOK_NAMES: dict[Patch, HookName] = {
    "output": "z",
    "q": "q",
    "k": "k",
    "v": "v",
    "pattern": "pattern",
}
Replace = Callable[[Array, Ints], Array]
SENDERS_AT_ONCE = 64  # path patching holds the receivers' inputs for this many senders at a time


class Site(NamedTuple):
    """Where a component's activation is."""

    point: HookPoint
    members: Sequence[int]  # its head, or the positions of its word; none for an MLP
    name: Component


def replace_heads(heads: Sequence[int], source: Array | None, count: int) -> Replace:
    """A hook that patches these of `count` heads from `source`, or ablates them if it is None."""

    def hook(activation: Array, positions: Ints) -> Array:
        # Heads that share keys and values each get a copy, so that only these heads change.
        patched = activation.repeat(count // len(activation), axis=0)
        for head in heads:
            patched[head] = 0 if source is None else source[head * len(source) // count, positions]
        return patched

    return hook


def replace_rows(positions_to_replace: Sequence[int], source: Array | None) -> Replace:
    """The same for [tokens, width], at some positions. If none are given, at all."""

    def hook(activation: Array, positions: Ints) -> Array:
        if source is None:
            return np.zeros_like(activation)
        rows = source if len(source) == len(positions) else source[positions]
        if not positions_to_replace:
            return rows
        return np.where(np.isin(positions, positions_to_replace)[:, None], rows, activation)

    return hook


def patch(task: Task, plan: Plan, options: Settings) -> ComponentEffects:
    """Ablate or patch each component, and measure the answer's score."""
    depth, heads = task.model.sizes.grid(plan.kind)
    receivers = _receivers(task, plan, options)
    other = None if options.against is None else _tokenize_against(task, options.against)
    components = _components(task, plan, options, max(receivers or [depth]))
    layers = depth - float(np.mean([one.point.layer for one in components]))
    noun = {"head": "heads", "mlp": "MLPs"}.get(options.by, "layers and words")
    cost = check_cost(
        task, options, len(components), noun, layers, "fewer (-l, -H), or a shorter text"
    )

    name = cast(HookName, components[0].point.name)
    experiment = Experiment(
        task, plan, options, ["resid_pre", "z"] if options.through else ["resid_pre"]
    )
    sources: dict[CleanRun, CleanRun] = {}  # the other text's run for each metric
    first_difference, inert, against_score = 0, set[int](), None
    if other:
        for clean in experiment.clean_runs:
            sources[clean] = CleanRun(task.model, task.with_prompt(clean.input, other), save=[name])
        against_score = experiment.score_of([sources[one] for one in experiment.clean_runs]).score
        differs = np.not_equal(task.prompt.tokens.ids, other.tokens.ids)
        first_difference = int(differs.argmax())
        inert = {n for n, one in enumerate(components) if _is_inert(task, one, differs)}

    def variant(clean: CleanRun, subset: Subset) -> ModelInput:
        members: dict[HookPoint, list[int]] = {}
        for index in subset:
            members.setdefault(components[index].point, []).extend(components[index].members)
        hooks = {}
        for point, own in members.items():
            source = sources[clean].cache[point] if other else None
            is_head = options.by == "head"
            hooks[point] = (
                replace_heads(own, source, heads) if is_head else replace_rows(own, source)
            )
        # In a decoder, nothing changes before the texts differ, or before a patched word.
        first = min(map(min, members.values())) if options.by == "layer" else 0
        return clean.with_hooks(hooks, max(first, first_difference))

    def make_variants(
        metric: Metric, clean: CleanRun, subsets: Sequence[Subset]
    ) -> Iterator[ModelInput]:
        variants = (variant(clean, subset) for subset in subsets)
        if options.through is None:
            return variants
        frozen = [_freeze_other_heads(clean, one, plan.kind) for one in variants]
        if not receivers:  # with every head frozen, only the positions that are read matter
            return (clean.with_hooks(one.hooks, len(one.tokens)) for one in frozen)
        return _through(clean, frozen, receivers, _HOOK_NAMES[options.patch], plan.kind)

    def estimate() -> Array:
        """Attribution patching (Nanda 2023): (activation − its replacement) · gradient."""
        sums = {one.point: np.zeros(1) for one in components}

        def add(
            clean: CleanRun, point: HookPoint, own: Array, positions: Ints, gradient: Array
        ) -> None:
            source = sources[clean].cache[point] if other else None
            if options.by == "head":
                products = (
                    own - replace_heads(range(heads), source, heads)(own, positions)
                ) * gradient
                sums[point] = sums[point] + products.sum(axis=(1, 2))
            else:
                by_token = ((own - replace_rows((), source)(own, positions)) * gradient).sum(axis=1)
                is_layer = options.by == "layer"
                sums[point] = sums[point] + (
                    by_token[: len(task.prompt.tokens)] if is_layer else by_token.sum()
                )

        gradients.visit(experiment, sums, add)
        return np.array([gradients.total(sums[one.point], one.members) for one in components])

    outcomes = experiment.attribute(Changes(len(components), make_variants, cost, inert, estimate))
    if options.together:
        rows = [ComponentRow(members=[one.name for one in components], **vars(outcomes[0]))]
    else:
        pairs = zip(components, outcomes, strict=True)
        rows = [ComponentRow(**one.name, **vars(outcome)) for one, outcome in pairs]
    record = experiment.record(ComponentEffects, rows)
    if options.circuit is not None:
        kept = select_heads("all", options.circuit, (depth, heads), task.model.name)
        record.circuit = ",".join(f"{layer}.{head}" for layer, own in kept.items() for head in own)
        if against_score is not None and abs(gap := record.score - against_score) >= MIN_GAP:
            record.recovered = 1 - (rows[0].effect or 0) / gap
    if not other:
        return record
    return replace(
        record,
        strings=record.strings | {"against": other.strings["text"]},
        notices=[*record.notices, *other.notices],
        against_score=against_score,
        patch=options.patch,
        through=options.through,
    )


def _components(task: Task, plan: Plan, options: Settings, below: int) -> list[Site]:
    """What --by names, in the chosen layers that come before the layer `below`."""
    stack: Kind = "decoder" if plan.kind == "cross" else plan.kind
    components = []
    words = text_units(task.prompt)
    for layer, heads in plan.chosen.items():
        if options.by == "head" and layer < below:
            name = "z" if options.through else _HOOK_NAMES[options.patch]
            point = HookPoint(name, layer, plan.kind)
            components += [Site(point, [h], {"layer": layer, "head": h}) for h in heads]
        elif options.by == "mlp" and layer < below:
            components.append(Site(HookPoint("mlp_out", layer, stack), [], {"layer": layer}))
        elif options.by == "layer":
            point = HookPoint("resid_pre", layer, stack)
            for index, word in enumerate(words):
                row = Component(layer=layer, label=word.label, index=index)
                components.append(Site(point, word.tokens, row))
    if not components:
        raise InputError(
            "None of these layers comes before the heads of --through. Name later ones."
        )
    return components


def _is_inert(task: Task, component: Site, differs: Mask) -> bool:
    """Whether a component has the same value on both texts. `differs` marks their tokens."""
    if component.point.name != "resid_pre":
        return not differs.any()
    own = component.members
    if component.point.layer == 0 and not task.model.network.margin:
        return not differs[own].any()
    return not differs[: own[-1] + 1 if task.model.network.causal else None].any()


def _tokenize_against(task: Task, text: str) -> TokenizedInput:
    check_text(text, "--against")
    other = prepare_prompt(task.model, text, task.input_options)
    if len(other.tokens) != len(task.prompt.tokens):
        raise InputError(
            f"The text has {len(task.prompt.tokens):,} tokens and --against has "
            f"{len(other.tokens):,}. Patching goes position by position, so both need as many. "
            "`sdpa show --level token` lists them."
        )
    return other


# Path patching


def _receivers(task: Task, plan: Plan, options: Settings) -> Heads:
    """The heads that --through names. For `--through logits`, there are none."""
    if options.through is None:
        return {}
    if options.through == "logits":
        if options.patch != "output":
            raise InputError("--through logits reaches no head's q, k or v. Leave out --patch.")
        if task.name == "attention":
            raise InputError("An attention weight has no logits. Name its head with --through.")
        if plan.kind == "encoder" and task.model_input(task.prompt).decoder_ids:
            raise InputError(
                "An encoder's heads reach the logits only through cross-attention. Leave out "
                "--attention, or name later heads of the encoder with --through."
            )
        return {}
    if not has_head_pairs(options.through):
        raise InputError("--through takes heads as layer.head, such as 9.9,10.0, or else logits.")
    if options.patch not in ("q", "k", "v"):
        raise InputError("Say which input of those heads to patch: --patch q, k or v.")
    if plan.kind == "cross" and options.patch != "q":
        raise InputError("Cross-attention takes k and v from the encoder, not from earlier heads.")
    return select_heads("all", options.through, task.model.sizes.grid(plan.kind), task.model.name)


def _freeze_other_heads(clean: CleanRun, variant: ModelInput, kind: Kind) -> ModelInput:
    """Give every head that `variant` doesn't patch its clean output. MLPs are still recomputed."""

    def frozen(point: HookPoint) -> Hook:
        def hook(z: Array, positions: Ints) -> Array | None:
            z = clean.cache[point][:, positions]
            return variant.hooks[point](z, positions) if point in variant.hooks else z

        return hook

    kinds = ("decoder", "cross") if kind in ("decoder", "cross") else (kind,)
    points = (point for point in clean.cache if point.name == "z" and point.kind in kinds)
    hooks = {point: frozen(point) for point in points if point.layer >= variant.reuse.layers}
    return variant._replace(hooks={**variant.hooks, **hooks})


def _through(
    clean: CleanRun, frozen: list[ModelInput], receivers: Heads, name: HookName, kind: Kind
) -> Iterator[ModelInput]:
    """Run each frozen variant, and patch what reached the receivers into a clean run."""
    count = clean.model.sizes.grid(kind)[1]
    stop: dict[str, Any] = {"pattern": Pattern(kind, max(receivers), 0)}
    if kind == "encoder":
        stop |= {"decoder_ids": None, "read": [0]}

    def replace_receivers(heads: list[int], reached: Array) -> Hook:
        def hook(activation: Array, positions: Ints) -> Array:
            patched = activation.repeat(count // len(activation), axis=0)
            patched[heads] = reached[np.multiply(heads, len(reached)) // count]
            return patched

        return hook

    points = [HookPoint(name, layer, kind) for layer in receivers]
    for start in range(0, len(frozen), SENDERS_AT_ONCE):
        senders = frozen[start : start + SENDERS_AT_ONCE]
        caches: list[Cache] = [{} for _ in senders]
        saving = (
            one._replace(hooks={**one.hooks, **{p: save_to(cache, p) for p in points}}, **stop)
            for one, cache in zip(senders, caches, strict=True)
        )
        clean.run_variants(saving, lambda inputs, states: states, lambda done: None)
        for one, cache in zip(senders, caches, strict=True):
            hooks = {p: replace_receivers(receivers[p.layer], cache[p]) for p in cache}
            yield clean.with_hooks(hooks, one.reuse.tokens)
