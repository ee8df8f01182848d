"""Compute texts in chunks on several cores, and hand back the outcomes in order."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from sdpa_cli import messages
from sdpa_cli.errors import InputError
from sdpa_cli.pipeline.maps import attention_of_many
from sdpa_cli.pipeline.model import Model
from sdpa_cli.pipeline.plan import Plan
from sdpa_cli.reading.corpus import Text
from sdpa_cli.render import formats
from sdpa_cli.settings import Look

CHUNK_TEXTS = 256  # enough that many share a length
CHUNK_CHARACTERS = 32_000
CHUNK_NUMBERS = 4_000_000


@dataclass(frozen=True)
class Recipe:
    """All that is the same for every text."""

    model: Model
    plan: Plan
    look: Look
    formats: Sequence[str]


class Task(NamedTuple):
    text: Text
    formats: Sequence[str]  # those still to be made
    name: str = ""


@dataclass
class Outcome:
    problem: str | None = None
    contents: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # about the machine, not about this text


def compute(recipe: Recipe, tasks: Sequence[Task]) -> list[Outcome]:
    outcomes = [Outcome(task.text.problem) for task in tasks]
    sound = [pair for pair in zip(tasks, outcomes, strict=True) if not pair[1].problem]
    texts = [task.text.text for task, _ in sound]
    results = attention_of_many(recipe.model, recipe.plan, texts, formats.Needs(recipe.formats))
    for (task, outcome), result in zip(sound, results, strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            placed = replace(result, source=task.text.source)
            with messages.held() as outcome.remarks:
                outcome.contents = {n: formats.writer(n)(placed, recipe.look) for n in task.formats}
            outcome.warnings = result.warnings
        except InputError as problem:
            outcome.problem = str(problem)
    return outcomes


class Workers:
    """Processes, not threads: drawing and JSON are Python code, which one lock would serialise."""

    def __init__(self, recipe: Recipe, jobs: int, receive: Callable[[Task, Outcome], None]) -> None:
        self._recipe, self._jobs, self._receive = recipe, jobs, receive
        self._pool: ProcessPoolExecutor | None = None
        self._running: deque[tuple[list[Task], Future[list[Outcome]]]] = deque()
        self._waiting: list[Task] = []
        self._load = 0.0  # of the waiting tasks, in chunks
        self._chunk = 4  # grows, so that the first results come soon
        self._most = 4 if recipe.plan.feeding.generate else CHUNK_TEXTS

    def add(self, task: Task) -> None:
        self._waiting.append(task)
        plan, size = self._recipe.plan, len(task.text.text)
        every_head = formats.Needs(task.formats).detail
        maps = len(plan.layers) * len(plan.heads) if every_head else plan.map_count
        numbers = maps * (size / 4) ** 2
        self._load += max(1 / self._chunk, size / CHUNK_CHARACTERS, numbers / CHUNK_NUMBERS)
        if self._load >= self._jobs:
            self._send()
            self._chunk = min(self._chunk * 4, self._most)

    def drain(self) -> None:
        """Finish all that has been added. The input has ended, or has nothing more for now."""
        self._send()
        self._collect(leave=0)

    def close(self) -> None:
        if self._pool:
            for worker in multiprocessing.active_children():
                worker.kill()
            self._pool.shutdown(cancel_futures=True)

    def _send(self) -> None:
        tasks, self._waiting, self._load = self._waiting, [], 0
        if self._jobs == 1 or (len(tasks) < 2 and not self._pool):
            self._deliver(tasks, compute(self._recipe, tasks))
            return
        pool, count = self._pool or self._start(), len(tasks)
        for job in range(self._jobs):
            if chunk := tasks[job * count // self._jobs : (job + 1) * count // self._jobs]:
                self._running.append((chunk, pool.submit(_compute, chunk)))
        self._collect(leave=self._jobs + 1)

    def _collect(self, leave: int) -> None:
        while self._running and (len(self._running) > leave or self._running[0][1].done()):
            tasks, future = self._running.popleft()
            self._deliver(tasks, future.result())

    def _deliver(self, tasks: list[Task], outcomes: list[Outcome]) -> None:
        for task, outcome in zip(tasks, outcomes, strict=True):
            self._receive(task, outcome)

    def _start(self) -> ProcessPoolExecutor:
        for name in self._recipe.formats:
            formats.writer(name)  # imported once here, a fork has it too
        # Only Linux forks safely. The variable lets the tests try the other way there too.
        method = os.environ.get("SDPA_START_METHOD") or (
            "fork" if sys.platform == "linux" else "spawn"
        )
        context = multiprocessing.get_context(method)
        self._pool = ProcessPoolExecutor(self._jobs, context, _begin, (self._recipe,))
        return self._pool


_recipe: Recipe


def _begin(recipe: Recipe) -> None:
    global _recipe
    _recipe = recipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides how to stop
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _compute(tasks: Sequence[Task]) -> list[Outcome]:
    return compute(_recipe, tasks)
