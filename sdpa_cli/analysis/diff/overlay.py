"""One frame for two texts or two models, worked out before either runs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sdpa_cli.analysis.diff.matching import Match, matched, merged
from sdpa_cli.engine import forward
from sdpa_cli.engine.framing import SINK, frame_of, groupings
from sdpa_cli.engine.grouping import Grouping, by_word
from sdpa_cli.engine.loading import NO_POSITIONS, LoadedModel
from sdpa_cli.engine.narrowing import narrowed
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import quote
from sdpa_cli.options import LONG_LEVELS, Level
from sdpa_cli.text.picking import index_of, pick_run
from sdpa_cli.text.words import find_words, fold, is_punctuation
from sdpa_cli.types import Axis, Map, MapAxes, Span, TokenizedInput
from sdpa_cli.types.maps import Other

BY_WORD = Notice(
    "diff-by-word", "The two models cut this text into other tokens, so it is compared by word."
)


class Contender(NamedTuple):
    model: LoadedModel
    plan: Plan
    passage: TokenizedInput


@dataclass(frozen=True)
class Overlay:
    frame: MapAxes
    poolings: list[Pooling]  # for each side: they keep the rows that both have
    columns: list[Match]

    def difference(self, first: Map, second: Map) -> Map:
        """Second − first. A word that a side lacks gets nothing from it."""
        before, after = self._widened(first, 0), self._widened(second, 1)
        assert before.masked is not None and after.masked is not None
        masked = before.masked & after.masked
        change = after.weights - before.weights
        return Map(
            first.layers,
            first.heads,
            change,
            masked if masked.any() else None,
            signed=True,
            pairs=first.pairs,
        )

    def _widened(self, shown: Map, side: int) -> Map:
        own = [column for column, match in enumerate(self.columns) if match[side] is not None]
        shape = len(shown.weights), len(self.columns)
        weights, masked = np.zeros(shape, np.float32), np.ones(shape, bool)
        weights[:, own] = shown.weights
        masked[:, own] = False if shown.masked is None else shown.masked
        return replace(shown, weights=weights, masked=masked)


def overlaid(sides: list[Contender]) -> Overlay:
    wanted, passages = sides[0].plan.selection, [side.passage for side in sides]
    _check_overlap(*passages)
    level, grouped = _groupings(sides, wanted.level)
    whole = replace(wanted, level=level, focus=None, rows=None)
    framed = [
        frame_of(model, replace(plan, selection=whole), passage, own)
        for (model, plan, passage), own in zip(sides, grouped, strict=True)
    ]
    first, second = frames = [frame for frame, _ in framed]
    columns = matched(first.keys, second.keys)
    is_cross = first.attention == "cross"
    rows = (
        [m for m in matched(first.queries, second.queries) if m.is_shared] if is_cross else columns
    )
    frame = _joint_frame(first, second, rows, columns)
    if level != wanted.level:
        frame.notices.append(BY_WORD)

    focus = wanted.focus and _as_indices(frame, frames, rows, wanted.focus)
    frame = narrowed(frame, wanted.rows, focus)
    places = frame.places or range(len(frame.queries))
    for side, (own, pooling) in enumerate(framed):
        kept = [place for row in places if (place := rows[row][side]) is not None]
        pooling.narrow(replace(own, queries=frame.queries, places=kept, focus=frame.focus))
    return Overlay(frame, [pooling for _, pooling in framed], columns)


def _check_overlap(first: TokenizedInput, second: TokenizedInput) -> None:
    def words(passage: TokenizedInput) -> set[tuple[str, str]]:
        texts = passage.strings.items()
        found = ((part, text[a:b]) for part, text in texts for a, b in find_words(text))
        return {(part, fold(word)) for part, word in found if not is_punctuation(word)}

    if first.strings["text"] != second.strings["text"] and not words(first) & words(second):
        raise InputError(
            f"{quote(first.strings['text'])} and {quote(second.strings['text'])} have no word in "
            "common, so their maps can't be laid over each other. Change only a few words, or "
            "look at each with `sdpa show`."
        )


def _groupings(
    sides: list[Contender], level: Level
) -> tuple[Level, list[tuple[Grouping, Grouping]]]:
    """Two tokenizers may cut one text differently, and must then be given the same words."""
    found = [groupings(side.passage, side.plan.kind, level) for side in sides]
    if sides[0].model.tokenizer is sides[1].model.tokenizer or level in LONG_LEVELS:
        return level, found
    cuts: list[set[tuple[str, Span]]] = [set(), set()]
    for side, own, cut in zip(sides, found, cuts, strict=True):
        for axis in (grouping.axis for grouping in own):
            entries = zip(axis.parts, axis.spans, strict=True)
            cut.update((side.passage.strings[part], span) for part, span in entries if span)
    shared = {text for text, _ in cuts[0]} & {text for text, _ in cuts[1]}
    if not any(text in shared for text, _ in cuts[0] ^ cuts[1]):
        return level, found
    if level == "token":
        return _groupings(sides, "word")

    words: dict[str, list[Span]] = {}  # in each string
    for text, (start, end) in sorted(cuts[0] | cuts[1]):
        spans = words.setdefault(text, [])
        if spans and start < spans[-1][1]:  # one of them has a token that straddles two words
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    regrouped = []
    for _, plan, passage in sides:
        queries, keys = (
            by_word(passage.strings, tokens, words.__getitem__)
            for tokens in forward.sides(passage, plan.kind)
        )
        regrouped.append((queries, keys))
    return level, regrouped


def _joint_frame(
    first: MapAxes, second: MapAxes, rows: list[Match], columns: list[Match]
) -> MapAxes:
    """In self-attention `rows` are the columns, of which the shared words get a row."""
    places = [
        place
        for place, (own, theirs) in enumerate(rows)
        if own is not None and theirs is not None and own < len(first.queries)
    ]
    if not places:
        raise InputError(
            f"No {first.level} of one side has its match in the other, so there is no row to "
            "compare. Try --level word, or give both the same --target."
        )
    sink = first.sink and second.sink and columns[0].is_shared
    notices = dict.fromkeys(n for n in (*first.notices, *second.notices) if n is not SINK or sink)
    if (NO_POSITIONS in first.notices) != (NO_POSITIONS in second.notices):
        which = "first" if NO_POSITIONS in first.notices else "second"
        del notices[NO_POSITIONS]
        notices[NO_POSITIONS._replace(text=f"Only the {which} model has no positions.")] = None
    sides = ["both" if m.is_shared else "first" if m.second is None else "second" for m in columns]
    return replace(
        first,
        queries=merged(first.queries, second.queries, [rows[place] for place in places]),
        keys=merged(first.keys, second.keys, columns),
        places=None if places == list(range(len(places))) else places,
        query_tokens=None,
        causal=first.causal and second.causal,
        sink=sink,
        notices=list(notices),
        other=Other(second.model, second.revision, second.strings, sides),
    )


def _as_indices(joint: MapAxes, frames: list[MapAxes], rows: list[Match], focus: str) -> str:
    """A pair such as she→he goes by that label, or by either of its words."""
    is_cross = joint.attention == "cross"
    axis = joint.queries if is_cross else joint.keys
    readings = [axis]
    for side, frame in enumerate(frames):
        names = (frame.queries if is_cross else frame.keys).labels
        labels = ["" if (place := match[side]) is None else names[place] for match in rows]
        readings.append(Axis(labels, [None] * len(labels), axis.parts))
    problems = []
    word = fold(focus.partition("#")[0])
    for reading in sorted(readings, key=lambda own: word not in map(fold, own.labels)):
        try:
            run = pick_run(reading, joint.level, focus, "--focus")
        except InputError as problem:
            problems.append(problem)
            continue
        if lone := [place for place in run if not rows[place].is_shared]:
            raise InputError(
                f"--focus: only one side has {quote(axis.labels[lone[0]])}, so it has a column "
                "and no row. Choose a word that both have."
            )
        return index_of(run)
    raise problems[0]
