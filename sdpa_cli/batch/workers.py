"""Compute texts in chunks on several cores, and return the outcomes in order."""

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

from sdpa_cli.api import Result
from sdpa_cli.api.bulk import Bulk, Request
from sdpa_cli.batch.grading import Grader
from sdpa_cli.batch.state import ManifestEntry
from sdpa_cli.describe import manifest_fields
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.readers.texts import InputText
from sdpa_cli.records import Json, Record
from sdpa_cli.render import data, formats

# The most that one chunk may hold.
CHUNK_CHARACTERS = 32_000
CHUNK_WEIGHTS = 4_000_000


class Job(NamedTuple):
    text: InputText
    formats: Sequence[str]  # those still to be made
    entry: ManifestEntry | None = None  # in an output folder


@dataclass
class Outcome:
    problem: str | None = None
    notices: Sequence[Notice] = ()
    manifest_fields: Json = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)  # by format; none if --only drops it
    render_notices: list[Notice] = field(default_factory=list)  # such as a missing font


def compute(bulk: Bulk, grader: Grader, jobs: Sequence[Job]) -> list[Outcome]:
    results = iter(bulk.answers([_request(job) for job in jobs if not job.text.problem]))
    return [
        Outcome(job.text.problem) if job.text.problem else _encode(bulk, next(results), grader, job)
        for job in jobs
    ]


def _request(job: Job) -> Request:
    return Request(job.text.text, job.text.source, job.text.options)


def _encode(bulk: Bulk, result: Result[Record] | InputError, grader: Grader, job: Job) -> Outcome:
    if isinstance(result, InputError):
        return Outcome(str(result))
    try:
        summary, grade = manifest_fields(result.value), Json()
        if grader.task == "next" and (label := grader.label_of(job.text.kept)):
            grade["continuation"] = bulk.continuation(_request(job), result, label)
        grade |= grader.grade(summary | grade, job.text.kept)
        grade |= {"only": "wrong"} if grader.only_wrong and grader.keeps(grade) else {}
        outcome = Outcome(None, result.value.notices, summary | grade)
        for name in job.formats if grader.keeps(grade) else ():
            if grade and name == "json":
                record = result.value.to_json(result.render_options.top)
                outcome.contents[name] = data.json_line(record | grade)
            else:
                outcome.contents[name], notices = result.encode(name)
                outcome.render_notices += notices
    except InputError as problem:
        return Outcome(str(problem))
    return outcome


class Workers:
    """A pool of processes. Threads wouldn't help: drawing and JSON hold the GIL."""

    def __init__(
        self, bulk: Bulk, grader: Grader, cores: int, receive: Callable[[Job, Outcome], None]
    ) -> None:
        self._bulk, self._grader, self._cores, self._receive = bulk, grader, cores, receive
        self._pool: ProcessPoolExecutor | None = None
        self._pool_size = self._added = 0
        self._running: deque[tuple[list[Job], Future[list[Outcome]]]] = deque()
        self._waiting: list[Job] = []
        self._waiting_chunks = 0.0
        self._chunk_size = min(4, bulk.chunk_size)  # starts small, so the first results come soon

    def add(self, job: Job) -> None:
        self._waiting.append(job)
        self._added += 1
        characters = sum(map(len, [job.text.text, *job.text.options.values()]))
        weights = self._bulk.map_count * (characters / 4) ** 2
        self._waiting_chunks += max(
            1 / self._chunk_size, characters / CHUNK_CHARACTERS, weights / CHUNK_WEIGHTS
        )
        if self._waiting_chunks >= self._cores:
            self._submit()
            self._chunk_size = min(self._chunk_size * 4, self._bulk.chunk_size)

    def drain(self) -> None:
        """Finish every job. Called when the input has ended, or has nothing more for now."""
        self._submit()
        self._collect(leave=0)

    def close(self) -> None:
        if self._pool:
            self._stop.send_bytes(b"stop")  # a worker may be in the middle of a long chunk
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def _submit(self) -> None:
        jobs, self._waiting, self._waiting_chunks = self._waiting, [], 0
        if self._cores == 1 or (len(jobs) < 2 and not self._pool):
            self._deliver(jobs, compute(self._bulk, self._grader, jobs))
            return
        pool, count = self._grow_pool(), len(jobs)
        for core in range(self._cores):
            if chunk := jobs[core * count // self._cores : (core + 1) * count // self._cores]:
                self._running.append((chunk, pool.submit(_compute_in_worker, chunk)))
        self._collect(leave=self._cores + 1)

    def _collect(self, leave: int) -> None:
        """Deliver finished chunks in order, waiting until at most `leave` are running."""
        while self._running and (len(self._running) > leave or self._running[0][1].done()):
            jobs, future = self._running.popleft()
            self._deliver(jobs, future.result())

    def _deliver(self, jobs: list[Job], outcomes: list[Outcome]) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            self._receive(job, outcome)

    def _grow_pool(self) -> ProcessPoolExecutor:
        """Return a pool with no more workers than texts so far, replacing it when it can double."""
        size = min(self._cores, self._added)
        if self._pool and (size == self._pool_size or size < min(2 * self._pool_size, self._cores)):
            return self._pool
        self._collect(leave=0)
        self.close()
        for name in self._bulk.formats:
            formats.load_writer(name)  # import it once, before forking
        os.environ.setdefault(
            "VECLIB_MAXIMUM_THREADS", "1"
        )  # threadpoolctl can't limit Apple's BLAS
        # Only Linux forks safely. The variable lets the tests try "spawn" there too.
        default = "fork" if sys.platform == "linux" else "spawn"
        context = multiprocessing.get_context(os.environ.get("SDPA_START_METHOD") or default)
        self._stopped, self._stop = context.Pipe(duplex=False)
        arguments = self._bulk, self._grader, self._stopped
        self._pool = ProcessPoolExecutor(size, context, _start_worker, arguments)
        self._pool_size = size
        return self._pool


_worker_task: tuple[Bulk, Grader]
_idle = threading.Lock()  # held by a worker whenever it isn't computing


def _start_worker(bulk: Bulk, grader: Grader, stopped: Connection) -> None:
    global _worker_task
    _worker_task = bulk, grader
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides how to stop
    threadpool_limits(1)
    _idle.acquire()
    threading.Thread(target=_exit_when_stopped, args=(stopped,), daemon=True).start()


def _exit_when_stopped(stopped: Connection) -> None:
    """End the worker if its parent dies, or tells it to stop while it is computing.

    If it ended while sending its outcomes, the parent would wait for the rest for ever.
    """
    if parent := multiprocessing.parent_process():
        wait([stopped, parent.sentinel])
        while parent.is_alive() and not _idle.acquire(timeout=0.05):
            continue
        os._exit(1)


def _compute_in_worker(jobs: Sequence[Job]) -> list[Outcome]:
    _idle.release()
    try:
        return compute(*_worker_task, jobs)
    finally:
        _idle.acquire()
