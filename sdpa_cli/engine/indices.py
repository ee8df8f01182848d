"""How users name layers and heads."""

import re
from collections.abc import Iterable

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import Indices

Heads = dict[int, list[int]]
"""The chosen heads of each chosen layer, in order."""


def chosen_heads(layer: Indices, head: Indices, grid: tuple[int, int], model: str) -> Heads:
    """These heads in each of these layers; or for `9.9,10.7`, exactly those."""
    layer_count, head_count = grid
    if not names_pairs(head):
        layers = indices(layer, layer_count, "layer", model)
        return dict.fromkeys(layers, indices(head, head_count, "head", model))
    head = _spelt(head)
    if _spelt(layer).strip().lower() != "all":
        raise InputError(f"--head {quote(head)} already names its layers. Leave out --layer.")
    pairs: set[tuple[int, int]] = set()
    for piece in head.split(","):
        found = re.fullmatch(r"\s*(-?[0-9]{1,9})\.(-?[0-9]{1,9})\s*", piece)
        if not found:
            raise InputError(
                f"--head takes layer.head for every head or for none, as in 9.9,10.7 or 7,9, "
                f"not {quote(head)}."
            )
        (own_layer,) = indices(found[1], layer_count, "layer", model)
        (own_head,) = indices(found[2], head_count, "head", model)
        pairs.add((own_layer, own_head))
    return by_layer(pairs)


def by_layer(pairs: Iterable[tuple[int, int]]) -> Heads:
    heads: Heads = {}
    for layer, head in sorted(set(pairs)):
        heads.setdefault(layer, []).append(head)
    return heads


def names_pairs(head: Indices) -> bool:
    return "." in _spelt(head)


def _spelt(wanted: Indices) -> str:
    """What Python gave, as it would be typed. A head may also be a tuple (layer, head)."""
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        return str(wanted)
    items: list[object] = list(wanted)
    if any(isinstance(item, float) for item in items):
        raise InputError('As numbers, 9.1 and 9.10 are the same. Write heads as "9.1,9.10".')
    return ",".join(
        ".".join(map(str, item)) if isinstance(item, tuple | list) else str(item) for item in items
    )


def indices(wanted: Indices, count: int, noun: str, model: str) -> list[int]:
    """The sorted layers or heads that `3`, `0,2`, `4-7`, `-1` or `all` stands for."""
    wanted = _spelt(wanted)
    if wanted.strip().lower() == "all":
        return list(range(count))
    chosen: set[int] = set()
    for piece in wanted.split(","):
        found = re.fullmatch(r"\s*(-?[0-9]{1,9})(?:\s*[-–]\s*(-?[0-9]{1,9}))?\s*", piece)
        if not found:
            hint = " To name one head of a layer, use -H 9.9." if "." in wanted else ""
            raise InputError(f"--{noun} takes 3, 0,2, 4-7, -1 or all, not {quote(wanted)}.{hint}")
        ends = int(found[1]), int(found[2] or found[1])
        for end in ends:
            if not -count <= end < count:
                raise InputError(
                    f"There is no {noun} {end}: {model} has {plural(count, noun)}, "
                    f"numbered 0 to {count - 1}."
                )
        first, last = (end % count for end in ends)
        if first > last:
            raise InputError(f"--{noun} {piece} runs backwards. Write {last}-{first}.")
        chosen.update(range(first, last + 1))
    return sorted(chosen)
