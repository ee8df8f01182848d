"""From a model's name to a folder on this disk: a local one, the cache, or else the Hub."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.notices import Listener
from sdpa_cli.printable import quote

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_INSIDE = re.compile(r"(\w[\w .-]*/)*\w[\w .-]*")


def locate(
    name: str,
    revision: str | None,
    vet: Callable[[Config], object],
    listener: Listener,
    weights: bool = True,
) -> Folder:
    """`vet` sees the config before any weights are downloaded, and raises to refuse the model."""
    path = Path(os.path.expanduser(name))
    is_alias = name in names.ALIASES and not (path / names.CONFIG).is_file()
    if os.path.isdir(path) and name and not is_alias:
        if revision:
            raise InputError(f"--revision is for models on the Hub, and {name} is a folder.")
        return Folder(f"./{name}" if name in names.ALIASES else name, None, path)
    if os.path.isfile(path) and not is_alias:
        raise ModelError(f"{name} is a file. Give -m the folder that holds the model's files.")
    if not _HUB_ID.fullmatch(name) or "--" in name or ".." in name or len(name) > 190:
        raise ModelError(
            f"There is no folder {quote(name)}, and that isn't a Hub id (owner/name). "
            "Check the path, or see `sdpa models`."
        )
    if revision and (not re.fullmatch(r"\w[\w./-]*", revision) or ".." in revision):
        raise InputError(f"--revision takes a branch, tag or commit, not {quote(revision)}.")

    model, revision = names.hub_id(name), revision or "main"
    snapshots = (cache.snapshot(cached_as, revision) for cached_as in dict.fromkeys((model, name)))
    cached = [Folder(model, found.revision, found.path) for found in snapshots if found]
    usable = [found for found in cached if cache.is_whole(found)]
    if not weights:
        usable += [found for found in cached if found.has(names.CONFIG)]
    if usable:
        return usable[0]

    from sdpa_cli.checkpoint.hub import fetch

    return fetch(model, revision, vet, listener, weights)


def complete(folder: Folder, names: Iterable[str], listener: Listener) -> list[str]:
    """Fetch the optional files that a cached snapshot lacks, and note those that the Hub lacks too.

    Returns the names that are still in doubt, because the Hub couldn't be asked.
    """
    if folder.revision is None:
        return []
    missing = [name for name in dict.fromkeys(names) if not cache.is_settled(folder, name)]
    # A model's own files may be where these names come from, so none may lead out of its folder.
    if wanted := [name for name in missing if _INSIDE.fullmatch(name)]:
        from sdpa_cli.checkpoint.hub import fetch_missing

        fetch_missing(folder, wanted, listener)
    return [name for name in missing if not cache.is_settled(folder, name)]
