"""What the answers of `heads` and `probe` share."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdpa_cli.errors import Notice
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record


@dataclass(kw_only=True)
class Findings(AnalysisResult):
    """One answer about a model, from many texts."""

    model: str
    revision: str | None
    texts: int
    failed: int
    notices: Sequence[Notice]

    def record_with(self, **own: object) -> Record:
        return {
            "schema": SCHEMA,
            "model": self.model,
            "revision": self.revision,
            "texts": self.texts,
            "failed": self.failed,
            **own,
            "warnings": self.warnings,
        }
