"""Greedy generation. Keys and values are cached, so each step runs the new token alone."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sdpa_cli import cores
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import LongPass, is_long
from sdpa_cli.errors import ModelError
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.pack import EncoderOutput, KVCache, PackedBatch
from sdpa_cli.types import Array, AttentionActivations

WORTH_WIDENING = 8  # tokens. For fewer, the weights are widened anew for each


def generate(
    model: LoadedModel, start: Sequence[int], count: int, memory: EncoderOutput | None = None
) -> list[int]:
    """Up to `count` tokens that follow `start`, stopping after an end token.

    `memory` is what the encoder of an encoder-decoder made of its text.
    """
    network, ends, ids = model.network, model.end_tokens, list(start)
    banned = _banned(model)
    if count >= WORTH_WIDENING:
        # In a batch, a worker on each core makes its own copies at the same time.
        room = cores.spare_memory() // max(4, 2 * cores.available())
        model = replace(model, weights=model.weights.widened(room))
    past: KVCache = {}

    def keep(layer: AttentionActivations) -> None:
        past[layer.spec.kind, layer.spec.index] = layer.k[0], layer.v[0]

    def last_state(seen: int) -> Array:
        if is_long(model, len(ids)):
            return LongPass(model, ids, known=past, seen=seen, keep=past).states_at([len(ids) - 1])
        pack = PackedBatch([ids[seen:]], memory=memory, past=past, seen=[seen])
        return states_after(network.run(model.weights, pack), keep)[-1:]

    if count < 1:
        return []
    with model.running():
        state = last_state(0)  # a long prompt shows its own progress
        with model.progress("Writing", count, "tokens") as show:
            for written in range(1, count + 1):
                (logits,) = network.logits(model.weights, state)
                for *lead, last in banned:
                    if last < len(logits) and ids[len(ids) - len(lead) :] == lead:
                        logits[last] = -math.inf
                ids.append(int(logits.argmax()))
                show(written)
                if ids[-1] in ends or written == count:
                    break
                seen = len(ids) - 1
                state = last_state(seen if network.rotates_alike(seen, len(ids)) else 0)
    return ids[len(start) :]


def _banned(model: LoadedModel) -> list[list[int]]:
    """Runs of tokens that the model may not write. Marian bans its padding, which starts a text."""

    def is_run(run: object) -> bool:
        return isinstance(run, list) and bool(run) and all(type(n) is int and n >= 0 for n in run)

    runs = model.config.get("bad_words_ids", [])
    if not isinstance(runs, list) or not all(map(is_run, runs)):
        raise ModelError(
            f"The bad_words_ids of {model.name} aren't lists of token ids. "
            "Mend or remove them in its generation_config.json or config.json."
        )
    return [run for run in runs if len(run) > 1 or run[0] not in model.end_tokens]
