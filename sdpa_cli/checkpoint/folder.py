"""What a model's folder must hold, and what to say when it doesn't."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.errors import ModelError

Has = Callable[[str], bool]
"""Says whether a folder or a Hub repository has a file of this name."""


class Folder(NamedTuple):
    model: str  # its Hub id, or its path as typed
    revision: str | None
    path: Path
    below: str = ""  # its place in a Hub repository, such as "runs/best/", if that isn't the top

    @property
    def top(self) -> Path:
        """The snapshot that it is a part of."""
        return self.path.parents[self.below.count("/") - 1] if self.below else self.path

    def above(self) -> "Folder | None":
        """The folder around it, where that belongs to the same model."""
        if self.below:
            below = self.below.removesuffix(f"{self.path.name}/")
            return Folder(self.model.rpartition("/")[0], self.revision, self.path.parent, below)
        if self.revision or "checkpoint" not in self.path.resolve().name.split("-"):
            return None
        parent = self.path.resolve().parent
        typed = os.path.normpath(self.path / "..")
        return Folder(typed if Path(typed).resolve() == parent else str(parent), None, parent)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def config(self) -> Config:
        if not self.has(names.CONFIG):
            raise ModelError(
                f"{self.model} has no {names.CONFIG}. Name a model or folder written by "
                "save_pretrained()."
            )
        return Config(self.model, read_json(self.path / names.CONFIG))

    def weight_files(self) -> list[Path]:
        files = weight_names(self.model, self.has, lambda name: self.path / name)
        for name in files:
            if not self.has(name):
                raise ModelError(
                    f"{self.model} lacks {name}, a part of its weights. Copy it there."
                )
        return [self.path / name for name in files]

    def adapter_file(self) -> Path:
        return self.path / adapter_name(self.model, self.has)

    def fingerprint(self) -> list[tuple[str, int, int]] | None:
        """Changes when what is in this folder is saved again. On the Hub, the commit says that."""
        if self.revision:
            return None
        files = [names.CONFIG, *names.EXTRAS]
        if has_tokenizer(self.has):
            files += tokenizer_names(self.model, self.has)
        large = self.weight_files() if self._has_whole_model() else []
        return stamps([*large, *(self.path / name for name in files)])

    def has_model(self) -> bool:
        """Whether a config and all its weights are here, of a whole model or of an adapter."""
        is_adapter = self.has(names.ADAPTER) and any(map(self.has, names.ADAPTER_WEIGHTS))
        return is_adapter or self._has_whole_model()

    def is_complete(self) -> bool:
        return self._has_whole_model() and has_tokenizer(self.has)

    def refuse_a_whole_run(self) -> None:
        """A Trainer's output folder has no model of its own until one is saved there."""
        configs = self.path.glob("checkpoint-*/*config.json")
        steps = sorted({file.parent.name for file in configs}, key=lambda name: (len(name), name))
        if steps:
            listed = ", ".join(steps if len(steps) < 5 else [steps[0], "…", *steps[-2:]])
            raise ModelError(
                f"{self.model} has no model of its own, only checkpoints: {listed}. The latest "
                f"is {os.path.join(self.model, steps[-1])}; give that to -m."
            )

    def _has_whole_model(self) -> bool:
        try:
            self.weight_files()
        except ModelError:
            return False
        return self.has(names.CONFIG)


def stamps(paths: list[Path]) -> list[tuple[str, int, int]]:
    found = filter(Path.is_file, paths)
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in found]


def has_weights(has: Has) -> bool:
    return any(map(has, (names.WEIGHTS, names.INDEX, *names.PICKLES)))


def has_tokenizer(has: Has) -> bool:
    return any(all(map(has, files)) for files in names.TOKENIZERS)


def adapter_name(model: str, has: Has) -> str:
    for name in filter(has, names.ADAPTER_WEIGHTS):
        return name
    raise ModelError(
        f"The adapter {model} has no {names.ADAPTER_WEIGHTS[0]}. Copy it there, or save it again."
    )


def weight_names(model: str, has: Has, get: Callable[[str], Path]) -> list[str]:
    """Safetensors if there are any, else torch's own files. Either may come in shards."""
    for whole, index in ((names.WEIGHTS, names.INDEX), names.PICKLES):
        if has(whole):
            return [whole]
        if has(index):
            places = read_json(get(index)).get("weight_map")
            shards = sorted({str(s) for s in places.values()}) if isinstance(places, dict) else []
            if not shards or any(Path(shard).name != shard for shard in shards):
                raise ModelError(f"The {index} of {model} is damaged. Fetch or save it again.")
            return shards
    raise ModelError(
        f"{model} has no {names.WEIGHTS} and no {names.PICKLES[0]}. "
        "Save its weights with save_pretrained()."
    )


def tokenizer_names(model: str, has: Has) -> tuple[str, ...]:
    """The files of its tokenizer. The first is the one to open."""
    if has("tokenizer.json") and all(map(has, names.BILINGUAL)):
        return ("tokenizer.json", *names.BILINGUAL)  # Marian's class reads these instead
    for files in names.TOKENIZERS:
        if all(map(has, files)):
            return files
    raise ModelError(
        f"{model} has no tokenizer.json (nor vocab.txt, vocab.json with merges.txt, or a "
        "SentencePiece model such as spiece.model). Add one to a folder with the model: "
        "AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
    )
