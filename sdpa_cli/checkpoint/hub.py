"""Fetch the files that a model needs from the Hugging Face Hub, all at one commit."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.connection import HubConnection
from sdpa_cli.checkpoint.folder import Folder, require_config, tokenizer_names, weight_names
from sdpa_cli.checkpoint.setbacks import HubRefusal, Setback, explain
from sdpa_cli.checkpoint.transfer import HubFile, Transfer
from sdpa_cli.errors import ModelError
from sdpa_cli.notices import Listener
from sdpa_cli.printable import file_size


def fetch(
    model: str, revision: str, vet: Callable[[Config], object], listener: Listener, weights: bool
) -> Folder:
    exists = False
    try:
        with closing(HubConnection(listener)) as hub:
            repo = _Repository(hub, model, revision)
            require_config(model, repo.has)
            exists = True
            found = Folder(model, repo.commit, repo.get(names.CONFIG).parent)
            vet(found.config())
            if weights:
                _fetch_model(repo, found, listener)
            # Last, so that a branch never leaves a usable snapshot for one that is half here.
            cache.point(revision, found)
            return found
    except (Setback, OSError) as problem:
        raise explain(problem, model, revision, exists) from problem


def fetch_missing(found: Folder, wanted: list[str], listener: Listener) -> None:
    """Add files to a snapshot, for as long as the Hub answers."""
    with suppress(Setback, OSError), closing(HubConnection(listener)) as hub:
        repo = _Repository(hub, cache.repository(found), found.path.name)
        # A mirror that lacks the whole commit must not make us note its files as absent.
        if not repo.has(names.CONFIG) or repo.commit != found.path.name:
            return
        present = _sift(repo, found, wanted)
        _download(repo, present, f"{', '.join(present)} of {found.model}", listener)


def _fetch_model(repo: "_Repository", found: Folder, listener: Listener) -> None:
    large = weight_names(repo.model, repo.has, repo.get)
    if lost := [name for name in large if not repo.has(name)]:
        raise ModelError(f"{repo.model} lacks {lost[0]}, a part of its weights.")
    small = [*tokenizer_names(repo.model, repo.has), *_sift(repo, found, list(names.OPTIONAL))]
    # The weights come last: a snapshot that has them has everything.
    wanted = [name for name in (*small, *large) if not found.has(name)]
    _download(repo, wanted, repo.model, listener)


def _sift(repo: "_Repository", found: Folder, optional: list[str]) -> list[str]:
    """The files that the Hub has. The cache notes the others, so that nobody asks again."""
    for name in optional:
        if not repo.has(name):
            cache.note_absent(found, name)
    return [name for name in optional if repo.has(name)]


def _download(repo: "_Repository", wanted: list[str], title: str, listener: Listener) -> None:
    if not wanted:
        return
    total, done = sum(map(repo.size, wanted)), 0
    listener.note(f"Downloading {title} ({file_size(total)}) into the cache. This happens once.")
    with listener.progress("Downloading", lambda: total, "bytes") as show:

        def show_overall(received: int) -> None:
            show(done + received)

        for name in wanted:
            repo.get(name, show_overall)
            done += repo.size(name)


class _Repository:
    """A model on the Hub, pinned to the commit that its first answer names."""

    def __init__(self, hub: HubConnection, model: str, revision: str) -> None:
        self.model, self.commit = model, ""
        self._hub, self._revision = hub, revision
        self._files: dict[str, HubFile | None] = {}

    def has(self, name: str) -> bool:
        return self._file(name) is not None

    def size(self, name: str) -> int:
        file = self._file(name)
        return file.size if file and file.size else 0

    def get(self, name: str, show: Callable[[int], None] = lambda received: None) -> Path:
        file = self._file(name)
        path = cache.snapshot_path(self.model, self.commit) / name
        if file and not path.is_file():
            Transfer(self._hub, file, show).deliver(path)
        return path

    def _file(self, name: str) -> HubFile | None:
        if name not in self._files:
            self._files[name] = self._hub.persist(lambda: self._ask(name))
        return self._files[name]

    def _ask(self, name: str) -> HubFile | None:
        try:
            with self._hub.request("HEAD", self._address(name)) as reply:
                headers = reply.headers
        except HubRefusal as refusal:
            # Once the repository has answered, a mirror's bare refusal means "absent".
            is_bare = refusal.status in (403, 404) and not refusal.code
            if refusal.code == "EntryNotFound" or (is_bare and self.commit):
                return None
            raise

        commit = headers.get("X-Repo-Commit", "")
        etag = headers.get("X-Linked-Etag") or headers.get("ETag", "")
        etag = etag.removeprefix("W/").strip('"')
        # Both become the names of files.
        if not (re.fullmatch(r"[0-9a-f]{40}", commit) and re.fullmatch(r"\w[\w.+=-]*", etag)):
            raise Setback("the server doesn't answer as a Hugging Face Hub does; check HF_ENDPOINT")
        self.commit = self.commit or commit

        length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
        length = headers.get("X-Linked-Size", length)
        size = int(length) if length.isdecimal() else None
        return HubFile(self.model, name, self._address(name), etag, size)

    def _address(self, name: str) -> str:
        return f"{self.model}/resolve/{quote(self.commit or self._revision, safe='')}/{quote(name)}"
