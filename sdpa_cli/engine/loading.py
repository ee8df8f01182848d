"""A loaded model: its network, weights and tokenizer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sdpa_cli import models
from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder, tokenizer_names
from sdpa_cli.checkpoint.locate import complete
from sdpa_cli.checkpoint.parts import Checkpoint
from sdpa_cli.checkpoint.search import Search
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import FetchError, InputError, Listener, ModelError, Notice
from sdpa_cli.models.network import Network, Sizes
from sdpa_cli.options import ModelOptions, changed
from sdpa_cli.text.conventions import CLASSES, Conventions
from sdpa_cli.text.encode import MAX_TOKENS, MAX_WHOLE
from sdpa_cli.text.tokenizer import Tokenizer
from sdpa_cli.types import Array

UNTRAINED = Notice(
    "untrained",
    "The textbook model is untrained: its attention shows the arithmetic, "
    "and nothing about language.",
    general=True,
)
NO_POSITIONS = Notice(
    "no-positions",
    "No positions are added (--no-positions), so word order can't matter: shuffle the words, "
    "and the weights only move with them.",
    general=True,
)

TOKEN_FILES = (names.SPECIAL_TOKENS, names.ADDED_TOKENS)
"""Older tokenizers keep in these what newer ones list in tokenizer_config.json."""


@dataclass(eq=False, repr=False)
class LoadedModel:
    name: str
    revision: str | None
    network: Network
    weights: Weights
    tokenizer: Tokenizer
    config: Config  # with generation_config.json laid over it
    checkpoint: Checkpoint | None = None
    notices: tuple[Notice, ...] = ()  # repeated in every answer
    listener: Listener = field(default_factory=Listener)  # hears of later fetches and long passes
    missed: set[str] = field(default_factory=set)  # files not to wait for a second time
    arrived: list[str] = field(default_factory=list)  # files fetched since, by this or by a copy
    taken_in: int = 0  # how many of those its tokenizer and config know of
    most_tokens: int = MAX_TOKENS
    limited_by: str = "sdpa"  # what to name where `most_tokens` is the limit

    def for_whole_maps(self, question: str) -> "LoadedModel":
        """For a question that needs maps of tokens × tokens, and so takes fewer tokens."""
        return replace(self, most_tokens=MAX_WHOLE, limited_by=question)

    @property
    def folder(self) -> Folder | None:
        """Where the files are that say how its states become an embedding."""
        return self.checkpoint.pooling if self.checkpoint else None

    @property
    def sizes(self) -> Sizes:
        return self.network.sizes

    @property
    def room(self) -> int:
        """How many tokens it can read. A bias by distance sets no limit, nor dynamic rotation."""
        if self.network.position_scheme == "bias":
            return MAX_WHOLE
        if not all(rotary.has_limit for rotary in self.network.rotaries.values()):
            return self.most_tokens
        return min(self.sizes.positions, self.most_tokens)

    @property
    def start_token(self) -> int | None:
        found = self.tokenizer.id_for("bos_token")
        return self.config.get("bos_token_id") if found is None else found

    @property
    def end_tokens(self) -> set[int]:
        ends = self.config.get("eos_token_id", [])
        named = self.tokenizer.id_for("eos_token")
        return {end for end in (*np.ravel(ends).tolist(), named) if end is not None}

    def ready_for_chat(self) -> list[Notice]:
        """Fetch what --chat needs, which a cache filled by another program may lack."""
        settings = self.tokenizer.conventions.settings
        files = [names.CHAT_TEMPLATE]
        if "added_tokens_decoder" not in settings:
            files += TOKEN_FILES
        missed = self._fetch(files)
        if names.CHAT_TEMPLATE in missed and "chat_template" not in settings:
            raise FetchError(
                f"The cache has no chat template for {self.name}, and the Hub couldn't be asked "
                f"for its {names.CHAT_TEMPLATE}.",
                "Try again online, or leave out --chat.",
            )
        return self._unfetched(missed, "the chat")

    def ready_to_generate(self) -> list[Notice]:
        return self._unfetched(self._fetch([names.GENERATION_CONFIG]), "where generation stops")

    def ready_to_tokenize(self) -> list[Notice]:
        """A bare vocabulary that is shorter than the model's own has added tokens somewhere."""
        conventions = self.tokenizer.conventions
        if not self.checkpoint or self.checkpoint.tokens.has("tokenizer.json"):
            return []
        if "added_tokens_decoder" in conventions.settings:
            return []
        if self.tokenizer.size >= len(self.weights.stored(f"{self.network.table}.weight")):
            return []
        return self._unfetched(self._fetch(TOKEN_FILES), "the tokens")

    def _fetch(self, files: Sequence[str]) -> list[str]:
        """Get the files that aren't here yet. Returns any that the Hub couldn't be asked for."""
        parts = self.checkpoint
        if not parts:
            return []
        folder = parts.base if names.GENERATION_CONFIG in files else parts.tokens
        lacking = [name for name in files if not folder.has(name) and name not in self.missed]
        self.missed.update(complete(folder, lacking, self.listener))
        self.arrived.extend(filter(folder.has, lacking))
        if self.taken_in < len(self.arrived):
            self.taken_in = len(self.arrived)
            self.tokenizer, self.config = _tokenizer(parts), parts.config(_classes(self.weights))
        return [name for name in files if name in self.missed]

    def _unfetched(self, files: list[str], what: str) -> list[Notice]:
        if not files:
            return []
        text = (
            f"The Hub couldn't be asked whether {self.name} has {' or '.join(files)}, which could "
            f"change {what}. Run this once online to settle it."
        )
        return [Notice("files-unfetched", text, general=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to another process, a model maps its files again instead of copying them."""
        if not self.checkpoint:
            return partial(textbook, has_positions=self.network.position_scheme != "none"), ()
        return open_checkpoint, (self.checkpoint,), {"notices": self.notices, "missed": self.missed}

    def progress(
        self, label: str, total: int, unit: str, is_slow: bool = True
    ) -> AbstractContextManager[Callable[[int], None]]:
        watcher = self.listener if is_slow else Listener()
        return watcher.progress(label, lambda: total, unit)

    def check_finite(self, states: Array) -> None:
        if not np.isfinite(states).all():
            raise ModelError(
                f"{self.name} gives NaN, so its weights are damaged. Fetch or save the model again."
            )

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


def load_model(choice: ModelOptions, listener: Listener) -> LoadedModel:
    """The model of an alias, a Hub id or a folder; the default one for no name."""
    if choice.model == names.TEXTBOOK:
        for option in changed(replace(choice, model=None, no_positions=False)):
            raise InputError(f"--{option} is for models from files, and textbook is built in.")
        return textbook(has_positions=not choice.no_positions)
    if choice.no_positions:
        raise InputError(
            "--no-positions is only for -m textbook. A trained model learnt its weights with "
            "positions, so without them its attention would mean nothing. "
            "Use -m textbook, or leave out --no-positions."
        )
    with Search(choice, listener) as search:
        models.build(search.config())  # it may refuse the model, before its weights are fetched
        checkpoint = search.fetch()
    model = open_checkpoint(checkpoint)
    model.listener = listener
    model.notices += tuple(model.ready_to_tokenize())
    return model


def open_checkpoint(parts: Checkpoint) -> LoadedModel:
    folder = parts.base
    config = folder.config()
    network = models.build(config)
    weights = network.find(Weights.open(folder.model, folder.weight_files()))
    base_rows = len(weights.stored(f"{network.table}.weight"))
    if parts.adapter:
        from sdpa_cli.checkpoint.lora import Anatomy, adapted

        is_tied = bool(network.tied and config.get("tie_word_embeddings", True))
        family, has_two_stacks = config.get("model_type"), bool(network.sizes.decoder)
        anatomy = Anatomy(family, network.table, is_tied, has_two_stacks)
        weights = adapted(weights, parts.adapter, anatomy)
    tokenizer = _tokenizer(parts)
    notices = [
        Notice("config", f"In the config.json of {folder.model}, {text}", general=True)
        for text in config.cautions
    ]
    if tokenizer.conventions.kind not in CLASSES:
        text = (
            f"sdpa doesn't know {tokenizer.conventions.settings['tokenizer_class']}, so it follows "
            "tokenizer.json alone. transformers may give other tokens."
        )
        notices.append(Notice("tokenizer-class", text, general=True))
    rows = len(weights.stored(f"{network.table}.weight"))
    if parts.tokens != folder or rows != base_rows:
        from sdpa_cli.engine.borrowing import check_fit

        notices += check_fit(parts, tokenizer, rows)
    return LoadedModel(
        parts.named.model,
        parts.named.revision,
        network,
        weights,
        tokenizer,
        parts.config(_classes(weights)),
        parts,
        tuple(notices),
    )


def _classes(weights: Weights) -> int | None:
    """How many outputs its classifier has."""
    top = Weights(weights.model, weights.tensors)
    layers = ("classification_head.out_proj", "classifier.out_proj", "score", "classifier")
    found = [f"{name}.weight" for name in layers if f"{name}.weight" in top]
    return len(top.stored(found[0])) if found else None


def _tokenizer(parts: Checkpoint) -> Tokenizer:
    folder, config = parts.tokens, parts.tokenizer_origin()
    settings = read_json(folder.path / names.TOKENIZER_CONFIG)
    additions = {}
    if "added_tokens_decoder" not in settings:
        if not settings.get("extra_special_tokens"):  # its newer name, so that both lists stay
            settings["extra_special_tokens"] = settings.get("additional_special_tokens")
        settings |= read_json(folder.path / names.SPECIAL_TOKENS)
        additions = read_json(folder.path / names.ADDED_TOKENS)
    if not settings.get("tokenizer_class"):
        settings["tokenizer_class"] = config.get("tokenizer_class")
    if folder.has(names.CHAT_TEMPLATE):
        template = folder.path / names.CHAT_TEMPLATE
        settings["chat_template"] = template.read_text("utf-8", "replace")
    vocabulary = folder.path / tokenizer_names(folder.model, folder.has)[0]
    return Tokenizer(vocabulary, Conventions(config.get("model_type"), settings, additions))


def textbook(*reasons: Notice, has_positions: bool = True) -> LoadedModel:
    from sdpa_cli.models.textbook import Textbook, WholeWords

    name = names.TEXTBOOK
    return LoadedModel(
        name,
        revision=None,
        network=Textbook(has_positions),
        weights=Weights(name, {}),
        tokenizer=WholeWords(),
        config=Config(name, {}),
        notices=(*reasons, UNTRAINED, *([] if has_positions else [NO_POSITIONS])),
    )
