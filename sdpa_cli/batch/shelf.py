"""The files in an output folder: which are current, and all writing, moving and removing of them.

A fact is noted before the disk is changed, so no file of sdpa's is ever unknown to it. And a file
is replaced, moved or removed only after its whole content has been found to be sdpa's.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import groupby
from pathlib import Path

from sdpa_cli import files
from sdpa_cli.batch.facts import ManifestEntry, Version, Withdrawal, digest_of
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.naming import position_in

WITHOUT_POSITION = (".png", ".svg", ".pdf", ".html")
"""These don't say which line their text is on, so they are still right when it moves."""


class Standing(Enum):
    CURRENT = "files"  # each value is a key in the manifest
    OUTDATED = "outdated"
    EDITED = "edited"


def is_current(version: Version, card: ManifestEntry) -> bool:
    """Whether this content is what a run with the card's options would write for it now."""
    in_place = version.file.endswith(WITHOUT_POSITION) or version.position == position_in(card.name)
    return version.key == card.key and in_place and not card.set_aside


class Shelf:
    def __init__(self, path: Path, ledger: Ledger, draft: Path) -> None:
        self.path, self._ledger, self._draft = path, ledger, draft
        self.spared: list[tuple[str, str]] = []  # the name of a removed card, and an edited file

    def files_of(self, card: ManifestEntry) -> dict[str, Standing]:
        """Resuming, the manifest, the gallery and pruning all go by this."""
        found = {}
        for file, known in groupby(self._ledger.versions_of_card(card.name), lambda one: one.file):
            try:
                versions = self._recognise(file, list(known))
            except FileNotFoundError:
                continue
            if any(is_current(version, card) for version in versions):
                found[file] = Standing.CURRENT
            else:
                found[file] = Standing.OUTDATED if versions else Standing.EDITED
        return found

    def is_in_the_way(self, file: str, content: bytes | None = None) -> bool:
        """Whether writing `content` under this name would destroy something of the user's."""
        digest = self._digest_on_disk(file)
        if digest is None or (content is not None and digest == digest_of(content)):
            return False
        return all(version.digest != digest for version in self._ledger.versions_of_file(file))

    def put(self, card: ManifestEntry, contents: dict[str, bytes]) -> None:
        now, position = time.time_ns(), position_in(card.name)
        versions = [
            Version(file, digest_of(content), card.key, position, len(content), now)
            for file, content in contents.items()
        ]
        self._ledger.note(card, *versions)
        for file, content in contents.items():
            files.replace(self.path / file, [content], self._draft)
            with suppress(OSError):  # then it is known by its content
                os.utime(os.path.join(self.path, file), ns=(now, now))

    def put_overview(self, file: str, pieces: Iterable[bytes]) -> None:
        def noted() -> Iterator[bytes]:
            digest = hashlib.sha256()
            for piece in pieces:
                digest.update(piece)
                yield piece
            version = Version(file, digest.hexdigest()[:32])
            if version not in self._ledger.versions_of_file(file):
                self._ledger.note(version)

        files.replace(self.path / file, noted(), self._draft)

    def move(self, card: ManifestEntry, renamed: ManifestEntry) -> None:
        """Once this is noted, it is finished: now, or by `finish_moves` in the next run."""
        moving = card._replace(moving_to=renamed.name)
        self._ledger.note(moving, renamed)
        self._finish_move(moving)

    def finish_moves(self) -> None:
        for card in self._ledger.cards("moving_to != ''"):
            self._finish_move(card)

    def remove(self, card: ManifestEntry) -> int:
        """Remove a card with its files, and count those. Edited ones stay."""
        removed = 0
        for file in self.files_of(card):
            if self.remove_file(file):
                removed += 1
            else:
                self.spared.append((card.name, file))
        self._ledger.note(Withdrawal(card.name))
        return removed

    def remove_file(self, file: str) -> bool:
        if not self._proven_versions(file):
            return False
        (self.path / file).unlink(missing_ok=True)
        return True

    def _finish_move(self, card: ManifestEntry) -> None:
        for file in self.files_of(card):
            new = card.moving_to + file.removeprefix(card.name)
            if (versions := self._proven_versions(file)) and not self.is_in_the_way(new):
                self._ledger.note(*(version._replace(file=new) for version in versions))
                (self.path / file).replace(self.path / new)
        self.remove(card)

    def _recognise(self, file: str, known: list[Version]) -> list[Version]:
        """The versions that a file is. It is read only if its size and time don't tell."""
        status = os.lstat(os.path.join(self.path, file))
        size, modified = status.st_size, status.st_mtime_ns
        digests = {one.digest for one in known if (one.size, one.modified) == (size, modified)}
        if len(digests) == 1 and stat.S_ISREG(status.st_mode):
            return [version for version in known if version.digest in digests]
        versions = self._proven_versions(file)
        if versions and not digests:
            self._ledger.note(versions[0]._replace(size=size, modified=modified))
        return versions

    def _proven_versions(self, file: str) -> list[Version]:
        digest = self._digest_on_disk(file)
        return [one for one in self._ledger.versions_of_file(file) if one.digest == digest]

    def _digest_on_disk(self, file: str) -> str | None:
        path = os.path.join(self.path, file)
        if not os.path.lexists(path):
            return None
        if os.path.islink(path) or not os.path.isfile(path):
            return "not a plain file"
        with open(path, "rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()[:32]
