"""From a saved file to results, with no model."""

import re
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from sdpa_cli import messages
from sdpa_cli.analysis.views import roll
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline.indices import indices
from sdpa_cli.reading import saved
from sdpa_cli.reading.labels import read_labels
from sdpa_cli.reading.lines import display_name
from sdpa_cli.records import Array, Axis, Detail, Map, Result
from sdpa_cli.render.formats import Needs
from sdpa_cli.settings import Selection, View
from sdpa_cli.text.words import pick

_TEMPLATE_TOKEN = re.compile(r"\[(special|CLS|SEP|PAD)\]|<(/?s|pad|bos|eos|\|\w+\|)>")


def reopen(
    path: str,
    labels: str | None,
    key_labels: str | None,
    wanted: Selection,
    view: View | None,
    needs: Needs,
) -> list[Result]:
    content, name = saved.read_bytes(path), display_name(path)
    is_array = content.startswith(saved.NPY)
    if is_array:
        results = [_from_array(name, saved.as_array(name, content), labels, key_labels)]
    elif labels or key_labels:
        raise InputError(f"--labels is for a plain .npy array, and {name} isn't one.")
    else:
        results = saved.as_results(path, content, messages.note)

    if view and any(result.view != view for result in results):
        results = [_rolled_out(name, result, replace(wanted, view=view)) for result in results]
    elif is_array or replace(wanted, focus=None) != Selection():
        results = [_select(name, result, wanted) for result in results]
    if wanted.focus is not None:
        results = [_focus(result, wanted.focus) for result in results]
    for result in results:
        shown = result.detail.tokens if needs.detail and result.detail else result
        needs.check(len(shown.maps), len(shown.queries), len(shown.keys))
    return results


def _from_array(name: str, array: Array, labels: str | None, key_labels: str | None) -> Result:
    """A result with a map for every head."""
    shape = f"{name} has the shape {list(array.shape)}"
    if array.ndim == 5 and 1 in array.shape[:2]:  # transformers' layers, stacked, of one text
        array = array.squeeze(array.shape[:2].index(1))
    if not 2 <= array.ndim <= 4 or not array.size:
        raise InputError(f"{shape}. Save it as [T,T], [H,T,T] or [L,H,T,T].")
    if (wrong := np.argwhere(~(np.isfinite(array) & (array >= 0)))).size:
        raise InputError(
            f"{name} has {array[tuple(wrong[0])]} at {wrong[0].tolist()}. "
            "Attention weights are finite and not negative: save them after the softmax."
        )
    array = array.reshape((1,) * (4 - array.ndim) + array.shape)
    rows, columns = array.shape[2:]
    if rows != columns and labels and not key_labels:
        raise InputError(f"{shape}, which isn't square. Name its columns with --key-labels.")
    queries = _axis(labels, rows, "--labels", shape)
    keys = queries
    if key_labels or rows != columns:
        keys = _axis(key_labels, columns, "--key-labels", shape)

    ahead = ~np.tri(rows, columns, dtype=bool)
    causal = (
        keys is queries and rows > 2 and not array[..., ahead].any() and array[..., 1:, 0].any()
    )
    sums = array.sum(axis=-1)
    uneven = (
        f"Its rows sum to between {sums.min():.3g} and {sums.max():.3g}, not to 1. They are drawn "
        "as given."
    )
    return Result(
        Path(name).name,
        None,
        {"text": " ".join(queries.labels) if labels else ""},
        "weights",
        "token",
        "self" if keys is queries else "cross",
        bool(causal),
        queries,
        keys,
        [
            Map([layer], [head], array[layer, head], ahead if causal else None)
            for layer, head in np.ndindex(*array.shape[:2])
        ],
        warnings=[] if np.allclose(sums, 1, atol=0.02) else [uneven],
    )


def _axis(given: str | None, count: int, option: str, shape: str) -> Axis:
    """With no labels, things go by their numbers. Well-known template tokens count as special."""
    labels = [str(index) for index in range(count)]
    if given is not None:
        labels = read_labels(given, count, option, shape, messages.note)
    special = [bool(_TEMPLATE_TOKEN.fullmatch(label)) for label in labels]
    return Axis(
        labels, [None] * count, ["special" if s and not all(special) else "text" for s in special]
    )


def _held(result: Result, shown: Map, noun: str) -> list[int]:
    """The layers or heads by which a map is chosen. A rollout goes by its last layer."""
    if noun == "head":
        return shown.heads
    return shown.layers[-1:] if result.view == "rollout" else shown.layers


def _select(name: str, result: Result, wanted: Selection) -> Result:
    """Choose among saved maps, and average them as `show` would."""
    maps = result.maps
    for noun, asked in (("layer", wanted.layer), ("head", wanted.head)):
        if asked == "all":
            continue
        count = 1 + max(number for shown in maps for number in _held(result, shown, noun))
        chosen = set(indices(asked, count, noun, name))
        maps = [shown for shown in maps if chosen.issuperset(_held(result, shown, noun))]
        if chosen != {number for shown in maps for number in _held(result, shown, noun)}:
            raise InputError(
                f"{name} lacks a map of its own for {noun} {asked}. "
                f"Save it with --{noun} {asked}, or with --each {noun}."
            )
    if wanted.each and any(len(_held(result, shown, wanted.each)) > 1 for shown in maps):
        raise InputError(
            f"{name} holds a mean over {wanted.each}s, which can't be split. Save them apart."
        )

    if wanted.each == "head":
        groups = [[shown] for shown in maps]
    elif wanted.each == "layer":
        groups = [list(members) for _, members in groupby(maps, lambda shown: shown.layers)]
    else:
        groups = [maps]
    if result.view != "weights" and len(groups) < len(maps):
        finest = "layer" if maps[0].heads[1:] else "head"
        raise InputError(
            f"Saved {result.view} maps can't be averaged. Add --each {finest}, or choose one."
        )
    detail = Detail.ungrouped(replace(result, maps=maps))
    return replace(result, maps=[_mean(members) for members in groups], detail=detail)


def _rolled_out(name: str, result: Result, wanted: Selection) -> Result:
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
    layers = _select(name, result, replace(wanted, layer=f"0-{last}", each="layer")).maps
    total, maps = None, []
    for index, shown in enumerate(layers):
        total = roll(total, shown.weights)
        masked = None if shown.masked is None else shown.masked & (total == 0)
        maps.append(Map(list(range(index + 1)), shown.heads, total, masked))
    return replace(result, view="rollout", maps=maps if wanted.each else maps[-1:])


def _mean(maps: list[Map]) -> Map:
    masks = [shown.masked for shown in maps if shown.masked is not None]
    return Map(
        sorted({layer for shown in maps for layer in shown.layers}),
        sorted({head for shown in maps for head in shown.heads}),
        np.mean([shown.weights for shown in maps], axis=0),
        np.logical_and.reduce(masks) if len(masks) == len(maps) else None,
    )


def _focus(result: Result, word: str) -> Result:
    row = pick(result.queries.labels, word, "--focus")
    maps = [
        replace(m, weights=m.weights[[row]], masked=None if m.masked is None else m.masked[[row]])
        for m in result.maps
    ]
    place = row if result.focus is None else result.focus
    return replace(result, queries=result.queries.take([row]), maps=maps, focus=place)
