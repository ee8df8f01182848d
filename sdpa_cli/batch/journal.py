"""The files in which a folder's facts are kept.

Each shard appends to a journal of its own, so shards can share a network drive. A line counts whole
or not at all, so a run can be killed at any moment.
"""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from sdpa_cli.batch.facts import Fact, fact_from


class Journal:
    """Every fact has a time. Of two about the same thing, the later one holds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("ab", buffering=0)
        self._read_so_far: dict[Path, int] = {}
        self._latest = 0
        self._torn = False

    def unread(self) -> Iterator[tuple[Fact, int]]:
        """All facts at first, and from then on what other shards have added."""
        for path in sorted(self._path.parent.glob("*.jsonl")):
            if path != self._path or path not in self._read_so_far:
                yield from self._read_on(path)

    def append(self, facts: Sequence[Fact]) -> int:
        """Write facts that hold together, and return their time."""
        # This machine's clock may be behind the one that wrote an earlier line.
        self._latest = max(time.time_ns(), self._latest + 1)
        line = json.dumps({"facts": [fact._asdict() for fact in facts], "time": self._latest})
        # A line that was cut off must stay void, even if all it lacks is its ending.
        rest = (b" (cut off)\n" if self._torn else b"") + line.encode() + b"\n"
        self._torn = True
        while rest:
            rest = rest[self._file.write(rest) :]
        self._torn = False
        return self._latest

    def close(self) -> None:
        self._file.close()

    def _read_on(self, path: Path) -> Iterator[tuple[Fact, int]]:
        with path.open("rb") as journal:
            journal.seek(self._read_so_far.setdefault(path, 0))
            for line in journal:
                if not line.endswith(b"\n"):
                    self._torn |= path == self._path
                    return
                self._read_so_far[path] += len(line)
                for fact, when in _facts_in(line):
                    self._latest = max(self._latest, when)
                    yield fact, when


def _facts_in(line: bytes) -> list[tuple[Fact, int]]:
    """A damaged line has none. What it told of is done again, and no file is removed for it."""
    try:
        fields = json.loads(line)
        when = fields["time"]
        if not (isinstance(when, int) and 0 <= when < 2**62):
            return []
        return [(fact_from(fact), when) for fact in fields.get("facts", [fields])]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return []
