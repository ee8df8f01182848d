"""An output folder that any number of runs can fill. It keeps two promises.

Nothing of the user's is lost: a file is replaced, moved or removed only if its content is one that
sdpa recorded, and each content is recorded before it reaches the disk.

A rerun does only what is left: a text is identified by its input and its words, not by its line,
so its outputs are renamed when it moves, and redone only when its key changes.
"""

import hashlib
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from sdpa_cli import files
from sdpa_cli.batch import inputs
from sdpa_cli.batch.state import ManifestEntry, Removal, State, Version, digest_of
from sdpa_cli.errors import InputError, OutputError
from sdpa_cli.readers.paths import GALLERY, MANIFEST, RECORD_FOLDER, File, is_stream, location_of
from sdpa_cli.readers.texts import InputText
from sdpa_cli.types import Source

Status = Literal["files", "outdated", "edited"]
"""The list of the manifest that an output belongs in. `files` are the current ones."""

PICTURES = (".png", ".svg", ".pdf", ".html")
"""These don't state the line of their text, so they stay current when it moves."""

_TEXTS_TABLE = """
    create table texts (  -- of the input file that is being aligned
        name text primary key, text_digest text, position text, line integer, place integer,
        taken integer  -- whether an entry has this name
    ) without rowid;
    create index by_digest on texts (text_digest, taken, position);
"""
_IN_PLACE = """exists (
    select 1 from texts where texts.name = entries.name and texts.text_digest = entries.text_digest
)"""
_FIRST_FREE = """
    select name, line, place from texts where text_digest = ? and taken = 0
    order by position limit 1
"""


@contextmanager
def open_folder(path: Path, shard: tuple[int, int]) -> Iterator["OutputFolder"]:
    """Lock a folder for one shard. A run that fails before it writes anything leaves no trace."""
    records = path / RECORD_FOLDER
    journal = records / "shard-{}-of-{}.jsonl".format(*shard)
    created = [folder for folder in (records, *records.parents) if not os.path.lexists(folder)]
    unused: list[Path] = []
    try:
        records.mkdir(parents=True, exist_ok=True)
        with FileLock(journal.with_suffix(".lock"), timeout=2):
            try:
                with closing(State(path, journal)) as state:
                    # A run with another number of shards would write the same files as this one.
                    for lock in records.glob("shard-*.lock"):
                        if not lock.stem.endswith(f"-of-{shard[1]}"):
                            with FileLock(lock, timeout=2):
                                pass
                    yield OutputFolder(path, state, journal.with_suffix(".part"))
            finally:
                if created and shard[1] == 1 and not journal.stat().st_size:
                    shutil.rmtree(records, ignore_errors=True)
                    unused = created
    except Timeout:
        raise OutputError(
            f"Another sdpa run is writing into {path}. Wait for it to end. Runs that share a "
            "folder each need a --shard I/N, with the same N and an I of their own."
        ) from None
    except sqlite3.OperationalError as problem:  # the state's database is a temporary file
        raise files.temporary_error(problem) from problem
    except OSError as problem:
        advice = " The same command then does only what is left." if journal.is_file() else ""
        raise OutputError(f"{files.write_error(path, problem)}{advice}") from problem
    finally:
        for folder in unused:  # only now, since Windows keeps a lock's file while it is held
            with suppress(OSError):
                folder.rmdir()


