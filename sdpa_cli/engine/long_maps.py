"""Shim."""

# ruff: noqa
from itertools import chain
from sdpa_cli.engine.chunked import chunked_maps as by_layer


def long_maps(model, tokens, plans, poolings):  # type: ignore  # shim: call engine.maps.maps_by_layer
    return [
        list(chain.from_iterable(own))
        for own in zip(*list(by_layer(model, tokens, plans, poolings)))
    ]
