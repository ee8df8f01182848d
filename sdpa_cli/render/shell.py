"""Quote a suggested command for a shell."""

import json
import shlex

from sdpa_cli.conversation import Conversation
from sdpa_cli.formatting import printable
from sdpa_cli.options.base import flags_of
from sdpa_cli.types import ShellCommand

_ESCAPES = {"\\": r"\\", "'": r"\'", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
MAX_ARGUMENT = 200  # characters; a longer text is displayed as a placeholder


def exact_command(command: ShellCommand) -> str:
    """The whole command line, for a script to run."""
    return shlex.join(_arguments(command))


def display_command(command: ShellCommand) -> str:
    """The command line for a person to copy: printable, with a placeholder for a long text."""
    line = " ".join(
        "THE_SAME_TEXT" if len(argument) > MAX_ARGUMENT else _quote(argument)
        for argument in _arguments(command)
    )
    conversation = command.options.get("messages")
    if not isinstance(conversation, Conversation) or conversation.file:
        return line
    stdin = json.dumps(conversation.as_json(), ensure_ascii=False)
    if len(stdin) > 2 * MAX_ARGUMENT:
        return f"{line} < THE_SAME_MESSAGES"
    return f"{line} <<< {_quote(stdin)}"


def _arguments(command: ShellCommand) -> list[str]:
    arguments = ["sdpa", command.name, *([] if "messages" in command.options else [command.text])]
    for name, value in command.options.items():
        if isinstance(value, Conversation):
            value = value.file or "-"
        flag = flags_of(name)[0]
        for item in value if isinstance(value, list) else [value]:
            arguments += [flag] if item is True else [flag, str(item)]
    return arguments


def _quote(argument: str) -> str:
    """Like `shlex.quote`, but unprintable characters are escaped in the $'…' of bash and zsh."""
    if printable(argument) == argument:
        return shlex.quote(argument)
    pieces = []
    for character in argument:
        if character in _ESCAPES:
            pieces.append(_ESCAPES[character])
        elif printable(character) == character:
            pieces.append(character)
        else:
            pieces += [f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape")]
    return f"$'{''.join(pieces)}'"
