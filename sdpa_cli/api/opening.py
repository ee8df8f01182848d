"""From a model's name to a `Model`."""

import os

from sdpa_cli.api.arguments import PathLike, as_path
from sdpa_cli.api.model import Model
from sdpa_cli.engine import loading
from sdpa_cli.errors import FetchError, Listener, Notice
from sdpa_cli.messages import STDERR
from sdpa_cli.options import ModelOptions, changed, check_option

FALLBACK = Notice(
    "fallback", "The default model couldn't be fetched, so this is a fallback.", general=True
)


def load(
    model: PathLike | None = None,
    revision: str | None = None,
    *,
    tokenizer: PathLike | None = None,
    base: PathLike | None = None,
    no_positions: bool = False,
    may_fall_back: bool = False,
    listener: Listener = STDERR,
) -> Model:
    """A model or a LoRA adapter, by alias, Hub id or folder. With no name, the default one.

    `tokenizer` names where to take the tokenizer from, and `base` the model under an adapter.
    `no_positions` keeps word order from the textbook model.
    `may_fall_back` lets the untrained model stand in if the default can't be fetched.
    """
    name = os.environ.get("SDPA_MODEL") if model is None else as_path(model)
    parts = [None if part is None else as_path(part) or None for part in (tokenizer, base)]
    check_option("no_positions", no_positions, bool)
    choice = ModelOptions(name or None, revision or None, parts[0], parts[1], no_positions)
    naming = changed(choice)
    try:
        loaded = loading.load_model(choice, listener)
    except FetchError as problem:
        if naming or not may_fall_back:
            raise
        listener.warn(f"{problem.cause} Falling back on the untrained textbook model.")
        loaded = loading.textbook(FALLBACK)
    return Model(loaded, naming, listener)
