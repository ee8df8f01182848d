"""Which of a folder's origins an input is, however its path is spelt and wherever the run starts.

An origin's place is kept twice. The path from the output folder holds when both were moved or
copied together, and the absolute one when the output folder was moved alone.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, count, groupby
from pathlib import Path, PurePath

from sdpa_cli.batch.facts import Origin
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.naming import tag_of
from sdpa_cli.files import STANDARD
from sdpa_cli.readers.corpus import Entry
from sdpa_cli.readers.paths import DESCRIPTOR, STDIN, File, is_stream, location_of

MOST_BAD_LINES = 100  # that are held back at the top of a file, until its column is known


class Origins:
    """An origin is adrift if its file isn't where it was, or if 0.1.0 noted it without a place."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._home, self._ledger = os.path.realpath(folder), ledger
        self._known: dict[str, Origin] = {}
        self._tags: set[str] = set()
        self._places: dict[str, str | None] = {}
        self._labels_at: dict[str, set[str]] = defaultdict(set)
        self._adrift: dict[tuple[str, ...], set[str]] = defaultdict(set)  # by how their paths end

    def may_know(self, file: File) -> bool:
        return bool(self.labels_at(file) or self._candidates(file))

    def labels_at(self, file: File) -> list[str]:
        """One for each column of the file that has been read."""
        self._take_news()
        return sorted(self._labels_at.get(location_of(file.path), ()))

    def settle(self, file: File, column: str | None, has_texts_of: Callable[[str], bool]) -> str:
        """The label of this input. `has_texts_of` says if most texts of an origin are in it."""
        fitting = [label for label in self.labels_at(file) if self._known[label].column == column]
        if not fitting or is_stream(file.path):  # 0.1.0 gave a stream an origin for each spelling
            fitting += (
                label
                for label in self._candidates(file)
                if self._suits(label, file, column)
                and (self._is_surely(label, file) or has_texts_of(label))
            )
        usual = _usual_label(file)
        fitting.sort(key=lambda label: label != usual)
        label = fitting[0] if fitting else self._new_label(file)
        location = location_of(file.path)
        relative = "" if is_stream(file.path) else _path_from(self._home, location)
        origin = Origin(label, location, relative, column)
        if self._known.get(label) != origin:
            self._ledger.note(origin)
        return label

    def has_namesake(self, file: File) -> bool:
        """Whether the output folder has come from beside another file, which is still there."""
        before = (self._known[label].absolute for label in self.labels_at(file))
        return any(path != location_of(file.path) and os.path.exists(path) for path in before)

    def streams(self) -> set[str]:
        self._take_news()
        return {one.label for one in self._known.values() if one.absolute and not one.relative}

    def gone(self, inputs: Iterable[File]) -> set[str]:
        """The labels of those whose file is no more."""
        self._take_news()
        folders = {os.path.realpath(file.folder) for file in inputs if file.folder}
        adrift = (label for labels in self._adrift.values() for label in labels)
        return {
            label
            for label in adrift
            if self._known[label].absolute or self._is_missing(label, folders)
        }

    def _take_news(self) -> None:
        for origin in self._ledger.new_origins:
            label, ending = origin.label, _ending_of(origin.label)
            self._adrift[ending].discard(label)
            if former := self._places.get(label):
                self._labels_at[former].discard(label)
            self._known[label] = origin
            self._tags.add(tag_of(label))
            place = self._places[label] = self._find(origin)
            (self._labels_at[place] if place else self._adrift[ending]).add(label)
        self._ledger.new_origins.clear()

    def _find(self, origin: Origin) -> str | None:
        if not origin.relative:
            return origin.absolute or None
        beside = os.path.normpath(os.path.join(self._home, origin.relative))
        return next((location_of(p) for p in (beside, origin.absolute) if os.path.exists(p)), None)

    def _candidates(self, file: File) -> list[str]:
        """The origins adrift whose path may have led to this file, the likeliest first."""
        usual, parts = _usual_label(file), PurePath(location_of(file.path)).parts
        endings = {_ending_of(usual), *(parts[start:] for start in range(len(parts)))}
        found = (label for ending in endings for label in self._adrift.get(ending, ()))
        return sorted(found, key=lambda label: (label != usual, -len(label), label))

    def _suits(self, label: str, file: File, column: str | None) -> bool:
        origin, path = self._known[label], _path_in(label)
        if origin.absolute:
            return path == _path_in(_usual_label(file)) and origin.column == column
        if (
            path != STANDARD
            and os.path.exists(path)
            and location_of(path) != location_of(file.path)
        ):
            return False
        given = label.partition("\0")[2].partition("\0")[0]
        if is_stream(file.path):
            return given == (file.column or "").casefold()
        return given in ("", (file.column or "").casefold(), (column or "").strip().casefold())

    def _is_surely(self, label: str, file: File) -> bool:
        """Whether an origin without a place is this file, even if the texts have changed."""
        if self._known[label].absolute:
            return False
        return is_stream(file.path) or (label == _usual_label(file) and self._is_below_here())

    def _is_missing(self, label: str, folders: Collection[str]) -> bool:
        """An origin without a place has gone only if this run has read its folder."""
        path = _path_in(label)
        if os.path.exists(path) or DESCRIPTOR.fullmatch("/" + "/".join(_ending_of(label))):
            return False
        starts_here = self._is_below_here() or os.path.isdir(os.path.dirname(path))
        return starts_here and any(map(Path(os.path.realpath(path)).is_relative_to, folders))

    def _is_below_here(self) -> bool:
        return Path(self._home).is_relative_to(Path.cwd())

    def _new_label(self, file: File) -> str:
        def labels() -> Iterator[str]:
            yield (usual := _usual_label(file))
            yield from (f"{usual}\0\0{number}" for number in count(2))

        return next(label for label in labels() if tag_of(label) not in self._tags)


def with_one_column(texts: Iterable[Entry]) -> Iterator[Entry]:
    """All texts of a file get the column of its first sound one, since a bad line may name none."""
    for file, of_file in groupby(texts, lambda text: text.file):
        opening, column = [], file.column
        for text in of_file:
            opening.append(text)
            if text.column or not text.problem:
                column = text.column
                break
            if len(opening) == MOST_BAD_LINES:
                break
        for text in chain(opening, of_file):
            yield text if text.column == column else text._replace(column=column)


def _usual_label(file: File) -> str:
    """The path from the current folder, and the column if one was given."""
    path = _path_from(os.curdir, file.path)
    return f"{path}\0{file.column.casefold()}" if file.column else path


def _path_from(folder: str, path: str) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another drive
        return os.path.abspath(path)


def _path_in(label: str) -> str:
    return label.partition("\0")[0]


def _ending_of(label: str) -> tuple[str, ...]:
    """What a label tells of its file's absolute path."""
    path = STDIN.lstrip("/") if _path_in(label) == STANDARD else _path_in(label)
    return tuple(part for part in PurePath(path).parts if part != os.pardir)
