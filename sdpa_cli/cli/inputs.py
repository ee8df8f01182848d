"""The one text of a command: from its arguments, or from standard input."""

import os
import re
import sys

from sdpa_cli import files
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.text.encode import check

_CONVERSATION = re.compile(r'\s*(\{\s*"messages"\s*:\s*)?\[\s*\{\s*"(role|content)"\s*:')


def get_text(words: list[str] | None, encoding: str | None = None) -> str:
    if words and words != [files.STANDARD]:
        text = " ".join(words)
        if sum(len(word.split()) > 1 for word in words) > 1:
            STDERR.warn(
                f"The {len(words)} arguments are joined into one text. For two segments use "
                "--pair, and for a result of each, `sdpa batch`."
            )
        if "." in text and os.path.isfile(text):
            STDERR.warn(
                f"{text} is a file, but its name is used as the text. For its content, use < or "
                "`sdpa batch`."
            )
    elif not words and sys.stdin.isatty():
        raise InputError('Give a text, such as "a quick brown fox", or pipe one in.')
    else:
        from sdpa_cli.reading.lines import read_text

        text = read_text(files.STANDARD, encoding, STDERR.note)
    check(text)
    if _CONVERSATION.match(text):
        STDERR.warn(
            "This looks like a list of messages, but all of it is read as one text. "
            "--chat takes the words of one message."
        )
    return text
