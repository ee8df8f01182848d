"""Read a conversation from a JSON file, or from the same list of messages in Python."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from sdpa_cli.conversation import Conversation, Message, join_with_spans
from sdpa_cli.errors import InputError
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.readers.lines import Note, display_name, join_pieces, read_lines
from sdpa_cli.readers.paths import is_stream

ROLES = ("system", "user", "assistant", "tool", "developer")
CONVERSATION_KEYS = ("messages", "conversations")
SETTING_KEYS = ("system", "documents", "tools")  # beside the messages
MAX_CONVERSATION = 8_000_000  # characters of JSON

_EXAMPLE = '{"role": "user", "content": "Who slept?"}'
_OTHER_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}
_TOOL_KEYS = ("tool_calls", "tool_call_id", "name")  # of a message; they go to the chat template
# Keys whose content a chat template would put in the prompt. Any other unused key gets a notice.
UNSUPPORTED_KEYS = ("functions", "function_call", "images")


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
            advice = "--messages takes one conversation. For one on each line, use `sdpa batch`."
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{name} isn't valid JSON at {where}. {advice}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} isn't a list of messages. {advice}") from None
    return parse_conversation(given, name, note, None if is_stream(path) else path)


def parse_conversation(
    given: object, name: str, note: Note, file: str | None = None
) -> Conversation:
    """Validate a conversation in OpenAI's or ShareGPT's form. `name` is its name in errors."""
    if isinstance(given, list) and given and all(map(_has_messages, given)):
        if len(given) > 1:
            raise InputError(f"{name} holds {len(given):,} conversations. Use `sdpa batch`.")
        (given,) = given
    wrapper = given if isinstance(given, Mapping) else {"messages": given}
    entries = wrapper.get("messages") or wrapper.get("conversations")
    if not _is_list(entries) or not entries:
        raise InputError(
            f'{name} has no list of messages. Give one, bare or under "messages": [{_EXAMPLE}].'
        )
    unused = _unused_keys(wrapper, CONVERSATION_KEYS + SETTING_KEYS, name)
    messages = []
    if (system := wrapper.get("system")) and str(system).strip():
        messages.append(_message({"role": "system", "content": system}, f'The "system" of {name}'))
    for number, entry in enumerate(entries, 1):
        what = f"Message {number} of {name}"
        if not isinstance(entry, Mapping):
            raise InputError(f"{what} is {_describe(entry)}. Write it as {_EXAMPLE}.")
        unused += _unused_keys(entry, ("role", "content", "from", "value", *_TOOL_KEYS), what)
        if (message := _message(entry, what)).content or message.role != "system":
            messages.append(message)
    if all(message.role != "user" for message in messages):
        raise InputError(f'{name} has no message whose role is "user". Add one.')
    if unused:
        keys = shorten(", ".join(map(quote, dict.fromkeys(unused))), 200)
        note(f"In {name}, these keys don't reach the model: {keys}.")
    last = messages[-1]
    is_reply = last.role == "assistant" and "tool_calls" not in json.loads(last.extra)
    reply = messages.pop().content if is_reply else None
    after_system = int(messages[0].role == "system")
    messages[after_system:after_system] = _documents(wrapper.get("documents") or [], name)
    tools = _parse_json(wrapper.get("tools")) or None
    if tools and not _is_list(tools):
        raise InputError(f'The "tools" of {name} are {_describe(tools)}. Give a list of functions.')
    return Conversation(tuple(messages), reply, file, json.dumps(tools))


def is_messages(value: object) -> bool:
    """Whether a value is meant as a conversation, though it may not be a valid one."""
    if isinstance(value, Mapping):
        return any(_is_list(value.get(key)) for key in CONVERSATION_KEYS)
    first = value[0] if _is_list(value) and value else None
    return isinstance(first, Mapping) and ("role" in first or {"from", "value"} <= first.keys())


def _parse_json(value: Any) -> Any:
    """ShareGPT's files hold tools and their calls as strings of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _has_messages(value: object) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in CONVERSATION_KEYS)


def _documents(given: object, name: str) -> list[Message]:
    """Each is a string, or an object with "text" and perhaps "title"."""
    documents = []
    for number, entry in enumerate(given if _is_list(given) else [None], 1):
        fields = dict(entry) if isinstance(entry, Mapping) else {"text": entry}
        text = fields.pop("text", None)
        if not isinstance(fields.get("title", ""), str):
            raise InputError(f'The "title" of document {number} of {name} must be a string.')
        if not isinstance(text, str) or not text.strip():
            raise InputError(
                f'Document {number} of {name} has no "text". Give a list of strings, or of objects '
                'such as {"title": "Bridges", "text": "It opened in 1931."}.'
            )
        documents.append(Message("document", text, json.dumps(fields)))
    return documents


def _unused_keys(given: Mapping[Any, Any], used: Sequence[str], what: str) -> list[str]:
    """The other keys that have a value. Raises InputError for those in UNSUPPORTED_KEYS."""
    keys = [str(key) for key in given if key not in used and given[key] not in (None, "", [], {})]
    for key in keys:
        if key in UNSUPPORTED_KEYS:
            raise InputError(
                f'{what} has "{key}", which sdpa can\'t pass to the chat template. '
                'Remove that key, and put any text of it in a message\'s "content".'
            )
    return keys


def _message(entry: Mapping[str, Any], what: str) -> Message:
    if "from" in entry and "role" not in entry:
        entry = {**entry, "role": entry["from"], "content": entry.get("value")}
    if entry.get("role") == "function_call":
        calls = _parse_json(entry.get("content"))
        calls = [
            {"type": "function", "function": one} for one in (calls if _is_list(calls) else [calls])
        ]
        entry = {"role": "assistant", "tool_calls": calls}
    extra = {key: entry[key] for key in _TOOL_KEYS if entry.get(key)}
    if "tool_calls" in extra and not entry.get("content"):
        entry = {**entry, "content": ""}
    for key in ("role", "content"):
        if key not in entry:
            raise InputError(f'{what} has no "{key}". Write it as {_EXAMPLE}.')
    role, content = str(entry["role"]).casefold(), entry["content"]
    if (role := _OTHER_NAMES.get(role, role)) not in ROLES:
        raise InputError(
            f"{what} has the role {_describe(entry['role'])}. Use one of {', '.join(ROLES)}."
        )
    pieces: tuple[tuple[int, int], ...] = ()
    if isinstance(content, list):  # OpenAI's form: [{"type": "text", "text": …}]
        texts: list[Any] = [isinstance(part, Mapping) and part.get("text") for part in content]
        if all(isinstance(text, str) for text in texts):
            content, pieces = join_with_spans(texts, "\n")
    if not isinstance(content, str):
        raise InputError(f"{what} has {_describe(content)} as its content. Give it a string.")
    if not content.strip() and role not in ("system", "tool") and "tool_calls" not in extra:
        raise InputError(f"{what} is empty. Give it some content, or remove it.")
    return Message(role, content if content.strip() else "", json.dumps(extra, default=str), pieces)


def _describe(value: object) -> str:
    if isinstance(value, str):
        return quote(value)
    return "null" if value is None else printable(shorten(repr(value), 40))
