"""A program that renders chat templates: one line of JSON in, one line out.

A template is untrusted code. Jinja's sandbox blocks access to the system, but sets no limit on
time or memory, and Python can't interrupt a long multiplication. So templates run in this separate
process, which can be killed. `chat` starts it by its path, and it imports nothing from sdpa.
"""

import faulthandler
import json
import re
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_MEMORY = 2**29
ARGUMENTS = "\ue000arguments"  # the key under which `chat` sends the JSON of a call's arguments


class _Arguments(dict[str, Any]):
    """A tool call's parsed arguments. A template that prints or concatenates them gets the JSON."""

    def __init__(self, text: str) -> None:
        super().__init__(json.loads(text))
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __add__(self, other: str) -> str:
        return self._text + other

    def __radd__(self, other: str) -> str:
        return other + self._text


def _revive(value: dict[str, Any]) -> dict[str, Any]:
    return _Arguments(value[ARGUMENTS]) if ARGUMENTS in value else value


def serve() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS may refuse, or the limit is lower already
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    for line in sys.stdin:
        request = json.loads(line, object_hook=_revive)
        faulthandler.dump_traceback_later(request["timeout"], exit=True)  # works inside C code too
        reply = _render(request["source"], request["variables"], request["max_length"])
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.write(json.dumps(reply) + "\n")
        sys.stdout.flush()


def _render(source: str, variables: dict[str, Any], max_length: int) -> dict[str, str]:
    text = ""
    try:
        for piece in _compile(source).generate(variables):
            if len(text) + len(piece) > max_length:
                return {"error": f"it writes over {max_length:,} characters"}
            text += piece
    except MemoryError:
        return {"error": "it takes too much memory"}
    except Exception as error:  # a template can raise anything
        return {"error": str(error)[:300]}
    return {"text": text}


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


if __name__ == "__main__":
    serve()
