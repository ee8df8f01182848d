"""The record of what has been written into an output folder, by this run and all others.

Each shard appends to a JSON Lines journal of its own in `.sdpa/`, so shards can share a network
drive. A line is `{"facts": [...], "time": N}`. It counts whole or not at all, so a run can be
killed at any moment, and of two facts about the same thing the later one holds. The journals are
read into a temporary SQLite database, which keeps memory flat however many texts there are.

The field names of the facts are a stored format. Release 0.1.0 wrote one fact to a line, with
fewer fields and no `Input`.
"""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from sdpa_cli.batch.inputs import Input, Inputs, split_name
from sdpa_cli.records import Json


class ManifestEntry(NamedTuple):
    """A text in the folder: one line of the manifest, and one card of the gallery."""

    name: str  # of its files, without their extensions
    origin: str  # the label of its input
    key: str  # a hash of the text, and of the model and options that it was last run with
    record: Json
    text_digest: str
    cut: str = ""  # the --split and --encoding that its file was read with
    set_aside: bool = False  # the text wasn't found again, but may still exist
    moving_to: str = ""  # the new name, while its files are being renamed


class Removal(NamedTuple):
    """The entry of this name was removed."""

    name: str


class Version(NamedTuple):
    """A content that sdpa wrote under a file name, and the key and position that it was for."""

    file: str
    digest: str
    key: str = ""
    position: str = ""
    size: int = -1  # with `modified`, this identifies the file without reading it
    modified: int = -1


Fact = Input | ManifestEntry | Removal | Version

_SCHEMA = """
    pragma journal_mode = off;
    pragma cache_size = -512;
    create table all_entries (
        name text primary key, time integer, entry text,  -- JSON, or null once removed
        tag text, position text, text_digest text, cut text, set_aside integer, moving_to text
    );
    create index by_input on all_entries (tag, position, text_digest);
    create index moving on all_entries (moving_to) where moving_to != '';
    create view entries as select * from all_entries where entry is not null;
    create table selected (name text primary key) without rowid;
    create table versions (
        file text, digest text, key text, position text, size integer, modified integer,
        time integer, primary key (file, digest, key, position)
    ) without rowid;
"""
_PUT_ENTRY = """
    insert or replace into all_entries select ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9
    where not exists (select 1 from all_entries where name = ?1 and time > ?2)
"""
_PUT_VERSION = """
    insert into versions values (?1, ?2, ?3, ?4, ?5, ?6, ?7)
    on conflict (file, digest, key, position)
    do update set size = ?5, modified = ?6, time = ?7 where ?7 >= time
"""


