"""From a saved file to its maps, with no model."""

import os
from dataclasses import dataclass, replace
from itertools import groupby

from sdpa_cli.analysis.diff.recalling import recalled
from sdpa_cli.analysis.mean.restoring import restored
from sdpa_cli.analysis.show.foreign import read_foreign
from sdpa_cli.analysis.show.regrouping import at_level, with_rows
from sdpa_cli.analysis.show.rows_again import SavedRows
from sdpa_cli.analysis.show.shown import Attention
from sdpa_cli.engine.indices import by_layer, chosen_heads, indices, names_pairs
from sdpa_cli.engine.pooling import rescaled
from sdpa_cli.engine.reducer import Reducer, mean
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.files import STANDARD
from sdpa_cli.options import Each, Level, Selection, View
from sdpa_cli.readers import saved
from sdpa_cli.readers.streams import display_name
from sdpa_cli.types import Detail, Map, MapSet
from sdpa_cli.types.result import AnalysisResult, Record


@dataclass(frozen=True)
class Redrawing:
    """What is asked of saved maps. None means as they were saved."""

    selection: Selection
    view: View | None = None
    level: Level | None = None

    def applied(self, name: str, result: MapSet, is_array: bool = False) -> MapSet:
        wanted = self.selection
        if self.view and result.view != self.view:
            result = _rolled_out(name, result, replace(wanted, view=self.view))
        elif is_array or replace(wanted, focus=None, rows=None) != Selection():
            result = _selected(name, result, wanted)
        if self.level:
            result = at_level(name, result, self.level)
        return with_rows(name, result, wanted.rows, wanted.focus)


def reopen(
    path: str,
    labels: str | None,
    key_labels: str | None,
    wanted: Redrawing,
    top: int | None,
    listener: Listener,
) -> list[AnalysisResult]:
    name = display_name(path)
    if path != STANDARD and os.path.isdir(path):
        raise InputError(f"{name} is a folder. Name one file in it, or add --mean to average all.")
    content = saved.read_bytes(path)
    if array := read_foreign(path, content, labels, key_labels, listener):
        return [_shown(wanted.applied(name, array, is_array=True))]
    if labels or key_labels:
        raise InputError(f"--labels is for a plain .npy, .npz or .csv array, and {name} isn't one.")

    answers: list[AnalysisResult] = []
    for record in saved.as_records(name, content, listener.note):
        with saved.understanding(name):
            saved.check_schema(name, record)
            if "error" in record:
                listener.note(f"Passing over a text that had failed: {record['error']}")
                continue
            _refuse_undrawn(name, record)
            if "mean_of" in record or ("rows" in record and "maps" not in record):
                answers.append(_as_saved(name, record, wanted, top))
                continue
            result = saved.as_result(record)
        result = wanted.applied(name, result)
        with saved.understanding(name):
            answers.append(recalled(record, result, top) if result.other else _shown(result))
    if not answers:
        raise InputError(f"{name} holds no result.")
    return answers


def _refuse_undrawn(name: str, record: Record) -> None:
    """These records are whole, so they aren't to be called damaged."""
    if "maps" in record:
        return
    if "weights" in record and "output" in record:
        raise InputError(
            f"{name} holds the steps of `explain` or `compute`, which render doesn't draw. "
            "Run that command again with -o and a .png or .html file."
        )
    if "on_disk" in record or "models" in record:
        raise InputError(
            f"{name} is from `sdpa models`, and has nothing to draw. "
            "Run that without --json for its table."
        )


def _shown(result: MapSet) -> Attention:
    return Attention(result, stacked=len(result.maps) > 1)


def _as_saved(name: str, record: Record, wanted: Redrawing, top: int | None) -> AnalysisResult:
    if wanted != Redrawing(Selection()):
        raise InputError(
            f"{name} holds no maps of one text, so it is drawn as it was saved. Leave out -l, -H, "
            "--each, --focus, --rows, --view and --level."
        )
    return restored(record, top) if "mean_of" in record else SavedRows(name, record, top)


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
        return replace(result, maps=chosen, detail=detail)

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
    return replace(result, maps=maps, detail=detail)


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
    if result.signed:
        raise InputError(f"{name} holds signed numbers, not weights. Leave out --view.")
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