class OutputFolder:
    def __init__(self, path: Path, state: State, draft: Path) -> None:
        self.path, self.state, self._draft = path, state, draft
        self.removed = 0  # files whose text has gone
        self.kept_edits: list[tuple[str, str]] = []  # a removed entry's name, and an edited file
        self._labels: dict[File, str] = {}  # of the inputs that this run has reached
        self._streams: set[File] = set()
        state.db.executescript(_TEXTS_TABLE)
        with state.exclusive():
            self.check_replaceable(MANIFEST)
            self.check_replaceable(GALLERY)
            self._finish_moves()

    # Entries

    def entry_for(self, text: InputText, cut: str) -> ManifestEntry:
        """A new entry for this text, with its name and input but no key or record yet."""
        file = text.file
        if file not in self._labels:
            with self.state.exclusive():
                self._identify(file, text.column)
        label, digest = self._labels[file], digest_of(text.text)
        name = inputs.name_prefix(file, label) + inputs.name_suffix(text)
        if file in self._streams:  # each run brings other texts, which mustn't replace earlier ones
            if text.options:
                digest = digest_of(ascii((text.text, sorted(text.options.items()))))
            same = "tag = ? and position = ? and text_digest = ?"
            if earlier := list(self.state.entries(same, *inputs.split_name(name), digest)):
                name = earlier[0].name
            elif self.state.entry(name):
                name = _spare_name(name, digest)
        return ManifestEntry(name, label, "", {}, digest, cut)

    def save(self, entry: ManifestEntry, contents: dict[str, bytes]) -> None:
        """Record an entry and write its files, which have passed `check_replaceable`."""
        now, (_, position) = time.time_ns(), inputs.split_name(entry.name)
        versions = (
            Version(file, digest_of(content), entry.key, position, len(content), now)
            for file, content in contents.items()
        )
        self.state.write(entry, *versions)
        for file, content in contents.items():
            files.replace(self.path / file, [content], self._draft)
            with suppress(OSError):  # without its time, the file is recognized by its content
                os.utime(os.path.join(self.path, file), ns=(now, now))

    def save_overview(self, file: str, pieces: Iterable[bytes]) -> None:
        """Write the manifest or the gallery, without holding it in memory."""

        def recorded() -> Iterator[bytes]:
            digest = hashlib.sha256()
            for piece in pieces:
                digest.update(piece)
                yield piece
            version = Version(file, digest.hexdigest()[:32])
            if version not in self.state.versions("file = ?", file):
                self.state.write(version)

        self.check_replaceable(file)
        files.replace(self.path / file, recorded(), self._draft)

    def survey(
        self, given: Sequence[File]
    ) -> Iterator[tuple[ManifestEntry, dict[str, Status], bool]]:
        """Each entry, with its outputs and whether its input has gone. `given` are the run's files.

        For a pipe that an earlier run read, failed texts count as gone, and results stay.
        """
        gone = self.state.inputs.gone(given)
        known = self.state.inputs.by_label.values()
        streams = {item.label for item in known if item.absolute and not item.relative}
        streams -= set(self._labels.values())
        for entry in self.state.entries():
            has_gone = entry.origin in gone or (entry.origin in streams and "error" in entry.record)
            yield entry, self.outputs(entry), has_gone

    def prune(self, given: Sequence[File]) -> int:
        """Remove outdated files and the entries of inputs that have gone, and count the files."""
        count = 0
        with self.state.exclusive():
            for entry, outputs, has_gone in self.survey(given):
                if has_gone or entry.set_aside:
                    count += self._remove(entry)
                else:
                    outdated = (file for file in outputs if outputs[file] == "outdated")
                    count += sum(map(self._remove_file, outdated))
        return count

    # Following texts that have moved

    def align(
        self, given: Sequence[File], texts: Iterable[InputText], cut: Callable[[File], str]
    ) -> None:
        """Rename the outputs of texts that have moved, and remove those of texts that have gone.

        `texts` are those of the `given` files, none of which is a stream. They are read only if
        the folder may know one of the files. The first shard to arrive does the work for all.
        """
        known, db = self.state.inputs, self.state.db
        if not any(known.at(file) or known.lost(file) for file in given):
            return
        with suppress(InputError):  # no text at all, which the run itself reports
            for file, of_file in groupby(texts, lambda text: text.file):
                db.execute("delete from texts")
                for text in of_file:
                    row = inputs.name_suffix(text), digest_of(text.text), inputs.position_of(text)
                    insert = "insert or ignore into texts values (?, ?, ?, ?, ?, 0)"
                    db.execute(insert, (*row, text.line, text.place))
                with self.state.exclusive():
                    self._align_file(file, text.column, cut(file))
            db.execute("delete from texts")
            for file in given:
                if file not in self._labels:  # it is empty now, in every column
                    with self.state.exclusive():
                        for item in known.at(file):
                            self._align_entries(file, item.label, cut(file), self._has_twin(file))

    def _align_file(self, file: File, column: str | None, cut: str) -> None:
        has_twin = self._has_twin(file)
        label = self._identify(file, column, by_texts=True)
        self._align_entries(file, label, cut, has_twin and not self._has_texts_of(label))
        # Forget the errors of an attempt to read this file by a column that it doesn't have.
        for item in self.state.inputs.at(file):
            tag = inputs.tag_of(item.label)
            failed = self.state.entries("tag = ? and position = ?", tag, inputs.WHOLE_FILE)
            if item.label != label and list(failed):
                for entry in self.state.entries("tag = ?", tag):
                    if not self.outputs(entry):
                        self._remove(entry)

    def _align_entries(self, file: File, label: str, cut: str, may_be_other_file: bool) -> None:
        """Afterwards each name in the `texts` table is free, or has the entry of that text."""
        state, db, tag = self.state, self.state.db, inputs.tag_of(label)
        self._finish_moves()  # of a shard that was killed just now
        db.execute("update texts set name = ? || name", (inputs.name_prefix(file, label),))
        for entry in state.entries(
            f"tag = ? and (cut != ? or set_aside) and {_IN_PLACE}", tag, cut
        ):
            state.write(entry._replace(cut=cut, set_aside=False))

        misplaced = f"tag = ? and not {_IN_PLACE}"
        for entry in state.entries(f"{misplaced} and name in (select name from texts)", tag):
            self._move(entry, entry._replace(name=_spare_name(entry.name, entry.text_digest)))
        db.execute(
            "update texts set taken = exists (select 1 from entries where name = texts.name)"
        )

        read_to_end = not db.execute("select 1 from texts where line = 0").fetchone()
        for entry in state.entries(misplaced, tag):
            is_certain = entry.cut == cut and not (may_be_other_file or entry.set_aside)
            if found := db.execute(_FIRST_FREE, (entry.text_digest,)).fetchone():
                name, line, place = found
                source = Source(file.path, line, place, entry.record["source"].get("columns", {}))
                record = entry.record | {"source": source.as_record()}
                self._move(
                    entry, entry._replace(name=name, record=record, cut=cut, set_aside=False)
                )
                db.execute("update texts set taken = 1 where name = ?", (name,))
            elif (read_to_end and is_certain) or not self.outputs(entry):
                self.removed += self._remove(entry)
            elif read_to_end and not entry.set_aside:
                state.write(entry._replace(set_aside=True))

    def _identify(self, file: File, column: str | None, by_texts: bool = False) -> str:
        known = self.state.inputs
        item = known.identify(file, column, lambda label: by_texts and self._has_texts_of(label))
        if known.by_label.get(item.label) != item:
            self.state.write(item)
        if is_stream(file.path):
            self._streams.add(file)
        self._labels[file] = item.label
        return item.label

    def _has_texts_of(self, label: str) -> bool:
        """Whether at least half of an input's texts are in the `texts` table."""
        query = "select avg(text_digest in (select text_digest from texts)) from entries"
        (share,) = self.state.db.execute(
            f"{query} where tag = ?", [inputs.tag_of(label)]
        ).fetchone()
        return bool(share and share >= 0.5)

    def _has_twin(self, file: File) -> bool:
        """Whether the output folder was moved, and the file's former path still has a file."""
        former = {item.absolute for item in self.state.inputs.at(file)} - {location_of(file.path)}
        return any(map(os.path.exists, former))

    def _move(self, entry: ManifestEntry, renamed: ManifestEntry) -> None:
        self.state.write(entry._replace(moving_to=renamed.name), renamed)
        self._rename_files(entry, renamed.name)

    def _finish_moves(self) -> None:
        for entry in self.state.entries("moving_to != ''"):
            self._rename_files(entry, entry.moving_to)

    # Files

    def outputs(self, entry: ManifestEntry) -> dict[str, Status]:
        """The files of an entry that are on the disk."""
        found: dict[str, Status] = {}
        _, position = inputs.split_name(entry.name)
        recorded = self.state.versions("file > ?1 || '.' and file < ?1 || '/'", entry.name)
        for file, of_file in groupby(recorded, lambda version: version.file):
            with suppress(FileNotFoundError):
                versions = self._versions_by_stat(file, list(of_file))
                is_current = not entry.set_aside and any(
                    one.key == entry.key and (one.position == position or file.endswith(PICTURES))
                    for one in versions
                )
                found[file] = "files" if is_current else "outdated" if versions else "edited"
        return found

    def check_replaceable(self, file: str, content: bytes | None = None) -> None:
        """Raise OutputError if writing `content` to this file would destroy something."""
        digest = self._digest_on_disk(file)
        if digest is None or (content is not None and digest == digest_of(content)):
            return
        if not self.state.versions("file = ? and digest = ?", file, digest):
            raise OutputError(
                f"{self.path / file} is in the way: sdpa didn't write it, or it was changed since. "
                "Move it, or choose another folder with -o."
            )

    def _rename_files(self, entry: ManifestEntry, name: str) -> None:
        for file in self.outputs(entry):
            new = name + file.removeprefix(entry.name)
            try:
                self.check_replaceable(new)
            except OutputError:
                continue
            if versions := self._versions_by_content(file):
                self.state.write(*(version._replace(file=new) for version in versions))
                (self.path / file).replace(self.path / new)
        self._remove(entry)

    def _remove(self, entry: ManifestEntry) -> int:
        """Remove an entry and its files, apart from edited ones. Returns the number of files."""
        outputs = self.outputs(entry)
        edited = [file for file in outputs if not self._remove_file(file)]
        self.kept_edits += [(entry.name, file) for file in edited]
        self.state.write(Removal(entry.name))
        return len(outputs) - len(edited)

    def _remove_file(self, file: str) -> bool:
        if is_ours := bool(self._versions_by_content(file)):
            (self.path / file).unlink(missing_ok=True)
        return is_ours

    def _versions_by_stat(self, file: str, recorded: list[Version]) -> list[Version]:
        """The versions that a file matches. It is read only if its size and time don't decide."""
        status = os.lstat(os.path.join(self.path, file))
        size, modified = status.st_size, status.st_mtime_ns
        digests = {one.digest for one in recorded if (one.size, one.modified) == (size, modified)}
        if len(digests) == 1 and stat.S_ISREG(status.st_mode):
            return [version for version in recorded if version.digest in digests]
        versions = self._versions_by_content(file)
        if versions and not digests:
            self.state.write(versions[0]._replace(size=size, modified=modified))
        return versions

    def _versions_by_content(self, file: str) -> list[Version]:
        return self.state.versions("file = ? and digest = ?", file, self._digest_on_disk(file))

    def _digest_on_disk(self, file: str) -> str | None:
        path = os.path.join(self.path, file)
        if not os.path.lexists(path):
            return None
        if os.path.islink(path) or not os.path.isfile(path):
            return "not a regular file"
        with open(path, "rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()[:32]


def _spare_name(name: str, text_digest: str) -> str:
    """A name for a text that has the same line and the same first words as another."""
    return f"{name}--{text_digest[:12]}"
