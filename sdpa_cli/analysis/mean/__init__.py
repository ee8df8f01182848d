"""`render --mean`: average a stream of saved results, holding only running sums."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.accuracy import Confusion
from sdpa_cli.analysis.mean.estimates import GroupedMoments, entry_record
from sdpa_cli.analysis.mean.heads_and_maps import Average, MeanHeads, MeanMaps
from sdpa_cli.analysis.mean.scores import ScoreMean
from sdpa_cli.analysis.mean.words import WordEffects, WordMean
from sdpa_cli.analysis.saved import MapOptions, read_result
from sdpa_cli.analysis.show import Attention
from sdpa_cli.engine.reduce import has_head_pairs, select_heads
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural, printable, quote, shorten
from sdpa_cli.options import Selection
from sdpa_cli.readers import saved
from sdpa_cli.text.labels import unknown_labels_message
from sdpa_cli.types import Axis, MapSet, Part, Span
from sdpa_cli.types.maps import VARIOUS
from sdpa_cli.types.result import SCHEMA, AnalysisResult, HeadScores, Record, rounded

MAX_GROUPS, MAX_TABLE_GROUPS = 20, 200  # as columns of a table, and as its rows or cells
MIN_COUNT = 2  # occurrences of a word
MAX_WARNINGS = 4  # of the texts' own warnings, this many are repeated
MAX_NAMED = 2  # a position with more different words than this is labelled by its number


class MeanOptions(NamedTuple):
    group: str | None = None  # a kept column, or two with a comma between them
    paired: str | None = None
    answer: str | None = None  # that the effects of words are signed toward
    min_count: int | None = None
    top: int | None = None


def average(
    name: str,
    records: Iterable[tuple[str, Record]],
    options: MeanOptions,
    map_options: MapOptions,
    listener: Listener,
) -> AnalysisResult:
    """Average records. Each comes with its location, for error messages."""
    if options.paired is not None and options.group is None:
        raise InputError("--paired compares two groups. Name their column with --group.")
    accumulator, failed, first_failure, repeated = None, 0, "", 0
    with listener.progress("Averaging", lambda: None) as show:
        for done, (where, record) in enumerate(records, 1):
            with saved.report_damage(where):
                saved.check_schema(where, record)
                if saved.is_failure(record):
                    failed, first_failure = failed + 1, first_failure or _failure(record)
                    continue
                if record.get("repeated"):
                    repeated += 1
                    continue
                result, settings = _read(where, record)
                if accumulator is None:
                    kind = _accumulator_for(settings, options)
                    accumulator = kind(where, result, settings, options, map_options)
                accumulator.add(where, record, result, settings)
            show(done)
    if accumulator is None:
        cause = f" All its texts had failed. The first: {first_failure}" if failed else ""
        raise InputError(f"{name} holds no result.{cause}")

    notices = []
    if failed:
        text = (
            f"{failed:,} of {plural(failed + accumulator.counts.total(), 'text')} had failed, and "
            f"{'is' if failed == 1 else 'are'} left out. The first: {first_failure}"
        )
        notices.append(Notice("failed", text))
    if repeated:
        text = (
            f"Left out: {plural(repeated, 'text')} of an input that has gone, which another input "
            "has too. `sdpa batch --prune` removes them."
        )
        notices.append(Notice("repeated", text))
    return accumulator.finish(failed, notices)


def _accumulator_for(settings: Record, options: MeanOptions) -> "type[_Accumulator]":
    if settings.get("by") == "word":
        return _WordAccumulator
    if options.answer is not None or options.min_count is not None:
        raise InputError(
            "--answer and --min-count are for the mean of `why` by word. Leave them out."
        )
    return _ScoreAccumulator if settings["command"] == "predict" else _HeadAccumulator


def _failure(record: Record) -> str:
    source = record.get("source")
    return (f"{source['file']}:{source['line']}: " if source else "") + str(record["error"])


def _read(where: str, record: Record) -> tuple[AnalysisResult, Record]:
    """Return a record's result, and all the settings that the other records must share."""
    command, result = read_result(where, record)
    try:
        settings = result.mean_settings()
    except InputError as error:
        raise InputError(f"{where} can't be averaged. {error}") from None
    shared = {"command": command.name, "model": record["model"], "revision": record.get("revision")}
    return result, shared | settings | ({"only": True} if "only" in record else {})


def _cell(where: str, record: Record, column: str) -> str:
    columns = (record.get("source") or {}).get("columns") or {}
    found = [name for name in columns if name.casefold() == column.strip().casefold()]
    if not found:
        kept = f"It has {', '.join(map(quote, columns))}. " if columns else ""
        raise InputError(
            f"{where} has no column {quote(column)} to group by. {kept}"
            f"Run `sdpa batch` with --keep {column}."
        )
    cell = columns[column if column in found else found[0]]
    return "" if cell is None else str(cell)


