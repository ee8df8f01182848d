"""The loop of `sdpa batch`: read the texts, skip those that are done, compute, write."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import islice

from threadpoolctl import threadpool_limits

from sdpa_cli.api.bulk import Bulk
from sdpa_cli.batch.grading import Grader
from sdpa_cli.batch.workers import Job, Outcome, Workers
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural, quote, shorten
from sdpa_cli.messages import STDERR
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.paths import File, is_stream
from sdpa_cli.readers.texts import NO_EXTRAS, Extras, InputText, count_texts, read_texts
from sdpa_cli.records import Json
from sdpa_cli.text.labels import NotAnIndexError, canonical


@dataclass
class Batch(ABC):
    """One run of a command over the texts of some files. Subclasses decide where results go."""

    bulk: Bulk
    inputs: Sequence[File]
    reading: ReadOptions
    extras: Extras = NO_EXTRAS
    shard: tuple[int, int] = (0, 1)
    grader: Grader = field(default_factory=Grader)
    occurrences: dict[str, str] = field(default_factory=dict)  # such as #last, by option of --set

    def __post_init__(self) -> None:
        self.written = self.skipped = self.filtered = self.failed = self._graded = self._wrong = 0
        self.unknown_labels = Counter[str]()
        self._show_progress: Callable[[int], None] = lambda done: None

    def _job_for(self, text: InputText) -> Job:
        """The work that is left for a text. A job with no formats is skipped."""
        return Job(text, self.bulk.formats)

    @abstractmethod
    def _write(self, job: Job, outcome: Outcome) -> None:
        """Write an outcome. If it can't be written, set its `problem`."""

    def run(self, jobs: int, show_progress: bool) -> None:
        bar = STDERR.progress("Running", self._count)
        try:
            with (
                bar if show_progress else nullcontext(self._show_progress) as self._show_progress,
                threadpool_limits(1) if jobs == 1 else nullcontext(),
                closing(Workers(self.bulk, self.grader, jobs, self._receive)) as workers,
            ):
                texts = self._read(self.inputs, STDERR.note, workers.drain)
                for text in islice(texts, self.shard[0], None, self.shard[1]):
                    self._check_label(text)
                    if (job := self._job_for(text)).formats:
                        workers.add(job)
                    else:
                        self.skipped += 1
                        self._advance()
                workers.drain()
        except BrokenExecutor:
            raise InputError(
                "A worker was killed, most likely for lack of memory. Run again with fewer --jobs."
            ) from None
        is_uncompared = (self.written or self.filtered) and not (
            self._graded or self.unknown_labels
        )
        if self.grader.is_required and is_uncompared:
            STDERR.warn(
                f"No answer was compared with {quote(self.grader.column)}: its cells are empty, or "
                "the model gives scores, tags or several labels rather than one answer."
            )

    def check_labels(self) -> None:
        """Before any work, refuse a file whose labels are numbers but not the model's indices."""
        if not self.grader.labels.classes or self.grader.column not in self.extras.kept:
            return
        rereadable = [file for file in self.inputs if not is_stream(file.path)]
        values = set()
        try:
            for text in self._read(rereadable, lambda message: None, lambda: None):
                self._check_label(text)
                values.add(canonical(text.kept.get(self.grader.column, ""))[:10])
            self.grader.labels.check_minus_one(values)
        except NotAnIndexError as error:
            if self.grader.is_required:
                raise
            STDERR.note(f"No answer is compared with its label. {error}")
            self.grader = self.grader._replace(task=None)
        except InputError:  # no text at all, which the run itself reports
            pass
        self.unknown_labels.clear()

    def _check_label(self, text: InputText) -> None:
        try:
            cell = self.grader.cell_of(text.kept)
            if cell is not None and self.grader.label_of(text.kept) is None:
                self.unknown_labels[cell.strip()] += 1
        except NotAnIndexError as error:
            raise NotAnIndexError(text.locate(str(error))) from None

    def counts(self, verb: str = "written") -> list[str]:
        """What the run did, for its last message."""
        others = {"already done": self.skipped, "left out by --only": self.filtered}
        others |= {"answered wrongly": self._wrong, "failed": self.failed}
        listed = (f"{count:,} {what}" for what, count in others.items() if count)
        return [f"{plural(self.written, 'text')} {verb}", *listed]

    def _read(
        self, inputs: Sequence[File], note: Callable[[str], None], on_wait: Callable[[], None]
    ) -> Iterator[InputText]:
        for text in read_texts(inputs, self.reading, note, on_wait, self.extras):
            if self.occurrences and not text.problem:
                chosen = {name: text.options[name] + end for name, end in self.occurrences.items()}
                text = text._replace(options={**text.options, **chosen})
            yield text

    def _receive(self, job: Job, outcome: Outcome) -> None:
        self._write(job, outcome)
        for notice in (*outcome.notices, *outcome.render_notices):
            if notice.general:
                STDERR.warn_once(notice.text)
            else:
                STDERR.warn(job.text.locate(notice.text))
        self._graded += "correct" in outcome.manifest_fields
        self._wrong += outcome.manifest_fields.get("correct") is False
        if outcome.problem:
            STDERR.error(job.text.locate(outcome.problem))
            self.failed += 1
        elif outcome.contents:
            self.written += 1
        else:
            self.filtered += 1
        self._advance()

    def _advance(self) -> None:
        self._show_progress(self.written + self.skipped + self.filtered + self.failed)

    def _count(self) -> int | None:
        count = count_texts(self.inputs, self.reading, self.extras)
        return count and len(range(self.shard[0], count, self.shard[1]))


def manifest_record(bulk: Bulk, text: InputText, outcome: Outcome) -> Json:
    record: Json = {"source": text.source.as_record(), "model": bulk.loaded.name}
    record["ask"] = bulk.command.name
    if outcome.problem:
        record |= {"text": shorten(text.text, 1000), "error": outcome.problem}
    else:
        record |= {"text": text.text, "warnings": [one.text for one in outcome.notices]}
        record |= outcome.manifest_fields
    if cells := {name: cell for name, cell in text.options.items() if name != "messages"}:
        record["set"] = {
            name.removesuffix("_"): shorten(cell, 1000) for name, cell in cells.items()
        }
    return record
