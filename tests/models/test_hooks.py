"""The runner's hooks, on every tiny checkpoint: each sees, and can replace, what its name says."""

from typing import get_args

import numpy as np
import pytest

from sdpa_cli.engine.run import run, run_to_end
from sdpa_cli.models.batch import HookName, HookPoint, Reuse, save_to
from tests.internals import last_stack, load, passage_of
from tests.reference.recipes import RECIPES, TARGET, TEXT
from tests.support import TINY, reference


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module", params=RECIPES)
def stack(request):
    return Stack(request.param)


class Stack:
    """The only stack of a model, or its decoder, with a text and the same text reversed."""

    def __init__(self, name):
        self.model, is_seq2seq = load(TINY / name), "cross" in reference(name)
        text = passage_of(self.model, TEXT, target=TARGET if is_seq2seq else None)
        self.text, self.keywords = last_stack(self.model, text)
        self.other = self.text._replace(ids=self.text.ids[::-1])
        self.kind = "decoder" if is_seq2seq else "self"
        self.depth, _ = self.model.sizes.grid(self.kind)

    def points(self, *names):
        """Layers of linear attention have only the points outside their heads."""
        recurrent = self.model.sizes.recurrent
        return [
            HookPoint(name, n, self.kind)
            for name in names
            for n in range(self.depth)
            if n not in recurrent or name.startswith(("resid", "mlp"))
        ]

    def run(self, *sequences):
        return run_to_end(self.model, run(self.model, sequences, **self.keywords))

    def saved(self, sequence):
        cache = {}
        hooks = {point: save_to(cache, point) for point in self.points(*get_args(HookName)[1:])}
        return self.run(sequence._replace(hooks=hooks)), cache

    def patched(self, names, **fields):
        _, theirs = self.saved(self.other)

        def patch(point):
            is_by_head = theirs[point].ndim == 3
            return lambda _, positions: theirs[point].take(positions, axis=int(is_by_head))

        hooks = {point: patch(point) for point in self.points(*names)}
        return self.run(self.text._replace(hooks=hooks, **fields))


def test_saving_changes_nothing_and_the_parts_fit_the_formula(stack):
    states, cache = stack.saved(stack.text)
    np.testing.assert_array_equal(states, stack.run(stack.text))
    for pattern, v, z in zip(*map(stack.points, ("pattern", "v", "z")), strict=True):
        values = cache[v].repeat(len(cache[z]) // len(cache[v]), axis=0)
        if stack.model.network.has_learned_sinks:  # the sink takes the rest
            assert (cache[pattern].sum(axis=-1) < 1).all()
        else:
            assert_close(cache[pattern].sum(axis=-1), 1)
        assert_close(cache[pattern] @ values, cache[z])
    for after, before in zip(
        stack.points("resid_post"), stack.points("resid_pre")[1:], strict=False
    ):
        np.testing.assert_array_equal(cache[after], cache[before])


@pytest.mark.parametrize("name", ["resid_pre", "resid_post"])
def test_patching_the_residual_stream_gives_the_other_texts_states(stack, name):
    if name == "resid_pre" and stack.model.network.embeds_each_layer:
        pytest.skip("each layer has embeddings of its own")
    assert_close(stack.patched([name]), stack.run(stack.other))


@pytest.mark.parametrize("names", [("q", "k", "v"), ("pattern", "v"), ("attn_out",)])
def test_each_way_to_patch_all_of_attention_equals_patching_z(stack, names):
    if names == ("attn_out",) and stack.model.network.gates_heads:
        pytest.skip("a gate lies between the two")
    expected = stack.patched(["z"])
    assert np.abs(expected - stack.run(stack.text)).max() > 1e-3
    assert_close(stack.patched(names), expected)


def test_patching_the_mlp_reaches_only_the_positions_that_are_read(stack):
    expected = stack.patched(["mlp_out"])
    assert np.abs(expected - stack.run(stack.text)).max() > 1e-3
    assert_close(stack.patched(["mlp_out"], read=[3, 1]), expected[[3, 1]])


def test_a_run_from_a_later_layer_equals_a_whole_one(stack):
    states, cache = stack.saved(stack.text)
    for _ in range(2):  # the first restart must leave the cache as it was
        layers = min(stack.depth - 1, stack.model.network.last_restart)
        restarted = stack.run(stack.text._replace(reuse=Reuse(cache, layers=layers)))
        np.testing.assert_array_equal(restarted, states)
