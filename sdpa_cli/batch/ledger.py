"""What has been written into an output folder, by this run and all others.

Each shard appends to a journal of its own, before it writes a file, so a run can be killed at any
moment and shards can share a network drive. For look-ups the journals are read into a private
temporary database, which keeps memory flat however many texts there are.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sdpa_cli.batch.naming import identity

_TABLES = """
    pragma journal_mode = off;
    pragma cache_size = -512;
    create table texts (
        name text primary key, identity text, origin text, key text, record text, time integer
    );
    create index by_identity on texts (identity);
    create table files (file text, digest text, name text, key text, time integer);
    create index by_file on files (file);
    create index by_name on files (name);
    create table seen (identity text primary key) without rowid;
"""


class Ledger:
    """A `key` stands for everything that decides a text's outputs: the text, model and options."""

    def __init__(self, journal: Path) -> None:
        self._path = journal
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self._read_so_far: dict[Path, int] = {}
        self.catch_up()
        self._journal = journal.open("ab", buffering=0)
        self._torn = self._journal.tell() > self._read_so_far.get(journal, 0)
        self._read_so_far[journal] = -1  # from here on, its entries are applied as they are made

    def catch_up(self) -> None:
        for path in sorted(self._path.parent.glob("*.jsonl")):
            if (position := self._read_so_far.get(path, 0)) < 0:
                continue
            with path.open("rb") as journal:
                journal.seek(position)
                for line in journal:
                    if not line.endswith(b"\n"):
                        break
                    position += len(line)
                    try:
                        self._apply(json.loads(line))
                    except ValueError:  # cut off by a full disk
                        continue
            self._read_so_far[path] = position

    def note_text(self, name: str, origin: str, key: str, record: dict[str, Any] | None) -> None:
        """`record` is its line in the manifest, or None if the text has gone from its file."""
        self._append({"name": name, "origin": origin, "key": key, "record": record})

    def note_file(self, file: str, digest: str, name: str = "", key: str = "") -> None:
        self._append({"name": name, "file": file, "key": key, "digest": digest})

    def note_seen(self, name: str) -> None:
        self._db.execute("insert or ignore into seen values (?)", (identity(name),))

    def keys_of(self, file: str, digest: str) -> list[str]:
        """The keys under which sdpa wrote just this content. With none, the file isn't sdpa's."""
        query = "select key from files where file = ? and digest = ?"
        return [key for (key,) in self._db.execute(query, (file, digest))]

    def files_of(self, name: str) -> dict[str, str]:
        """Each file of a text, with the key that it was last written under."""
        query = "select file, key, max(time) from files where name = ? group by file"
        return {file: key for file, key, _ in self._db.execute(query, (name,))}

    def succeeded(self, name: str, key: str) -> bool:
        query = "select record from texts where name = ? and key = ? and record != 'null'"
        row = self._db.execute(query, (name, key)).fetchone()
        return row is not None and "error" not in json.loads(row[0])

    def former(self, name: str) -> tuple[str, str, dict[str, Any]] | None:
        """The name, key and record of this same text, if an earlier run numbered it otherwise."""
        query = (
            "select name, key, record from texts where identity = ? and name != ? and record != "
            "'null'"
        )
        row = self._db.execute(query, (identity(name), name)).fetchone()
        return row and (row[0], row[1], json.loads(row[2]))

    def unseen(self) -> Iterator[tuple[str, str]]:
        """The name and origin of each text that earlier runs had and this one didn't meet."""
        self._db.execute(
            "create table unseen as select name, origin from texts "
            "where record != 'null' and identity not in seen"
        )
        return (
            (name, json.loads(origin)) for name, origin in self._db.execute("select * from unseen")
        )

    def records(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        query = "select name, key, record from texts where record != 'null' order by name"
        return ((name, key, json.loads(record)) for name, key, record in self._db.execute(query))

    def close(self) -> None:
        self._journal.close()
        self._db.close()

    def _append(self, entry: dict[str, Any]) -> None:
        entry["time"] = time.time_ns()
        line = json.dumps(entry).encode() + b"\n"
        if self._torn:  # the last one was cut off
            line = b"\n" + line
        self._torn = True
        while line:
            line = line[self._journal.write(line) :]
        self._torn = False
        self._apply(entry)

    def _apply(self, entry: dict[str, Any]) -> None:
        if "file" in entry:
            self._db.execute("insert into files values (:file, :digest, :name, :key, :time)", entry)
        else:
            self._db.execute(
                "insert into texts values (:name, :identity, :origin, :key, :record, :time) "
                "on conflict (name) do update set key = :key, record = :record, time = :time "
                "where :time >= time",
                entry
                | {"identity": identity(entry["name"])}
                | {field: json.dumps(entry[field]) for field in ("origin", "record")},
            )
