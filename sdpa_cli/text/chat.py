"""Apply a model's chat template, and find each message's tokens in the result."""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from sdpa_cli.conversation import Message
from sdpa_cli.errors import InputError, ModelError, Notice
from sdpa_cli.formatting import printable, quote, shorten
from sdpa_cli.text.tokenizer import Tokenizer, ambiguity
from sdpa_cli.types import Part, Tokens

TIMEOUT = 3  # seconds
MAX_ADDED = 200_000  # characters that a template may add; far more than fit in MAX_TOKENS


class Chat(NamedTuple):
    """What a chat template is given."""

    messages: tuple[Message, ...]  # and documents
    parts: tuple[Part, ...]  # the name of each
    add_generation_prompt: bool
    tools: str  # as JSON


_ARGUMENTS = "\ue000arguments"  # marks a string for jinja_process.py to parse
_USE_PLAIN_TEXT = "Give a plain text, without --chat, --system or --messages."


class TemplateError(ModelError):
    """A chat template failed, or refused these messages."""


class _Location(NamedTuple):
    """Where a message, stripped of white space, lies in the rendered chat."""

    part: Part
    start: int
    end: int
    offsets: Sequence[int]  # in the message, of each character from `start` to `end`


def encode_chat(tokenizer: Tokenizer, chat: Chat) -> Tokens:
    """Tokenize a conversation. Tokens outside the messages' contents are marked as special."""
    rendered = _render(tokenizer, chat)
    locations = _locate(tokenizer, chat, rendered)
    ends = [location.end for location in locations]
    tokens = tokenizer.encode(rendered, template=False)
    for index, span in enumerate(tokens.spans):
        message = bisect_right(ends, span[0]) if span else len(locations)
        if span and message < len(locations) and span[1] > locations[message].start:
            tokens.parts[index], start, end, offsets = locations[message]
            first, last = max(span[0], start) - start, min(span[1], end) - start
            tokens.spans[index] = offsets[first], max(offsets[last], offsets[first] + 1)
        else:
            tokens.spans[index], tokens.parts[index] = None, "special"
            tokens.names[index] = tokenizer.name(tokens.ids[index])
    return tokens


def _locate(tokenizer: Tokenizer, chat: Chat, rendered: str) -> list[_Location]:
    """Find each message in the rendered chat, as it is or escaped as JSON.

    A message may repeat the template's own words. So the template is rendered again with
    placeholders for contents, which shows how much of its own text comes before each message.
    """
    placeholders = tuple(
        message._replace(content=message.content and f"\ue000{n}\ue001")
        for n, message in enumerate(chat.messages)
    )
    pieces = re.split(
        r"\ue000(\d+)\ue001", _render(tokenizer, chat._replace(messages=placeholders))
    )
    end = 0
    locations: dict[int, _Location] = {}
    for before, number in zip(pieces[::2], pieces[1::2], strict=False):
        index = int(number) % len(chat.messages)
        content = chat.messages[index].content
        written, lead = content.strip(), len(content) - len(content.lstrip())
        offsets: Sequence[int] = range(lead, lead + len(written) + 1)
        if (start := rendered.find(written, end + len(before))) < 0:
            escaped = [json.dumps(letter, ensure_ascii=False)[1:-1] for letter in written]
            offsets = [n for n, one in zip(offsets, [*escaped, " "], strict=True) for _ in one]
            written = "".join(escaped)
            if (start := rendered.find(written, end + len(before))) < 0:
                break
        end = start + len(written)
        locations.setdefault(index, _Location(chat.parts[index], start, end, offsets))

    for index, message in enumerate(chat.messages):
        if index in locations or not message.content:
            continue
        if message.role == "document" and not takes_documents(tokenizer):
            raise InputError(
                "This model's chat template ignores documents. Put their text in a message, or "
                "use `sdpa why --by part`, which puts them before the question."
            )
        what, advice = f"or drops message {index + 1} ({message.role})", "Change it, or remove it."
        if len(chat.messages) == 1:
            what, advice = "the text", _USE_PLAIN_TEXT
        raise TemplateError(f"This model's chat template rewrites {what}. {advice}")
    return list(locations.values())


def takes_documents(tokenizer: Tokenizer) -> bool:
    """Whether the chat template writes a document into the prompt."""
    messages = Message("document", "\ue000", '{"title": "a"}'), Message("user", "a")
    chat = Chat(messages, ("document1", "text"), True, "null")
    return "documents" in _template(tokenizer) and "\ue000" in _render(tokenizer, chat)


def chat_warnings(tokenizer: Tokenizer, chat: Chat) -> list[Notice]:
    """Warnings about the arguments of tool calls, and about the template."""
    texts = (f["arguments"] for one in chat.messages for f in _calls(json.loads(one.extra)))
    notices = [
        Notice(
            "tool-arguments",
            f"The arguments of a tool call aren't a JSON object: {quote(shorten(text, 60))}. The "
            "chat template gets them as a string, and may put that in quotes.",
        )
        for text in dict.fromkeys(texts)
        if not _is_json_object(text)
    ]
    return notices + _template_warnings(tokenizer, chat)


def _calls(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The functions that a message calls with a string of arguments, as in OpenAI's API."""
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else []:
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict) and isinstance(function.get("arguments"), str):
            yield function


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _template_warnings(tokenizer: Tokenizer, chat: Chat) -> list[Notice]:
    """A warning if the template drops tools, or the tokens depend on transformers' version."""
    has_calls = any("tool_calls" in json.loads(one.extra) for one in chat.messages)
    for key, is_used in (("tools", chat.tools != "null"), ("tool_calls", has_calls)):
        if is_used and key not in _template(tokenizer):
            text = f"This model's chat template ignores {key}, so the model doesn't see them."
            return [Notice("tools-ignored", text)]
    for role in sorted(tokenizer.roles.keys() - tokenizer.template_tokens.keys()):
        if role in _template(tokenizer):
            found = f"The chat template uses {role}, which they don't name"
            return [ambiguity(f"{found}. sdpa leaves it out, and transformers 4 has a default")]
    return tokenizer.ambiguity_warnings(_render(tokenizer, chat), template=False)


def _template(tokenizer: Tokenizer) -> str:
    source = tokenizer.config.settings.get("chat_template")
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
def _render(tokenizer: Tokenizer, chat: Chat) -> str:
    source, messages, documents = _template(tokenizer), [], []
    for role, content, extra, _ in chat.messages:
        if role == "document":
            documents.append(json.loads(extra) | {"text": content})
        else:
            messages.append({"role": role, "content": content} | json.loads(extra))
    for message in messages:
        for function in _calls(message):
            if _is_json_object(function["arguments"]):
                function["arguments"] = {_ARGUMENTS: function["arguments"]}
    variables = {
        **tokenizer.template_tokens,
        "messages": messages,
        "add_generation_prompt": chat.add_generation_prompt,
        "tools": json.loads(chat.tools),
        "documents": documents or None,
    }
    max_length = MAX_ADDED + 2 * len(json.dumps(variables))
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
    # JSON may hold half of a surrogate pair, which no tokenizer takes: write it as its escape.
    return reply["text"].encode(errors="backslashreplace").decode()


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
