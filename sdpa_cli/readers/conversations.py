"""Read a conversation from a JSON file, or from the same list of messages in Python."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.files import STDIO
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.options import Conversation, Message
from sdpa_cli.readers.lines import Note, display_name, join_pieces, read_lines

ROLES = ("system", "user", "assistant", "tool", "developer")
MAX_CONVERSATION = 8_000_000  # characters of JSON

_EXAMPLE = '{"role": "user", "content": "Who slept?"}'
# Keys whose content a chat template would put in the prompt. Any other unused key gets a notice.
_UNSUPPORTED = ("documents", "tools", "functions", "tool_calls", "function_call", "images")


def read_conversation(path: str, encoding: str | None, note: Note) -> Conversation:
    if path.lstrip().startswith(("[", "{")) and not os.path.exists(path):
        raise InputError("--messages names a file. Save the JSON, or pipe it to --messages -.")
    name, lines, size = display_name(path), [], 0
    for line in join_pieces(read_lines(path, encoding, note), MAX_CONVERSATION):
        lines.append(line.text)
        size += len(line.text) + 1
        if line.partial or size > MAX_CONVERSATION:
            raise InputError(f"{name} is over 8 MB, the limit for one conversation. Shorten it.")
    advice = f"Give a list of messages, such as [{_EXAMPLE}]."
    if not "".join(lines).strip():
        raise InputError(f"{name} is empty. {advice}")
    try:
        given = json.loads("\n".join(lines))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            advice = "--messages takes one conversation, with all its messages in one list."
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{name} isn't valid JSON at {where}. {advice}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} isn't a list of messages. {advice}") from None
    can_reread = path != STDIO and os.path.isfile(path)
    return parse_conversation(given, name, note, path if can_reread else None)


def parse_conversation(
    given: object, name: str, note: Note, file: str | None = None
) -> Conversation:
    """Validate a list of messages, bare or under "messages". `name` is its name in errors."""
    wrapper = given if isinstance(given, Mapping) else {"messages": given}
    entries = wrapper.get("messages")
    if not isinstance(entries, Sequence) or isinstance(entries, str | bytes) or not entries:
        raise InputError(
            f'{name} has no list of messages. Give one, bare or under "messages": [{_EXAMPLE}].'
        )
    unused = _unused_keys(wrapper, ("messages", "system"), name)
    messages = []
    if system := wrapper.get("system"):
        messages.append(_message({"role": "system", "content": system}, f'The "system" of {name}'))
    for number, entry in enumerate(entries, 1):
        what = f"Message {number} of {name}"
        if not isinstance(entry, Mapping):
            raise InputError(f"{what} is {_describe(entry)}. Write it as {_EXAMPLE}.")
        unused += _unused_keys(entry, ("role", "content"), what)
        messages.append(_message(entry, what))
    if all(message.role != "user" for message in messages):
        raise InputError(f'{name} has no message whose role is "user". Add one.')
    if unused:
        keys = shorten(", ".join(map(quote, dict.fromkeys(unused))), 200)
        note(f"In {name}, only roles and contents reach the model. Not used: {keys}.")
    reply = messages.pop().content if messages[-1].role == "assistant" else None
    return Conversation(tuple(messages), reply, file)


def _unused_keys(given: Mapping[Any, Any], used: Sequence[str], what: str) -> list[str]:
    """The other keys that have a value. Raises InputError for those in _UNSUPPORTED."""
    keys = [str(key) for key in given if key not in used and given[key] not in (None, "", [], {})]
    for key in keys:
        if key in _UNSUPPORTED:
            raise InputError(
                f'{what} has "{key}", which sdpa can\'t pass to the chat template. '
                'Remove that key, and put any text of it in a message\'s "content".'
            )
    return keys


def _message(entry: Mapping[str, Any], what: str) -> Message:
    for key in ("role", "content"):
        if key not in entry:
            raise InputError(f'{what} has no "{key}". Write it as {_EXAMPLE}.')
    role, content = entry["role"], entry["content"]
    if role not in ROLES:
        raise InputError(f"{what} has the role {_describe(role)}. Use one of {', '.join(ROLES)}.")
    if isinstance(content, list):  # OpenAI's form: [{"type": "text", "text": …}]
        texts: list[Any] = [isinstance(part, Mapping) and part.get("text") for part in content]
        if all(isinstance(text, str) for text in texts):
            content = "\n".join(texts)
    if not isinstance(content, str):
        raise InputError(f"{what} has {_describe(content)} as its content. Give it a string.")
    if not content.strip():
        raise InputError(f"{what} is empty. Give it some content, or remove it.")
    return Message(role, content)


def _describe(value: object) -> str:
    if isinstance(value, str):
        return quote(value)
    return "null" if value is None else printable(shorten(repr(value), 40))
