"""Apply a model's chat template, and find each message's tokens in the result."""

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
from sdpa_cli.text.tokenizer import Tokenizer, ambiguity
from sdpa_cli.types import Part, Tokens

TIMEOUT = 3  # seconds
MAX_ADDED = 200_000  # characters that a template may add; far more than fit in MAX_TOKENS

Messages = Mapping[Part, Message]

_USE_PLAIN_TEXT = "Give a plain text, without --chat, --system or --messages."


class TemplateError(ModelError):
    """A chat template failed, or refused these messages."""


class _Location(NamedTuple):
    """Where a message, stripped of white space, lies in the rendered chat."""

    part: Part
    start: int
    end: int
    offset: int  # where the unstripped message would start


def encode_chat(tokenizer: Tokenizer, messages: Messages, add_generation_prompt: bool) -> Tokens:
    """Tokenize a conversation. Tokens outside the messages' contents are marked as special."""
    chat = _render(tokenizer, tuple(messages.values()), add_generation_prompt)
    locations = _locate(tokenizer, messages, add_generation_prompt, chat)
    ends = [location.end for location in locations]
    tokens = tokenizer.encode(chat, template=False)
    for index, span in enumerate(tokens.spans):
        message = bisect_right(ends, span[0]) if span else len(locations)
        if span and message < len(locations) and span[1] > locations[message].start:
            tokens.parts[index], start, end, offset = locations[message]
            tokens.spans[index] = (max(span[0], start) - offset, min(span[1], end) - offset)
        else:
            tokens.spans[index], tokens.parts[index] = None, "special"
            tokens.names[index] = tokenizer.name(tokens.ids[index])
    return tokens


def _locate(
    tokenizer: Tokenizer, messages: Messages, add_generation_prompt: bool, chat: str
) -> list[_Location]:
    """Find each message in `chat`.

    A message may repeat the template's own words. So the template is rendered again with
    placeholders for contents, which shows how much of its own text comes before each message.
    """
    placeholders = [Message(m.role, f"\ue000{n}\ue001") for n, m in enumerate(messages.values())]
    skeleton = _render(tokenizer, tuple(placeholders), add_generation_prompt)
    pieces = re.split(r"\ue000(\d+)\ue001", skeleton)
    parts, end = list(messages), 0
    locations: dict[Part, _Location] = {}
    for before, number in zip(pieces[::2], pieces[1::2], strict=False):
        part = parts[int(number) % len(parts)]
        content = messages[part].content
        start = chat.find(stripped := content.strip(), end + len(before))
        if start < 0:
            break
        end = start + len(stripped)
        locations.setdefault(part, _Location(part, start, end, start - content.index(stripped)))
    for n, (part, message) in enumerate(messages.items(), 1):
        if part not in locations:
            what = "the text" if len(parts) == 1 else f"or drops message {n} ({message.role})"
            advice = _USE_PLAIN_TEXT if len(parts) == 1 else "Change that message, or remove it."
            raise TemplateError(f"This model's chat template rewrites {what}. {advice}")
    return list(locations.values())


def chat_warnings(
    tokenizer: Tokenizer, messages: Messages, add_generation_prompt: bool
) -> list[Notice]:
    """A warning if this conversation's tokens depend on the version of transformers."""
    for role in sorted(tokenizer.roles.keys() - tokenizer.template_tokens.keys()):
        if role in _template(tokenizer):
            found = f"The chat template uses {role}, which they don't name"
            return [ambiguity(f"{found}. sdpa leaves it out, and transformers 4 has a default")]
    chat = _render(tokenizer, tuple(messages.values()), add_generation_prompt)
    return tokenizer.doubts(chat, template=False)


def _template(tokenizer: Tokenizer) -> str:
    source = tokenizer.conventions.settings.get("chat_template")
    if isinstance(source, list):
        named = (entry for entry in source if isinstance(entry, dict))
        source = next((t.get("template") for t in named if t.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(
            "This model has no chat template, which --chat, --system and --messages need. "
            "Give a plain text, or try -m smollm2, which has one."
        )
    return source


@lru_cache(maxsize=4)
def _render(
    tokenizer: Tokenizer, messages: tuple[Message, ...], add_generation_prompt: bool
) -> str:
    source = _template(tokenizer)
    variables = {
        **tokenizer.template_tokens,
        "messages": [message._asdict() for message in messages],
        "add_generation_prompt": add_generation_prompt,
        "tools": None,
        "documents": None,
    }
    max_length = MAX_ADDED + sum(2 * len(message.content) + 100 for message in messages)
    reply = _jinja_process(os.getpid()).request(
        source=source, variables=variables, timeout=TIMEOUT, max_length=max_length
    )
    if "error" in reply:
        advice = (
            _USE_PLAIN_TEXT if len(messages) == 1 else "Change the messages, or try -m smollm2."
        )
        raise TemplateError(
            f"This model's chat template failed ({printable(reply['error'])}). {advice}"
        )
    return reply["text"]


class _JinjaProcess:
    """A client for jinja_process.py. It reuses one process, and restarts it if it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def request(self, **request: Any) -> dict[str, str]:
        with self._lock:
            line = b""
            try:
                line = self._exchange(json.dumps(request).encode() + b"\n")
            except OSError as error:
                return {"error": f"no process could run it: {error.strerror}"}
            finally:
                if not line:  # also after Ctrl-C, or its late reply would answer the next request
                    self._stop()
        return json.loads(line) if line else {"error": f"it didn't end within {TIMEOUT} seconds"}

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
def _jinja_process(pid: int) -> _JinjaProcess:
    """One client for each pid, since a forked worker must not share its parent's pipes."""
    return _JinjaProcess()
