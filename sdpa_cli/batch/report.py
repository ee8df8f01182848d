"""`batch -o report.html`: the summary of a whole run and its gallery, in one file to send."""

import base64
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from sdpa_cli import api, files
from sdpa_cli.batch.run import Batch, manifest_record
from sdpa_cli.batch.workers import Job, Outcome
from sdpa_cli.errors import InputError, OutputError
from sdpa_cli.formatting import plural, shorten
from sdpa_cli.readers.texts import InputText
from sdpa_cli.records import Json
from sdpa_cli.render import data
from sdpa_cli.render.page import gallery, report_html

MAX_CARDS = 5000  # of the texts that are wrong, unsupported or failed, and as many of the others
MAX_PICTURES = 200
MAX_CHARACTERS = 2000  # of a text


@dataclass(kw_only=True)
class ReportBatch(Batch):
    """Keeps a limited number of cards, and spools every record to disk for the summary."""

    path: str
    _cards: list[Json] = field(default_factory=list)

    def run(self, jobs: int, show_progress: bool) -> None:
        # The summary needs every record, so --only applies to the cards alone.
        self._chosen, self.grader = self.grader, self.grader._replace(only_wrong=False)
        self._counts, self._jobs = {True: 0, False: 0}, 0
        try:
            with tempfile.TemporaryDirectory() as folder:
                spool = Path(folder, "records.jsonl")
                with spool.open("wb") as file:
                    self._spool: IO[bytes] = file
                    super().run(jobs, show_progress)
                summary = self._summary(spool)
        except OSError as error:
            raise OutputError(f"Can't write a temporary file: {error}. Set TMPDIR.") from error
        total = self.written + self.failed
        holds = f"This report lists {len(self._cards):,} of {plural(total, 'text')}."
        if self._jobs > MAX_PICTURES and "png" in self.bulk.formats:
            holds += f" The first {MAX_PICTURES} have pictures."
        files.write(self.path, b"".join(gallery.page(self._cards, summary, holds)))

    def _summary(self, spool: Path) -> str:
        """The mean of the results as HTML, or nothing if they are of a kind that has none."""
        answer = self.bulk.options.get("answer") if self._has_words else None
        try:
            mean = api.mean(spool, answer=answer)
        except InputError:
            return ""
        return report_html(mean.document("page"), mean.render_options)

    @property
    def _has_words(self) -> bool:
        return self.bulk.command.name == "why" and self.bulk.options.get("by", "word") == "word"

    def _job_for(self, text: InputText) -> Job:
        self._jobs += 1
        return Job(text, self.bulk.formats if self._jobs <= MAX_PICTURES else ["json"])

    def _write(self, job: Job, outcome: Outcome) -> None:
        card = manifest_record(self.bulk, job.text, outcome)
        if outcome.problem:
            self._spool.write(data.error_line(job.text.source, outcome.problem))
        elif self.bulk.command.name != "show":  # maps of different texts have no mean
            self._spool.write(outcome.contents["json"])
        is_notable = bool(
            outcome.problem or card.get("correct") is False or card.get("unsupported")
        )
        if self._counts[is_notable] >= MAX_CARDS or not self._chosen.keeps(card):
            return
        self._counts[is_notable] += 1
        if png := outcome.contents.get("png"):
            card["picture"] = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        elif self.bulk.command.name == "why" and not outcome.problem:
            card["effects"] = list(_effects(json.loads(outcome.contents["json"])))
        self._cards.append(card | {"text": shorten(card["text"], MAX_CHARACTERS)})


def _effects(record: Json) -> Iterator[tuple[int, int, float]]:
    """The start, end and effect of each unit of the text, in order."""
    rows = (
        row for row in record["rows"] if row.get("part") == "text" and row["effect"] is not None
    )
    for row in sorted(rows, key=lambda row: row["span"]):
        if row["span"][1] < MAX_CHARACTERS and not record["together"]:
            yield row["span"][0], row["span"][1], round(row["effect"], 2)
