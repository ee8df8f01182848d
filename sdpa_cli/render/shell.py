"""A suggested command, as it is typed into a shell."""

import json
import shlex

from sdpa_cli.formatting import printable
from sdpa_cli.options import Conversation
from sdpa_cli.types.blocks import Command

_SHORT_FLAGS = {"model": "-m", "layer": "-l", "head": "-H"}
_ESCAPES = {"\\": r"\\", "'": r"\'", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
LONGEST = 200  # characters of a text that are worth repeating


def spell(command: Command) -> str:
    """For a program."""
    return shlex.join(_words(command))


def display(command: Command) -> str:
    """For a person to copy: all of it printable, and with a long text left for them to fill in."""
    line = " ".join("THE_SAME_TEXT" if len(w) > LONGEST else _quoted(w) for w in _words(command))
    piped = command.options.get("messages")
    if not isinstance(piped, Conversation) or piped.file:
        return line
    listed = json.dumps([own._asdict() for own in piped.finished().messages], ensure_ascii=False)
    return (
        f"{line} < THE_SAME_MESSAGES"
        if len(listed) > 2 * LONGEST
        else f"{line} <<< {_quoted(listed)}"
    )


def _words(command: Command) -> list[str]:
    words = ["sdpa", command.name, *([] if "messages" in command.options else [command.text])]
    for name, value in command.options.items():
        if isinstance(value, Conversation):
            value = value.file or "-"
        words.append(_SHORT_FLAGS.get(name, f"--{name.replace('_', '-')}"))
        if value is not True:
            words.append(str(value))
    return words


def _quoted(word: str) -> str:
    """What can't be printed is escaped within $'…', which bash and zsh read."""
    if printable(word) == word:
        return shlex.quote(word)
    pieces = []
    for character in word:
        if character in _ESCAPES:
            pieces.append(_ESCAPES[character])
        elif printable(character) == character:
            pieces.append(character)
        else:
            pieces += [f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape")]
    return f"$'{''.join(pieces)}'"
