"""A loaded model: its network, weights and tokenizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdpa_cli import models
from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder, tokenizer_names
from sdpa_cli.checkpoint.locate import locate
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.models.network import Network, Sizes
from sdpa_cli.notices import Listener, Notice
from sdpa_cli.text.encode import MAX_TOKENS
from sdpa_cli.text.tokenizer import Tokenizer

UNTRAINED = Notice(
    "untrained",
    "The textbook model is untrained: its attention shows the arithmetic, "
    "and nothing about language.",
    general=True,
)


@dataclass(frozen=True)
class LoadedModel:
    name: str
    revision: str | None
    network: Network
    weights: Weights
    tokenizer: Tokenizer
    config: Config  # with generation_config.json laid over it
    folder: Folder | None = None
    notices: tuple[Notice, ...] = ()  # repeated in every answer

    @property
    def sizes(self) -> Sizes:
        return self.network.sizes

    @property
    def room(self) -> int:
        """How many tokens it can read. A bias by distance sets no limit."""
        if self.network.position_scheme == "bias":
            return MAX_TOKENS
        return min(self.sizes.positions, MAX_TOKENS)

    @property
    def start_token(self) -> int | None:
        named = self.tokenizer.named("bos_token")
        found = self.tokenizer.id_of(named) if named else None
        return self.config.get("bos_token_id") if found is None else found

    @property
    def end_tokens(self) -> set[int]:
        ends = self.config.get("eos_token_id", [])
        named = self.tokenizer.id_of(self.tokenizer.named("eos_token") or "")
        return {end for end in (*np.ravel(ends).tolist(), named) if end is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to another process, a model maps its files again instead of copying them."""
        return (open_folder, (self.folder,)) if self.folder else (textbook, ())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a step of a pass. NumPy is the first to notice a config that doesn't fit."""
        try:
            with np.errstate(all="ignore"):
                yield
        except ValueError as problem:
            raise ModelError(
                f"The weights of {self.name} don't have the shapes that its config.json describes "
                f"({problem}). Fetch or save the model again."
            ) from problem
        except MemoryError:
            raise InputError(
                "There isn't enough memory for this text. Try a shorter one."
            ) from None


def load_model(name: str | None, revision: str | None, listener: Listener) -> LoadedModel:
    """The model of an alias, a Hub id or a folder; the default one for no name."""
    if name == names.TEXTBOOK:
        if revision:
            raise InputError("--revision is for models on the Hub, and textbook is built in.")
        return textbook()
    name = name or names.ALIASES[names.DEFAULT]
    return open_folder(locate(name, revision, models.build, listener))


def open_folder(folder: Folder) -> LoadedModel:
    config = folder.config()
    network = models.build(config)
    weights = network.find(Weights.open(folder.model, folder.weight_files()))

    settings: dict[str, Any] = read_json(folder.path / names.TOKENIZER_CONFIG)
    if folder.has(names.CHAT_TEMPLATE):
        template = folder.path / names.CHAT_TEMPLATE
        settings["chat_template"] = template.read_text("utf-8", "replace")
    vocabulary = folder.path / tokenizer_names(folder.model, folder.has)[0]
    tokenizer = Tokenizer.load(vocabulary, settings, str(config.get("model_type")))

    generation = read_json(folder.path / names.GENERATION_CONFIG)
    notices = tuple(
        Notice("config", f"In the config.json of {folder.model}, {text}", general=True)
        for text in config.cautions
    )
    config = Config(folder.model, config.section("text_config").values | config.values | generation)
    return LoadedModel(
        folder.model, folder.revision, network, weights, tokenizer, config, folder, notices
    )


def textbook(*reasons: Notice) -> LoadedModel:
    from sdpa_cli.models.textbook import Textbook, WholeWords

    name = names.TEXTBOOK
    return LoadedModel(
        name,
        revision=None,
        network=Textbook(),
        weights=Weights(name, {}),
        tokenizer=WholeWords(),
        config=Config(name, {}),
        notices=(*reasons, UNTRAINED),
    )
