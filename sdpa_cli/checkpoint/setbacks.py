"""What can go wrong between here and the Hub, and what to tell the user about it."""

import difflib

from sdpa_cli.checkpoint import cache, names
from sdpa_cli.errors import FetchError

WAYS_OUT = (
    "Ways out: try again; copy the model here and use -m FOLDER; set HF_ENDPOINT to a mirror; "
    "or use -m textbook, which needs no download."
)


class DownloadError(Exception):
    """The Hub didn't deliver. The text is a clause that says why."""


class BrokenLink(DownloadError):
    """A connection failed, fell silent or ended early."""


class HubRefusal(DownloadError):
    """An answer with an error status. The Hub adds a code of its own; a mirror may not."""

    def __init__(self, spec: str, status: int, code: str, retry_after: float) -> None:
        super().__init__(f"{spec} answered HTTP {status}")
        self.spec, self.status, self.code, self.retry_after = spec, status, code, retry_after

    @property
    def is_passing(self) -> bool:
        return self.status in (408, 429) or self.status >= 500


def explain(
    problem: DownloadError | OSError, model: str, revision: str, exists: bool
) -> FetchError:
    """`exists` says that the Hub has already shown a file of this model."""
    if isinstance(problem, OSError):
        return FetchError(
            f"Can't fetch {model}: the cache {cache.root()} can't be written "
            f"({problem.strerror}); HF_HOME moves it.",
            WAYS_OUT,
        )
    if isinstance(problem, HubRefusal):
        if problem.code == "GatedRepo":
            return FetchError(
                f"{model} is gated.",
                f"Accept its terms at {problem.spec}/{model}, then set HF_TOKEN to your token.",
            )
        if problem.code == "RevisionNotFound":
            return FetchError(
                f"{model} has no revision {revision}.", "Name a branch, tag or commit."
            )
        exists = exists or model == names.ALIASES[names.DEFAULT]
        if problem.status in (401, 403, 404) and not exists:
            return _no_such_model(model, revision, problem.status)
    return FetchError(f"Can't fetch {model}: {problem}.", WAYS_OUT)


def _no_such_model(model: str, revision: str, status: int) -> FetchError:
    close = difflib.get_close_matches(model.lower(), [*names.ALIASES, names.TEXTBOOK], 1)
    at = "" if revision == "main" else f" at revision {revision}"
    return FetchError(
        f"There is no folder {model}, and the Hub offers no such model{at} (HTTP {status}).",
        f"Did you mean -m {close[0]}?"
        if close
        else "Check the name against `sdpa models`; for a private or gated one, set HF_TOKEN.",
    )
