"""Wrap messages in a model's chat template, which `jinja_process` renders at arm's length."""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from sdpa_cli.errors import InputError, ModelError, Notice
from sdpa_cli.formatting import printable
from sdpa_cli.options import Message
from sdpa_cli.text.tokenizer import Tokenizer, disputed
from sdpa_cli.types import Part, Tokens

SECONDS = 3
MOST_ADDED = 200_000  # characters; far more than fit in the tokens that sdpa takes

Chat = tuple[Message, ...]

_WAY_OUT = "Give a plain text, without --chat, --system or --messages."


class TemplateError(ModelError):
    """A chat template failed, or refused these messages."""


class _Place(NamedTuple):
    """Where the words of a message lie in the rendered chat."""

    part: Part
    start: int
    end: int
    shift: int  # where its string would start, with the white space before its words


def encode_chat(tokenizer: Tokenizer, messages: Mapping[Part, Message], opens: bool) -> Tokens:
    """All tokens but those of the messages count as special. `opens` begins a reply after them."""
    chat = _render(tokenizer, tuple(messages.values()), opens)
    places = _places(tokenizer, messages, opens, chat)
    ends = [place.end for place in places]
    tokens = tokenizer.encode(chat, template=False)
    for n, span in enumerate(tokens.spans):
        which = bisect_right(ends, span[0]) if span else len(places)
        if span and which < len(places) and span[1] > places[which].start:
            tokens.parts[n], start, end, shift = places[which]
            tokens.spans[n] = (max(span[0], start) - shift, min(span[1], end) - shift)
        else:
            tokens.spans[n], tokens.parts[n] = None, "special"
            tokens.names[n] = tokenizer.name(tokens.ids[n])
    return tokens


def _places(
    tokenizer: Tokenizer, messages: Mapping[Part, Message], opens: bool, chat: str
) -> list[_Place]:
    """The template is filled once with private-use markers, to show its own text between them."""
    marked = (Message(own.role, f"\ue000{n}\ue001") for n, own in enumerate(messages.values()))
    pieces = re.split(r"\ue000(\d+)\ue001", _render(tokenizer, tuple(marked), opens))
    parts, end = list(messages), 0
    places: dict[Part, _Place] = {}
    for before, number in zip(pieces[::2], pieces[1::2], strict=False):
        part = parts[int(number) % len(parts)]
        text = messages[part].content
        start = chat.find(words := text.strip(), end + len(before))
        if start < 0:
            break
        end = start + len(words)
        places.setdefault(part, _Place(part, start, end, start - text.index(words)))
    for n, (part, message) in enumerate(messages.items(), 1):
        if part not in places:
            what = "the text" if len(parts) == 1 else f"or drops message {n} ({message.role})"
            advice = _WAY_OUT if len(parts) == 1 else "Change that message, or remove it."
            raise TemplateError(f"This model's chat template rewrites {what}. {advice}")
    return list(places.values())


def chat_doubts(tokenizer: Tokenizer, messages: Chat, opens: bool) -> list[Notice]:
    """A warning if this chat's tokens depend on the version of transformers."""
    chat, conventions = _render(tokenizer, messages, opens), tokenizer.conventions
    unstated = set(tokenizer.roles) - set(conventions.stated_roles)
    # Version 5 often gives a Llama the plain class, which has no usual tokens.
    if unstated and tokenizer.is_plain_in_5 and _render(tokenizer, messages, opens, False) != chat:
        how = "sdpa gives the chat its class's usual special tokens, and transformers 5 has none"
        return [disputed(how)]
    return tokenizer.doubts(chat, template=False)


@lru_cache(maxsize=4)
def _render(tokenizer: Tokenizer, messages: Chat, opens: bool, usual: bool = True) -> str:
    """`usual` says whether roles that the files leave open get the class's tokens."""
    source = tokenizer.conventions.settings.get("chat_template")
    if isinstance(source, list):
        named = (entry for entry in source if isinstance(entry, dict))
        source = next((t.get("template") for t in named if t.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(
            "This model has no chat template, which --chat, --system and --messages need. "
            "Give a plain text, or try -m smollm2, which has one."
        )
    stated = tokenizer.conventions.stated_roles
    variables = {
        **{role: token for role, token in tokenizer.roles.items() if usual or role in stated},
        "messages": [message._asdict() for message in messages],
        "add_generation_prompt": opens,
        "tools": None,
        "documents": None,
    }
    longest = MOST_ADDED + sum(2 * len(message.content) + 100 for message in messages)
    reply = _renderer(os.getpid()).ask(
        source=source, variables=variables, seconds=SECONDS, longest=longest
    )
    if "problem" in reply:
        problem = printable(reply["problem"])
        advice = _WAY_OUT if len(messages) == 1 else "Change the messages, or try -m smollm2."
        raise TemplateError(f"This model's chat template failed ({problem}). {advice}")
    return reply["text"]


class _TemplateRenderer:
    """Keeps one process for all texts, and starts another if a template has killed it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()
        atexit.register(self._stop)

    def ask(self, **request: Any) -> dict[str, str]:
        with self._turn:
            line = b""
            try:
                line = self._exchange(json.dumps(request).encode() + b"\n")
            except OSError as problem:
                return {"problem": f"no process could run it: {problem.strerror}"}
            finally:
                if not line:  # also after Ctrl-C, or its late reply would answer the next request
                    self._stop()
        return json.loads(line) if line else {"problem": f"it didn't end within {SECONDS} seconds"}

    def _exchange(self, request: bytes) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("jinja_process.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(request)
        self._process.stdin.flush()
        return self._process.stdout.readline()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:  # which closes its pipes and waits for it
                process.kill()


@cache
def _renderer(process_id: int) -> _TemplateRenderer:
    """A forked worker must not share its parent's pipes."""
    return _TemplateRenderer()