class State:
    def __init__(self, folder: Path, journal: Path) -> None:
        self.db = sqlite3.connect("")
        self.db.executescript(_SCHEMA)
        self.inputs = Inputs(folder)
        self._input_times: dict[str, int] = {}
        self._path, self._journal = journal, journal.open("ab", buffering=0)
        self._lock = FileLock(journal.with_name("overviews.lock"))
        self._offsets: dict[Path, int] = {}  # how far each journal has been read
        self._latest = 0
        self._ends_mid_line = False
        self._read_journals()  # most of the reading, done while no other shard has to wait

    def close(self) -> None:
        self._journal.close()
        self.db.close()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock out the other shards, and read what they have written so far."""
        with self._lock:
            self._read_journals()
            yield

    def write(self, *facts: Fact) -> None:
        """Record these facts atomically."""
        # This machine's clock may be behind the one that wrote an earlier line.
        self._latest = max(time.time_ns(), self._latest + 1)
        line = json.dumps({"facts": [fact._asdict() for fact in facts], "time": self._latest})
        # A line that was cut off must stay invalid, even if it lacks only its line break.
        rest = (b" (cut off)\n" if self._ends_mid_line else b"") + line.encode() + b"\n"
        self._ends_mid_line = True
        while rest:
            rest = rest[self._journal.write(rest) :]
        self._ends_mid_line = False
        self._index(facts, self._latest)

    def entry(self, name: str) -> ManifestEntry | None:
        row = self.db.execute("select entry from entries where name = ?", (name,)).fetchone()
        return row and ManifestEntry(*json.loads(row[0]))

    def entries(self, where: str = "true", *values: object) -> Iterator[ManifestEntry]:
        """The entries that meet an SQL condition, sorted by name.

        The caller may change entries while iterating, but may not start a second iteration.
        """
        self.db.execute("delete from selected")
        self.db.execute(f"insert into selected select name from entries where {where}", values)
        for (name,) in self.db.execute("select name from selected order by name"):
            if entry := self.entry(name):
                yield entry

    def versions(self, where: str, *values: object) -> list[Version]:
        """The versions that meet an SQL condition, sorted by file."""
        query = f"select * from versions where {where} order by file"
        return [Version(*row[:-1]) for row in self.db.execute(query, values)]

    def _read_journals(self) -> None:
        for path in sorted(self._path.parent.glob("*.jsonl")):
            if path == self._path and path in self._offsets:
                continue
            with path.open("rb") as journal:
                journal.seek(self._offsets.setdefault(path, 0))
                for line in journal:
                    if not line.endswith(b"\n"):
                        self._ends_mid_line |= path == self._path
                        break
                    self._offsets[path] += len(line)
                    self._index(*_parse_line(line))

    def _index(self, facts: Sequence[Fact], when: int) -> None:
        self._latest = max(self._latest, when)
        for fact in facts:
            match fact:
                case Version():
                    self.db.execute(_PUT_VERSION, (*fact, when))
                case ManifestEntry(name=name):
                    columns = fact.text_digest, fact.cut, fact.set_aside, fact.moving_to
                    row = name, when, json.dumps(fact), *split_name(name), *columns
                    self.db.execute(_PUT_ENTRY, row)
                    if fact.origin not in self._input_times:
                        self._index([Input(fact.origin)], 0)
                case Removal(name):
                    self.db.execute(_PUT_ENTRY, (name, when, *[None] * 7))
                case Input(label) if when >= self._input_times.get(label, 0):
                    self._input_times[label] = when
                    self.inputs.add(fact)


def digest_of(content: bytes | str) -> str:
    raw = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(raw).hexdigest()[:32]


def _parse_line(line: bytes) -> tuple[list[Fact], int]:
    """The facts of a journal line, and their time.

    A damaged line is skipped: its texts are redone, and no file is removed because of it.
    """
    try:
        fields = json.loads(line)
        if isinstance(fields["time"], int) and 0 <= fields["time"] < 2**62:
            return [_parse_fact(fact) for fact in fields.get("facts", [fields])], fields["time"]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        pass
    return [], 0


def _parse_fact(fields: dict[str, Any]) -> Fact:
    kind: type[Fact]
    if "label" in fields:
        kind = Input
    elif "file" in fields:
        kind = Version
        if fields.get("name"):  # 0.1.0
            fields.setdefault("position", split_name(fields["name"])[1])
    elif fields.get("record") is None:
        kind = Removal
    else:
        kind, record = ManifestEntry, fields["record"]
        source = record["source"]
        strings = [source["file"], record["text"], record.get("error", "")]
        strings += [record.get("summary", ""), *record.get("set", {}).values()]
        strings += source.get("columns", {}).values()
        if type(source["line"]) is not int or set(map(type, strings)) != {str}:
            raise TypeError(record)
        if "text_digest" not in fields:  # 0.1.0
            fields["text_digest"] = digest_of(record["text"])
    known = {name: fields[name] for name in kind._fields if name in fields}
    for name, value in known.items():
        if name != "record" and not isinstance(value, kind.__annotations__[name]):
            raise TypeError(name)
        if name == "name" or (name == "moving_to" and value):
            split_name(value)  # these become paths, which must stay inside the folder
    return kind(**known)
