"""Wrap a text in a model's chat template, which `jinja_process` renders at arm's length."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.notices import Notice
from sdpa_cli.printable import printable
from sdpa_cli.records import Tokens
from sdpa_cli.text.tokenizer import Tokenizer, disputed

SECONDS = 3
MOST_ADDED = 200_000  # characters; far more than fit in the tokens that sdpa takes

_MARKER = "\ue000"  # a private-use character, to find where the template puts the text


def encode_chat(tokenizer: Tokenizer, text: str) -> Tokens:
    """The tokens of a one-message chat. All but those of `text` count as special."""
    before, marker, _ = _render(tokenizer, _MARKER).partition(_MARKER)
    chat, words = _render(tokenizer, text), text.strip()
    start = chat.find(words, len(before))
    if not marker or start < 0:
        raise ModelError("This model's chat template rewrites the text. Leave out --chat.")
    shift, end = start - text.index(words), start + len(words)

    tokens = tokenizer.encode(chat, template=False)
    for place, span in enumerate(tokens.spans):
        if span and span[0] < end and span[1] > start:
            tokens.spans[place] = (max(span[0], start) - shift, min(span[1], end) - shift)
        else:
            tokens.spans[place], tokens.parts[place] = None, "special"
            tokens.names[place] = tokenizer.name(tokens.ids[place])
    return tokens


def chat_doubts(tokenizer: Tokenizer, text: str) -> list[Notice]:
    """A warning if this chat's tokens depend on the version of transformers."""
    chat, conventions = _render(tokenizer, text), tokenizer.conventions
    unstated = set(tokenizer.roles) - set(conventions.stated_roles)
    # Version 5 often gives a Llama the plain class, which has no usual tokens.
    if unstated and tokenizer.is_plain_in_5 and _render(tokenizer, text, usual=False) != chat:
        how = "sdpa gives the chat its class's usual special tokens, and transformers 5 has none"
        return [disputed(how)]
    return tokenizer.doubts(chat, template=False)


@lru_cache(maxsize=4)
def _render(tokenizer: Tokenizer, text: str, usual: bool = True) -> str:
    """`usual` says whether roles that the files leave open get the class's tokens."""
    source = tokenizer.conventions.settings.get("chat_template")
    if isinstance(source, list):
        named = (entry for entry in source if isinstance(entry, dict))
        source = next((t.get("template") for t in named if t.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(
            "This model has no chat template. Leave out --chat, or try -m smollm2, which has one."
        )
    stated = tokenizer.conventions.stated_roles
    variables = {
        **{role: token for role, token in tokenizer.roles.items() if usual or role in stated},
        "messages": [{"role": "user", "content": text}],
        "add_generation_prompt": True,
        "tools": None,
        "documents": None,
    }
    reply = _renderer(os.getpid()).ask(
        source=source, variables=variables, seconds=SECONDS, longest=2 * len(text) + MOST_ADDED
    )
    if "problem" in reply:
        problem = printable(reply["problem"])
        raise ModelError(f"This model's chat template failed ({problem}). Leave out --chat.")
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
