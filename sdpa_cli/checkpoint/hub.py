"""Download a model's files from the Hugging Face Hub into the cache, all at one commit.

huggingface_hub makes every request and writes the cache. This module is imported only when
something has to be fetched. Where a download is retried, in `Repository`:

- `metadata` and `_receive` have the library retry timeouts, 408, 429 and 5xx, with exponential
  backoff or after the delay in a `RateLimit` or `Retry-After` header.
- `_download_and_link` retries a small file after a 5xx.
- `_retry_until_complete` resumes a large file that broke off, in this run or an earlier one.
"""

import difflib
import errno
import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import HfApi, HfFileMetadata, constants, errors, utils

from sdpa_cli import __version__, files
from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.errors import FetchError, InputError, Listener
from sdpa_cli.formatting import file_size, one_line

DEFAULT_TIMEOUT = 6  # seconds to wait for the first reply; SDPA_HUB_TIMEOUT overrides it
TIMEOUT_FACTOR = 5  # once the Hub has replied, wait this many times as long
BACKOFF = (1, 2, 4)  # seconds before each retry of a small file
RECONNECTS = 3  # in a row without a new byte, before a download fails
ADVICE = (
    "Try again; or copy the model here and use -m FOLDER; or set HF_ENDPOINT to a mirror; "
    "or use -m textbook, which needs no download."
)

Progress = Callable[[int], None]  # called with the number of bytes received so far


def open_folder(
    repo_id: str, subfolder: str, revision: str, markers: Sequence[str], listener: Listener
) -> "HubFolder | None":
    """A folder on the Hub, or None if it has none of the files in `markers`."""
    model = f"{repo_id}/{subfolder}".removesuffix("/")
    repo = Repository(repo_id, revision, listener)
    with repo.translate_errors(model):
        if not repo.has_any([subfolder + name for name in markers]):
            return None
    return HubFolder(model, repo.commit, repo.snapshot / subfolder, subfolder, repo=repo)


def list_files(repo_id: str, revision: str | None, listener: Listener) -> list[str]:
    repo = Repository(repo_id, revision or "main", listener)
    with repo.translate_errors(repo_id):
        try:
            info = HfApi(headers=_headers()).model_info(
                repo_id, revision=revision, timeout=_read_timeout()
            )
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise errors.FileMetadataError("no listing") from error
    return [file.rfilename for file in info.siblings or ()]


def add_to_snapshot(folder: Folder, wanted: Sequence[str], listener: Listener) -> None:
    """Download the `wanted` files of a cached snapshot, or record that the Hub lacks them."""
    repo_id, commit = cache.repo_id_of(folder.root.parents[1]), folder.root.name
    # A mirror that lacks the commit gives 404 for every file. So first ask for one that must exist.
    usual = names.CONFIG, names.ADAPTER, *(files[0] for files in names.TOKENIZERS)
    remote = open_folder(repo_id, folder.subfolder, commit, folder.existing(usual)[:1], listener)
    if remote and remote.revision == commit:
        found = remote.existing(wanted)
        remote.download(found, f"{', '.join(found)} of {folder.model}")


@dataclass(frozen=True)
class HubFolder(Folder):
    """A folder on the Hub. `path` is where its files go in the cache."""

    repo: "Repository" = field(kw_only=True, compare=False)

    def has(self, name: str) -> bool:
        with self.repo.translate_errors(self.model):
            return self.repo.metadata(self.subfolder + name) is not None

    def size(self, name: str) -> int:
        with self.repo.translate_errors(self.model):
            metadata = self.repo.metadata(self.subfolder + name)
        return (metadata and metadata.size) or 0

    def existing(self, files: Sequence[str]) -> list[str]:
        """Also records the absent files in the cache, so that later runs needn't ask again."""
        found = super().existing(files)
        with self.repo.translate_errors(self.model):
            for name in set(files) - set(found):
                marker = cache.absence_marker(self, name)
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        return found

    def get(self, name: str) -> Path:
        with self.repo.translate_errors(self.model):
            self.repo.download(self.subfolder + name, lambda received: None)
            if not cache.snapshot(self.repo.id, self.repo.revision):
                self.repo.write_ref()
        return self.path / name

    def opening(self, name: str) -> bytes:
        """The first bytes of a file, without its download."""
        with self.repo.translate_errors(self.model):
            return self.repo.opening(self.subfolder + name)

    def download(self, files: Sequence[str], title: str = "") -> None:
        sizes = {name: self.size(name) for name in files if not self.local.has(name)}
        listener, total, done = self.repo.listener, sum(sizes.values()), 0
        with self.repo.translate_errors(self.model):
            if sizes:
                what = f"{title or self.model} ({file_size(total)})"
                listener.note(f"Downloading {what} into the cache. This happens once.")
                with listener.progress("Downloading", lambda: total, "bytes") as show:
                    for name, size in sizes.items():
                        self.repo.download(self.subfolder + name, lambda count: show(done + count))  # noqa: B023
                        done += size
            # Last, so that a branch never moves from a complete snapshot to a partial one.
            self.repo.write_ref()


