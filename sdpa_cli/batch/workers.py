"""Compute texts in chunks on several cores, and hand back the outcomes in order."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from sdpa_cli.api.bulk import BulkQuestion, Request
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.readers.corpus import Entry
from sdpa_cli.render import formats
from sdpa_cli.types.result import Record

CHUNK_CHARACTERS = 32_000
CHUNK_NUMBERS = 4_000_000


class Job(NamedTuple):
    text: Entry
    formats: Sequence[str]  # those still to be made
    name: str = ""  # in an output folder


@dataclass
class Outcome:
    problem: str | None = None
    contents: dict[str, bytes] = field(default_factory=dict)
    notices: Sequence[Notice] = ()
    remarks: list[Notice] = field(default_factory=list)  # from drawing it on this machine
    manifest_fields: Record = field(default_factory=dict)


def compute(bulk: BulkQuestion, chores: Sequence[Job]) -> list[Outcome]:
    outcomes = [Outcome(chore.text.problem) for chore in chores]
    sound = [place for place, outcome in enumerate(outcomes) if not outcome.problem]
    texts = (chores[place].text for place in sound)
    requests = [Request(text.text, text.source, text.options) for text in texts]
    for place, result in zip(sound, bulk.answers(requests), strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            outcome = Outcome(
                notices=result.value.notices, manifest_fields=result.value.manifest_fields()
            )
            for name in chores[place].formats:
                outcome.contents[name], remarks = result.encode(name)
                outcome.remarks += remarks
        except InputError as problem:
            outcome = Outcome(str(problem))
        outcomes[place] = outcome
    return outcomes


class Workers:
    """Processes, not threads: drawing and JSON are Python code, which one lock would serialise."""

    def __init__(
        self, bulk: BulkQuestion, jobs: int, receive: Callable[[Job, Outcome], None]
    ) -> None:
        self._bulk, self._jobs, self._receive = bulk, jobs, receive
        self._pool: ProcessPoolExecutor | None = None
        self._size = 0  # of the pool
        self._added = 0
        self._running: deque[tuple[list[Job], Future[list[Outcome]]]] = deque()
        self._waiting: list[Job] = []
        self._load = 0.0  # of the waiting chores, in chunks
        self._chunk = min(4, bulk.at_once)  # grows, so that the first results come soon

    def add(self, chore: Job) -> None:
        self._waiting.append(chore)
        self._added += 1
        size = sum(map(len, [chore.text.text, *chore.text.options.values()]))
        numbers = self._bulk.map_count * (size / 4) ** 2
        self._load += max(1 / self._chunk, size / CHUNK_CHARACTERS, numbers / CHUNK_NUMBERS)
        if self._load >= self._jobs:
            self._send()
            self._chunk = min(self._chunk * 4, self._bulk.at_once)

    def drain(self) -> None:
        """Finish all that has been added. The input has ended, or has nothing more for now."""
        self._send()
        self._collect(leave=0)

    def close(self) -> None:
        if self._pool:
            self._stop.send_bytes(b"stop")  # a worker may be in the middle of a long chunk
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def _send(self) -> None:
        chores, self._waiting, self._load = self._waiting, [], 0
        if self._jobs == 1 or (len(chores) < 2 and not self._pool):
            self._deliver(chores, compute(self._bulk, chores))
            return
        pool, count = self._large_enough_pool(), len(chores)
        for job in range(self._jobs):
            if chunk := chores[job * count // self._jobs : (job + 1) * count // self._jobs]:
                self._running.append((chunk, pool.submit(_compute, chunk)))
        self._collect(leave=self._jobs + 1)

    def _collect(self, leave: int) -> None:
        while self._running and (len(self._running) > leave or self._running[0][1].done()):
            chores, future = self._running.popleft()
            self._deliver(chores, future.result())

    def _deliver(self, chores: list[Job], outcomes: list[Outcome]) -> None:
        for chore, outcome in zip(chores, outcomes, strict=True):
            self._receive(chore, outcome)

    def _large_enough_pool(self) -> ProcessPoolExecutor:
        """It has no more workers than there have been texts, and gives way to a larger one."""
        size = min(self._jobs, self._added)
        has_outgrown = size > self._size and size >= min(2 * self._size, self._jobs)
        if not self._pool or has_outgrown:
            self._collect(leave=0)
            self.close()
            self._pool, self._size = self._start(size), size
        return self._pool

    def _start(self, size: int) -> ProcessPoolExecutor:
        for name in self._bulk.formats:
            formats.writer(name)  # imported once here, a fork has it too
        # Only Linux forks safely. The variable lets the tests try the other way there too.
        method = os.environ.get("SDPA_START_METHOD") or (
            "fork" if sys.platform == "linux" else "spawn"
        )
        context = multiprocessing.get_context(method)
        self._stopped, self._stop = context.Pipe(duplex=False)
        return ProcessPoolExecutor(size, context, _begin, (self._bulk, self._stopped))


_bulk: BulkQuestion
_may_end = threading.Lock()  # held by a worker whenever it isn't computing


def _begin(bulk: BulkQuestion, stopped: Connection) -> None:
    global _bulk
    _bulk = bulk
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides how to stop
    threadpool_limits(1)
    _may_end.acquire()
    threading.Thread(target=_end_when, args=(stopped,), daemon=True).start()


def _end_when(stopped: Connection) -> None:
    """A worker ends when its parent dies, or says so while it computes.

    If it ended while sending its outcomes, the parent would wait for the rest for ever.
    """
    if parent := multiprocessing.parent_process():
        wait([stopped, parent.sentinel])
        while parent.is_alive() and not _may_end.acquire(timeout=0.05):
            continue
        os._exit(1)


def _compute(chores: Sequence[Job]) -> list[Outcome]:
    _may_end.release()
    try:
        return compute(_bulk, chores)
    finally:
        _may_end.acquire()
