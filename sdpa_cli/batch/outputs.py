"""An output folder that any number of runs can fill, and that never loses a file of the user's."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sdpa_cli import files
from sdpa_cli.api.model import Bulk
from sdpa_cli.batch.fingerprint import fingerprint
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.naming import origin
from sdpa_cli.batch.workers import Outcome, Task
from sdpa_cli.errors import OutputError
from sdpa_cli.printable import shorten
from sdpa_cli.reading.corpus import Entry
from sdpa_cli.reading.paths import RECORD_FOLDER, File
from sdpa_cli.records.answer import SCHEMA
from sdpa_cli.render import data
from sdpa_cli.render.formats import FORMATS
from sdpa_cli.render.page import gallery

MANIFEST, GALLERY = "manifest.jsonl", "index.html"


@contextmanager
def claim(path: Path, shard: tuple[int, int]) -> Iterator["OutputFolder"]:
    """Open a folder for one shard. If the run fails before it writes anything, no trace is left."""
    records = path / RECORD_FOLDER
    stem = records / "shard-{}-of-{}".format(*shard)
    made = [folder for folder in (records, *records.parents) if not os.path.lexists(folder)]
    journal, lock = stem.with_suffix(".jsonl"), FileLock(stem.with_suffix(".lock"))
    try:
        records.mkdir(parents=True, exist_ok=True)
        with lock.acquire(timeout=2):
            ledger = Ledger(journal)
            try:
                yield OutputFolder(path, ledger, stem.with_suffix(".part"))
            finally:
                ledger.close()
                if made and shard[1] == 1 and not journal.stat().st_size:
                    shutil.rmtree(records, ignore_errors=True)
                    with suppress(OSError):
                        for folder in made[1:]:
                            folder.rmdir()
    except Timeout:
        raise OutputError(
            f"Another sdpa run is writing into {path}. Wait for it, or give each run a --shard."
        ) from None
    except OSError as problem:
        message = str(files.refusal(path, problem))
        if journal.is_file():
            message += " The same command then does only what is left."
        raise OutputError(message) from problem


class OutputFolder:
    def __init__(self, path: Path, ledger: Ledger, draft: Path) -> None:
        self.path, self._ledger, self._draft = path, ledger, draft
        self._settings = self._model = ""
        with self._exclusive():
            self._check_overviews()

    def begin(self, bulk: Bulk) -> None:
        self._settings, self._model = fingerprint(bulk), bulk.loaded.name

    def see(self, name: str) -> None:
        self._ledger.note_seen(name)

    def renumber(self, text: Entry, name: str) -> None:
        """If the paths come in another order than before, a text's outputs move to its new name."""
        if not (former := self._ledger.former(name)):
            return
        old, key, record = former
        self._ledger.note_text(name, origin(text.file), key, record)
        for file, written in self._ledger.files_of(old).items():
            new = name + file.removeprefix(old)
            if self._keys_of(file) and self._keys_of(new) is None:
                self._ledger.note_file(new, _digest_of(self.path / file) or "", name, written)
                (self.path / file).rename(self.path / new)
        self._ledger.note_text(old, origin(text.file), "", None)

    def missing(self, text: Entry, name: str, formats: Sequence[str]) -> Sequence[str]:
        """The formats of a text that aren't on the disk as this run would write them."""
        key = self._key(text)
        if not self._ledger.succeeded(name, key):
            return formats
        return [f for f in formats if key not in (self._keys_of(_file_name(name, f)) or ())]

    def save(self, task: Task, outcome: Outcome) -> None:
        text, name, key = task.text, task.name, self._key(task.text)
        contents = {_file_name(name, f): content for f, content in outcome.contents.items()}
        for file, content in contents.items():
            if self._keys_of(file) == [] and _digest_of(self.path / file) != _digest(content):
                outcome.problem, contents = self._in_the_way(file), {}
        record: dict[str, Any] = {"source": text.source.as_record(), "model": self._model}
        if outcome.problem:
            record |= {"text": shorten(text.text, 1000), "error": outcome.problem}
        else:
            record |= {"text": text.text, "warnings": [one.text for one in outcome.notices]}
        self._ledger.note_text(name, origin(text.file), key, record)
        for file, content in contents.items():
            self._ledger.note_file(file, _digest(content), name, key)
            files.replace(self.path / file, [content], self._draft)

    def tidy(self, read: Iterable[File]) -> int:
        """Remove sdpa's own outputs for texts that these files no longer have, and count them."""
        removed = 0
        origins = {origin(file) for file in read if file.path != files.STANDARD}
        for name, source in self._ledger.unseen():
            if source in origins:
                for file in self._ledger.files_of(name):
                    if self._keys_of(file):
                        (self.path / file).unlink(missing_ok=True)
                        removed += 1
                self._ledger.note_text(name, source, "", None)
        return removed

    def write_overviews(self) -> None:
        """The manifest and the gallery cover the whole folder, whichever shard writes them."""
        with self._exclusive():
            self._check_overviews()
            self._install(MANIFEST, map(data.json_line, self._records()))
            self._install(GALLERY, gallery.page(self._records()))

    def _records(self) -> Iterator[dict[str, Any]]:
        for name, key, record in self._ledger.records():
            found = {
                f: k
                for f, k in self._ledger.files_of(name).items()
                if os.path.exists(self.path / f)
            }
            if "error" not in record:
                record["files"] = [file for file in found if found[file] == key]
            if outdated := [file for file in found if found[file] != key]:
                record["outdated"] = outdated
            if found or "error" in record:
                yield {"schema": SCHEMA} | record

    def _install(self, file: str, pieces: Iterable[bytes]) -> None:
        def noted() -> Iterator[bytes]:
            digest = hashlib.sha256()
            for piece in pieces:
                digest.update(piece)
                yield piece
            if not self._ledger.keys_of(file, digest.hexdigest()[:32]):
                self._ledger.note_file(file, digest.hexdigest()[:32])

        files.replace(self.path / file, noted(), self._draft)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with FileLock(self.path / RECORD_FOLDER / "overviews.lock"):
            self._ledger.catch_up()
            yield

    def _check_overviews(self) -> None:
        for file in (MANIFEST, GALLERY):
            if self._keys_of(file) == []:
                raise OutputError(self._in_the_way(file))

    def _in_the_way(self, file: str) -> str:
        return (
            f"{self.path / file} is in the way: sdpa didn't write it, or it was changed since. "
            "Move it, or choose another folder with -o."
        )

    def _keys_of(self, file: str) -> list[str] | None:
        """None if there is no such file, and an empty list if it isn't one that sdpa wrote."""
        digest = _digest_of(self.path / file)
        return None if digest is None else self._ledger.keys_of(file, digest)

    def _key(self, text: Entry) -> str:
        return _digest(ascii((self._settings, origin(text.file), text.text)).encode())


def _file_name(name: str, format: str) -> str:
    return name + FORMATS[format].suffixes[0]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _digest_of(path: Path) -> str | None:
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_file():
        return "not a plain file"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
