"""The text of a question, which may be a whole conversation."""

import os
from typing import Any

from sdpa_cli.api.arguments import as_path, as_text
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import Conversation
from sdpa_cli.text.encode import check

BOTH = "--messages takes the place of the text. Leave out one, or add the text as a message."


def prompt(text: object, options: dict[str, Any], method: str, listener: Listener) -> str:
    """The text. `options["messages"]` is read in place, and its user's last message is the text."""
    given = options.get("messages")
    if given is None:
        if text is None:
            raise InputError(f"{method}() takes a text, or a conversation as messages=.")
        if isinstance(text, list) and text and isinstance(text[0], dict):
            raise InputError(f"Give a conversation to {method}() as messages=.")
        return as_text(text, method)
    if not isinstance(given, Conversation):
        if text is not None:
            raise InputError(BOTH)
        given = options["messages"] = conversation_from(given, None, listener)
    return given.strings["text"] if text is None else as_text(text, method)


def conversation_from(given: object, encoding: str | None, listener: Listener) -> Conversation:
    """From a path, or from the messages themselves."""
    from sdpa_cli.readers.dialogue import as_conversation, read_conversation
    from sdpa_cli.readers.streams import display_name

    if isinstance(given, str | os.PathLike):
        name = display_name(as_path(given))
        found = read_conversation(as_path(given), encoding, listener.note)
    else:
        name = "messages="
        found = as_conversation(given, name)
    for number, message in enumerate(found.finished().messages, 1):
        check(message.content, f"Message {number} of {name}")
    return found
