"""The input files that an output folder has seen, and the names of their texts' outputs.

Names are stable, sort in input order, and never collide:

    01-notes-txt_3fa2c1_0000012_a-quick-brown-fox.png
    │  │         │      │       └ the text's first words
    │  │         │      └ its position: the line, and z002, z003… for later texts of that line
    │  │         └ the tag: a hash of the input's label
    │  └ the file, below the path that was given
    └ the number of that path on the command line
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from sdpa_cli.files import STDIO
from sdpa_cli.readers.paths import File, is_stream, location_of, slug
from sdpa_cli.readers.texts import InputText

NAME = re.compile(r"[a-z0-9-]+_(?P<tag>[0-9a-f]{6})_(?P<position>[0-9z]+)_[a-z0-9-]+")
WHOLE_FILE = "0000000"  # the position of an error that concerns a whole file


class Input(NamedTuple):
    """A file or a stream, and one column of it if it is a table.

    `relative` finds the file when it was moved or copied together with the output folder, and
    `absolute` when the output folder was moved alone. Release 0.1.0 recorded neither.
    """

    label: str  # its first path and given column. Never changes: names and keys are made from it
    absolute: str = ""
    relative: str = ""  # from the output folder; empty for a stream
    column: str | None = None

    @property
    def first_path(self) -> str:
        """The path from the working directory of the first run that read it."""
        return self.label.partition("\0")[0]


class Inputs:
    """Recognizes an input, however its path is spelt and whatever the working directory is."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.path.realpath(folder)
        self.by_label: dict[str, Input] = {}
        self._tags: set[str] = set()
        # The place of an input is its absolute path, or its bare file name if it can't be found.
        self._places: dict[str, str] = {}
        self._by_place: dict[str, dict[str, Input]] = defaultdict(dict)

    def add(self, item: Input) -> None:
        if item.label in self._places:
            del self._by_place[self._places[item.label]][item.label]
        place = self._places[item.label] = self._locate(item) or _file_name(item.first_path)
        self.by_label[item.label] = self._by_place[place][item.label] = item
        self._tags.add(tag_of(item.label))

    def at(self, file: File) -> list[Input]:
        """The inputs that are this file: one for each column that has been read."""
        return list(self._by_place[location_of(file.path)].values())

    def lost(self, file: File) -> list[Input]:
        """The inputs that can't be found, and have this file's name."""
        return list(self._by_place[_file_name(file.path)].values())

    def identify(self, file: File, column: str | None, same_texts: Callable[[str], bool]) -> Input:
        """The input that this file is: a known one, one that was moved here, or a new one.

        `same_texts(label)` tells whether most texts of that input are in the file.
        """
        label = _relative(file.path, os.curdir)
        label += f"\0{file.column.casefold()}" if file.column else ""
        known = [item.label for item in self.at(file) if item.column == column] or [
            item.label
            for item in self.lost(file)
            if self._has_moved_to(item, file, label, same_texts)
        ]
        candidates = chain([label], (f"{label}\0\0{number}" for number in count(2)))
        unused = (new for new in candidates if tag_of(new) not in self._tags)
        chosen = label if label in known else min(known) if known else next(unused)
        location = location_of(file.path)
        relative = "" if is_stream(file.path) else _relative(location, self._folder)
        return Input(chosen, location, relative, column)

    def gone(self, files: Iterable[File]) -> set[str]:
        """The labels of the inputs whose file no longer exists.

        An input of 0.1.0 has no known location, so it counts only if this run read its folder.
        """
        folders = {os.path.realpath(file.folder) for file in files if file.folder}

        def was_looked_for(path: str) -> bool:
            is_from_here = self._is_in_working_directory() or os.path.isdir(os.path.dirname(path))
            is_in_folder = any(map(Path(os.path.realpath(path)).is_relative_to, folders))
            return is_from_here and is_in_folder and path != STDIO and not os.path.exists(path)

        lost = (self.by_label[key] for key, at in self._places.items() if not os.path.isabs(at))
        return {item.label for item in lost if item.absolute or was_looked_for(item.first_path)}

    def _locate(self, item: Input) -> str | None:
        if not item.relative:
            return item.absolute or None
        beside = os.path.normpath(os.path.join(self._folder, item.relative))
        return next((location_of(p) for p in (beside, item.absolute) if os.path.exists(p)), None)

    def _has_moved_to(
        self, item: Input, file: File, label: str, same_texts: Callable[[str], bool]
    ) -> bool:
        path = item.first_path
        if item.absolute:
            return path == _relative(file.path, os.curdir) and same_texts(item.label)
        # 0.1.0 recorded only a path, from a working directory that may not be the present one.
        if item.label == label and (is_stream(file.path) or self._is_in_working_directory()):
            return True
        is_other_file = os.path.exists(path) and location_of(path) != location_of(file.path)
        return not is_other_file and same_texts(item.label)

    def _is_in_working_directory(self) -> bool:
        return Path(self._folder).is_relative_to(Path.cwd())


def tag_of(label: str) -> str:
    return hashlib.sha256(os.fsencode(label)).hexdigest()[:6]


def name_prefix(file: File, label: str) -> str:
    """The part of a name that all texts of a file share."""
    return f"{_sortable(file.argument + 1, 2)}-{file.slug}_{tag_of(label)}_"


def name_suffix(text: InputText) -> str:
    return f"{position_of(text)}_{slug(text.text, 40) or 'text'}"


def position_of(text: InputText) -> str:
    return _sortable(text.line, 7) + (f"z{_sortable(text.place, 3)}" if text.place > 1 else "")


def split_name(name: str) -> tuple[str, str]:
    """The tag and the position in a name. Raises ValueError if sdpa makes no such names."""
    if not (match := NAME.fullmatch(name)):
        raise ValueError(name)
    return match["tag"], match["position"]


def _sortable(number: int, digits: int) -> str:
    """Zero-padded. A longer number gets a z for each extra digit, so that it still sorts last."""
    return "z" * (len(str(number)) - digits) + str(number).zfill(digits)


def _file_name(path: str) -> str:
    return "stdin" if path == STDIO else os.path.basename(path)


def _relative(path: str, start: str) -> str:
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:  # on another Windows drive
        return os.path.abspath(path)
