"""The standard Hugging Face cache, read and written without huggingface_hub.

Importing that library takes longer than a whole `sdpa show`, and it asks the Hub about every file
even when all are on the disk. In a model's folder:

    blobs/ETAG                 the content of a file
    snapshots/COMMIT/NAME      a link to its blob
    .no_exist/COMMIT/NAME      an empty file, to say that the Hub has none of this name
    refs/BRANCH                a commit
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sdpa_cli import files
from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.folder import Folder, has_tokenizer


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


def blob(model: str, etag: str) -> Path:
    return home(model) / "blobs" / etag


def lock(model: str, etag: str) -> Path:
    return root() / ".locks" / home(model).name / f"{etag}.lock"


def snapshot_path(model: str, commit: str) -> Path:
    return home(model) / "snapshots" / commit


def snapshot(model: str, revision: str) -> Folder | None:
    """What the cache holds of a branch, tag or commit. It may be only some of the files."""
    try:
        commit = (home(model) / "refs" / revision).read_text().strip()
    except OSError:
        commit = revision
    found = [path for path in home(model).glob("snapshots/*") if path.name.startswith(commit)]
    return Folder(model, found[0].name, found[0]) if len(found) == 1 and len(commit) > 6 else None


def is_whole(folder: Folder) -> bool:
    return folder.is_complete() and has_whole_tokenizer(folder)


def has_whole_tokenizer(folder: Folder) -> bool:
    """A bare vocabulary needs tokenizer_config.json, which says whether to lowercase."""
    return folder.has("tokenizer.json") or (
        has_tokenizer(folder.has) and is_settled(folder, names.TOKENIZER_CONFIG)
    )


def knows_tokenizer(folder: Folder) -> bool:
    """Its tokenizer is here, perhaps in a folder above, or the Hub is known to have none."""
    if has_tokenizer(lambda name: folder.has(name) or not is_settled(folder, name)):
        return has_whole_tokenizer(folder)
    parent = folder.above()
    return parent is None or knows_tokenizer(parent)


def is_settled(folder: Folder, name: str) -> bool:
    """The snapshot has this file, or the Hub is known not to."""
    return folder.has(name) or _absence(folder, name).exists()


def repository(folder: Folder) -> str:
    """The name that a snapshot is cached under, which may lack the owner."""
    return folder.top.parents[1].name.removeprefix("models--").replace("--", "/")


def snapshots() -> Iterator[Folder]:
    """The main branch of every model that is whole in the cache."""
    for path in sorted(root().glob("models--*")):
        folder = snapshot(path.name.removeprefix("models--").replace("--", "/"), "main")
        if folder and is_whole(folder):
            yield folder


def prepare(model: str) -> None:
    """Make room for a model, in a cache that backup programs know to skip."""
    for folder in (home(model) / "blobs", root() / ".locks" / home(model).name):
        folder.mkdir(parents=True, exist_ok=True)
    tag = root() / "CACHEDIR.TAG"
    if not tag.exists():
        with suppress(OSError):
            tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")


def link(content: Path, name: Path) -> None:
    """Put a blob in a snapshot. Where there are no links, as is usual on Windows, it moves."""
    name.parent.mkdir(parents=True, exist_ok=True)
    name.unlink(missing_ok=True)  # a link whose blob was deleted
    if os.environ.get("HF_HUB_DISABLE_SYMLINKS", "").lower() not in ("1", "on", "true", "yes"):
        with suppress(OSError):
            name.symlink_to(os.path.relpath(content, name.parent))
    if not name.is_file():
        content.replace(name)


def point(revision: str, folder: Folder) -> None:
    """Make a branch or tag name this snapshot."""
    commit = folder.top.name
    if revision != commit:
        ref = folder.top.parents[1] / "refs" / revision
        ref.parent.mkdir(parents=True, exist_ok=True)
        files.replace(ref, [commit.encode()], ref.with_name(f".{os.urandom(8).hex()}.part"))


def note_absent(folder: Folder, name: str) -> None:
    _absence(folder, name).parent.mkdir(parents=True, exist_ok=True)
    _absence(folder, name).touch()


def _absence(folder: Folder, name: str) -> Path:
    return folder.top.parents[1] / ".no_exist" / folder.top.name / folder.below / name
