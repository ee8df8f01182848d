"""One HTTP request, made in a thread so that we decide how long to wait for it.

A socket's timeout won't do. It leaves out the lookup of the name, starts afresh for each of a
host's addresses, and ends the connection at the moment when we only want to say that it is slow.
"""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import httpx2

from sdpa_cli.checkpoint.setbacks import BrokenLink
from sdpa_cli.errors import Listener
from sdpa_cli.formatting import shorten

GLANCE = 0.1  # seconds; waiting in short steps lets Ctrl-C through on Windows too


def site_of(url: httpx2.URL) -> str:
    """The scheme, host and port, without the password or signature that a URL may carry."""
    return f"{url.scheme}://{url.netloc.decode()}"


class Exchange:
    """Tells the listener of a silence of `patience` seconds, and gives up at one of `limit`."""

    def __init__(
        self,
        client: httpx2.Client,
        request: httpx2.Request,
        patience: float,
        limit: float,
        listener: Listener,
    ) -> None:
        self._site = site_of(request.url)
        self._patience, self._limit, self._listener = patience, limit, listener
        # The response, then the pieces of its body, then None. An exception may come at any point.
        self._arrivals: queue.Queue[Any] = queue.Queue(maxsize=16)
        self._closed = False
        threading.Thread(target=self._receive, args=(client, request), daemon=True).start()

    def response(self) -> httpx2.Response:
        response: httpx2.Response = self._take()
        return response

    def body(self) -> Iterator[bytes]:
        return iter(self._take, None)

    def close(self) -> None:
        self._closed = True

    def _take(self) -> Any:
        start, told = time.monotonic(), False
        while (silence := time.monotonic() - start) < self._limit:
            if silence > self._patience and not told:
                self._listener.note(
                    f"Nothing has come from {self._site} for {self._patience:g} seconds. Waiting."
                )
                told = True
            try:
                arrival = self._arrivals.get(timeout=GLANCE)
            except queue.Empty:
                continue
            if isinstance(arrival, Exception):
                reason = shorten(str(arrival) or type(arrival).__name__, 100)
                raise BrokenLink(f"the connection to {self._site} failed ({reason})") from arrival
            return arrival
        raise BrokenLink(
            f"{self._site} stalled, and sent nothing for {self._limit:g} seconds "
            "(raise SDPA_HUB_TIMEOUT to wait longer)"
        )

    def _receive(self, client: httpx2.Client, request: httpx2.Request) -> None:
        try:
            with closing(client.send(request, stream=True)) as response:
                self._hand_over(response)
                for piece in response.iter_bytes():
                    if self._closed:
                        return
                    self._hand_over(piece)
            self._hand_over(None)
        except Exception as problem:
            self._hand_over(problem)

    def _hand_over(self, arrival: object) -> None:
        while not self._closed:
            with suppress(queue.Full):
                self._arrivals.put(arrival, timeout=GLANCE)
                return
