"""`render --mean`: average a stream of saved results, holding only running sums."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.mean_result import Average, Estimate, Estimates, MeanHeads, MeanMaps
from sdpa_cli.analysis.saved import Redrawing, read_result
from sdpa_cli.analysis.show import Attention
from sdpa_cli.engine.reduce import has_head_pairs, select_heads
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural, printable, quote, shorten
from sdpa_cli.options import Selection
from sdpa_cli.readers import saved
from sdpa_cli.types import Array, Axis, MapSet, Part, Span
from sdpa_cli.types.maps import VARIOUS
from sdpa_cli.types.result import AnalysisResult, HeadScores, Record

MAX_GROUPS = 20
MAX_WARNINGS = 4  # of the texts' own warnings, this many are repeated
MAX_NAMED = 2  # a position with more different words than this is labelled by its number
FEW_TEXTS = 30  # with fewer, a standard error is imprecise


def average(
    name: str,
    records: Iterable[tuple[str, Record]],
    column: str | None,
    redrawing: Redrawing,
    top: int | None,
    listener: Listener,
) -> Average:
    """Average records, grouped by `column`. Each comes with its location, for error messages."""
    accumulator, failed, first_failure = None, 0, ""
    with listener.progress("Averaging", lambda: None) as show:
        for done, (where, record) in enumerate(records, 1):
            with saved.report_damage(where):
                saved.check_schema(where, record)
                if "error" in record:
                    failed, first_failure = failed + 1, first_failure or _failure(record)
                    continue
                result, settings = _read(where, record)
                accumulator = accumulator or _Accumulator(where, result, settings, redrawing)
                accumulator.add(where, result, settings, _group_of(where, record, column), column)
                accumulator.add_names(result.named_words(), record.get("set_from", {}))
            show(done)
    if accumulator is None:
        cause = f" All its texts had failed. The first: {first_failure}" if failed else ""
        raise InputError(f"{name} holds no result.{cause}")
    mean = accumulator.finish(column, failed, top)
    if failed:
        text = (
            f"{failed:,} of {plural(failed + mean.texts, 'text')} had failed, and "
            f"{'is' if failed == 1 else 'are'} left out. The first: {first_failure}"
        )
        mean.notices = [Notice("failed", text), *mean.notices]
    return mean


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
    return result, shared | settings


def _group_of(where: str, record: Record, column: str | None) -> str | None:
    if column is None:
        return None
    columns = (record.get("source") or {}).get("columns") or {}
    if column not in columns:
        kept = f"It has {', '.join(map(quote, columns))}. " if columns else ""
        raise InputError(
            f"{where} has no column {quote(column)} to group by. {kept}"
            f"Run `sdpa batch` with --keep {column}."
        )
    return "" if columns[column] is None else str(columns[column])


class _Accumulator:
    """Checks each result against the first, and adds up its head scores and its maps."""

    def __init__(
        self, where: str, first: AnalysisResult, settings: Record, redrawing: Redrawing
    ) -> None:
        json.dumps(settings, allow_nan=False)  # they will be written with the mean
        self._first_where, self._settings, self._redrawing = where, settings, redrawing
        self._saved_heads = first.head_scores().keys()
        self._has_maps = isinstance(first, Attention)
        if any(min(head) < 0 for head in self._saved_heads):
            raise ValueError("a layer or a head is negative")
        if not (self._saved_heads or self._has_maps):
            raise ValueError("it names no heads")
        selection = replace(redrawing.selection, layer="all", head="all")
        if not self._has_maps and replace(redrawing, selection=selection) != Redrawing(Selection()):
            raise InputError(
                f"{where} is a ranking of heads, so only -l and -H can narrow it. Give --each, "
                "--focus, --rows, --view and --level to the command that makes the ranking."
            )
        self._heads, self._head_moments = self._choose_heads(), _GroupedMoments()
        self._maps: _MapAccumulator | None = None
        self._counts, self._warnings = Counter[str | None](), Counter[str]()
        self._notices: list[Notice] = []
        self._names: dict[str, str] = {}

    def _choose_heads(self) -> list[tuple[int, int]]:
        saved_heads, selection = sorted(self._saved_heads), self._redrawing.selection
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

    def add(
        self,
        where: str,
        result: AnalysisResult,
        settings: Record,
        group: str | None,
        column: str | None,
    ) -> None:
        self._check_settings(where, settings)
        self._add_heads(where, result.head_scores(), group)
        if self._has_maps and isinstance(result, Attention):
            self._add_maps(where, result.result, group)
        self._counts[group] += 1
        if len(self._counts) > MAX_GROUPS:
            raise InputError(
                f"The column {quote(column or '')} has over {MAX_GROUPS} different values. "
                "Give --group a column whose values many texts share."
            )
        for warning in set(result.warnings):
            if warning in self._warnings or len(self._warnings) < 1000:
                self._warnings[warning] += 1

    def add_names(self, words: dict[str, str], columns: dict[str, str]) -> None:
        """Name each option by its column, or else by its word if all texts have the same."""
        for option, word in words.items():
            name = f"the {quote(str(columns[option]))} column" if option in columns else quote(word)
            if self._names.setdefault(option, name).casefold() != name.casefold():
                self._names[option] = "the one chosen for each text"

    def _check_settings(self, where: str, settings: Record) -> None:
        first = self._first_where
        for name, expected in self._settings.items():
            if (value := settings.get(name)) == expected:
                continue
            if isinstance(value, bool):
                given, not_given = (where, first) if value else (first, where)
                cause = f"{given} was run with --{name}, and {not_given} without"
            else:
                value, expected = (printable(shorten(str(v), 200)) for v in (value, expected))
                cause = f"{where} has the {name} {value}, and {first} has {expected}"
            raise InputError(
                f"{cause}. Their mean would describe neither. Average each kind on its own, or "
                "run all texts in one `sdpa batch`."
            )

    def _add_heads(self, where: str, scores: HeadScores, group: str | None) -> None:
        if scores.keys() != self._saved_heads:
            layer, head = min(scores.keys() ^ self._saved_heads)
            raise InputError(
                f"Only one of {where} and {self._first_where} has head {layer}.{head}, and a "
                "missing head isn't 0. Keep all rows of each record, and use the same -l and -H."
            )
        if scores:
            self._head_moments.add(np.array([scores[head] for head in self._heads]), group)

    def _add_maps(self, where: str, maps: MapSet, group: str | None) -> None:
        try:
            maps = self._redrawing.apply(where, maps)
            self._maps = self._maps or _MapAccumulator(where, maps)
            self._maps.add(where, maps, group)
        except InputError as error:
            if not self._heads:
                raise
            self._has_maps, self._maps = False, None
            text = f"Only the heads are averaged, and not the maps: {error}"
            self._notices.append(Notice("maps-unlike", text))

    def finish(self, column: str | None, failed: int, top: int | None) -> Average:
        settings, notices = dict(self._settings), [*self._sample_notices(), *self._notices]
        settings |= {"names": self._names} if self._names else {}
        maps = self._maps.finish() if self._maps else None
        if maps and self._maps and self._maps.words_differ:
            text = "The texts differ, so a row or a column stands for a position."
            if not maps.result.has_long_units:
                text += " a/b has two words across the texts, and @3 has more."
            notices.append(Notice("positions", text))
        return Average(
            question=settings.pop("command"),
            model=str(settings.pop("model")),
            revision=settings.pop("revision"),
            settings=settings,
            group=column,
            by_head=MeanHeads(self._heads, self._head_moments.estimates()) if self._heads else None,
            by_cell=maps,
            failed=failed,
            notices=[*notices, *self._repeated_warnings()],
            top=top,
        )

    def _sample_notices(self) -> list[Notice]:
        notices = []
        group, count = min(self._counts.items(), key=lambda item: (item[1], item[0]))
        within = "" if group is None else f" in the group {quote(group)}"
        if count == 1:
            text = f"There is only one text{within}, and one text has no standard error."
            notices.append(Notice("one-text", text))
        elif count < FEW_TEXTS:
            text = (
                f"With only {count} texts{within}, the errors are wide, and are rough themselves. "
                f"Use {FEW_TEXTS} or more."
            )
            notices.append(Notice("few-texts", text))
        if group is not None and len(self._counts) == 1:
            text = f"Every text is{within}, so there is nothing to compare it with."
            notices.append(Notice("one-group", text))
        return notices

    def _repeated_warnings(self) -> list[Notice]:
        """Return the texts' most common warnings, each with how many texts had it."""
        total, notices = self._counts.total(), []
        common = sorted(self._warnings.items(), key=lambda item: (-item[1], item[0]))
        for text, count in common[:MAX_WARNINGS]:
            lead = "" if count == total else f"In {count:,} of {total:,} texts: "
            notices.append(Notice("saved", lead + text))
        if common[MAX_WARNINGS:]:
            notices.append(Notice("saved", "Some texts have further warnings, in their records."))
        return notices


