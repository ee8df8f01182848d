"""A model in a GGUF file, the format of llama.cpp, and how to find that file."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sdpa_cli.checkpoint import cache
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.gguf_file import Gguf, architecture_in, read_part
from sdpa_cli.checkpoint.gguf_names import check_architecture, config_of, weights_of
from sdpa_cli.checkpoint.gguf_repairs import ARCHITECTURE_NAMES, repaired
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import FetchError, Listener, ModelError

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class GgufModel(Folder):
    """A GGUF file, in place of a model's folder. `path` is the file, or its first part."""

    @cached_property
    def content(self) -> Gguf:
        """The metadata of the first part, and the tensors of all parts as mapped views."""
        parts = [read_part(Path(name)) for name in self.weight_files()]
        if (count := parts[0].metadata.get("split.count") or 1) != len(parts):
            raise ModelError(
                f"{self.weight_files()[0]} is one of {count} parts. Put them in one folder, under "
                "their own names, which end as in -00001-of-00002.gguf."
            )
        tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
        return repaired(Gguf(parts[0].metadata, tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        return GgufModel, (self.model, self.revision, self.path)  # without the mapped tensors

    @property
    def local(self) -> Folder:
        return self

    def parent(self) -> None:
        return None

    def has_weights(self) -> bool:
        return True

    has_tokenizer = has_full_model = has_weights

    def weight_files(self) -> list[str]:
        return [str(self.path.with_name(name)) for name in _parts_of(self.path.name)]

    def tokenizer_files(self) -> tuple[str, ...]:
        return (str(self.path),)

    def config(self) -> Config:
        return config_of(self.model, self.content)

    def weights(self) -> Weights:
        return weights_of(self.config(), self.content)


# Finding the file


def from_file(name: str, path: Path) -> GgufModel:
    return GgufModel(name, None, path.absolute().with_name(_parts_of(path.name)[0]))


def from_hub(name: str, revision: str | None, listener: Listener, download: bool) -> GgufModel:
    """`name` is owner/repo:TAG, where TAG is how the file's name ends, such as Q4_K_M."""
    repo_id, _, tag = name.partition(":")
    if snapshot := cache.snapshot(repo_id, revision or "main"):
        cached = [str(file.relative_to(snapshot.path)) for file in snapshot.path.rglob("*.gguf")]
        if (parts := _tagged(name, cached, tag)) and all(map(snapshot.has, parts)):
            return GgufModel(name, snapshot.revision, snapshot.path / parts[0])
    if not download:
        raise ModelError(
            f"{name} isn't downloaded, and a GGUF file holds its own settings. "
            f"To fetch it, run: sdpa show hello -m {name}"
        )

    from sdpa_cli.checkpoint import hub

    listed = [
        file for file in hub.list_files(repo_id, revision, listener) if file.endswith(".gguf")
    ]
    parts = _tagged(name, listed, tag)
    remote = parts and hub.open_folder(repo_id, "", revision or "main", parts[:1], listener)
    if not remote:
        tags = sorted({re.split(r"[-./]", _stem(file))[-1] for file in listed})
        advice = f"It has {', '.join(tags)}." if tags else "It has no GGUF file at all."
        raise FetchError(f"{repo_id} has no GGUF file for {tag}.", advice)
    if architecture := architecture_in(remote.opening(parts[0])):
        check_architecture(name, ARCHITECTURE_NAMES.get(architecture, architecture))
    remote.download(parts, name)
    return GgufModel(name, remote.revision, remote.path / parts[0])


def _parts_of(name: str) -> list[str]:
    """The names of all parts of a split file, given any one. An ordinary file is its only part."""
    if not (split := _SPLIT.fullmatch(name)):
        return [name]
    count = max(int(split[2]), 1)
    return [f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in range(1, count + 1)]


def _stem(file: str) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file)


def _tagged(name: str, files: list[str], tag: str) -> list[str]:
    """The parts of the one model among `files` whose name ends in `tag`."""
    ending = re.compile(rf"(^|[-./]){re.escape(_stem(tag))}$", re.IGNORECASE)
    models = (file for file in files if "mmproj" not in file and ".." not in file)
    found = {_stem(file): file for file in models if ending.search(_stem(file))}
    if len(found) > 1:
        raise ModelError(f"{name} could be {' or '.join(found)}. Put one of those after the colon.")
    return [part for file in found.values() for part in _parts_of(file)]
