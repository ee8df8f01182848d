"""Talking to the Hub: where it is, who may see the token, and when to try again."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple, TypeVar

import httpx2

from sdpa_cli import __version__
from sdpa_cli.checkpoint.exchange import Exchange, site_of
from sdpa_cli.checkpoint.setbacks import BrokenLink, DownloadError, HubRefusal
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.formatting import shorten

T = TypeVar("T")

PATIENCE = 6  # seconds of silence, unless SDPA_HUB_TIMEOUT says otherwise
LONG_PATIENCE = 5  # times as long, once the Hub is known to be there
PAUSES = (1, 2, 4)  # seconds before each new try
PAUSES_UNDER_WAY = (*PAUSES, 8, 15, 30, 60)  # when part of a file has come
LONGEST_RETRY_AFTER = 120
MOST_REDIRECTS = 10


class HubReply(NamedTuple):
    headers: httpx2.Headers
    body: Iterator[bytes]


class HubConnection:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self._patience = _patience()
        self._has_answered = False
        try:
            # The library knows where the settings are kept. A malformed one fails its import.
            from huggingface_hub import constants, get_token

            if constants.HF_HUB_OFFLINE:
                raise DownloadError("it isn't in the cache, and HF_HUB_OFFLINE is set")
            self._endpoint = httpx2.URL(constants.ENDPOINT.rstrip("/") + "/")
            self._token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
            self._client = httpx2.Client(
                headers={"User-Agent": f"sdpa/{__version__}", "Accept-Encoding": "identity"},
                timeout=self._patience * (LONG_PATIENCE + 1),  # ends a thread that we gave up on
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as problem:
            raise DownloadError(
                "an HF_ variable, or a setting for a proxy or certificates, can't be used "
                f"({shorten(str(problem), 100)})"
            ) from problem
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise DownloadError("HF_TOKEN, or the saved token, holds characters that no token has")

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def request(self, method: str, path: str, start: int = 0) -> Iterator[HubReply]:
        """Ask for a file, from byte `start` on, wherever the Hub's redirects lead."""
        url = self._endpoint.join(path)
        about_the_file: dict[str, str] = {}  # the Hub says these, and its storage doesn't
        for _ in range(MOST_REDIRECTS):
            with closing(self._send(method, url, start)) as exchange:
                response = exchange.response()
                for name in ("X-Repo-Commit", "X-Linked-Etag", "X-Linked-Size"):
                    if name in response.headers:
                        about_the_file.setdefault(name, response.headers[name])
                knows_enough = method == "HEAD" and "X-Linked-Size" in about_the_file
                if response.next_request and not knows_enough:
                    url = response.next_request.url
                    continue
                if not (response.is_success or response.next_request):
                    raise _refusal(response)
                self._has_answered = True
                response.headers.update(about_the_file)
                yield HubReply(response.headers, exchange.body())
                return
        raise DownloadError(f"{site_of(url)} redirects without end")

    def persist(self, attempt: Callable[[], T], received: Callable[[], int] = lambda: 0) -> T:
        """Repeat an attempt while there is hope. One that gets further starts the count anew."""
        failures = 0
        while True:
            before = received()
            try:
                return attempt()
            except DownloadError as setback:
                if received() > before:
                    failures = 0
                pauses = PAUSES_UNDER_WAY if received() else PAUSES
                if failures >= len(pauses) or not self._may_pass(setback):
                    raise
                self._pause(setback, pauses[failures])
                failures += 1

    def _may_pass(self, setback: DownloadError) -> bool:
        if isinstance(setback, HubRefusal):
            return setback.is_passing
        return isinstance(setback, BrokenLink) and self._has_answered

    def _pause(self, setback: DownloadError, seconds: float) -> None:
        seconds *= min(self._patience / PATIENCE, 1)  # who waits less for an answer pauses less
        if isinstance(setback, HubRefusal):
            seconds = max(seconds, setback.retry_after)
        if seconds > LONGEST_RETRY_AFTER:
            raise DownloadError(
                f"{setback}, and asks for a wait of {seconds:.0f} seconds"
            ) from setback
        self.listener.note(f"Trying again in {round(seconds, 1):g} s: {setback}.")
        time.sleep(seconds)

    def _send(self, method: str, url: httpx2.URL, start: int) -> Exchange:
        headers = {"Range": f"bytes={start}-"} if start else {}
        if self._token and site_of(url) == site_of(self._endpoint):
            headers["Authorization"] = f"Bearer {self._token}"
        request = self._client.build_request(method, url, headers=headers)
        limit = self._patience * (LONG_PATIENCE if self._has_answered else 1)
        return Exchange(self._client, request, self._patience, limit, self.listener)


def _patience() -> float:
    seconds = os.environ.get("SDPA_HUB_TIMEOUT") or str(PATIENCE)
    if not seconds.replace(".", "", 1).isdecimal() or float(seconds) == 0:
        raise InputError(f"SDPA_HUB_TIMEOUT is a number of seconds above 0, not {seconds!r}.")
    return min(float(seconds), 86_400)  # a socket refuses a timeout of centuries


def _refusal(response: httpx2.Response) -> HubRefusal:
    code = response.headers.get("X-Error-Code", "")
    wait = _seconds_until(response.headers.get("Retry-After", ""))
    return HubRefusal(site_of(response.url), response.status_code, code, wait)


def _seconds_until(retry_after: str) -> float:
    """The header holds either a number of seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date and date[0] <= 9999 else 0
