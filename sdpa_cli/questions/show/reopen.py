"""From a saved file to its maps, with no model."""

from dataclasses import replace
from itertools import groupby

from sdpa_cli.engine.indices import by_layer, chosen_heads, indices, names_pairs
from sdpa_cli.engine.pooling import rescaled
from sdpa_cli.engine.reducer import Reducer, mean
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener
from sdpa_cli.questions.show.foreign import from_array
from sdpa_cli.questions.show.regrouping import at_level, with_rows
from sdpa_cli.questions.show.shown import Attention
from sdpa_cli.reading import saved
from sdpa_cli.reading.streams import display_name
from sdpa_cli.records import Detail, Map, MapSet
from sdpa_cli.settings import Each, Level, Selection, View


def reopen(
    path: str,
    labels: str | None,
    key_labels: str | None,
    wanted: Selection,
    view: View | None,
    level: Level | None,
    listener: Listener,
) -> list[Attention]:
    content, name = saved.read_bytes(path), display_name(path)
    is_array = content.startswith(saved.NPY)
    if is_array:
        results = [from_array(name, saved.as_array(name, content), labels, key_labels, listener)]
    elif labels or key_labels:
        raise InputError(f"--labels is for a plain .npy array, and {name} isn't one.")
    else:
        results = saved.as_results(path, content, listener.note)

    if view and any(result.view != view for result in results):
        results = [_rolled_out(name, result, replace(wanted, view=view)) for result in results]
    elif is_array or replace(wanted, focus=None, rows=None) != Selection():
        results = [_selected(name, result, wanted) for result in results]
    if level:
        results = [at_level(name, result, level) for result in results]
    results = [with_rows(name, result, wanted.rows, wanted.focus) for result in results]
    return [Attention(result, stacked=len(result.maps) > 1) for result in results]


class _SavedLayer:
    """The chosen maps of one layer. A map of several layers goes by its last."""

    def __init__(self, index: int, maps: list[Map]) -> None:
        self.index, self._maps = index, maps

    def map_of(self, heads: list[int]) -> Map:
        return mean([shown for shown in self._maps if shown.heads[0] in heads])


def _reduced(maps: list[Map], each: Each | None, view: View) -> list[Map]:
    runs = groupby(maps, lambda shown: shown.layers[-1])
    layers = [_SavedLayer(index, list(own)) for index, own in runs]
    heads = by_layer((shown.layers[-1], head) for shown in maps for head in shown.heads)
    return Reducer(heads, each, view).of_all(layers)


def _selected(name: str, result: MapSet, wanted: Selection) -> MapSet:
    """Choose among saved maps, and average them as `show` would."""
    chosen = _chosen(name, result, wanted)
    detail = Detail.ungrouped(replace(result, maps=chosen))
    is_by_layer = len({shown.layers[-1] for shown in chosen}) == len(chosen)
    if len(chosen) == 1 or wanted.each == "head" or (wanted.each == "layer" and is_by_layer):
        return result.around(chosen, detail)

    finest = "layer" if len(chosen[0].heads) > 1 else "head"
    if result.view != "weights":
        raise InputError(
            f"Saved {result.view} maps can't be averaged. Add --each {finest}, or choose one."
        )
    if result.lacks_kept:
        raise InputError(
            f"{name} doesn't say how much of each row went to the special tokens that were "
            f"dropped, so its maps can't be averaged. Add --each {finest}, or save it again."
        )
    maps = _reduced([shown.unscaled() for shown in chosen], wanted.each, "weights")
    if result.special == "drop":
        maps = [rescaled(shown) for shown in maps]
    return result.around(maps, detail)


def _chosen(name: str, result: MapSet, wanted: Selection) -> list[Map]:
    """The saved maps that make up what is wanted, if they do."""

    def held(shown: Map, noun: str) -> list[int]:
        if noun == "head":
            return shown.heads
        return shown.layers[-1:] if result.view == "rollout" else shown.layers

    maps, is_exact = result.maps, names_pairs(wanted.head)
    if is_exact:
        maps = _exactly(name, result, wanted)
    for noun, asked in (("layer", wanted.layer), ("head", wanted.head)):
        if asked == "all" or is_exact:
            continue
        count = 1 + max(number for shown in maps for number in held(shown, noun))
        numbers = set(indices(asked, count, noun, name))
        maps = [shown for shown in maps if numbers.issuperset(held(shown, noun))]
        if numbers != {number for shown in maps for number in held(shown, noun)}:
            raise InputError(
                f"{name} lacks a map of its own for {noun} {asked}. "
                f"Save it with --{noun} {asked}, or with --each {noun}."
            )
    if wanted.each and any(len(held(shown, wanted.each)) > 1 for shown in maps):
        raise InputError(
            f"{name} holds a mean over {wanted.each}s, which can't be split. Save them apart."
        )
    return maps


def _exactly(name: str, result: MapSet, wanted: Selection) -> list[Map]:
    """The saved maps that make up heads named as layer.head."""
    layers, heads = zip(
        *(pair for shown in result.maps for pair in shown.every_head()), strict=True
    )
    chosen = chosen_heads(wanted.layer, wanted.head, (max(layers) + 1, max(heads) + 1), name)
    pairs = {(layer, head) for layer, own in chosen.items() for head in own}
    maps = [shown for shown in result.maps if pairs.issuperset(shown.every_head())]
    if pairs != {pair for shown in maps for pair in shown.every_head()}:
        raise InputError(
            f"{name} lacks a map of its own for head {wanted.head}. "
            f"Save it with --head {wanted.head}, or with --each head."
        )
    return maps


def _rolled_out(name: str, result: MapSet, wanted: Selection) -> MapSet:
    """Rollout is the one view that can be derived from saved weights."""
    if wanted.view != "rollout" or result.view != "weights":
        raise InputError(
            f"{name} holds {result.view}, and {wanted.view} can't be derived from that: it needs "
            f"the model. Use `sdpa show --view {wanted.view}`."
        )
    whole = result.level == "token" and result.queries == result.keys and result.special != "drop"
    if not whole or result.attention == "cross" or wanted.each == "head":
        raise InputError(
            "Rollout multiplies whole layers of self-attention, token by token. Save them with "
            "--each layer --level token --special keep, and leave out --each head here."
        )
    if names_pairs(wanted.head):
        raise InputError("Rollout runs through every layer. Use -l, and plain numbers for -H.")
    last = indices(wanted.layer, result.maps[-1].layers[-1] + 1, "layer", name)[-1]
    chosen = _chosen(name, result, replace(wanted, layer=f"0-{last}", each="layer"))
    return replace(result, view="rollout", maps=_reduced(chosen, wanted.each, "rollout"))
