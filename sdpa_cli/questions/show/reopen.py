"""From a saved file to its maps, with no model."""

from dataclasses import replace
from itertools import groupby

from sdpa_cli.engine.indices import indices
from sdpa_cli.engine.pooling import rescaled
from sdpa_cli.engine.reducer import Reducer, mean
from sdpa_cli.errors import InputError
from sdpa_cli.notices import Listener
from sdpa_cli.questions.show.foreign import from_array
from sdpa_cli.questions.show.shown import Attention
from sdpa_cli.reading import saved
from sdpa_cli.reading.streams import display_name
from sdpa_cli.records import Detail, Map, MapSet
from sdpa_cli.settings import Each, Selection, View
from sdpa_cli.text.words import pick


def reopen(
    path: str,
    labels: str | None,
    key_labels: str | None,
    wanted: Selection,
    view: View | None,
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
    elif is_array or replace(wanted, focus=None) != Selection():
        results = [_selected(name, result, wanted) for result in results]
    if wanted.focus is not None:
        results = [_focused(result, wanted.focus) for result in results]
    return [Attention(result, stacked=len(result.maps) > 1) for result in results]


class _SavedLayer:
    """The chosen maps of one layer. A map of several layers goes by its last."""

    def __init__(self, index: int, maps: list[Map]) -> None:
        self.index, self._maps = index, maps

    def map_of(self, heads: list[int]) -> Map:
        return mean([shown for shown in self._maps if shown.heads[0] in heads])


def _reduced(maps: list[Map], each: Each | None, rolls_out: bool) -> list[Map]:
    by_layer = groupby(maps, lambda shown: shown.layers[-1])
    layers = [_SavedLayer(index, list(own)) for index, own in by_layer]
    heads = sorted({head for shown in maps for head in shown.heads})
    return Reducer([layer.index for layer in layers], heads, each, rolls_out).of_all(layers)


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
    maps = _reduced([shown.unscaled() for shown in chosen], wanted.each, rolls_out=False)
    if result.special == "drop":
        maps = [rescaled(shown) for shown in maps]
    return result.around(maps, detail)


def _chosen(name: str, result: MapSet, wanted: Selection) -> list[Map]:
    """The saved maps that make up what is wanted, if they do."""

    def held(shown: Map, noun: str) -> list[int]:
        if noun == "head":
            return shown.heads
        return shown.layers[-1:] if result.view == "rollout" else shown.layers

    maps = result.maps
    for noun, asked in (("layer", wanted.layer), ("head", wanted.head)):
        if asked == "all":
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
    last = indices(wanted.layer, result.maps[-1].layers[-1] + 1, "layer", name)[-1]
    chosen = _chosen(name, result, replace(wanted, layer=f"0-{last}", each="layer"))
    return replace(result, view="rollout", maps=_reduced(chosen, wanted.each, rolls_out=True))


def _focused(result: MapSet, word: str) -> MapSet:
    row = pick(result.queries.labels, word, "--focus")
    maps = [
        replace(
            shown,
            weights=shown.weights[[row]],
            masked=None if shown.masked is None else shown.masked[[row]],
            kept=None if shown.kept is None else shown.kept[[row]],
        )
        for shown in result.maps
    ]
    place = row if result.focus is None else result.focus
    return replace(result, queries=result.queries.take([row]), maps=maps, focus=place)
