"""Quote a suggested command for a shell."""

import shlex

from sdpa_cli.conversation import Conversation
from sdpa_cli.formatting import as_argument
from sdpa_cli.options.base import flags_of
from sdpa_cli.types import ShellCommand

MAX_ARGUMENT = 200  # characters; a longer text is displayed as a placeholder


def exact_command(command: ShellCommand) -> str:
    """The whole command line, for a script to run."""
    return shlex.join(_arguments(command))


def display_command(command: ShellCommand) -> str:
    """The command line for a person to copy, which reads the same in bash, cmd.exe and PowerShell.

    A placeholder stands for what is long, or can't be quoted for all three.
    """
    conversation = command.options.get("messages")
    if isinstance(conversation, Conversation) and not conversation.file:
        command = command._replace(options={**command.options, "messages": "THE_SAME_MESSAGES"})
    return " ".join(
        (len(argument) <= MAX_ARGUMENT and as_argument(argument)) or "THE_SAME_TEXT"
        for argument in _arguments(command)
    )


def _arguments(command: ShellCommand) -> list[str]:
    arguments = ["sdpa", command.name, *([] if "messages" in command.options else [command.text])]
    for name, value in command.options.items():
        if name == "other":  # the second text of `diff`
            arguments.insert(3, str(value))
            continue
        if isinstance(value, Conversation):
            value = value.file or "-"
        flag = flags_of(name)[0]
        for item in value if isinstance(value, list) else [value]:
            arguments += [flag] if item is True else [flag, str(item)]
    return arguments