class _Key(NamedTuple):
    """A text's group, and its value in the column of --paired."""

    group: str | None
    pair: str | None


class _Accumulator(ABC):
    """Checks each result against the first, and counts texts and warnings by group."""

    def __init__(
        self,
        where: str,
        first: AnalysisResult,
        settings: Record,
        options: MeanOptions,
        map_options: MapOptions,
    ) -> None:
        json.dumps(settings, allow_nan=False)  # they will be written with the mean
        self._first_where, self._settings = where, settings
        self._options, self._map_options = options, map_options
        self.counts, self._warnings = Counter[str | None](), Counter[str]()
        self._names: dict[str, str] = {}
        self._files: dict[str, None] = {}
        self._group_values: dict[str, list[str]] = {}  # for two columns
        self._start(first)

    @abstractmethod
    def _start(self, first: AnalysisResult) -> None:
        """Refuse options that don't apply, and set up the running sums."""

    @abstractmethod
    def _add(self, where: str, record: Record, result: AnalysisResult, key: _Key) -> None: ...

    @abstractmethod
    def _result(self, header: Record, notices: list[Notice]) -> AnalysisResult:
        """`header` has the keys that every mean's record starts with."""

    def add(self, where: str, record: Record, result: AnalysisResult, settings: Record) -> None:
        self._check_settings(where, settings)
        group, paired = self._group_of(where, record), self._options.paired
        self._add(where, record, result, _Key(group, paired and _cell(where, record, paired)))
        self._add_names(result.named_words(), record.get("set_from", {}))
        self.counts[group] += 1
        if file := (record.get("source") or {}).get("file"):
            self._files[str(file)] = None
        is_few = self._settings["command"] != "predict" and not self._group_values
        if len(self.counts) > (limit := MAX_GROUPS if is_few else MAX_TABLE_GROUPS):
            raise InputError(
                f"{quote(self._options.group or '')} has over {limit} different values. "
                "Give --group a column whose values many texts share."
            )
        for warning in set(result.warnings):
            if warning in self._warnings or len(self._warnings) < 1000:
                self._warnings[warning] += 1

    def _group_of(self, where: str, record: Record) -> str | None:
        if (group := self._options.group) is None:
            return None
        if "," not in group or group in (record.get("source") or {}).get("columns", {}):
            return _cell(where, record, group)
        if group.count(",") > 1 or self._options.paired:
            raise InputError(
                "--group takes one column, or without --paired two, as in job,pronoun."
            )
        values = [_cell(where, record, column) for column in group.split(",")]
        self._group_values[" · ".join(values)] = values
        return " · ".join(values)

    def _add_names(self, words: dict[str, str], columns: dict[str, str]) -> None:
        """Name each option by its column, or else by its word if all texts have the same."""
        for option, word in words.items():
            name = f"the {quote(str(columns[option]))} column" if option in columns else quote(word)
            if self._names.setdefault(option, name).casefold() != name.casefold():
                self._names[option] = "the one chosen for each text"

    def _check_settings(self, where: str, settings: Record) -> None:
        first = self._first_where
        for name in self._settings | settings:
            value, expected = settings.get(name), self._settings.get(name)
            if value == expected:
                continue
            if isinstance(value, bool) or isinstance(expected, bool):
                given, not_given = (where, first) if value else (first, where)
                cause = f"{given} was run with --{name}, and {not_given} without"
            else:
                value, expected = (printable(shorten(str(v), 200)) for v in (value, expected))
                cause = f"{where} has the {name} {value}, and {first} has {expected}"
            raise InputError(
                f"{cause}. Their mean would describe neither. Average each kind on its own, or "
                "run all texts in one `sdpa batch`."
            )

    def finish(self, failed: int, notices: list[Notice]) -> AnalysisResult:
        settings = self._settings | ({"names": self._names} if self._names else {})
        header: Record = {"schema": SCHEMA, "model": str(settings.pop("model"))}
        header |= {"revision": settings.pop("revision"), "mean_of": settings.pop("command")}
        header |= {"settings": settings, "texts": self.counts.total(), "failed": failed}
        header |= {"files": list(self._files), "group": self._options.group}
        return self._result(header, notices)

    def _accuracy(self, confusion: Confusion) -> Record:
        """The wrong answers alone have none."""
        return {} if self._settings.get("only") else confusion.record()

    def _refuse_selection(self) -> None:
        if self._map_options != MapOptions(Selection()):
            raise InputError(
                f"{self._first_where} has no heads or maps. Leave out -l, -H, --each, --focus, "
                "--rows, --view and --level."
            )

    def _pairing_notices(self, moments: GroupedMoments) -> list[Notice]:
        if not self._options.paired:
            return []
        pairs, paired, notices = len(moments.pair_means()), moments.paired_texts(), []
        if alone := self.counts.total() - paired:
            text = (
                f"Left out of the difference: {plural(alone, 'text')} with no partner, or with an "
                f"empty {quote(self._options.paired)}."
            )
            notices.append(Notice("unpaired", text))
        if paired > 2 * pairs:
            text = (
                f"{paired:,} texts make {plural(pairs, 'pair')}, since those that share a value "
                "and a group are averaged first."
            )
            notices.append(Notice("pooled-pairs", text))
        return notices

    def _sample_notices(self) -> list[Notice]:
        if self._group_values:  # a table's cells are expected to be small
            return []
        notices = []
        group, count = min(self.counts.items(), key=lambda item: (item[1], item[0]))
        within = "" if group is None else f" in the group {quote(group)}"
        if count == 1:
            text = f"There is only one text{within}, and one text has no interval."
            notices.append(Notice("one-text", text))
        if group is not None and len(self.counts) == 1:
            text = f"Every text is{within}, so there is nothing to compare it with."
            notices.append(Notice("one-group", text))
        return notices

    def _repeated_warnings(self) -> list[Notice]:
        """Return the texts' most common warnings, each with how many texts had it."""
        total, notices = self.counts.total(), []
        common = sorted(self._warnings.items(), key=lambda item: (-item[1], item[0]))
        for text, count in common[:MAX_WARNINGS]:
            lead = "" if count == total else f"In {count:,} of {total:,} texts: "
            notices.append(Notice("saved", lead + text))
        if common[MAX_WARNINGS:]:
            notices.append(Notice("saved", "Some texts have further warnings, in their records."))
        return notices


