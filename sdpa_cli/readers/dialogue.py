"""A conversation, from a JSON file or from the same thing in Python."""

import json
import os
from collections.abc import Callable, Mapping, Sequence

from sdpa_cli import files
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.options import Conversation, Message
from sdpa_cli.readers.lines import read_pieces, whole_lines
from sdpa_cli.readers.streams import display_name

ROLES = ("system", "user", "assistant", "tool", "developer")
LARGEST = 8_000_000  # characters of JSON

_SHAPE = '[{"role": "user", "content": "Who slept?"}]'


def read_conversation(
    path: str, encoding: str | None, announce: Callable[[str], None]
) -> Conversation:
    if path.lstrip().startswith(("[", "{")) and not os.path.exists(path):
        raise InputError("--messages names a file. Save the JSON, or pipe it to --messages -.")
    name, lines, size = display_name(path), [], 0
    for line in whole_lines(read_pieces(path, encoding, announce), LARGEST):
        lines.append(line.text)
        size += len(line.text) + 1
        if line.cut or size > LARGEST:
            raise InputError(f"{name} is over 8 MB, too much for one conversation. Shorten it.")
    if not "".join(lines).strip():
        raise InputError(f"{name} is empty. Give a list of messages, such as {_SHAPE}.")
    try:
        given = json.loads("\n".join(lines))
    except json.JSONDecodeError as problem:
        advice = f"Give a list of messages, such as {_SHAPE}."
        if problem.msg == "Extra data":
            advice = "--messages takes one conversation, with all its messages in one list."
        place = f"line {problem.lineno}, column {problem.colno}"
        raise InputError(f"{name} stops being JSON at {place}. {advice}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} is no list of messages, such as {_SHAPE}.") from None
    is_lasting = path != files.STANDARD and os.path.isfile(path)
    return as_conversation(given, name, path if is_lasting else None)


def as_conversation(given: object, name: str, file: str | None = None) -> Conversation:
    """`given` is a list of messages, bare or under "messages"."""
    entries = given.get("messages") if isinstance(given, Mapping) else given
    if not isinstance(entries, Sequence) or isinstance(entries, str | bytes) or not entries:
        raise InputError(
            f'{name} holds no list of messages. Give one, bare or under "messages", as in {_SHAPE}.'
        )
    messages = [_message(entry, f"Message {n} of {name}") for n, entry in enumerate(entries, 1)]
    if isinstance(given, Mapping) and given.get("system"):
        system = {"role": "system", "content": given["system"]}
        messages.insert(0, _message(system, f'The "system" of {name}'))
    if all(message.role != "user" for message in messages):
        raise InputError(f'{name} has no message whose role is "user". Add one.')
    reply = messages.pop().content if messages[-1].role == "assistant" else None
    return Conversation(tuple(messages), reply, file)


def _message(entry: object, what: str) -> Message:
    if not isinstance(entry, Mapping):
        raise InputError(f"{what} is {_spelt(entry)}. Write it as {_SHAPE[1:-1]}.")
    if entry.get("tool_calls"):
        raise InputError(f'{what} has "tool_calls", which sdpa can\'t feed. Put them in "content".')
    for key in ("role", "content"):
        if key not in entry:
            raise InputError(f'{what} has no "{key}". Write it as {_SHAPE[1:-1]}.')
    role, content = entry["role"], entry["content"]
    if role not in ROLES:
        raise InputError(f"{what} has the role {_spelt(role)}. Use one of {', '.join(ROLES)}.")
    if isinstance(content, list) and all(map(_is_text, content)):
        content = "\n".join(piece["text"] for piece in content)
    if not isinstance(content, str):
        raise InputError(f"{what} has {_spelt(content)} as its content. Give it a string.")
    if not content.strip():
        raise InputError(f"{what} is empty. Give it some content, or remove it.")
    return Message(role, content)


def _is_text(piece: object) -> bool:
    """Some programs write a content as [{"type": "text", "text": …}]."""
    return isinstance(piece, Mapping) and isinstance(piece.get("text"), str)


def _spelt(value: object) -> str:
    if isinstance(value, str):
        return quote(value)
    return "null" if value is None else printable(shorten(repr(value), 40))
