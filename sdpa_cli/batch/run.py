"""The loop of `sdpa batch`: read, skip what is done, compute, deliver."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from sdpa_cli import files
from sdpa_cli.api.bulk import BulkQuestion
from sdpa_cli.batch.clutter import left_behind_notice
from sdpa_cli.batch.fingerprint import fingerprint
from sdpa_cli.batch.origins import with_one_column
from sdpa_cli.batch.outputs import OutputFolder
from sdpa_cli.batch.workers import Job, Outcome, Workers
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural
from sdpa_cli.messages import STDERR
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.corpus import count_texts, read_texts
from sdpa_cli.readers.paths import File
from sdpa_cli.readers.wanted import NO_EXTRAS, Extras
from sdpa_cli.render import data
from sdpa_cli.render.formats import in_stream


@dataclass
class Batch:
    """With no `folder`, the outputs go to standard output in the order of the input."""

    bulk: BulkQuestion
    inputs: Sequence[File]
    reading: ReadOptions
    folder: OutputFolder | None
    shard: tuple[int, int]
    force: bool
    prune: bool = False
    extras: Extras = NO_EXTRAS
    keeps_names: bool = False
    names: list[str] = field(default_factory=list)  # of its texts in the folder, if they are kept
    written: int = 0
    skipped: int = 0
    failed: int = 0
    removed: int = 0
    pruned: int = 0
    _header: bytes = b""  # of streamed CSV
    _show: Callable[[int], None] = lambda done: None

    def run(self, jobs: int, with_bar: bool) -> None:
        if self.folder:
            model = self.bulk.loaded.name
            settings = fingerprint(self.bulk)
            self.folder.begin(self.inputs, self.reading, self.extras, settings, model)
            self.removed = self.folder.line_up()
        label = "Attending" if self.bulk.ask in ("show", "find") else "Asking"
        bar = STDERR.progress(label, self._count) if with_bar else nullcontext(self._show)
        one_core = threadpool_limits(1) if jobs == 1 else nullcontext()
        try:
            with (
                bar as self._show,
                one_core,
                closing(Workers(self.bulk, jobs, self._receive)) as workers,
            ):
                self._feed(workers)
        except BrokenExecutor:
            raise InputError(
                "A worker was killed, most likely for lack of memory. Run again with fewer --jobs."
            ) from None
        except KeyboardInterrupt:
            if self.folder and self.written:
                self.folder.write_overviews()
            raise
        if self.folder:
            self._finish(self.folder)

    def summary(self) -> str:
        counts = [f"{plural(self.written, 'text')} written"]
        if self.skipped:
            counts.append(f"{self.skipped:,} already done")
        if self.failed:
            counts.append(f"{self.failed:,} failed")
        if self.removed:
            counts.append(f"{plural(self.removed, 'file')} removed whose text has gone")
        if self.pruned:
            counts.append(f"{plural(self.pruned, 'file')} pruned")
        return ", ".join(counts)

    def _finish(self, folder: OutputFolder) -> None:
        if self.prune:
            self.pruned = folder.prune()
        clutter = folder.write_overviews()
        if self.shard[1] > 1:  # another shard may be about to redo them
            clutter.outdated = 0
        if notice := clutter.notice():
            STDERR.note(notice)
        if left := folder.left_behind():
            STDERR.note(left_behind_notice([str(folder.path / file) for file in left]))

    def _feed(self, workers: Workers) -> None:
        texts = read_texts(self.inputs, self.reading, STDERR.note, workers.drain, self.extras)
        for index, text in enumerate(with_one_column(texts) if self.folder else texts):
            if index % self.shard[1] != self.shard[0]:
                continue
            formats, name = self.bulk.formats, self.folder.name_for(text) if self.folder else ""
            if self.keeps_names:
                self.names.append(name)
            if self.folder and not self.force:
                formats = self.folder.missing(text, name, formats)
            if formats:
                workers.add(Job(text, formats, name))
            else:
                self.skipped += 1
                self._advance()
        workers.drain()

    def _receive(self, chore: Job, outcome: Outcome) -> None:
        if self.folder:
            self.folder.save(chore, outcome)
        else:
            files.write(files.STANDARD, self._streamed(chore, outcome))
        for notice in (*outcome.notices, *outcome.remarks):
            if notice.general:
                STDERR.warn_once(notice.text)
            else:
                STDERR.warn(chore.text.tell(notice.text))
        if outcome.problem:
            STDERR.error(chore.text.tell(outcome.problem))
            self.failed += 1
        else:
            self.written += 1
        self._advance()

    def _streamed(self, chore: Job, outcome: Outcome) -> bytes:
        (name,) = self.bulk.formats
        if name == "csv" and not outcome.problem:
            header = outcome.contents[name].partition(b"\n")[0]
            self._header = self._header or header
            if header != self._header:
                outcome.problem = (
                    "Its answer has other columns than those before it, so it doesn't fit this "
                    "CSV. Use --json, or a folder with -o."
                )
        if outcome.problem:
            return data.failure(chore.text.source, outcome.problem) if name == "json" else b""
        return in_stream(name, outcome.contents[name], first=not self.written)

    def _advance(self) -> None:
        self._show(self.written + self.skipped + self.failed)

    def _count(self) -> int | None:
        count = count_texts(self.inputs, self.reading, self.extras)
        return count and len(range(self.shard[0], count, self.shard[1]))
