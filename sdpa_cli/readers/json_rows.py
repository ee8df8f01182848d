"""Read rows from JSON Lines, a JSON array, or a table that is one JSON object of columns."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import as_argument, file_size, printable, quote
from sdpa_cli.readers.columns import (
    HEADER_WITHIN,
    Column,
    MissingColumn,
    Positions,
    Row,
    find_columns,
    find_name,
    quote_names,
    select,
)
from sdpa_cli.readers.conversations import (
    CONVERSATION_KEYS,
    SETTING_KEYS,
    UNSUPPORTED_KEYS,
    is_messages,
)
from sdpa_cli.readers.lines import MAX_ROW, Line, Lookahead, Note, join_pieces
from sdpa_cli.text.words import Words

LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_START = re.compile(r'\s*(\{|\[\s*(["{\]]|\[\s*["{]|$))')

_JSON_GAP = re.compile(r"[\s,]*")
_SMALLER = 'Save one record on each line, as with pandas\' to_json(orient="records", lines=True).'


class _Numeral(str):
    """A JSON number as the file spells it, so that 1.50 and long ids stay unchanged."""


_DECODER = json.JSONDecoder(parse_int=_Numeral, parse_float=_Numeral, parse_constant=_Numeral)


def json_rows(
    name: str, pieces: Lookahead, suffix: str, wanted: Sequence[Column], note_guess: Note
) -> Iterator[Row]:
    """The rows of JSON in any of its layouts. `pieces` start with a line that isn't blank."""
    if _is_json_document(next(pieces.peek(1)), suffix):
        records = json_values(name, pieces, MAX_ROW, _DECODER)
    else:
        records = _json_lines(join_pieces(pieces, MAX_ROW))
    if suffix == ".json":
        records = _with_rows_of_lists(records)
    return _json_rows(_with_rows_of_pandas(records), wanted, note_guess)


def json_values(
    name: str, pieces: Iterable[Line], limit: int, decoder: json.JSONDecoder
) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for the items of a JSON array, or for jq's sequence of values.

    Only one value is held at a time, of at most `limit` characters, so the array may be any size.
    """
    pieces = iter(pieces)
    text, at, number = "", 0, 0  # the buffer, the position in it, and that position's line
    in_array = mid_line = False

    def read_more() -> bool:
        """Add to the buffer until it could hold the whole value. False at the end of the file."""
        nonlocal text, at, number, mid_line
        parts = [text[at:]]
        size = len(parts[0])
        for piece in pieces:
            number = number if size else piece.number
            parts.append(piece.text if piece.partial else piece.text + "\n")
            size, mid_line = size + len(parts[-1]), piece.partial
            # A small value is retried at each closing bracket, so that a pipe is answered at once.
            # A large one is retried when it has doubled, which keeps the total time linear.
            may_close = size < 65_536 and ("}" in piece.text or "]" in piece.text)
            if may_close or size > min(2 * len(parts[0]), limit):
                break
        text, at = "".join(parts), 0
        return len(parts) > 1

    while at < len(text) or read_more():
        if (gap := _JSON_GAP.match(text, at)) and gap[0]:
            end = gap.end()
        elif text[at] == ("]" if in_array else "["):
            in_array, end = not in_array, at + 1
        else:
            try:
                value, end = decoder.raw_decode(text, at)
            except RecursionError:
                raise InputError(f"Line {number} of {name} is nested too deeply.") from None
            except json.JSONDecodeError as error:
                where = number + text.count("\n", at, min(error.pos, len(text) - 1))
                if len(text) - at > limit:
                    raise InputError(
                        f"The record on line {number} of {name} is over {file_size(limit)}. "
                        f"{_SMALLER}"
                    ) from None
                if (mid_line or error.pos >= len(text)) and read_more():
                    continue
                raise InputError(
                    f"Line {where} of {name} isn't valid JSON ({error.msg}). "
                    "Check that the file is whole."
                ) from None
            yield number, value
        number, at = number + text.count("\n", at, end), end
    if in_array:
        raise InputError(f"{name} ends inside its JSON array. Check that the file is whole.")


def _is_json_document(first: Line, suffix: str) -> bool:
    """Whether the first line opens an array of records or a longer object: no JSON Lines."""
    text = first.text.strip()
    if not JSON_START.match(text):
        return False
    try:
        value = _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        # In a .jsonl file, a first line that stops short is only a bad line.
        stops_short = getattr(error, "pos", 0) == len(text) and suffix not in LINES_SUFFIXES
        return text == "{" or text.startswith("[") or stops_short
    if not isinstance(value, list) or (is_messages(value) and suffix != ".json"):
        return False
    return suffix not in LINES_SUFFIXES or not all(isinstance(word, str) for word in value)


def _json_lines(lines: Iterable[Line]) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value), with an InputError as the value of a line that isn't valid."""
    for line in lines:
        try:
            if line.partial:
                yield line.number, InputError(f"This JSON value is over 16 MB. {_SMALLER}")
            elif line.text.strip():
                yield line.number, _DECODER.decode(line.text)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            yield line.number, InputError(f"This line isn't valid JSON ({cause}).")


