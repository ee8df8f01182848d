"""A suggested command, as it is typed into a shell."""

import shlex

from sdpa_cli.records.blocks import Command

_SHORT_FLAGS = {"model": "-m", "layer": "-l", "head": "-H"}


def spell(command: Command) -> str:
    words = ["sdpa", command.name, command.text]
    for name, value in command.options.items():
        words.append(_SHORT_FLAGS.get(name, f"--{name}"))
        if value is not True:
            words.append(str(value))
    return shlex.join(words)
