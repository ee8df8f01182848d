"""Wrap a text in a model's chat template. The template is a stranger's code, so it is sandboxed."""

import json
import re
from datetime import datetime
from functools import cache
from typing import NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.records import Tokens
from sdpa_cli.text.tokenizer import Tokenizer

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


def _render(tokenizer: Tokenizer, text: str) -> str:
    source = tokenizer.settings.get("chat_template")
    if isinstance(source, list):
        source = next((t.get("template") for t in source if t.get("name") == "default"), None)
    if not isinstance(source, str):
        raise InputError(
            "This model has no chat template. Leave out --chat, or try -m smollm2, which has one."
        )
    roles = [role for role in tokenizer.settings if role.endswith("_token")]
    try:
        return _compile(source).render(
            {role: token for role in roles if (token := tokenizer.named(role))},
            messages=[{"role": "user", "content": text}],
            add_generation_prompt=True,
            tools=None,
            documents=None,
        )
    except Exception as problem:  # a template can raise anything
        raise ModelError(
            f"This model's chat template failed ({problem}). Leave out --chat."
        ) from problem


@cache
def _compile(source: str) -> Template:
    def fail(message: str) -> NoReturn:
        raise TemplateError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = lambda value, **how: json.dumps(
        value, **{"ensure_ascii": False} | how
    )
    sandbox.globals.update(raise_exception=fail, strftime_now=datetime.now().strftime)
    # The generation tag only marks the assistant's turns for training: make it a plain block.
    return sandbox.from_string(re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source))
