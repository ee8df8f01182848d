"""An output folder that any number of runs can fill, and that never loses a file of the user's.

It knows texts, keys and files, and nothing of the question that was asked about them.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from sdpa_cli.batch.clutter import Clutter
from sdpa_cli.batch.facts import ManifestEntry, digest_of
from sdpa_cli.batch.gold import column_of_labels, is_miss
from sdpa_cli.batch.ledger import Ledger
from sdpa_cli.batch.lineup import Lineup
from sdpa_cli.batch.naming import ending_of, opening_of, position_of, spare_name, tag_of
from sdpa_cli.batch.origins import Origins, with_one_column
from sdpa_cli.batch.shelf import Shelf, Standing
from sdpa_cli.batch.workers import Job, Outcome
from sdpa_cli.errors import InputError, OutputError
from sdpa_cli.formatting import shorten
from sdpa_cli.options import ReadOptions
from sdpa_cli.readers.corpus import Entry, read_texts
from sdpa_cli.readers.paths import GALLERY, MANIFEST, File, is_stream
from sdpa_cli.readers.streams import display_name
from sdpa_cli.readers.wanted import Extras
from sdpa_cli.render import data
from sdpa_cli.render.formats import FORMATS
from sdpa_cli.render.page import gallery
from sdpa_cli.types.result import SCHEMA


class OutputFolder:
    def __init__(self, path: Path, ledger: Ledger, draft: Path) -> None:
        self.path, self._ledger = path, ledger
        self._shelf, self._origins = Shelf(path, ledger, draft), Origins(path, ledger)
        self._labels: dict[File, str] = {}  # of the inputs that this run has come to
        self._streams: set[File] = set()
        with ledger.exclusive():
            self._check_overviews()
            self._shelf.finish_moves()

    def begin(
        self,
        inputs: Sequence[File],
        reading: ReadOptions,
        extras: Extras,
        settings: str,
        model: str,
    ) -> None:
        """`settings` stands for all that decides an output, apart from its text."""
        self._inputs, self._reading, self._settings, self._model = inputs, reading, settings, model
        self._extras = extras
        self._cut = ascii((reading.split, reading.encoding))

    def line_up(self) -> int:
        """Let outputs follow texts that have moved. Count those removed as their text has gone."""
        files = [file for file in self._inputs if not is_stream(file.path)]
        if not any(map(self._origins.may_know, files)):
            return 0
        lineup = Lineup(self._ledger, self._shelf, self._cut)
        texts = with_one_column(
            read_texts(files, self._reading, lambda message: None, extras=self._extras)
        )
        with suppress(InputError):  # no text at all, which the run itself reports
            for file, of_file in groupby(texts, lambda text: text.file):
                lineup.read(of_file)
                self._arrange(file, lineup)
            lineup.read([])
            for file in files:
                if file not in self._labels:  # it is empty now, in every column
                    with self._ledger.exclusive():
                        for label in self._origins.labels_at(file):
                            lineup.arrange(file, label, self._origins.has_namesake(file))
        return lineup.removed

    def name_for(self, text: Entry) -> str:
        file = text.file
        if file not in self._labels:
            with self._ledger.exclusive():
                self._labels[file] = self._origins.settle(file, text.column, lambda label: False)
            if is_stream(file.path):
                self._streams.add(file)
        name = opening_of(file, self._labels[file]) + ending_of(text)
        return self._name_in_stream(text, name) if file in self._streams else name

    def missing(self, text: Entry, name: str, formats: Sequence[str]) -> Sequence[str]:
        """The formats of a text that aren't on the disk as this run would write them."""
        card = self._ledger.card(name)
        if not card or card.failed or card.key != self._key(text):
            return formats
        found = self._shelf.files_of(card)
        return [f for f in formats if found.get(_file_name(name, f)) is not Standing.CURRENT]

    def save(self, chore: Job, outcome: Outcome) -> None:
        text, name = chore.text, chore.name
        contents = {_file_name(name, f): content for f, content in outcome.contents.items()}
        for file, content in contents.items():
            if self._shelf.is_in_the_way(file, content):
                outcome.problem, contents = self._in_the_way(file), {}
        record: dict[str, Any] = {"source": text.source.as_record(), "model": self._model}
        if outcome.problem:
            record |= {"text": shorten(text.text, 1000), "error": outcome.problem}
        else:
            record |= {"text": text.text, "warnings": [one.text for one in outcome.notices]}
            record |= outcome.manifest_fields
        if text.options:
            cells = text.options.items()
            record["set"] = {name.removesuffix("_"): shorten(cell, 1000) for name, cell in cells}
        label, key = self._labels[text.file], self._key(text)
        self._shelf.put(
            ManifestEntry(name, label, key, record, self._digest(text), self._cut), contents
        )

    def record_of(self, name: str) -> dict[str, Any]:
        """What the manifest says of a text, apart from its files."""
        card = self._ledger.card(name)
        return card.record if card else {}

    def prune(self) -> int:
        """Remove all that `write_overviews` would call clutter, and count the files."""
        removed = 0
        with self._ledger.exclusive():
            is_orphan = self._orphan_test()
            for card in self._ledger.cards():
                if is_orphan(card) or card.set_aside:
                    removed += self._shelf.remove(card)
                    continue
                for file, standing in self._shelf.files_of(card).items():
                    if standing is Standing.OUTDATED:
                        removed += self._shelf.remove_file(file)
        return removed

    def write_overviews(self) -> Clutter:
        """The manifest and the gallery cover the whole folder, whichever shard writes them."""
        clutter = Clutter()
        with self._ledger.exclusive():
            self._check_overviews()
            self._shelf.put_overview(MANIFEST, map(data.json_line, self._records(clutter)))
            labels = column_of_labels(self._manifest)
            page = gallery.page(self._manifest(), labels, lambda record: is_miss(record, labels))
            self._shelf.put_overview(GALLERY, page)
        return clutter

    def left_behind(self) -> list[str]:
        """The edited files that this run has spared, and that no card lists any more."""
        return [file for name, file in self._shelf.spared if not self._ledger.card(name)]

    def _manifest(self) -> Iterator[dict[str, Any]]:
        with (self.path / MANIFEST).open("rb") as manifest:
            yield from map(json.loads, manifest)

    def _arrange(self, file: File, lineup: Lineup) -> None:
        with self._ledger.exclusive():
            has_namesake = self._origins.has_namesake(file)
            label = self._origins.settle(file, lineup.column, lineup.has_texts_of)
            self._labels[file] = label
            in_doubt = has_namesake and not lineup.has_texts_of(label)
            lineup.arrange(file, label, in_doubt)
            for other in set(self._origins.labels_at(file)) - {label}:
                lineup.forget_failed_reading(other)

    def _name_in_stream(self, text: Entry, name: str) -> str:
        """A stream brings other texts each time, so it adds to its cards and never replaces one."""
        digest, label = self._digest(text), self._labels[text.file]
        same = "tag = ? and position = ? and text_digest = ?"
        earlier = list(self._ledger.cards(same, tag_of(label), position_of(text), digest))
        if earlier and earlier[0].name.startswith(name):
            return earlier[0].name
        if self._ledger.card(name):
            name = spare_name(name, digest)
        if earlier:  # the paths came in another order
            with self._ledger.exclusive():
                self._shelf.move(earlier[0], earlier[0]._replace(name=name))
        return name

    def _records(self, clutter: Clutter) -> Iterator[dict[str, Any]]:
        is_orphan = self._orphan_test()
        for card in self._ledger.cards():
            found = self._shelf.files_of(card)
            if not (found or card.failed):
                continue
            lists: dict[str, list[str]] = {} if card.failed else {Standing.CURRENT.value: []}
            for file, standing in found.items():
                lists.setdefault(standing.value, []).append(file)
            if is_orphan(card):
                clutter.add_orphan(display_name(card.record["source"]["file"]))
            else:
                clutter.outdated += len(lists.get(Standing.OUTDATED.value, ()))
            yield {"schema": SCHEMA} | card.record | lists

    def _orphan_test(self) -> Callable[[ManifestEntry], bool]:
        """A file's cards are orphans once it has gone. Of a past stream, only the failures are."""
        gone = self._origins.gone(self._inputs)
        past = self._origins.streams() - set(self._labels.values())
        return lambda card: card.origin in gone or (card.failed and card.origin in past)

    def _check_overviews(self) -> None:
        for file in (MANIFEST, GALLERY):
            if self._shelf.is_in_the_way(file):
                raise OutputError(self._in_the_way(file))

    def _in_the_way(self, file: str) -> str:
        return (
            f"{self.path / file} is in the way: sdpa didn't write it, or it was changed since. "
            "Move it, or choose another folder with -o."
        )

    def _digest(self, text: Entry) -> str:
        """In a stream, the same words with another passage or answer are another text."""
        if text.options and text.file in self._streams:
            return digest_of(ascii((text.text, sorted(text.options.items()))))
        return digest_of(text.text)

    def _key(self, text: Entry) -> str:
        """Cells count only where there are any, so that the keys of older folders still hold."""
        cells = [text.kept, sorted(text.options.items())] if text.kept or text.options else []
        return digest_of(ascii((self._settings, self._labels[text.file], text.text, *cells)))


def _file_name(name: str, format: str) -> str:
    return name + FORMATS[format].suffixes[0]