class _MapAccumulator:
    """Averages the maps of many texts position by position, and tracks the words at each."""

    def __init__(self, where: str, first: MapSet) -> None:
        self._first_where, self._first, self._moments = where, first, _GroupedMoments()
        self._masks, self._signed = [one.masked for one in first.maps], first.signed
        self._row_words: list[set[str]] = [set() for _ in first.queries.labels]
        self._column_words: list[set[str]] = [set() for _ in first.keys.labels]

    def add(self, where: str, maps: MapSet, group: str | None) -> None:
        self._check_layout(where, maps)
        self._moments.add(np.stack([one.weights for one in maps.maps]), group)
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
        first, estimates = self._first, self._moments.estimates()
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
        return MeanMaps(replace(result, source=None, detail=None, query_tokens=None), estimates)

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


class _Moments:
    """A running mean and variance by Welford's method, which is accurate even for a large mean."""

    def __init__(self) -> None:
        self._count = 0
        self._mean: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, values: Array) -> None:
        self._count += 1
        step = values - self._mean
        self._mean = self._mean + step / self._count
        self._squares = self._squares + step * (values - self._mean)

    def estimate(self) -> Estimate:
        divisor = self._count * (self._count - 1) or np.nan
        return Estimate(self._mean, np.sqrt(self._squares / divisor), self._count)


class _GroupedMoments:
    def __init__(self) -> None:
        self._overall, self._groups = _Moments(), defaultdict[str, _Moments](_Moments)

    def add(self, values: Array, group: str | None) -> None:
        values = values.astype(float)
        if not (np.abs(values) < 1e100).all():  # or its square would overflow
            raise ValueError("a number in it is NaN or far too large")
        self._overall.add(values)
        if group is not None:
            self._groups[group].add(values)

    def estimates(self) -> Estimates:
        groups = {name: self._groups[name].estimate() for name in sorted(self._groups)}
        return Estimates(self._overall.estimate(), groups)
