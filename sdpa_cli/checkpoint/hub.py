"""Fetch the files that a model needs from the Hugging Face Hub, all at one commit."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.connection import HubConnection
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.setbacks import DownloadError, HubRefusal, explain
from sdpa_cli.checkpoint.supplier import Supplier
from sdpa_cli.checkpoint.transfer import HubFile, Transfer
from sdpa_cli.errors import FetchError, Listener
from sdpa_cli.formatting import file_size


def reach(
    model: str, below: str, revision: str, signs: Sequence[str], listener: Listener
) -> "HubSupplier | None":
    """A folder of a repository, if it has one of the files in `signs`."""
    name = f"{model}/{below}".removesuffix("/")
    try:
        repo = _Repository(HubConnection(listener), model, revision)
        if not repo.has_any([below + sign for sign in signs]):
            return None
    except (DownloadError, OSError) as problem:
        raise explain(problem, name, revision, exists=False) from problem
    path = cache.snapshot_path(model, repo.commit) / below
    return HubSupplier(Folder(name, repo.commit, path, below), repo, listener)


def fetch_missing(found: Folder, wanted: list[str], listener: Listener) -> None:
    """Add files to a snapshot, for as long as the Hub answers."""
    with suppress(FetchError):
        usual = names.CONFIG, names.ADAPTER, *(files[0] for files in names.TOKENIZERS)
        signs = [name for name in usual if found.has(name)][:1]
        source = reach(cache.repository(found), found.below, found.top.name, signs, listener)
        if not source:
            return
        with closing(source):
            # A mirror that lacks the whole commit must not make us note its files as absent.
            if source.folder.revision == found.top.name:
                present = source.sift(wanted)
                source.transfer(present, f"{', '.join(present)} of {found.model}")


class HubSupplier(Supplier):
    """A folder on the Hub. What is fetched of it lands in the cache."""

    def __init__(self, folder: Folder, repo: "_Repository", listener: Listener) -> None:
        super().__init__(folder)
        self._repo, self._listener = repo, listener

    def has(self, name: str) -> bool:
        with self._explained():
            return self._repo.has(self.folder.below + name)

    def size(self, name: str) -> int:
        with self._explained():
            return self._repo.size(self.folder.below + name)

    def get(self, name: str) -> Path:
        with self._explained():
            path = self._repo.get(self.folder.below + name)
            if not cache.snapshot(self._repo.model, self._repo.revision):
                cache.point(self._repo.revision, self.folder)
            return path

    def above(self) -> Supplier | None:
        parent = self.folder.above()
        return HubSupplier(parent, self._repo, self._listener) if parent else None

    def sift(self, optional: Sequence[str]) -> list[str]:
        """The cache notes the files that the Hub lacks, so that nobody asks again."""
        present = super().sift(optional)
        with self._explained():
            for name in set(optional) - set(present):
                cache.note_absent(self.folder, name)
        return present

    def download(self, files: Sequence[str]) -> None:
        self.transfer([name for name in files if not self.folder.has(name)], self.folder.model)
        # Last, so that a branch never leaves a usable snapshot for one that is half here.
        with self._explained():
            cache.point(self._repo.revision, self.folder)

    def transfer(self, files: Sequence[str], title: str) -> None:
        if not files:
            return
        total, done, listener = sum(map(self.size, files)), 0, self._listener
        listener.note(
            f"Downloading {title} ({file_size(total)}) into the cache. This happens once."
        )
        with self._explained(), listener.progress("Downloading", lambda: total, "bytes") as show:

            def show_overall(received: int) -> None:
                show(done + received)

            for name in files:
                self._repo.get(self.folder.below + name, show_overall)
                done += self.size(name)

    def close(self) -> None:
        self._repo.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DownloadError, OSError) as problem:
            raise explain(problem, self.folder.model, self._repo.revision, exists=True) from problem


class _Repository:
    """A model on the Hub, pinned to the commit that its first answer names."""

    def __init__(self, hub: HubConnection, model: str, revision: str) -> None:
        self.model, self.commit = model, ""
        self._hub, self.revision = hub, revision
        self._files: dict[str, HubFile | None] = {}

    def has(self, name: str) -> bool:
        return self._file(name) is not None

    def has_any(self, files: Sequence[str]) -> bool:
        """The first question. A mirror refuses an absent file and an absent model alike."""
        refusals = []
        try:
            for name in files:
                try:
                    if self.has(name):
                        return True
                except HubRefusal as refusal:
                    if refusal.code or refusal.status not in (403, 404):
                        raise
                    refusals.append(refusal)
        finally:
            if not self.commit:
                self.close()
        if refusals:
            raise refusals[0]
        return False

    def close(self) -> None:
        self._hub.close()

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
            raise DownloadError(
                "the server doesn't answer as a Hugging Face Hub does; check HF_ENDPOINT"
            )
        self.commit = self.commit or commit

        length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
        length = headers.get("X-Linked-Size", length)
        size = int(length) if length.isdecimal() else None
        return HubFile(self.model, name, self._address(name), etag, size)

    def _address(self, name: str) -> str:
        return f"{self.model}/resolve/{quote(self.commit or self.revision, safe='')}/{quote(name)}"
