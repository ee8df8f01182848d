"""What has been written into an output folder, by this run and all others.

For look-ups the journals are read into a private temporary database, which keeps memory flat
however many texts there are.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from sdpa_cli.batch.facts import Fact, ManifestEntry, Origin, Version, Withdrawal
from sdpa_cli.batch.journal import Journal
from sdpa_cli.batch.naming import position_in, tag_in

_TABLES = """
    pragma journal_mode = off;
    pragma cache_size = -512;
    create table all_cards (
        name text primary key, time integer, card text,
        tag text, position text, text_digest text, cut text, set_aside integer, moving_to text
    );
    create index by_origin on all_cards (tag, position, text_digest);
    create index moving on all_cards (moving_to) where moving_to != '';
    create view cards as select * from all_cards where card is not null;
    create table listed (name text primary key) without rowid;
    create table versions (
        file text, digest text, key text, position text, size integer, modified integer,
        time integer, primary key (file, digest, key, position)
    ) without rowid;
"""
_PUT_CARD = """
    insert or replace into all_cards select ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9
    where not exists (select 1 from all_cards where name = ?1 and time > ?2)
"""
_PUT_VERSION = """
    insert into versions values (?1, ?2, ?3, ?4, ?5, ?6, ?7)
    on conflict (file, digest, key, position)
    do update set size = ?5, modified = ?6, time = ?7 where ?7 >= time
"""
_VERSIONS = "select file, digest, key, position, size, modified from versions"


class Ledger:
    def __init__(self, journal: Path) -> None:
        self.db = sqlite3.connect("")
        self.db.executescript(_TABLES)
        self._journal = Journal(journal)
        self._lock = FileLock(journal.with_name("overviews.lock"))
        self._origin_times: dict[str, int] = {}
        self.new_origins: list[Origin] = []  # in order of time, until `Origins` takes them
        self._catch_up()  # the bulk of the reading, while no other shard has to wait

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """For what concerns all shards. One at a time does it, knowing all that the others did."""
        with self._lock:
            self._catch_up()
            yield

    def note(self, *facts: Fact) -> None:
        """All of these are kept, or none."""
        time = self._journal.append(facts)
        for fact in facts:
            self._apply(fact, time)

    def card(self, name: str) -> ManifestEntry | None:
        row = self.db.execute("select card from cards where name = ?", (name,)).fetchone()
        return row and ManifestEntry(*json.loads(row[0]))

    def cards(self, condition: str = "true", *values: object) -> Iterator[ManifestEntry]:
        """Those that meet a condition in SQL, by name, and one such listing at a time.

        The caller may change cards along the way.
        """
        self.db.execute("delete from listed")
        query = f"insert into listed select name from cards where {condition}"
        self.db.execute(query, values)
        for (name,) in self.db.execute("select name from listed order by name"):
            if card := self.card(name):
                yield card

    def versions_of_file(self, file: str) -> list[Version]:
        return [Version(*row) for row in self.db.execute(f"{_VERSIONS} where file = ?", (file,))]

    def versions_of_card(self, name: str) -> list[Version]:
        query = f"{_VERSIONS} where file > ?1 || '.' and file < ?1 || '/' order by file"
        return [Version(*row) for row in self.db.execute(query, (name,))]

    def close(self) -> None:
        self._journal.close()
        self.db.close()

    def _catch_up(self) -> None:
        for fact, time in self._journal.unread():
            self._apply(fact, time)

    def _apply(self, fact: Fact, time: int) -> None:
        match fact:
            case Version():
                self.db.execute(_PUT_VERSION, (*fact, time))
            case ManifestEntry(name=name):
                place = tag_in(name), position_in(name)
                state = fact.text_digest, fact.cut, fact.set_aside, fact.moving_to
                self.db.execute(_PUT_CARD, (name, time, json.dumps(fact), *place, *state))
                if fact.origin not in self._origin_times:
                    self._apply(Origin(fact.origin), 0)
            case Withdrawal(name):
                self.db.execute(_PUT_CARD, (name, time, *[None] * 7))
            case Origin(label) if time >= self._origin_times.get(label, 0):
                self._origin_times[label] = time
                self.new_origins.append(fact)