class _HeadAccumulator(_Accumulator):
    """Adds up the score of each head, and any maps."""

    def _start(self, first: AnalysisResult) -> None:
        where, map_options = self._first_where, self._map_options
        self._saved_heads = first.head_scores().keys()
        self._has_maps = isinstance(first, Attention)
        if any(min(head) < 0 for head in self._saved_heads):
            raise ValueError("a layer or a head is negative")
        if not (self._saved_heads or self._has_maps):
            raise ValueError("it names no heads")
        selection = replace(map_options.selection, layer="all", head="all")
        if not self._has_maps and replace(map_options, selection=selection) != MapOptions(
            Selection()
        ):
            raise InputError(
                f"{where} is a ranking of heads, so only -l and -H can narrow it. Give --each, "
                "--focus, --rows, --view and --level to the command that makes the ranking."
            )
        self._heads, self._head_moments = self._choose_heads(), GroupedMoments()
        self._maps: _MapAccumulator | None = None
        self._both_scores = GroupedMoments()  # of patching: on each text, and on the other
        self._notices: list[Notice] = []

    def _choose_heads(self) -> list[tuple[int, int]]:
        saved_heads, selection = sorted(self._saved_heads), self._map_options.selection
        if not saved_heads or (selection.layer, selection.head) == ("all", "all"):
            return saved_heads
        layers, heads = zip(*saved_heads, strict=True)
        grid = max(layers) + 1, max(heads) + 1
        chosen = select_heads(selection.layer, selection.head, grid, self._first_where)
        pairs = {(layer, head) for layer, own in chosen.items() for head in own}
        found = [pair for pair in saved_heads if pair in pairs]
        if not found or (has_head_pairs(selection.head) and len(found) < len(pairs)):
            layer, head = min(pairs - set(found))
            raise InputError(
                f"{self._first_where} has no number for head {layer}.{head}. "
                "Run its command again with that head."
            )
        return found

    def _add(self, where: str, record: Record, result: AnalysisResult, key: _Key) -> None:
        self._add_heads(where, result.head_scores(), key)
        if self._settings.get("against") and "against_score" in record:
            self._both_scores.add(np.array([record["score"], record["against_score"]]), None)
        if self._has_maps and isinstance(result, Attention):
            self._add_maps(where, result.result, key)

    def _add_heads(self, where: str, scores: HeadScores, key: _Key) -> None:
        if scores.keys() != self._saved_heads:
            layer, head = min(scores.keys() ^ self._saved_heads)
            raise InputError(
                f"Only one of {where} and {self._first_where} has head {layer}.{head}, and a "
                "missing head isn't 0. Keep all rows of each record, and use the same -l and -H."
            )
        if scores:
            self._head_moments.add(np.array([scores[head] for head in self._heads]), *key)

    def _add_maps(self, where: str, maps: MapSet, key: _Key) -> None:
        try:
            maps = self._map_options.apply(where, maps)
            self._maps = self._maps or _MapAccumulator(where, maps)
            self._maps.add(where, maps, key)
        except InputError as error:
            if not self._heads:
                raise
            self._has_maps, self._maps = False, None
            text = f"Only the heads are averaged, and not the maps: {error}"
            self._notices.append(Notice("maps-unlike", text))

    def _result(self, header: Record, notices: list[Notice]) -> Average:
        notices += [*self._sample_notices(), *self._notices]
        heads = MeanHeads(self._heads, self._head_moments.estimates()) if self._heads else None
        maps = self._maps.finish() if self._maps else None
        if maps and self._maps and self._maps.words_differ:
            text = "The texts differ, so a row or a column stands for a position."
            if not maps.result.has_long_units:
                text += " a/b has two words across the texts, and @3 has more."
            notices.append(Notice("positions", text))
        moments = self._maps.moments if self._maps and not heads else self._head_moments
        notices += self._pairing_notices(moments)
        if self._both_scores.count == header["texts"]:
            score, against = rounded(self._both_scores.estimates().overall.mean)
            header |= {"score": score, "against_score": against}
        return Average(
            header=header,
            by_head=heads,
            by_cell=maps,
            notices=[*notices, *self._repeated_warnings()],
            top=self._options.top,
            group_values=self._group_values,
        )


