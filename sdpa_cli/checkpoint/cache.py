"""Look up models in the standard Hugging Face cache, without importing huggingface_hub.

Importing that library takes longer than a whole `sdpa show`, and it contacts the Hub about every
file even when all are on disk. The layout of a repository's folder is:

    blobs/ETAG                 the content of a file
    snapshots/COMMIT/NAME      a link to its blob
    .no_exist/COMMIT/NAME      an empty file, which records that the Hub has no such file
    refs/BRANCH                the commit that a branch or tag points to
"""

import os
from collections.abc import Iterator
from pathlib import Path

from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.folder import Folder


def root() -> Path:
    for variable, subfolder in (
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    ):
        if value := os.environ.get(variable):
            return Path(os.path.expandvars(value), subfolder).expanduser()
    return Path.home() / ".cache/huggingface/hub"


def repo_path(repo_id: str) -> Path:
    return root() / f"models--{repo_id.replace('/', '--')}"


def repo_id_of(path: Path) -> str:
    """The inverse of `repo_path`."""
    return path.name.removeprefix("models--").replace("--", "/")


def snapshot(repo_id: str, revision: str) -> Folder | None:
    """The cached snapshot of a branch, tag or (abbreviated) commit. It may lack some files."""
    repo = repo_path(repo_id)
    try:
        commit = (repo / "refs" / revision).read_text().strip()
    except OSError:
        commit = revision
    found = [path for path in repo.glob("snapshots/*") if path.name.startswith(commit)]
    return Folder(repo_id, found[0].name, found[0]) if len(found) == 1 and len(commit) > 6 else None


def complete_models() -> Iterator[Folder]:
    """The main branch of every cached model that has its config, weights and tokenizer."""
    for path in sorted(root().glob("models--*")):
        folder = snapshot(repo_id_of(path), "main")
        if folder and folder.has_full_model() and has_usable_tokenizer(folder):
            yield folder


def absence_marker(folder: Folder, name: str) -> Path:
    return folder.root.parents[1] / ".no_exist" / folder.root.name / folder.subfolder / name


def is_known(folder: Folder, name: str) -> bool:
    """Whether the file is either cached or recorded as absent from the Hub."""
    return folder.has(name) or absence_marker(folder, name).exists()


def has_usable_tokenizer(folder: Folder) -> bool:
    """A vocabulary alone isn't enough: tokenizer_config.json says whether to lowercase."""
    return folder.has("tokenizer.json") or (
        folder.has_tokenizer() and is_known(folder, names.TOKENIZER_CONFIG)
    )


def is_tokenizer_known(folder: Folder) -> bool:
    """Whether this folder or a parent has a cached tokenizer, or the Hub is known to have none."""
    for files in names.TOKENIZERS:
        if all(folder.has(name) or not is_known(folder, name) for name in files):
            return has_usable_tokenizer(folder)
    parent = folder.parent()
    return parent is None or is_tokenizer_known(parent)