class Repository:
    """A model repository, pinned to the commit named in the Hub's first reply."""

    def __init__(self, repo_id: str, revision: str, listener: Listener) -> None:
        self.id, self.revision, self.listener = repo_id, revision, listener
        self.commit = ""  # until the Hub has replied
        self._timeout = _read_timeout()
        self._metadata: dict[str, HfFileMetadata | None] = {}

    @property
    def snapshot(self) -> Path:
        return cache.repo_path(self.id) / "snapshots" / self.commit

    def has_any(self, paths: Sequence[str]) -> bool:
        """The first request. A mirror's 403 or 404 may mean no such file, or no such repository."""
        unclear = []
        for path in paths:
            try:
                if self.metadata(path):
                    return True
            except errors.HfHubHTTPError as error:
                if not _is_plain_not_found(error):
                    raise
                unclear.append(error)
        if unclear:
            raise unclear[0]
        return False

    def metadata(self, path: str, retry: bool = False) -> HfFileMetadata | None:
        """A file's size and ETag, from one HEAD request. None if there is no such file.

        Connection errors are retried only once the Hub has replied, so that a machine without a
        network fails at once.
        """
        if path in self._metadata:
            return self._metadata[path]
        found: HfFileMetadata | None
        retry = retry or bool(self.commit)
        timeout = self._timeout * (TIMEOUT_FACTOR if retry else 1)
        try:
            found = hub.get_hf_file_metadata(
                self._url(path), headers=_headers(), timeout=timeout, retry_on_errors=retry
            )
        except errors.RemoteEntryNotFoundError:
            found = None
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            if not retry and (status in (408, 429) or status >= 500):
                return self.metadata(path, retry=True)
            if not (self.commit and _is_plain_not_found(error)):
                raise
            found = None
        else:
            if not re.fullmatch(r"[0-9a-f]{40}", found.commit_hash or ""):  # it names a folder
                raise errors.FileMetadataError("no commit")
            self.commit = self.commit or str(found.commit_hash)
        self._metadata[path] = found
        return found

    def download(self, path: str, progress: Progress) -> None:
        """Put a file in the snapshot, if the Hub has it."""
        metadata, target = self.metadata(path), self.snapshot / path
        if not metadata or target.is_file():
            return
        blob = None
        if metadata.size and re.fullmatch(r"[0-9a-f]{64}", metadata.etag or ""):  # stored in LFS
            blob = self._download_large(path, str(metadata.etag), metadata.size, progress)
        self._download_and_link(path)
        if blob and not target.is_symlink():  # without symlinks it was copied, so don't keep two
            blob.unlink(missing_ok=True)

    def _download_and_link(self, path: str) -> None:
        """Call `hf_hub_download`, which skips an existing blob. It doesn't retry a GET's 5xx."""
        for backoff in (*BACKOFF, None):
            try:
                hub.hf_hub_download(
                    self.id,
                    path,
                    revision=self.commit,
                    cache_dir=cache.root(),
                    headers=_headers(),
                    etag_timeout=self._timeout * TIMEOUT_FACTOR,
                    tqdm_class=_NoProgressBar,
                )
                return
            except errors.HfHubHTTPError as error:
                if (status := error.response.status_code) < 500 or backoff is None:
                    raise
                self.listener.note(f"HTTP Error {status} for {path}. Retrying in {backoff}s.")
                time.sleep(backoff)

    def _download_large(self, path: str, sha256: str, size: int, progress: Progress) -> Path:
        """Download a file to its blob in the cache, resuming the partial file of an earlier run.

        `hf_hub_download` (as of 2.8) deletes a partial file when it fails, so a run that stops at
        95% would start again from nothing, and it doesn't verify the SHA-256. This uses its names
        for the blob and the lock, so one process downloads while any others wait.
        """
        repo = cache.repo_path(self.id)
        blob, part = repo / "blobs" / sha256, repo / "blobs" / f"{sha256}.incomplete"
        lock = cache.root() / ".locks" / repo.name / f"{sha256}.lock"
        for folder in (blob.parent, lock.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(lock, timeout=0.5))
            except TimeoutError:
                self.listener.note(f"Another process is downloading {path}. Waiting for it.")
                stack.enter_context(FileLock(lock))
            if blob.is_file() or (self.snapshot / path).is_file():
                return blob
            for _ in range(2):
                self._retry_until_complete(path, part, size, progress)
                with part.open("rb") as file:
                    is_intact = hashlib.file_digest(file, "sha256").hexdigest() == sha256
                if is_intact:
                    return part.replace(blob)
                part.unlink()
                self.listener.note(f"{path} arrived damaged, and was discarded.")
        raise ConnectionError(f"{path} twice failed to match the SHA-256 that the Hub gives")

    def _retry_until_complete(self, path: str, part: Path, size: int, progress: Progress) -> None:
        """Reconnect after a broken or stalled transfer, for as long as new bytes arrive."""
        part.touch()
        failures = 0
        while (start := part.stat().st_size) < size:
            share = f"{100 * start // size}% of {path}"
            if failures > RECONNECTS:
                raise ConnectionError(
                    f"the download keeps breaking off. {share} is kept, and the next run resumes it"
                )
            if start:
                self.listener.note(f"Resuming after {share}.")
            self._receive(path, part, start, size, progress)
            failures = 0 if part.stat().st_size > start else failures + 1

    def _receive(self, path: str, part: Path, start: int, size: int, progress: Progress) -> None:
        """One GET request: write to `part` from byte `start` on, until the connection ends."""
        headers = _headers() | ({"Range": f"bytes={start}-"} if start else {})
        timeout = self._timeout * TIMEOUT_FACTOR
        request = utils.http_stream_backoff(
            "GET", self._url(path), headers=headers, timeout=timeout
        )
        with request as response, part.open("r+b") as file:
            utils.hf_raise_for_status(response)
            file.seek(start if response.status_code == 206 else 0)  # a server may ignore Range
            with suppress(httpx2.TransportError):
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    file.flush()
                    progress(file.tell())
                    if file.tell() > size:
                        break
            os.fsync(file.fileno())

    def opening(self, path: str) -> bytes:
        timeout = self._timeout * TIMEOUT_FACTOR
        request = utils.http_stream_backoff(
            "GET", self._url(path), headers=_headers(), timeout=timeout
        )
        with request as response:
            utils.hf_raise_for_status(response)
            return next(response.iter_bytes(4096), b"")

    def write_ref(self) -> None:
        """Point the branch or tag at the commit. The library doesn't when it is given a commit."""
        if self.revision != self.commit:
            ref = cache.repo_path(self.id) / "refs" / self.revision
            ref.parent.mkdir(parents=True, exist_ok=True)
            temporary = ref.with_name(f".{os.urandom(8).hex()}.part")
            files.replace(ref, [self.commit.encode()], temporary)

    def _url(self, path: str) -> str:
        return hub.hf_hub_url(self.id, path, revision=self.commit or self.revision)

    @contextmanager
    def translate_errors(self, model: str) -> Iterator[None]:
        """Pass the library's log (such as retries) to the listener; raise errors as FetchError."""

        def forward(record: logging.LogRecord) -> bool:
            self.listener.note(_printable(record.getMessage()))
            return False

        handlers = logging.getLogger("huggingface_hub").handlers
        for handler in handlers:
            handler.addFilter(forward)
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            raise self._fetch_error(error, model) from error
        finally:
            for handler in handlers:
                handler.removeFilter(forward)

    def _fetch_error(self, error: BaseException, model: str) -> FetchError:
        if isinstance(error, errors.LocalEntryNotFoundError):
            error = error.__cause__ or error
        match error:
            case errors.HfHubHTTPError():
                return self._http_error(error, model)
            case errors.OfflineModeIsEnabled():
                reason = "it isn't in the cache, and HF_HUB_OFFLINE is set"
            case errors.FileMetadataError():
                reason = "the server doesn't answer as a Hugging Face Hub does; check HF_ENDPOINT"
            case httpx2.TimeoutException():
                reason = "the connection timed out (raise SDPA_HUB_TIMEOUT to wait longer)"
            case httpx2.HTTPError():
                reason = f"the connection to the Hub failed ({_printable(str(error))})"
            case ConnectionError():
                reason = str(error)
            case OSError(filename=str()) | OSError(errno=errno.ENOSPC):
                reason = f"{error.filename or cache.root()} can't be written ({error.strerror})"
                reason += "; HF_HOME moves the cache"
            case _:
                reason = "an HF_ variable, or a setting for a proxy or certificates, can't be used"
                reason += f" ({_printable(str(error))})"
        return FetchError(f"Can't fetch {model}: {reason}.", ADVICE)

    def _http_error(self, error: errors.HfHubHTTPError, model: str) -> FetchError:
        status, message = error.response.status_code, error.response.headers.get("X-Error-Message")
        reply = f"HTTP {status}: {_printable(message)}" if message else f"HTTP {status}"
        if isinstance(error, errors.GatedRepoError):
            page = _printable(f"{constants.ENDPOINT}/{self.id}")
            advice = f"Accept its terms at {page}, then set HF_TOKEN to your token."
            return FetchError(f"{model} is gated ({reply}).", advice)
        if isinstance(error, errors.RevisionNotFoundError):
            advice = "Name a branch, tag or commit."
            return FetchError(f"{model} has no revision {self.revision}.", advice)
        cause = f"Can't fetch {model}: the Hub answered {reply.removesuffix('.')}."
        if status in (401, 403) and re.search("credentials|token", message or "", re.IGNORECASE):
            return FetchError(cause, "Check HF_TOKEN, or the token saved by `hf auth login`.")
        if status not in (401, 403, 404) or self.commit or self.id == names.hub_id(names.DEFAULT):
            return FetchError(cause, ADVICE)
        at = "" if self.revision == "main" else f" at revision {self.revision}"
        advice = "Check the name against `sdpa models`; for a private or gated one, set HF_TOKEN."
        if close := difflib.get_close_matches(model.lower(), [*names.ALIASES, names.TEXTBOOK], 1):
            advice = f"Did you mean -m {close[0]}?"
        cause = f"There is no folder {model}, and the Hub offers no such model{at} ({reply})."
        return FetchError(cause, advice)


class _NoProgressBar(utils.tqdm):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]


def _is_plain_not_found(error: errors.HfHubHTTPError) -> bool:
    """Whether it is a 403 or 404 without the Hub's X-Error-Code, as mirrors send."""
    response = error.response
    return response.status_code in (403, 404) and "X-Error-Code" not in response.headers


def _headers() -> dict[str, str]:
    headers = utils.build_hf_headers(library_name="sdpa", library_version=__version__)
    token = headers.get("authorization", "")
    if not (token.isascii() and token.isprintable()):  # the HTTP client's error would print it
        raise ValueError("HF_TOKEN, or the saved token, holds characters that no token has")
    return headers | {"Accept-Encoding": "identity"}


def _printable(text: str) -> str:
    """One short line, without the password or signature that a URL in it may carry."""
    return one_line(re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", text), 200)


def _read_timeout() -> float:
    seconds = os.environ.get("SDPA_HUB_TIMEOUT") or str(DEFAULT_TIMEOUT)
    if not seconds.replace(".", "", 1).isdecimal() or float(seconds) == 0:
        raise InputError(f"SDPA_HUB_TIMEOUT is a number of seconds above 0, not {seconds!r}.")
    return min(float(seconds), 86_400)  # a socket rejects a huge timeout