class _ScoreAccumulator(_Accumulator):
    """For `predict`: adds up the scores, and the answers against their labels."""

    def _start(self, first: AnalysisResult) -> None:
        self._refuse_selection()
        self._moments, self._above_zero = GroupedMoments(), Counter[str | None]()
        self._confusions = defaultdict[str | None, Confusion](Confusion)  # None has all texts
        self._has_scores = False

    def _add(self, where: str, record: Record, result: AnalysisResult, key: _Key) -> None:
        best = record["rows"][0]
        if (score := record.get("score", best.get("score"))) is not None:
            self._moments.add(np.array([score]), *key)
            self._has_scores = True
        for group in {None, key.group}:
            self._confusions[group].add(record, best.get("answer"))
            self._above_zero[group] += (score or 0) > 0

    def _result(self, header: Record, notices: list[Notice]) -> ScoreMean:
        overall: Record = dict.fromkeys(("mean", "error", "interval", "p_value", "share"))
        overall |= self._accuracy(self._confusions[None])
        names = sorted(name for name in self.counts if name is not None)
        groups: list[Record] = [{"name": name, "texts": self.counts[name]} for name in names]
        if self._has_scores:
            estimates = self._moments.estimates()
            overall |= entry_record(estimates, 0)
            overall["share"] = round(self._above_zero[None] / header["texts"], 6)
            for group, numbers in zip(groups, overall.get("groups") or (), strict=True):
                group |= numbers | {
                    "share": round(self._above_zero[group["name"]] / group["texts"], 6)
                }
            if pairs := self._moments.pair_means():
                means = {name: rounded(np.concatenate(pair)) for name, pair in pairs.items()}
                overall |= {"pairs": len(pairs), "pair_means": means}
            notices += [*self._sample_notices(), *self._pairing_notices(self._moments)]
        elif header["settings"].get("only"):
            raise InputError(
                f"These are only the {plural(header['texts'], 'wrong answer')} (--only wrong), so "
                "they have no accuracy. Run `sdpa batch` without --only."
            )
        elif "unknown_labels" in overall and "accuracy" not in overall:
            raise InputError(unknown_labels_message(overall["unknown_labels"]))
        elif "accuracy" not in overall:
            raise InputError(
                "These answers have no score to average, and no labels to compare with. "
                "Run `sdpa batch --ask predict` with --answer WORD or --label COLUMN."
            )
        for group in groups:
            group |= self._accuracy(self._confusions[group["name"]])
            group |= {"values": self._group_values[group["name"]]} if self._group_values else {}
        return ScoreMean(header | overall | {"groups": groups}, notices + self._repeated_warnings())


