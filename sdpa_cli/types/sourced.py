"""An answer that says where its text came from."""

from sdpa_cli.formatting import printable, shorten
from sdpa_cli.types.blocks import Document, Medium, Prose
from sdpa_cli.types.maps import Source
from sdpa_cli.types.result import AnalysisResult, Record


class Sourced(AnalysisResult):
    """For answers that have rows. A map has its source in its frame."""

    source: Source

    def __init__(self, answer: AnalysisResult, source: Source, context: tuple[str, ...]) -> None:
        """`context` names the keys of the record that tell its rows from another text's in CSV."""
        self._answer, self.source, self._context = answer, source, context
        self.notices = answer.notices

    def record(self, top: int) -> Record:
        record = self._answer.record(top)
        return {"schema": record["schema"], "source": self.source.as_record()} | record

    def table(self) -> list[Record]:
        record, rows = self._answer.record(top=1), self._answer.table()
        assert isinstance(rows, list)
        context = {key: record[key] for key in self._context if key in record}
        return [context | row for row in rows]

    def manifest_fields(self) -> Record:
        return self._answer.manifest_fields()

    def describe(self, medium: Medium) -> Document:
        document = self._answer.describe(medium)
        if medium != "terminal":  # a figure stays right when its text moves to another line
            return document
        cells = (f"{name}: {shorten(cell)}" for name, cell in self.source.columns.items())
        place = " · ".join([f"{self.source.file}:{self.source.line}", *cells])
        text = shorten(self._answer.record(top=1)["text"], 300)
        lead = [Prose(printable(place), "strong"), Prose(printable(text), "faint")]
        return document._replace(lead=[*lead, *document.lead])
