"""Fetch the files that a model needs from the Hugging Face Hub, all at one commit."""

import difflib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the library is imported

import huggingface_hub
from huggingface_hub import constants, errors

from sdpa_cli.checkpoint import cache, folder, names
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.watchdog import Watchdog, watchable
from sdpa_cli.errors import FetchError, ModelError, SdpaError
from sdpa_cli.notices import Listener
from sdpa_cli.printable import file_size, shorten

WAYS_OUT = (
    "Ways out: try again; copy the model here and use -m FOLDER; set HF_ENDPOINT to a mirror; "
    "or use -m textbook, which needs no download."
)


def fetch(
    model: str, revision: str, vet: Callable[[Config], object], listener: Listener, weights: bool
) -> folder.Folder:
    try:
        with watchable():
            return _fetch(_Repository(model, revision), vet, listener, weights)
    except SdpaError:
        raise
    except Exception as problem:  # the library and its HTTP client share no narrower base
        raise _explain(model, revision, problem) from problem


def fetch_missing(found: folder.Folder, wanted: list[str], listener: Listener) -> None:
    """Add files to a snapshot, for as long as the Hub answers."""
    repo = _Repository(cache.repository(found), found.path.name)
    with suppress(Exception), watchable():
        if not repo.has(names.CONFIG):
            return
        for name in wanted:
            if repo.has(name):
                listener.note(f"Downloading {name} of {found.model} into the cache.")
                repo.get(name)
            else:
                cache.record(found, found.path.name, [name])


def _fetch(
    repo: "_Repository", vet: Callable[[Config], object], listener: Listener, weights: bool
) -> folder.Folder:
    folder.require_config(repo.model, repo.has)
    found = folder.Folder(repo.model, repo.commit, repo.get(names.CONFIG).parent)
    vet(found.config())
    if not weights:
        return found

    large = folder.weight_names(repo.model, repo.has, repo.get)
    small = [*folder.tokenizer_names(repo.model, repo.has), *filter(repo.has, names.OPTIONAL)]
    if lost := [name for name in large if not repo.has(name)]:
        raise ModelError(f"{repo.model} lacks {lost[0]}, a part of its weights.")
    # The weights come last: a snapshot that has them has everything.
    wanted = [name for name in (*small, *large) if not found.has(name)]
    total = sum(repo.size(name) for name in wanted)
    if wanted:
        listener.note(
            f"Downloading {repo.model} ({file_size(total)}) into the cache. This happens once."
        )
    with listener.progress("Downloading", lambda: total, "bytes") as show:
        for name in wanted:
            repo.get(name, show)
    cache.record(found, repo.revision, [name for name in names.OPTIONAL if not repo.has(name)])
    return found


class _Repository:
    """A model on the Hub, pinned to the commit that its first answer names."""

    def __init__(self, model: str, revision: str) -> None:
        self.model, self.revision = model, revision
        self.commit: str | None = None
        self._files: dict[str, huggingface_hub.HfFileMetadata | None] = {}
        self._received = 0

    def has(self, name: str) -> bool:
        if name not in self._files:
            self._files[name] = Watchdog().run(lambda: self._ask(name))
        return self._files[name] is not None

    def size(self, name: str) -> int:
        return getattr(self._files[name], "size", 0) or 0

    def get(self, name: str, show: Callable[[int], None] = lambda done: None) -> Path:
        before, watchdog = self._received, Watchdog()

        class Bar(huggingface_hub.utils.tqdm):  # type: ignore[name-defined,misc]
            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"disable": True})

            def update(self, n: int) -> None:
                self.n += n
                watchdog.reached(self.n)
                show(before + self.n)

        blobs = cache.home(self.model) / "blobs"
        drafts = f"{getattr(self._files[name], 'etag', '')}*.incomplete"
        others = set(blobs.glob(drafts))
        try:
            path = watchdog.run(
                lambda: huggingface_hub.hf_hub_download(
                    self.model, name, revision=self.commit, cache_dir=cache.root(), tqdm_class=Bar
                )
            )
        except BaseException:
            for draft in set(blobs.glob(drafts)) - others:
                with suppress(OSError):
                    draft.unlink()
            raise
        self._received += self.size(name)
        return Path(path)

    def _ask(self, name: str) -> huggingface_hub.HfFileMetadata | None:
        url = huggingface_hub.hf_hub_url(self.model, name, revision=self.commit or self.revision)
        try:
            file = huggingface_hub.get_hf_file_metadata(url, timeout=Watchdog.patience() + 1)
        except errors.EntryNotFoundError:
            return None
        except errors.HfHubHTTPError as problem:
            # Once the repository has answered, a mirror's bare refusal means "absent".
            if self.commit and problem.response.status_code in (403, 404):
                return None
            raise
        if not file.commit_hash:
            raise ConnectionError("it doesn't answer as a Hugging Face Hub does")
        self.commit = self.commit or file.commit_hash
        return file


def _explain(model: str, revision: str, problem: BaseException) -> FetchError:
    while isinstance(problem, errors.LocalEntryNotFoundError) and problem.__cause__:
        problem = problem.__cause__
    status = getattr(getattr(problem, "response", None), "status_code", None)
    if isinstance(problem, errors.GatedRepoError):
        return FetchError(
            f"{model} is gated.",
            f"Accept its terms at {constants.ENDPOINT}/{model}, then set HF_TOKEN to your token.",
        )
    if isinstance(problem, errors.RevisionNotFoundError):
        return FetchError(f"{model} has no revision {revision}.", "Name a branch, tag or commit.")
    if status in (401, 403, 404) and model != names.ALIASES[names.DEFAULT]:
        close = difflib.get_close_matches(model.lower(), [*names.ALIASES, names.TEXTBOOK], 1)
        at = "" if revision == "main" else f" at revision {revision}"
        return FetchError(
            f"There is no folder {model}, and the Hub offers no such model{at} (HTTP {status}).",
            f"Did you mean -m {close[0]}?"
            if close
            else "Check the name against `sdpa models`; for a private or gated one, set HF_TOKEN.",
        )
    if isinstance(problem, errors.OfflineModeIsEnabled):
        cause = "it isn't in the cache, and HF_HUB_OFFLINE is set"
    elif status:
        cause = f"{constants.ENDPOINT} answered HTTP {status}"
    elif isinstance(problem, TimeoutError):
        cause = (
            f"{constants.ENDPOINT} stalled or broke off, and nothing new came for "
            f"{Watchdog.patience():g} seconds (SDPA_HUB_TIMEOUT sets that limit)"
        )
    elif (
        isinstance(problem, OSError) and problem.errno and not isinstance(problem, ConnectionError)
    ):
        cause = f"the cache {cache.root()} can't be written ({problem.strerror}); HF_HOME moves it"
    else:
        cause = f"the connection to {constants.ENDPOINT} failed ({shorten(str(problem), 100)})"
    return FetchError(f"Can't fetch {model}: {cause}.", WAYS_OUT)
