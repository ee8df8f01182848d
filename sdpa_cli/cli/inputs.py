"""The one text of a command: from its arguments, standard input or a conversation."""

import os
import re
import sys
from dataclasses import replace

from sdpa_cli import files
from sdpa_cli.api.arguments import TEXT_AND_MESSAGES, load_conversation
from sdpa_cli.errors import InputError
from sdpa_cli.messages import STDERR
from sdpa_cli.options import InputOptions
from sdpa_cli.text.encode import check

_CONVERSATION = re.compile(r'\s*(\{\s*"messages"\s*:\s*)?\[\s*\{\s*"(role|content)"\s*:')


def get_prompt(
    words: list[str] | None,
    input_options: InputOptions,
    encoding: str | None,
    output: str = files.STANDARD,
) -> tuple[str, InputOptions]:
    """The text, and the options with their conversation read. `output` must not overwrite that."""
    if not isinstance(path := input_options.messages, str):
        return get_text(words, encoding), input_options
    if words:
        raise InputError(TEXT_AND_MESSAGES)
    if path == files.STANDARD and sys.stdin.isatty():
        raise InputError("--messages - reads standard input. Pipe the JSON in, or name a file.")
    files.check_spares(output, [path])
    conversation = load_conversation(path, encoding, STDERR)
    return conversation.strings["text"], replace(input_options, messages=conversation)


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
        from sdpa_cli.readers.lines import read_text

        text = read_text(files.STANDARD, encoding, STDERR.note)
        if (
            text.endswith(("assistant", "<start_of_turn>model", "<|end_header_id|>"))
            and "<" in text
        ):
            STDERR.warn(
                "A piped text loses the line breaks at its end, and chat markup needs them there. "
                "Use --messages, or give the text as an argument."
            )
    check(text)
    if _CONVERSATION.match(text):
        STDERR.warn(
            "This looks like a list of messages, but all of it is read as one text. "
            "For a conversation, use --messages FILE, or --messages - for a pipe."
        )
    return text