def _json_rows(
    records: Iterable[tuple[int, Any]], wanted: Sequence[Column], note_guess: Note
) -> Iterator[Row]:
    """A record without the wanted keys fails alone, unless none of the first records has them."""
    held: list[Row] = []  # until some record shows that the keys are right
    unmatched: list[dict[str, Any]] = []
    has_matched = False
    for number, record in records:
        record = {"text": record} if type(record) in (str, list) else record
        if isinstance(record, InputError):
            row = Row(number, [], str(record))
        elif not isinstance(record, dict):
            row = Row(number, [], "This line isn't a JSON object.")
        else:
            record = record | _nested_values(record, wanted)
            keys = list(record)
            allow_only = len(wanted) > 1 or [type(value) for value in record.values()] == [str]
            positions = find_columns(keys, wanted, allow_only)
            row = _json_row(number, record, positions, wanted)
            if positions is None and not has_matched:
                unmatched.append(record)
            elif not has_matched:
                has_matched = True
                if len(keys) == 1 and find_name(keys, wanted[0].names) is None:
                    note_guess(f"{quote(keys[0])} is taken as the text: it is the only key")
        held.append(row)
        if has_matched or not unmatched:
            yield from held
            held.clear()
        elif len(held) == HEADER_WITHIN:
            break
    if held:
        keys = list(dict.fromkeys(key for record in unmatched for key in record))
        raise MissingColumn(keys, _nested_texts_hint(unmatched[0]))


def _json_row(
    number: int, record: dict[str, Any], positions: Positions | None, wanted: Sequence[Column]
) -> Row:
    keys = list(record)
    if positions is None:
        absent = [c.names[0] for c in wanted if c.required and find_name(keys, c.names) is None]
        return Row(number, [], f"This line lacks a key that others have: {quote_names(absent)}.")
    columns = select(keys, positions)
    values = [None if at is None else record[keys[at]] for at in positions]
    cells = [str(v or "") if isinstance(v, str | None) else _as_json(v) for v in values]
    text = values[0]
    if isinstance(text, str) and columns[0] in CONVERSATION_KEYS and text.startswith("["):
        with suppress(ValueError, RecursionError):
            text = json.loads(text)
    if isinstance(text, list) and all(isinstance(item, str) for item in text):
        is_chat = columns[0] in CONVERSATION_KEYS  # whose turns alternate, as in UltraChat
        turns = zip(cycle(["user", "assistant"]), text, strict=False)
        text = [{"role": role, "content": said} for role, said in turns] if is_chat else Words(text)
    if isinstance(text, Words):
        cells[0] = text
    elif isinstance(text, list) and all(isinstance(message, dict) for message in text):
        cells[0] = _as_json(
            {"messages": text}
            | {k: record[k] for k in SETTING_KEYS + UNSUPPORTED_KEYS if k in record}
        )
    elif isinstance(text, list | dict):
        problem = "This line has a list or an object where text is expected."
        return Row(number, [], problem + _nested_texts_hint(record), columns)
    return Row(number, cells, columns=columns)


def _as_json(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        is_number = isinstance(value, _Numeral) and len(value) < 1000  # Python refuses huge ones
        return json.loads(value) if is_number else value

    return json.dumps(plain(value), ensure_ascii=False)


def _nested_values(record: dict[str, Any], wanted: Sequence[Column]) -> dict[str, Any]:
    """The values of wanted names such as translation.en or answers.text.0."""
    found = {}
    for name in (name for column in wanted for name in column.names if "." in name):
        value: Any = record
        for key in name.split("."):
            if isinstance(value, list):
                value = {str(n): item for n, item in enumerate(value)}
            index = find_name(list(value), [key]) if isinstance(value, dict) else None
            if index is None:
                break
            value = list(value.values())[index]
        else:
            found[name] = value
    return found


def _with_rows_of_pandas(records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Turn pandas' default JSON, {column: {"0": cell, "1": cell}}, into a record for each row."""
    for number, record in records:
        columns = list(record.values()) if isinstance(record, dict) else []
        is_table = columns and all(
            isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns
        )
        if is_table and columns[0] and all(map(str.isdecimal, columns[0])):
            yield from ((number, {k: c[row] for k, c in record.items()}) for row in columns[0])
        else:
            yield number, record


def _with_rows_of_lists(records: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Turn a file that is one {column: [cell, cell]} into a record for each row.

    If no cell has a space, the lists are rather one text's words and their tags.
    """
    first = list(islice(records, 1))
    table = first[0][1] if first and isinstance(first[0][1], dict) else {}
    lengths = {len(cells) if isinstance(cells, list) else 0 for cells in table.values()}
    if len(lengths) == 1 and lengths != {0} and table.keys().isdisjoint(CONVERSATION_KEYS):
        has_spaces = any(isinstance(c, str) and " " in c for c in chain(*table.values()))
        first += islice(records, 1)
        if has_spaces and len(first) == 1:
            rows = zip(*table.values(), strict=True)
            return ((first[0][0], dict(zip(table, row, strict=True))) for row in rows)
    return chain(first, records)


def _nested_texts_hint(record: dict[str, Any]) -> str:
    """A sentence that lists the jq paths of a record's nested strings, the longest text first."""
    longest: dict[str, int] = {}
    queue = deque[tuple[str, Any]]([("", record)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, list):
            queue += ((f"{path}[]", item) for item in value)
        elif isinstance(value, dict):
            for key, item in value.items():
                if path or isinstance(item, list | dict):
                    queue.append((f"{path}.{key if key.isidentifier() else json.dumps(key)}", item))
        elif type(value) is str:
            longest[path] = max(longest.get(path, 0), len(value))
    paths = [printable(path) for path in sorted(longest, key=lambda path: -longest[path])[:8]]
    if not paths:
        return ""
    advice = "Extract them first, with jq."
    if quoted := as_argument(paths[0]):
        advice = f"Extract them first, as in: jq {quoted} FILE > texts.jsonl"
    if re.fullmatch(r"[\w.]+", paths[0]):
        advice = f"Name one, as in --column {paths[0][1:]}."
    return f" It has nested texts at {', '.join(paths)}. {advice}"
