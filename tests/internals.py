"""The way in to numbers that no command prints. When sdpa's modules move, only this follows."""

import sdpa_cli
from sdpa_cli.engine import forward
from sdpa_cli.engine.prepare import prepare
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.options import InputOptions


def load(name):
    """The network, weights and tokenizer behind a model of the API."""
    return sdpa_cli.load(name).loaded


def passage_of(model, text, **feeding):
    return prepare(model, text, InputOptions(**feeding))


def last_pack(model, passage):
    """What enters the model's only stack, or its decoder."""
    if passage.fed:
        return PackedBatch([passage.fed.ids], memory=forward.remember(model, [passage.tokens]))
    return forward.pack_of([passage.tokens])


def states(model, pack, layers=None, x=None):
    return states_after(model.network.run(model.weights, pack, layers, x))


def final_states(folder, text, **feeding):
    """`hidden` [tokens, width]; and where the model has them, `encoder_hidden` and `logits`."""
    model = load(folder)
    pack = last_pack(model, passage_of(model, text, **feeding))
    found = {"hidden": states(model, pack)}
    if pack.memory:
        found["encoder_hidden"] = pack.memory.states
    if model.sizes.form != "encoder":
        found["logits"] = model.network.logits(model.weights, found["hidden"])
    return found
