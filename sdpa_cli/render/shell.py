"""A suggested command, as it is typed into a shell."""

import shlex

from sdpa_cli.printable import printable
from sdpa_cli.records.blocks import Command

_SHORT_FLAGS = {"model": "-m", "layer": "-l", "head": "-H"}
_ESCAPES = {"\\": r"\\", "'": r"\'", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
LONGEST = 200  # characters of a text that are worth repeating


def spell(command: Command) -> str:
    """For a program."""
    return shlex.join(_words(command))


def display(command: Command) -> str:
    """For a person to copy: all of it printable, and with a long text left for them to fill in."""
    return " ".join("THE_SAME_TEXT" if len(w) > LONGEST else _quoted(w) for w in _words(command))


def _words(command: Command) -> list[str]:
    words = ["sdpa", command.name, command.text]
    for name, value in command.options.items():
        words.append(_SHORT_FLAGS.get(name, f"--{name}"))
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
