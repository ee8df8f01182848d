"""The standard Hugging Face cache, read without huggingface_hub.

Importing that library takes longer than a whole `sdpa show`, and it asks the Hub about every file
even when all are on the disk.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.folder import Folder


def root() -> Path:
    places = (
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    )
    for variable, below in places:
        if value := os.environ.get(variable):
            return Path(os.path.expandvars(value), below).expanduser()
    return Path.home() / ".cache/huggingface/hub"


def home(model: str) -> Path:
    return root() / f"models--{model.replace('/', '--')}"


def snapshot(model: str, revision: str) -> Folder | None:
    """What the cache holds of a branch, tag or commit. It may be only some of the files."""
    try:
        commit = (home(model) / "refs" / revision).read_text().strip()
    except OSError:
        commit = revision
    found = [path for path in home(model).glob("snapshots/*") if path.name.startswith(commit)]
    return Folder(model, found[0].name, found[0]) if len(found) == 1 and len(commit) > 6 else None


def is_whole(folder: Folder) -> bool:
    """A bare vocabulary needs tokenizer_config.json, which says whether to lowercase."""
    return folder.is_complete() and (
        folder.has("tokenizer.json") or is_settled(folder, names.TOKENIZER_CONFIG)
    )


def is_settled(folder: Folder, name: str) -> bool:
    """The snapshot has this file, or the Hub is known not to."""
    return folder.has(name) or _absence(folder, name).exists()


def repository(folder: Folder) -> str:
    """The name that a snapshot is cached under, which may lack the owner."""
    return folder.path.parents[1].name.removeprefix("models--").replace("--", "/")


def record(folder: Folder, revision: str, absent: list[str]) -> None:
    """Point a branch or tag at a snapshot, and note the files that the Hub doesn't have."""
    notes = {_absence(folder, name): "" for name in absent}
    if not folder.path.name.startswith(revision):
        notes[home(folder.model) / "refs" / revision] = folder.path.name
    for path, content in notes.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.getpid()}.part")
        draft.write_text(content)
        draft.replace(path)


def snapshots() -> Iterator[Folder]:
    """The main branch of every model that is whole in the cache."""
    for path in sorted(root().glob("models--*")):
        folder = snapshot(path.name.removeprefix("models--").replace("--", "/"), "main")
        if folder and is_whole(folder):
            yield folder


def _absence(folder: Folder, name: str) -> Path:
    return folder.path.parents[1] / ".no_exist" / folder.path.name / name
