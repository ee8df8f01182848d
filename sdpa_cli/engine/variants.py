"""Run many variants of one traced input, and compute again only what each can change.

A variant joins the pass at the first layer that it edits. In a decoder, the tokens before its
first change keep their keys and values. The last layer finishes only the tokens that are read.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import LongPass
from sdpa_cli.engine.threads import ThreadPool
from sdpa_cli.engine.tracing import ModelInput, Trace
from sdpa_cli.models.attend import states_after
from sdpa_cli.models.pack import Edit, EncoderOutput, PackedBatch
from sdpa_cli.types import Array

CORE_TOKENS = 2048
"""So many tokens run at once on each core, which keeps memory flat in the number of variants."""

Measured = TypeVar("Measured")


class Variant(NamedTuple):
    feed: ModelInput
    edit: Edit | None = None
    start: int = 0  # the first position whose output the edit can change


class _Job(NamedTuple):
    """What one variant has to run through one stack."""

    first: int  # layer
    seen: int  # tokens that are as in the trace
    ids: Sequence[int]  # the tokens after those
    segments: Sequence[int]
    read: Sequence[int]  # among `ids`
    edit: Edit | None


def run_variants(
    model: LoadedModel,
    trace: Trace,
    variants: Iterable[Variant],
    measure: Callable[[list[ModelInput], list[Array]], list[Measured]],
    show: Callable[[float], None],
) -> list[Measured]:
    """What `measure` makes of each variant's states, in order. `show` gets how many are done."""
    found: list[Measured] = []
    if trace.is_long:  # each pass uses all cores by itself
        for feed, seen in ((variant.feed, _seen(trace, variant)) for variant in variants):
            run = LongPass(
                model, feed.tokens.ids, feed.tokens.segments, known=trace.past, seen=seen
            )
            states = run.states_at(feed.read)
            with model.running():
                found += measure([feed], [states])
            show(len(found))
        return found

    shares: list[_Share] = []

    def work(share: _Share) -> list[Measured]:
        states = share.run(pool.check)
        with model.running():
            return measure([variant.feed for variant in share.variants], states)

    def report() -> None:
        show(len(found) + sum(share.done for share in shares))

    with ThreadPool() as pool:
        for wave in _waves(trace, variants, pool.size * CORE_TOKENS):
            # Dealt out in turn, so that each core gets early and late layers alike.
            hands = min(pool.size, len(wave)) if _tokens(trace, wave) >= 64 * pool.size else 1
            shares[:] = [_Share(model, trace, wave[hand::hands]) for hand in range(hands)]
            dealt = pool.map(work, shares, report)
            found.extend(dealt[place % hands][place // hands] for place in range(len(wave)))
            show(len(found))
    return found


def _waves(trace: Trace, variants: Iterable[Variant], room: int) -> Iterator[list[Variant]]:
    wave: list[Variant] = []
    tokens = 0
    for variant in variants:
        size = _tokens(trace, [variant])
        if wave and tokens + size > room:
            yield wave
            wave, tokens = [], 0
        wave.append(variant)
        tokens += size
    if wave:
        yield wave


def _tokens(trace: Trace, variants: list[Variant]) -> int:
    """How many tokens they are charged for: half for those whose keys are only copied."""
    total = 0
    for variant in variants:
        length = len(variant.feed.tokens) + len(variant.feed.fed or ())
        total += length - _seen(trace, variant) // 2
    return total


def _seen(trace: Trace, variant: Variant) -> int:
    """How many tokens at the start of the last stack need not run again."""
    feed, edit = variant.feed, variant.edit
    if not trace.has_keys_for(feed) or (feed.fed and _changes_memory(variant)):
        return 0
    if edit:
        return min(variant.start, *feed.read)
    pairs = enumerate(zip(feed.tokens.ids, trace.feed.tokens.ids, strict=False))
    shared = next((place for place, (new, old) in pairs if new != old), len(trace.feed.tokens))
    return min(shared, *feed.read)


def _changes_memory(variant: Variant) -> bool:
    return variant.edit is None or variant.edit.kind == "encoder"


class _Share:
    """The variants that one core runs together. They come in the order of their first layers."""

    def __init__(self, model: LoadedModel, trace: Trace, variants: list[Variant]) -> None:
        self._model, self._trace, self.variants = model, trace, variants
        self.done = 0.0

    def run(self, check: Callable[[], None]) -> list[Array]:
        """The states of each variant where it is read. `check` raises if the work is called off."""
        trace, variants = self._trace, self.variants
        if not trace.memory:
            jobs = [self._job(v, v.feed.tokens.ids, v.feed.read) for v in variants]
            return self._through(jobs, None, check)

        lengths = [len(variant.feed.tokens) for variant in variants]
        memory = EncoderOutput(trace.memory.states, lengths)  # its keys and values are in the trace
        if _changes_memory(variants[0]):
            jobs = [self._job(v, v.feed.tokens.ids, range(len(v.feed.tokens))) for v in variants]
            memory = EncoderOutput(np.concatenate(self._through(jobs, None, check)), lengths)
            variants = [Variant(variant.feed) for variant in variants]
        jobs = [self._job(v, v.feed.fed or [], v.feed.read) for v in variants]
        return self._through(jobs, memory, check)

    def _job(self, variant: Variant, ids: list[int], read: Sequence[int]) -> _Job:
        seen, tokens = _seen(self._trace, variant), variant.feed.tokens
        segments = tokens.segments if ids is tokens.ids else [0] * len(ids)
        first = min(variant.edit.layers) if variant.edit else 0
        after = [position - seen for position in read]
        return _Job(first, seen, ids[seen:], segments[seen:], after, variant.edit)

    def _through(
        self, jobs: list[_Job], memory: EncoderOutput | None, check: Callable[[], None]
    ) -> list[Array]:
        """One stack. The pack grows as it reaches the layer where each job begins."""
        model, in_decoder = self._model, memory is not None
        depth, _ = model.sizes.grid("decoder" if in_decoder else "encoder")
        work, joined = sum(depth - job.first for job in jobs), 0
        stacks = 2 if self._trace.memory and _changes_memory(self.variants[0]) else 1
        x: Array | None = None
        for index in range(jobs[0].first, depth):
            check()
            active = [job for job in jobs if job.first <= index]
            if index > 0 and active[joined:]:
                before = self._trace.inputs[in_decoder, index]
                joining = [before[job.seen :] for job in active[joined:]]
                x = np.concatenate(joining if x is None else [x, *joining])
            joined = len(active)
            pack = self._pack(active, memory, is_last=index == depth - 1)
            with model.running():
                x = states_after(model.network.run(model.weights, pack, range(index, index + 1), x))
            self.done += len(jobs) * len(active) / work / stacks
        assert x is not None
        model.check_finite(x)
        return np.split(x, list(accumulate(len(job.read) for job in jobs[:-1])))

    def _pack(self, jobs: list[_Job], memory: EncoderOutput | None, is_last: bool) -> PackedBatch:
        read = None
        if is_last:
            starts = accumulate((len(job.ids) for job in jobs), initial=0)
            read = np.concatenate(
                [np.add(job.read, n) for job, n in zip(jobs, starts, strict=False)]
            )
        has_new_memory = memory is not None and _changes_memory(self.variants[0])
        return PackedBatch(
            [job.ids for job in jobs],
            [job.segments for job in jobs],
            memory=memory and EncoderOutput(memory.states, memory.lengths[: len(jobs)]),
            past=None if has_new_memory else self._trace.past,
            seen=[job.seen for job in jobs],
            edits=[job.edit for job in jobs],
            read=read,
        )
