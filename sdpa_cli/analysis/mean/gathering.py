"""From a stream of saved records to their mean. Only the running sums are held."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sdpa_cli.analysis.mean.average import Average, MeanHeads, MeanMaps
from sdpa_cli.analysis.mean.likeness import (
    Scores,
    check_alike,
    question_of,
    scores_of,
    settings_of,
)
from sdpa_cli.analysis.mean.moments import FEW_TEXTS, Moments
from sdpa_cli.analysis.mean.stacking import MapStack
from sdpa_cli.analysis.show.reopen import Redrawing
from sdpa_cli.engine.indices import chosen_heads, names_pairs
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import Selection
from sdpa_cli.readers import saved
from sdpa_cli.types.result import Record

MOST_GROUPS = 20
MOST_WARNINGS = 4  # of the texts' own, that are repeated


def average(
    name: str,
    records: Iterable[tuple[str, Record]],
    column: str | None,
    wanted: Redrawing,
    top: int | None,
    listener: Listener,
) -> Average:
    """Each record comes with the words that say where it is."""
    averager, failed, first_failure = None, 0, ""
    with listener.progress("Averaging", lambda: None) as show:
        for done, (where, record) in enumerate(records, 1):
            with saved.understanding(where):
                saved.check_schema(where, record)
                if "error" in record:
                    failed, first_failure = failed + 1, first_failure or _failure(record)
                    continue
                averager = averager or _Averager(where, record, column, wanted)
                averager.add(where, record)
            show(done)
    if averager is None:
        cause = f"All its texts had failed. The first: {first_failure}"
        raise InputError(f"{name} holds no result. {cause if failed else ''}".strip())
    answer = averager.finished(failed, top)
    if failed:
        text = (
            f"{failed:,} of {plural(failed + answer.texts, 'text')} had failed, and "
            f"{'is' if failed == 1 else 'are'} left out. The first: {first_failure}"
        )
        answer.notices = [Notice("failed", text), *answer.notices]
    return answer


def _failure(record: Record) -> str:
    source = record.get("source")
    return (f"{source['file']}:{source['line']}: " if source else "") + str(record["error"])


class _Averager:
    def __init__(self, where: str, first: Record, column: str | None, wanted: Redrawing) -> None:
        self._where, self._column, self._wanted = where, column, wanted
        self._question = question_of(where, first)
        self._settings = settings_of(self._question, first)
        json.dumps(self._settings, allow_nan=False)  # they are written again
        self._saved_heads = scores_of(where, self._question, first).keys()
        self._heads, self._by_head = self._chosen(), Moments()
        self._has_maps = "maps" in first
        self._stack: MapStack | None = None
        self._counts, self._warnings = Counter[str | None](), Counter[str]()
        self._notices: list[Notice] = []
        bare = replace(wanted, selection=replace(wanted.selection, layer="all", head="all"))
        if not self._has_maps and bare != Redrawing(Selection()):
            raise InputError(
                f"{where} is a ranking of heads, so only -l and -H can narrow it. Give --each, "
                "--focus, --rows, --view and --level when you ask the question."
            )

    def _chosen(self) -> list[tuple[int, int]]:
        saved_heads, asked = sorted(self._saved_heads), self._wanted.selection
        if not saved_heads or (asked.layer, asked.head) == ("all", "all"):
            return saved_heads
        layers, heads = zip(*saved_heads, strict=True)
        grid = max(layers) + 1, max(heads) + 1
        chosen = chosen_heads(asked.layer, asked.head, grid, self._where)
        found = [(layer, head) for layer, head in saved_heads if head in chosen.get(layer, ())]
        pairs = {(layer, head) for layer, own in chosen.items() for head in own}
        if not found or (names_pairs(asked.head) and len(found) < len(pairs)):
            layer, head = min(pairs - set(found))
            raise InputError(
                f"{self._where} has no number for head {layer}.{head}. Ask again with that head."
            )
        return found

    def add(self, where: str, record: Record) -> None:
        question = question_of(where, record)
        check_alike(where, settings_of(question, record), self._where, self._settings)
        group = self._group_of(where, record)
        self._add_heads(where, scores_of(where, question, record), group)
        if self._has_maps:
            self._add_maps(where, record, group)
        self._counts[group] += 1
        if len(self._counts) > MOST_GROUPS:
            raise InputError(
                f"The column {quote(self._column or '')} has over {MOST_GROUPS} different values. "
                "Give --group a column whose values many texts share."
            )
        for warning in set(map(str, record.get("warnings", []))):
            if warning in self._warnings or len(self._warnings) < 1000:
                self._warnings[warning] += 1

    def _add_heads(self, where: str, scores: Scores, group: str | None) -> None:
        if scores.keys() != self._saved_heads:
            layer, head = min(scores.keys() ^ self._saved_heads)
            raise InputError(
                f"Only one of {where} and {self._where} has head {layer}.{head}, and a missing "
                "head isn't 0. Keep all rows of each record, and ask with the same -l and -H."
            )
        if scores:
            self._by_head.add(np.array([scores[head] for head in self._heads]), group)

    def _add_maps(self, where: str, record: Record, group: str | None) -> None:
        try:
            result = self._wanted.applied(where, saved.as_result(record))
            self._stack = self._stack or MapStack(where, result)
            self._stack.add(where, result, group)
        except InputError as problem:
            if not self._heads:
                raise
            self._has_maps, self._stack = False, None
            text = f"Only the heads are averaged, and not the maps: {problem}"
            self._notices.append(Notice("maps-unlike", text))

    def _group_of(self, where: str, record: Record) -> str | None:
        if self._column is None:
            return None
        columns = (record.get("source") or {}).get("columns") or {}
        if self._column not in columns:
            kept = f"It has {', '.join(map(quote, columns))}. " if columns else ""
            raise InputError(
                f"{where} has no column {quote(self._column)} to group by. {kept}"
                f"Run `sdpa batch` with --keep {self._column}."
            )
        value = columns[self._column]
        return "" if value is None else str(value)

    def finished(self, failed: int, top: int | None) -> Average:
        settings, notices = dict(self._settings), [*self._sample_notices(), *self._notices]
        heads = MeanHeads(self._heads, self._by_head.estimates()) if self._heads else None
        maps = MeanMaps(*self._stack.finished()) if self._stack else None
        if self._stack and self._stack.is_mixed:
            text = "The texts differ, so a row or a column stands for a position."
            if maps and not maps.result.has_long_units:
                text += " a/b has two words across the texts, and @3 has more."
            notices.append(Notice("positions", text))
        return Average(
            question=settings.pop("question"),
            model=str(settings.pop("model")),
            revision=settings.pop("revision"),
            settings=settings,
            group=self._column,
            by_head=heads,
            by_cell=maps,
            failed=failed,
            notices=[*notices, *self._repeated()],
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

    def _repeated(self) -> list[Notice]:
        """The texts' own warnings, each with how many had it."""
        total, notices = self._counts.total(), []
        common = sorted(self._warnings.items(), key=lambda item: (-item[1], item[0]))
        for text, count in common[:MOST_WARNINGS]:
            lead = "" if count == total else f"In {count:,} of {total:,} texts: "
            notices.append(Notice("saved", lead + text))
        if common[MOST_WARNINGS:]:
            notices.append(Notice("saved", "Some texts have further warnings, in their records."))
        return notices
