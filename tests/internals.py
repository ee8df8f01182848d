"""The way in to numbers that no command prints. When sdpa's modules move, only this follows."""

import sdpa_cli
from sdpa_cli.engine.replies import prepare_input
from sdpa_cli.engine.run import encode, run, run_to_end
from sdpa_cli.models.batch import InputSequence
from sdpa_cli.options import InputOptions


def load(name):
    """The network, weights and tokenizer behind a model of the API."""
    return sdpa_cli.load(name).loaded


def passage_of(model, text, **feeding):
    return prepare_input(model, text, InputOptions(**feeding))


def last_stack(model, text):
    """The input of the model's only stack, or of its decoder, and the runner's keywords for it."""
    if text.decoder_input:
        return InputSequence(text.decoder_input.ids), {
            "encoder_output": encode(model, [text.tokens])
        }
    return InputSequence(text.tokens.ids, text.tokens.segments), {}


def final_states(folder, text, **options):
    """`hidden` [tokens, width]; and where the model has them, `encoder_hidden` and `logits`."""
    model = load(folder)
    sequence, keywords = last_stack(model, passage_of(model, text, **options))
    found = {"hidden": run_to_end(model, run(model, [sequence], **keywords))}
    if keywords:
        found["encoder_hidden"] = keywords["encoder_output"].states
    if model.sizes.form != "encoder":
        found["logits"] = model.network.logits(model.weights, found["hidden"])
    return found
