"""From a model's name to a folder on this disk: a local one, the cache, or else the Hub."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.supplier import Supplier
from sdpa_cli.errors import InputError, Listener, ModelError
from sdpa_cli.formatting import quote

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*|\w[\w.-]*/\w[\w.-]*(/\w[\w.=+-]*)+/?", re.ASCII)
_INSIDE = re.compile(r"(\w[\w .-]*/)*\w[\w .-]*")


def locate(
    name: str,
    revision: str | None,
    signs: tuple[str, ...],
    is_enough: Callable[[Folder], bool],
    listener: Listener,
) -> Supplier:
    """The Hub is asked unless what is cached `is_enough`. It must have one of the `signs`."""
    path = Path(os.path.expanduser(name))
    is_alias = name in names.ALIASES and not (path / names.CONFIG).is_file()
    if os.path.isdir(path) and name and not is_alias:
        if revision:
            raise InputError(f"--revision is for models on the Hub, and {name} is a folder.")
        return Supplier(Folder(f"./{name}" if name in names.ALIASES else name, None, path))
    if os.path.isfile(path) and not is_alias:
        raise ModelError(f"{name} is a file. Name the folder that holds it.")
    model, below = _split(name)
    is_deep = below or re.search(r"/checkpoint-\d+/?$", name)
    if is_deep and os.path.isdir(name.partition("/")[0]) and not cache.home(model).exists():
        raise ModelError(f"There is no folder {quote(name)}. Check the path.")
    if not _HUB_ID.fullmatch(name) or "--" in model or ".." in name or len(name) > 190:
        raise ModelError(
            f"There is no folder {quote(name)}, and that isn't a Hub id (owner/name). "
            "Check the path, or see `sdpa models`."
        )
    if revision and (not re.fullmatch(r"\w[\w./-]*", revision) or ".." in revision):
        raise InputError(f"--revision takes a branch, tag or commit, not {quote(revision)}.")

    snapshots = cached(name, revision)
    for folder in filter(is_enough, snapshots):
        return Supplier(folder)

    from sdpa_cli.checkpoint.hub import reach

    # Its other folders may be in the cache, and a newer commit would leave them behind.
    commits = [folder.top.name for folder in snapshots if below]
    for wanted in (*commits, revision or "main"):
        if source := reach(model, below, wanted, signs, listener):
            return source
    raise ModelError(
        f"{model}/{below}".removesuffix("/") + f" has no {signs[0]} on the Hub. Name a repository, "
        "or a folder in one (owner/name/folder), that was written by save_pretrained()."
    )


def cached(name: str, revision: str | None) -> list[Folder]:
    """What the cache has under a name, and under the full id that the name stands for."""
    model, below = _split(name)
    title = f"{model}/{below}".removesuffix("/")
    places = [model] if below else dict.fromkeys((model, name))
    snapshots = (cache.snapshot(place, revision or "main") for place in places)
    return [Folder(title, top.revision, top.path / below, below) for top in snapshots if top]


def _split(name: str) -> tuple[str, str]:
    """The repository, and the folder in it with a slash at its end."""
    steps = name.removesuffix("/").split("/")
    return names.hub_id("/".join(steps[:2])), "".join(f"{step}/" for step in steps[2:])


def complete(folder: Folder, files: Iterable[str], listener: Listener) -> list[str]:
    """Fetch the optional files that a cached snapshot lacks, and note those that the Hub lacks too.

    Returns the names that are still in doubt, because the Hub couldn't be asked.
    """
    if folder.revision is None:
        return []
    missing = [name for name in dict.fromkeys(files) if not cache.is_settled(folder, name)]
    # A model's own files may be where these names come from, so none may lead out of its folder.
    if wanted := [name for name in missing if _INSIDE.fullmatch(name)]:
        from sdpa_cli.checkpoint.hub import fetch_missing

        fetch_missing(folder, wanted, listener)
    return [name for name in missing if not cache.is_settled(folder, name)]
