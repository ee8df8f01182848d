"""A model's folder: which of the standard files it has, and which of those to use."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import ModelError

FileStamp = tuple[str, int, int]  # name, size, and modification time in nanoseconds


@dataclass(frozen=True)
class Folder:
    """A local folder, or a snapshot in the cache.

    `hub.HubFolder` overrides the first five methods, so that all the others also work on a folder
    that isn't downloaded yet.
    """

    model: str  # the Hub id, or the path as typed
    revision: str | None  # the commit; None for a local folder
    path: Path
    subfolder: str = ""  # its place inside a Hub repository, such as "runs/best/"

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def existing(self, files: Sequence[str]) -> list[str]:
        """Those of `files` that the folder has."""
        return [name for name in files if self.has(name)]

    def get(self, name: str) -> Path:
        """The path of a small file. A `HubFolder` downloads it first."""
        return self.path / name

    def download(self, files: Sequence[str]) -> None:
        """Make sure that these files are on disk. In a plain folder they already are."""

    @property
    def local(self) -> "Folder":
        """The same folder, limited to what is on disk."""
        return Folder(self.model, self.revision, self.path, self.subfolder)

    @property
    def root(self) -> Path:
        """The top of the snapshot that this folder is in."""
        return self.path.parents[self.subfolder.count("/") - 1] if self.subfolder else self.path

    def parent(self) -> Self | None:
        """The enclosing folder of a Hub subfolder or of a Trainer's checkpoint-N; else None."""
        if self.subfolder:
            model = self.model.rpartition("/")[0]
            subfolder = self.subfolder.removesuffix(f"{self.path.name}/")
            return replace(self, model=model, path=self.path.parent, subfolder=subfolder)
        if self.revision or "checkpoint" not in self.path.resolve().name.split("-"):
            return None
        parent = self.path.resolve().parent
        typed = os.path.normpath(self.path / "..")  # differs from `parent` through a symlink
        model = typed if Path(typed).resolve() == parent else str(parent)
        return replace(self, model=model, path=parent)

    def config(self) -> Config:
        if not self.has(names.CONFIG):
            if found := [f"-m {file}" for file in sorted(self.path.glob("*.gguf"))]:
                raise ModelError(
                    f"{self.model} is a folder. Name a file: {', or '.join(found[:8])}"
                )
            if (self.path / "manifests").is_dir():
                raise ModelError(
                    f"{self.model} is Ollama's folder. Set OLLAMA_MODELS to it, and use "
                    "-m ollama:NAME. `sdpa models` then lists the names."
                )
            raise ModelError(
                f"{self.model} has no {names.CONFIG}. Name a model or folder written by "
                "save_pretrained()."
            )
        return Config(self.model, read_json(self.get(names.CONFIG)))

    def weights(self) -> Weights:
        return Weights.open(self.model, [self.path / name for name in self.weight_files()])

    def has_weights(self) -> bool:
        return any(map(self.has, names.WEIGHT_FILES))

    def has_tokenizer(self) -> bool:
        return any(all(map(self.has, files)) for files in names.TOKENIZERS)

    def has_full_model(self) -> bool:
        """Whether it has config.json and every shard of the weights."""
        try:
            self.weight_files()
        except ModelError:
            return False
        return self.has(names.CONFIG)

    def has_adapter(self) -> bool:
        return self.has(names.ADAPTER) and any(map(self.has, names.ADAPTER_WEIGHTS))

    def weight_files(self) -> list[str]:
        """The names of the weight files: one file, or the shards that an index lists."""
        first = next(filter(self.has, names.WEIGHT_FILES), None)
        if first is None:
            raise ModelError(
                f"{self.model} has no {names.WEIGHTS} and no {names.PICKLES[0]}. "
                "Save its weights with save_pretrained()."
            )
        if not first.endswith(".index.json"):
            return [first]
        index = read_json(self.get(first)).get("weight_map")
        shards = sorted(set(map(str, index.values()))) if isinstance(index, dict) else []
        if not shards or any(Path(shard).name != shard for shard in shards):
            raise ModelError(f"The {first} of {self.model} is damaged. Fetch or save it again.")
        if missing := [shard for shard in shards if not self.has(shard)]:
            raise ModelError(
                f"{self.model} lacks {missing[0]}, a shard of its weights. Copy it there."
            )
        return shards

    def adapter_file(self) -> str:
        """The name of the file with the adapter's weights."""
        for name in filter(self.has, names.ADAPTER_WEIGHTS):
            return name
        raise ModelError(
            f"The adapter {self.model} has no {names.ADAPTER_WEIGHTS[0]}. "
            "Copy it there, or save it again."
        )

    def tokenizer_files(self) -> tuple[str, ...]:
        """The names of the tokenizer's vocabulary files. The first is the one to open."""
        # Marian's tokenizer class reads its own files even when there is a tokenizer.json.
        for files in (("tokenizer.json", *names.MARIAN_TOKENIZER), *names.TOKENIZERS):
            if all(map(self.has, files)):
                return files
        raise ModelError(
            f"{self.model} has no tokenizer.json (nor vocab.txt, vocab.json with merges.txt, or a "
            "SentencePiece model such as spiece.model). Add one to a folder with the model: "
            "AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
        )

    def token_lists(self) -> tuple[str, ...]:
        """The files that list added tokens, unless tokenizer_config.json supersedes them."""
        settings = read_json(self.path / names.TOKENIZER_CONFIG)
        return () if "added_tokens_decoder" in settings else names.TOKEN_LISTS

    def fingerprint(self) -> list[FileStamp] | None:
        """Stamps of the files that results depend on. None for a snapshot, which has a commit."""
        if self.revision:
            return None
        files = self.weight_files() if self.has_full_model() else []
        files += [names.CONFIG, *names.SETTINGS]
        if self.has_tokenizer():
            files += [*self.tokenizer_files(), *self.token_lists()]
        return self.stamps(files)

    def embedder_fingerprint(self) -> list[FileStamp]:
        """The same for the files of sentence-transformers, which change answers but no map."""
        if self.revision or not self.has(names.MODULES):
            return []
        modules = sorted(f"{path.parent.name}/{path.name}" for path in self.path.glob("[0-9]*_*/*"))
        return self.stamps([names.MODULES, names.EMBEDDER, names.PROMPTS, *modules])

    def stamps(self, files: Iterable[str]) -> list[FileStamp]:
        stats = [(name, (self.path / name).stat()) for name in files if self.has(name)]
        return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
