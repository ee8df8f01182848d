"""The answer as it is, and as it is after each of many changes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from sdpa_cli.analysis.predict.task import Metric, Score, Task, key_of, unshifted
from sdpa_cli.engine.tracing import ModelInput, Trace
from sdpa_cli.engine.variants import Variant, run_variants
from sdpa_cli.errors import InputError

MOST_OPERATIONS = 1e14
"""Of arithmetic, for one question. That is about a quarter of an hour on two cores."""

SLOW = 1e11  # operations, which take about a second and so are worth a progress bar


class Changes(NamedTuple):
    """A set of changes, before any is made."""

    total: int
    noun: str  # what is changed, in the plural
    instead: str  # what to ask for if they are too many
    layers: float  # how many layers each has to run, on average
    variants: Callable[[Metric, Trace], Iterable[Variant]]


class Experiment:
    def __init__(self, task: Task, restartable: bool) -> None:
        self.task, self.model = task, task.model
        self._restartable = restartable
        self._traces: dict[Hashable, Trace] = {}
        with self.model.running():
            if task.follows_own_run:  # one run then both picks the answer and is its trace
                feed = task.feed(task.passage)
                task.known[key_of(feed)] = self._trace(feed).states
            self.target = task.target()
        self.metrics = [metric for metric in (self.target.metric, self.target.rival) if metric]

    @cached_property
    def traces(self) -> list[Trace]:
        """The unchanged run for each gauge."""
        passage = self.task.passage
        return [
            self._trace(metric.feed(passage, unshifted), metric.asking) for metric in self.metrics
        ]

    def _trace(self, feed: ModelInput, asking: Sequence[int] | None = None) -> Trace:
        asking = asking or feed.read
        if (key := (key_of(feed), tuple(asking))) not in self._traces:
            self._traces[key] = Trace(self.model, feed, asking, self._restartable)
        return self._traces[key]

    @cached_property
    def verdict(self) -> Score:
        with self.model.running():
            pairs = zip(self.metrics, self.traces, strict=True)
            (verdict,) = _joined([g.judge([trace.feed], [trace.states]) for g, trace in pairs])
        return verdict

    def after(self, changes: Changes) -> list[Score]:
        operations = check_work(self.task, changes) * len(self.metrics)
        verdicts: list[list[Score]] = []
        with self.model.progress(
            "Changing", changes.total, changes.noun, operations > SLOW
        ) as show:

            def report(done: float) -> None:
                show(int((len(verdicts) * changes.total + done) / len(self.metrics)))

            for metric, trace in zip(self.metrics, self.traces, strict=True):
                variants = changes.variants(metric, trace)
                verdicts.append(run_variants(self.model, trace, variants, metric.judge, report))
        return _joined(verdicts)


def _joined(verdicts: list[list[Score]]) -> list[Score]:
    if len(verdicts) == 1:
        return verdicts[0]
    return [own.against(rival) for own, rival in zip(*verdicts, strict=True)]


def check_work(task: Task, changes: Changes) -> float:
    """Roughly how many operations the changes take. Too many are refused."""
    sizes, tokens = task.model.sizes, float(len(task.passage.tokens))
    # A layer has about 12 matrices of width × width. In a narrow one, the rest takes longer.
    per_token = max(24 * sizes.width**2, 1e5) + 4 * tokens * max(sizes.width, 64)
    if task.model.network.causal:
        tokens /= 2  # those before a change don't run again
    operations = changes.total * changes.layers * tokens * per_token
    if operations > MOST_OPERATIONS:
        raise InputError(
            f"Running {len(task.passage.tokens):,} tokens again for each of {changes.total:,} "
            f"{changes.noun} is {operations / MOST_OPERATIONS:.1f} times the most that `why` takes "
            f"on, which is about a quarter of an hour on two cores. Use {changes.instead}."
        )
    return operations
