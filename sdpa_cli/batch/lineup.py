"""Bring a file's cards in line with the texts that it has now, before anything is computed.

A text is known by its origin and its words, and not by its line. So a card follows its text to
another line, and only a card whose words are nowhere in the file is removed. The first shard to
come does this for all.
"""

from collections.abc import Iterable

from sdpa_cli.batch.facts import ManifestEntry, digest_of
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.naming import (
    WHOLE_FILE,
    ending_of,
    opening_of,
    position_in,
    position_of,
    spare_name,
    tag_of,
)
from sdpa_cli.batch.shelf import Shelf
from sdpa_cli.readers.corpus import Entry
from sdpa_cli.readers.paths import File
from sdpa_cli.types import Source

_TABLES = """
    create table wanted (
        ending text primary key, text_digest text, position text, line integer, place integer,
        served integer  -- it has its card
    ) without rowid;
    create index by_words on wanted (text_digest, served, position);
"""
_IN_PLACE = """exists (
    select 1 from wanted
    where ending = substr(name, length(?2) + 1) and name = ?2 || ending
    and wanted.text_digest = cards.text_digest
)"""
_MARK_SERVED = """
    update wanted set served = 1
    where text_digest = (select text_digest from cards where name = ? || wanted.ending)
"""


class Lineup:
    """The texts of one file at a time. They are kept in the ledger's database."""

    def __init__(self, ledger: Ledger, shelf: Shelf, cut: str) -> None:
        self._ledger, self._db, self._shelf, self._cut = ledger, ledger.db, shelf, cut
        self._db.executescript(_TABLES)
        self.column: str | None = None
        self._is_whole = True  # the file could be read to its end
        self.removed = 0

    def read(self, texts: Iterable[Entry]) -> None:
        self._db.execute("delete from wanted")
        self.column, self._is_whole = None, True
        for text in texts:
            self.column = text.column
            self._is_whole &= text.line > 0
            row = ending_of(text), digest_of(text.text), position_of(text), text.line, text.place
            self._db.execute("insert or ignore into wanted values (?, ?, ?, ?, ?, 0)", row)

    def has_texts_of(self, label: str) -> bool:
        """Whether at least half of an origin's texts are among these."""
        query = (
            "select avg(text_digest in (select text_digest from wanted)) from cards where tag = ?"
        )
        (share,) = self._db.execute(query, (tag_of(label),)).fetchone()
        return share is not None and share >= 0.5

    def arrange(self, file: File, label: str, in_doubt: bool) -> None:
        """Afterwards, the name of each of these texts is free, or has that text's card.

        `in_doubt` says that the cards may be those of another file.
        """
        tag, opening = tag_of(label), opening_of(file, label)
        self._shelf.finish_moves()  # of a shard that was killed just now
        self._db.execute(_MARK_SERVED, (opening,))
        met_anew = f"tag = ?1 and (cut != ?3 or set_aside) and {_IN_PLACE}"
        for card in self._ledger.cards(met_anew, tag, opening, self._cut):
            self._ledger.note(card._replace(cut=self._cut, set_aside=False))
        astray = f"tag = ?1 and not {_IN_PLACE}", tag, opening
        for card in self._ledger.cards(*astray):
            if self._is_wanted(card.name, opening):
                self._step_aside(card)
        for card in self._ledger.cards(*astray):
            if not self._follow_its_text(card, opening, file.path):
                self._retire(card, in_doubt)

    def forget_failed_reading(self, label: str) -> None:
        """Drop the errors of an origin that couldn't be read, such as a mistyped column."""
        if list(self._ledger.cards("tag = ? and position = ?", tag_of(label), WHOLE_FILE)):
            for card in self._ledger.cards("tag = ?", tag_of(label)):
                if not self._shelf.files_of(card):
                    self._shelf.remove(card)

    def _is_wanted(self, name: str, opening: str) -> bool:
        query = "select 1 from wanted where ending = ?"
        return bool(self._db.execute(query, (name.removeprefix(opening),)).fetchone())

    def _step_aside(self, card: ManifestEntry) -> None:
        spare = spare_name(card.name, card.text_digest)
        self._shelf.move(card, card._replace(name=spare))

    def _follow_its_text(self, card: ManifestEntry, opening: str, path: str) -> bool:
        """Of several lines with its words, a card takes its own if it can, or else the first."""
        query = "select ending, line, place from wanted where text_digest = ? and served = 0"
        own = f"{query} and position = ?", (card.text_digest, position_in(card.name))
        first = f"{query} order by position limit 1", (card.text_digest,)
        found = self._db.execute(*own).fetchone() or self._db.execute(*first).fetchone()
        if not found:
            return False
        ending, line, place = found
        source = Source(path, line, place, card.record["source"].get("columns", {}))
        record = card.record | {"source": source.as_record()}
        renamed = card._replace(
            name=opening + ending, record=record, cut=self._cut, set_aside=False
        )
        self._shelf.move(card, renamed)
        self._db.execute("update wanted set served = 1 where ending = ?", (ending,))
        return True

    def _retire(self, card: ManifestEntry, in_doubt: bool) -> None:
        """Its text wasn't met. It has surely gone only if the file was read whole, as before."""
        as_before = card.cut == self._cut and not (in_doubt or card.set_aside)
        if (self._is_whole and as_before) or not self._shelf.files_of(card):
            self.removed += self._shelf.remove(card)
        elif self._is_whole and not card.set_aside:
            self._ledger.note(card._replace(set_aside=True))
