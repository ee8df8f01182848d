"""What a model's folder must hold, and what to say when it doesn't."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.errors import ModelError

Has = Callable[[str], bool]
"""Says whether a folder or a Hub repository has a file of this name."""


@dataclass(frozen=True)
class Folder:
    model: str  # its Hub id, or its path as typed
    revision: str | None
    path: Path

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def config(self) -> Config:
        require_config(self.model, self.has)
        return Config(self.model, read_json(self.path / names.CONFIG))

    def weight_files(self) -> list[Path]:
        files = weight_names(self.model, self.has, lambda name: self.path / name)
        for name in files:
            if not self.has(name):
                raise ModelError(
                    f"{self.model} lacks {name}, a part of its weights. Copy it there."
                )
        return [self.path / name for name in files]

    def fingerprint(self) -> list[tuple[str, int, int]]:
        """Changes when the model in this folder is saved again."""
        small = (names.CONFIG, *names.EXTRAS, *tokenizer_names(self.model, self.has))
        paths = [*self.weight_files(), *(self.path / name for name in small if self.has(name))]
        return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

    def is_complete(self) -> bool:
        try:
            self.weight_files()
            tokenizer_names(self.model, self.has)
        except ModelError:
            return False
        return self.has(names.CONFIG)


def require_config(model: str, has: Has) -> None:
    if has(names.CONFIG):
        return
    if has(names.ADAPTER):
        raise ModelError(
            f"{model} is an adapter, not a whole model. Merge it into its base model with PEFT's "
            "merge_and_unload(), then save model and tokenizer with save_pretrained()."
        )
    raise ModelError(
        f"{model} has no {names.CONFIG}. Name a model or folder written by save_pretrained()."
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
    for files in names.TOKENIZERS:
        if all(map(has, files)):
            return files
    raise ModelError(
        f"{model} has no tokenizer.json (nor vocab.txt, vocab.json with merges.txt, or a "
        "SentencePiece model such as spiece.model). Add one to a folder with the model: "
        "AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
    )
