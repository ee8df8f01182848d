"""Bring one file into the cache, over however many connections and runs that takes.

huggingface_hub can't do this for us. Version 2.8 writes to a new temporary name on each call and
deletes it on failure, so a run that stops at 95% is followed by one that starts from nothing, and
it keeps a file with a wrong SHA-256. The versions that transformers 4 allows report no progress to
their caller. We use its names for blobs and locks, so the two can share a cache.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from sdpa_cli.checkpoint import cache
from sdpa_cli.checkpoint.connection import HubConnection
from sdpa_cli.checkpoint.setbacks import BrokenLink, DownloadError
from sdpa_cli.formatting import file_size


class HubFile(NamedTuple):
    repository: str
    name: str
    address: str  # below the Hub's endpoint
    etag: str  # for a large file, its SHA-256
    size: int | None


class Transfer:
    def __init__(self, hub: HubConnection, file: HubFile, show: Callable[[int], None]) -> None:
        self._hub, self._file, self._show = hub, file, show
        self._note = hub.listener.note
        self._blob = cache.blob(file.repository, file.etag)
        self._draft = self._blob.with_name(f"{file.etag}.incomplete")

    def deliver(self, destination: Path) -> None:
        cache.prepare(self._file.repository)
        with self._turn():
            if destination.is_file():  # another run has fetched it while we waited
                return
            if not self._blob.is_file():
                self._download()
            cache.link(self._blob, destination)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One process downloads, and the others watch. The lock ends with its holder."""
        lock = FileLock(cache.lock(self._file.repository, self._file.etag), mode=0o664)
        told = False
        while not _acquire(lock):
            if not told:
                self._note(f"Another process is downloading {self._file.name}. Waiting for it.")
                told = True
            self._show(self._received())
        try:
            yield
        finally:
            lock.release()

    def _download(self) -> None:
        if self._received():
            self._note(f"Going on with {self._file.name}, of which {self._share()} is here.")
        self._fill_draft()
        if flaw := self._flaw():
            self._draft.unlink()
            self._note(f"{self._file.name} arrived damaged ({flaw}). Fetching it once more.")
            self._fill_draft()
        if flaw := self._flaw():
            self._draft.unlink()
            raise DownloadError(
                f"{self._file.name} arrived damaged twice ({flaw}), and wasn't kept"
            )
        self._draft.replace(self._blob)

    def _fill_draft(self) -> None:
        try:
            self._hub.persist(self._fetch_the_rest, self._received)
        except DownloadError as setback:
            if not self._received():
                raise
            raise DownloadError(
                f"{setback}. {self._share()} of {self._file.name} is kept, "
                "and the next run goes on from there"
            ) from setback

    def _fetch_the_rest(self) -> None:
        held, size = self._received(), self._file.size
        self._show(held)
        if held and size is not None and held >= size:
            return
        # A range must start inside the file, and only a known size promises that.
        with self._hub.request("GET", self._file.address, held if size else 0) as reply:
            position = _first_byte(reply.headers.get("Content-Range", ""))
            if position > held:
                raise DownloadError(f"the server sent the wrong part of {self._file.name}")
            if position < held:
                self._note(f"The server can't resume, and sends {self._file.name} from its start.")
            self._write(reply.body, position)
        if size is not None and self._received() < size:
            raise BrokenLink(f"{self._file.name} broke off early")

    def _write(self, pieces: Iterator[bytes], position: int) -> None:
        """Each piece goes to its own place, so bytes that come a second time lose us nothing."""
        self._draft.touch()
        with self._draft.open("r+b") as draft:
            draft.seek(position)
            for piece in pieces:
                draft.write(piece)
                draft.flush()
                self._show(draft.tell())
                if self._file.size is not None and draft.tell() > self._file.size:
                    break
            os.fsync(draft.fileno())

    def _flaw(self) -> str | None:
        if self._file.size not in (None, self._received()):
            return "its size isn't the one that the Hub gives"
        if re.fullmatch(r"[0-9a-f]{64}", self._file.etag):
            with self._draft.open("rb") as draft:
                if hashlib.file_digest(draft, "sha256").hexdigest() != self._file.etag:
                    return "its SHA-256 isn't the one that the Hub gives"
        return None

    def _received(self) -> int:
        try:
            return self._draft.stat().st_size
        except FileNotFoundError:
            return 0

    def _share(self) -> str:
        if not self._file.size:
            return file_size(self._received())
        return f"{100 * self._received() // self._file.size}%"


def _acquire(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        return False
    except NotImplementedError:  # a file system with no locks: better unguarded than not at all
        pass
    return True


def _first_byte(content_range: str) -> int:
    """A server that ignores our Range sends no Content-Range, and the whole file."""
    found = re.match(r"bytes (\d+)-", content_range)
    return int(found[1]) if found else 0
