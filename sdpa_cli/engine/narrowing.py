"""Which of a text's rows are wanted: those of one part, or the one row of a word or a phrase."""

from sdpa_cli.errors import InputError
from sdpa_cli.records import Axis
from sdpa_cli.settings import Rows

_PARTS = {"text": ("text",), "pair": ("pair",), "reply": ("generated", "target")}
_REMEDIES = {
    "text": "Leave out --rows, or with an encoder-decoder add --attention encoder.",
    "pair": "Give a second text with --pair, or leave out --rows.",
    "reply": "A decoder has one with --generate 20 or --target TEXT.",
}


def rows_in(axis: Axis, rows: Rows) -> list[int]:
    found = [index for index, part in enumerate(axis.parts) if part in _PARTS[rows]]
    if not found:
        raise InputError(f"--rows {rows}: no row here is of the {rows}. {_REMEDIES[rows]}")
    return found
