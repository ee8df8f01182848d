"""From what the user named to a checkpoint: the model, an adapter's base, and the tokenizer."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.adapter import Adapter
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.folder import (
    Folder,
    adapter_name,
    has_tokenizer,
    has_weights,
    tokenizer_names,
    weight_names,
)
from sdpa_cli.checkpoint.locate import cached, locate
from sdpa_cli.checkpoint.parts import Checkpoint
from sdpa_cli.checkpoint.supplier import Supplier
from sdpa_cli.errors import FetchError, Listener, ModelError, NoAdapterError
from sdpa_cli.formatting import quote
from sdpa_cli.options import ModelOptions

_CONFIGS = (names.CONFIG, names.ADAPTER)
_VOCABULARIES = tuple(dict.fromkeys(name for files in names.TOKENIZERS for name in files))


class Search:
    """Entering it fetches the configs alone, so that a model can be refused before its download."""

    named: Supplier
    base: Supplier  # the same, unless that is an adapter
    adapter: Adapter | None = None

    def __init__(
        self, choice: ModelOptions, listener: Listener, only_looking: bool = False
    ) -> None:
        self._choice, self._listener, self._only_looking = choice, listener, only_looking
        self._open = ExitStack()
        self.is_partial = False  # the Hub couldn't be asked about files that the cache lacks

    def __enter__(self) -> Self:
        choice = self._choice
        try:
            name = choice.model or names.ALIASES[names.DEFAULT]
            self.named = self.base = self._model(name, choice.revision, not choice.tokenizer)
            if self._is_adapter():
                self.named.get(names.ADAPTER)
                self.adapter = Adapter(self.named.folder)
                self.base = self._base_of(self.adapter)
            elif choice.base:
                raise NoAdapterError(f"--base is for an adapter, and {name} is a whole model.")
            if not has_weights(self.base.has):
                self.base.folder.refuse_a_whole_run()
            self.base.get(names.CONFIG)
            self.config()
        except BaseException:
            self._open.close()
            raise
        return self

    def __exit__(self, *problem: object) -> None:
        self._open.close()

    def config(self) -> Config:
        return self.base.folder.config()

    def weights(self) -> dict[Supplier, list[str]]:
        """The files of weights, an adapter's first."""
        base = self.base
        large = weight_names(base.folder.model, base.has, base.get)
        if lost := [name for name in large if not base.has(name)]:
            raise ModelError(
                f"{base.folder.model} lacks {lost[0]}, a part of its weights. Copy it there."
            )
        if not self.adapter:
            return {base: large}
        return {self.named: [adapter_name(self.named.folder.model, self.named.has)], base: large}

    def tokens(self) -> Supplier:
        """Where the tokenizer is. If it is nowhere, where it should have been."""
        if name := self._choice.tokenizer:
            try:
                return self._locate(name, None, _VOCABULARIES, cache.has_whole_tokenizer)
            except ModelError as problem:
                raise ModelError(f"--tokenizer can't be used. {problem}") from problem
        return _nearest_tokens(self.named) or _nearest_tokens(self.base) or self.named

    def vocabulary(self, tokens: Supplier) -> tuple[str, ...]:
        if not (has_tokenizer(tokens.has) or self._choice.tokenizer):
            raise ModelError(
                f"{tokens.folder.model} has no tokenizer.json, nor any other tokenizer. Name the "
                "model that it was trained from, or a folder with its tokenizer: --tokenizer NAME."
            )
        return tokenizer_names(tokens.folder.model, tokens.has)

    def fetch(self) -> Checkpoint:
        large, tokens = self.weights(), self.tokens()
        vocabulary = self.vocabulary(tokens)
        if tokens not in large and not self._choice.tokenizer:
            self._listener.note(
                f"{self.named.folder.model} has no tokenizer, so this uses the one in "
                f"{tokens.folder.model} (--tokenizer names another)."
            )
        for source in dict.fromkeys((tokens, *large)):
            small = source.sift((names.CONFIG, *names.OPTIONAL))
            small += vocabulary if source is tokens else ()
            # The weights come last: a snapshot that has them has everything.
            source.download([*small, *large.get(source, ())])
        return Checkpoint(self.base.folder, tokens.folder, self.adapter)

    def _is_adapter(self) -> bool:
        """A whole model with an adapter beside it may be their merger, so it is taken as it is."""
        named = self.named
        if self._choice.base or not (named.has(names.CONFIG) and has_weights(named.has)):
            return named.has(names.ADAPTER)
        if named.has(names.ADAPTER):
            self._listener.note(
                f"{named.folder.model} holds a whole model and an adapter. This is the model "
                "alone. To apply the adapter, as transformers would, name its base with --base."
            )
        return False

    def _base_of(self, adapter: Adapter) -> Supplier:
        given, who = self._choice.base, f"The adapter {adapter.folder.model}"
        name, advice = given or adapter.base, "Give --base the model that it was trained on."
        is_folder = os.path.isdir(os.path.expanduser(name))
        if not name:
            raise ModelError(f"{who} doesn't name its base. {advice}")
        # Our aliases mean nothing to PEFT: there, such a name was a folder. Only gpt2 is both.
        if not (given or is_folder or name == "gpt2") and name.lower() in names.ALIASES:
            raise ModelError(f"{who} needs the folder {quote(name)}, which isn't here. {advice}")
        is_the_one_meant = names.hub_id(name) == names.hub_id(adapter.base) and not is_folder
        if given and adapter.base and names.hub_id(name) != names.hub_id(adapter.base):
            self._listener.note(f"{who} was trained on {adapter.base}, and is applied to {name}.")
        revision = adapter.base_revision if is_the_one_meant else None
        needs_tokens = not (self._choice.tokenizer or _nearest_tokens(self.named))
        try:
            base = self._model(name, revision, needs_tokens)
        except ModelError as problem:
            cause = problem.cause if isinstance(problem, FetchError) else problem
            raise ModelError(f"{who} needs its base, {quote(name)}. {cause} {advice}") from problem
        if not has_weights(base.has) and base.has(names.ADAPTER):
            raise ModelError(f"{who} needs a whole model as its base, not {name}. {advice}")
        return base

    def _model(self, name: str, revision: str | None, needs_tokens: bool) -> Supplier:
        def is_enough(folder: Folder) -> bool:
            return folder.has_model() and (not needs_tokens or cache.knows_tokenizer(folder))

        try:
            return self._locate(name, revision, _CONFIGS, is_enough)
        except FetchError:
            for folder in cached(name, revision):
                if self._only_looking and any(map(folder.has, _CONFIGS)):
                    self.is_partial = True
                    return Supplier(folder)
                if folder.has(names.ADAPTER) and folder.has_model():  # as PEFT leaves a cache
                    self._listener.warn(
                        f"The Hub couldn't be asked whether {name} has a tokenizer of its own, "
                        "so this uses that of its base. Run this once online to settle it."
                    )
                    return Supplier(folder)
            raise

    def _locate(
        self,
        name: str,
        revision: str | None,
        signs: tuple[str, ...],
        is_enough: Callable[[Folder], bool],
    ) -> Supplier:
        source = locate(name, revision, signs, is_enough, self._listener)
        self._open.callback(source.close)
        return source


def _nearest_tokens(source: Supplier | None) -> Supplier | None:
    """This folder or one above it, whichever first has a tokenizer."""
    while source and not has_tokenizer(source.has):
        source.sift(_VOCABULARIES)  # so that the cache knows that there is none
        source = source.above()
    return source