class _WordAccumulator(_Accumulator):
    """For `why` by word: adds up the effects of each word, wherever it occurs."""

    def _start(self, first: AnalysisResult) -> None:
        self._refuse_selection()
        if self._options.group is not None:
            raise InputError("Words are averaged over all texts. Leave out --group.")
        self._words, self._confusion = WordEffects(), Confusion()

    def _add(self, where: str, record: Record, result: AnalysisResult, key: _Key) -> None:
        self._words.add(record)
        self._confusion.add(record, record.get("model_answer") or record["answer"])

    def _result(self, header: Record, notices: list[Notice]) -> WordMean:
        words = self._words.record(self._options.answer, self._options.min_count or MIN_COUNT)
        record = header | self._accuracy(self._confusion) | words
        return WordMean(record, notices + self._repeated_warnings(), self._options.top)


class _MapAccumulator:
    """Averages the maps of many texts position by position, and tracks the words at each."""

    def __init__(self, where: str, first: MapSet) -> None:
        self._first_where, self._first, self.moments = where, first, GroupedMoments()
        self._masks, self._signed = [one.masked for one in first.maps], first.signed
        self._row_words: list[set[str]] = [set() for _ in first.queries.labels]
        self._column_words: list[set[str]] = [set() for _ in first.keys.labels]

    def add(self, where: str, maps: MapSet, key: _Key) -> None:
        self._check_layout(where, maps)
        self.moments.add(np.stack([one.weights for one in maps.maps]), *key)
        self._signed |= maps.signed
        self._masks = [
            None if mask is None or one.masked is None else mask & one.masked
            for mask, one in zip(self._masks, maps.maps, strict=True)
        ]
        for seen, axis in ((self._row_words, maps.queries), (self._column_words, maps.keys)):
            for words, label in zip(seen, axis.labels, strict=True):
                if len(words) <= MAX_NAMED:
                    words.add(label)

    def _check_layout(self, where: str, maps: MapSet) -> None:
        def layout(own: MapSet) -> tuple[object, ...]:
            sides = own.other and own.other.key_sides
            return own.queries.parts, own.keys.parts, own.focus, own.places, own.sink, sides

        first, first_where = self._first, self._first_where
        if [m.every_head() for m in maps.maps] != [m.every_head() for m in first.maps]:
            raise InputError(
                f"{where} has maps of other layers or heads than {first_where}. "
                "Save all with the same -l, -H and --each."
            )
        if layout(maps) == layout(first):
            return
        shape, expected = (f"{len(own.queries)} × {len(own.keys)}" for own in (maps, first))
        cause = f"{where} has its focus, parts or special tokens at other places than {first_where}"
        if shape != expected:
            cause = f"{where} has a map of {shape}, and {first_where} one of {expected}"
        raise InputError(
            f"{cause}. Maps are averaged position by position. Give texts of one pattern, with as "
            f"many {first.level}s; or average a link between two named words, with "
            "`sdpa batch --ask find`."
        )

    @property
    def words_differ(self) -> bool:
        return any(len(words) > 1 for words in (*self._row_words, *self._column_words))

    def finish(self) -> MeanMaps:
        """Return the mean maps, with labels that hold for every text."""
        first, estimates = self._first, self.moments.estimates()
        strings: dict[Part, str] = dict.fromkeys(first.strings, "")
        column_labels = [self._label(words, i) for i, words in enumerate(self._column_words)]
        keys = _template_axis(first.keys, column_labels, strings)
        places = [first.places_of(row)[0] for row in range(len(first.queries))]
        row_labels = list(map(self._label, self._row_words, places))
        if first.attention == "cross" or first.is_phrase or max(places) >= len(keys):
            queries = _template_axis(first.queries, row_labels, strings)
        else:
            queries = replace(keys.take(places), labels=row_labels)
        means = zip(first.maps, estimates.overall.mean, self._masks, strict=True)
        maps = [
            replace(one, weights=weights, masked=mask, kept=None, signed=self._signed)
            for one, weights, mask in means
        ]
        result = replace(first, strings=strings, queries=queries, keys=keys, maps=maps, notices=[])
        result = replace(result, source=None, detail=None, query_tokens=None, head_links=())
        return MeanMaps(result, estimates)

    def _label(self, words: set[str], place: int) -> str:
        if len(words) == 1:
            return next(iter(words))
        if self._first.has_long_units:
            return VARIOUS
        if len(words) > MAX_NAMED:
            return f"@{place}"
        return "/".join(shorten(word, 11) for word in sorted(words))


def _template_axis(axis: Axis, labels: list[str], strings: dict[Part, str]) -> Axis:
    """Relabel an axis, and append the labels to `strings`, which become the texts' template."""
    spans: list[Span | None] = []
    for label, part, span in zip(labels, axis.parts, axis.spans, strict=True):
        if span:
            before = strings[part] and f"{strings[part]} "
            strings[part] = before + label
            span = len(before), len(strings[part])
        spans.append(span)
    return Axis(labels, spans, axis.parts)
