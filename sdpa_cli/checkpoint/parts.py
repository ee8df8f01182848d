"""The folders that one model is put together from. Most often they are all the same."""

from typing import Any, NamedTuple

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.adapter import Adapter
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder, stamps

_OF_LABELS = ("id2label", "problem_type", "pad_token_id")


class Checkpoint(NamedTuple):
    base: Folder  # has the config and the weights
    tokens: Folder  # has the tokenizer
    adapter: Adapter | None = None

    @property
    def named(self) -> Folder:
        """The one that -m names."""
        return self.adapter.folder if self.adapter else self.base

    @property
    def pooling(self) -> Folder:
        """Where to look for the files of sentence-transformers."""
        is_for_a_task = self.adapter and "For" in self.adapter.architecture
        return self.named if is_for_a_task or self.named.has(names.MODULES) else self.base

    def config(self, classes: int | None = None) -> Config:
        """The base's, with generation_config.json and what an adapter says laid over it.

        `classes` is how many outputs the classifier has, which an adapter may have replaced.
        """
        config = self.base.config()
        config = config.with_defaults(**config.section("text_config").values)
        for folder in dict.fromkeys((self.base, self.named)):
            config = config.with_settings(**read_json(folder.path / names.GENERATION_CONFIG))
        if not self.adapter:
            return config
        if self.adapter.architecture:
            config = config.with_settings(architectures=[self.adapter.architecture])
        if classes and classes != (len(config.section("id2label").values) or 2):
            config = config.with_settings(id2label=None, problem_type=None)
        return config.with_settings(**self.own_labels())

    def own_labels(self) -> dict[str, Any]:
        """What a config.json beside an adapter, or above its checkpoint, says of its labels."""
        own: dict[str, Any] = {}
        for folder in filter(None, (self.named, self.named.above())):
            own = own or read_json(folder.path / names.CONFIG)
        return {key: own[key] for key in _OF_LABELS if key in own}

    def tokenizer_origin(self) -> Config:
        """The config of the model that the tokenizer was saved with, which implies its class."""
        beside = Config(self.tokens.model, read_json(self.tokens.path / names.CONFIG))
        return beside if beside.get("model_type") else self.base.config()

    def fingerprint(self) -> object:
        """Changes when any part is another, or is saved again."""
        named, *others = dict.fromkeys((self.named, self.base, self.tokens))
        if not (self.adapter or others):
            return named.fingerprint()
        sources = [(other.model, other.revision, other.fingerprint()) for other in others]
        own = []
        if self.adapter and not named.revision:
            own = stamps([named.path / names.ADAPTER, named.adapter_file()])
        return named.fingerprint(), own, sources, self.tokens.model, self.own_labels()
