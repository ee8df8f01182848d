"""The way in to numbers that no command prints. When sdpa's modules move, only this follows."""

from sdpa_cli.models.attend import Pack, finish
from sdpa_cli.pipeline.model import load
from sdpa_cli.pipeline.prepare import prepare
from sdpa_cli.settings import Feeding


def final_states(folder, text, pair=None, target=None):
    """`hidden` [tokens, width]; and where the model has them, `encoder_hidden` and `logits`."""
    model = load(str(folder))
    network, weights = model.network, model.weights
    passage = prepare(model, text, Feeding(pair=pair, target=target))
    found = {}
    with model.running():
        pack = Pack([passage.tokens.ids], [passage.tokens.segments])
        hidden = finish(network.forward(weights, pack))
        if passage.fed:
            found["encoder_hidden"] = hidden
            hidden = finish(network.decode(weights, Pack([passage.fed.ids]), hidden))
        found["hidden"] = hidden
        if model.shape.form != "encoder":
            found["logits"] = network.logits(weights, hidden)
    return found
