"""Which of a text's rows are wanted: those of one part, or the one row of a word or a phrase."""

from dataclasses import replace
from typing import TypeVar

from sdpa_cli.errors import InputError
from sdpa_cli.options import Rows
from sdpa_cli.types import Axis, MapAxes
from sdpa_cli.types.maps import REPLY

AnyFrame = TypeVar("AnyFrame", bound=MapAxes)

_REMEDIES = {
    "text": "Leave out --rows, or with an encoder-decoder add --attention encoder.",
    "pair": "Give a second text with --pair, or leave out --rows.",
    "reply": "A model that writes has one with --generate 20 or --target TEXT.",
}


def rows_in(axis: Axis, rows: Rows) -> list[int]:
    wanted = REPLY if rows == "reply" else (rows,)
    found = [index for index, part in enumerate(axis.parts) if part in wanted]
    if not found:
        raise InputError(f"--rows {rows}: no row here is of the {rows}. {_REMEDIES[rows]}")
    return found


def narrowed(
    frame: AnyFrame, rows: Rows | None, focus: str | None, option: str = "--focus"
) -> AnyFrame:
    """The frame with only the rows that are wanted. Its `places` say which those are."""
    if rows == "reply" and frame.reply == "":
        raise InputError("--rows reply: the model ended its reply at once. Try another prompt.")
    if rows is not None:
        kept = rows_in(frame.queries, rows)
        if frame.focus is None:
            frame = replace(_with_rows(frame, kept), rows=rows)
    if focus is None:
        return frame
    from sdpa_cli.text.picking import joined, pick_run

    if frame.focus is not None:  # a saved row, which can only be named again
        pick_run(frame.queries, frame.level, focus, option)
        return frame

    # Names and indices are those of the whole text, as they are printed.
    if frame.places and frame.attention != "cross":
        run = pick_run(frame.keys, frame.level, focus, option, frame.places)
        kept = [row for row, place in enumerate(frame.places) if place in run]
    else:
        kept = list(pick_run(frame.queries, frame.level, focus, option))
    frame = _with_rows(frame, kept)
    return replace(
        frame,
        queries=joined(frame.queries, frame.strings),
        query_tokens=frame.query_tokens and [sum(frame.query_tokens)],
        focus=frame.places_of(0)[0],
    )


def _with_rows(frame: AnyFrame, rows: list[int]) -> AnyFrame:
    counts = frame.query_tokens
    return replace(
        frame,
        queries=frame.queries.take(rows),
        query_tokens=counts and [counts[row] for row in rows],
        places=[frame.places_of(row)[0] for row in rows],
    )
