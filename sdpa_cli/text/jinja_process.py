"""A program that renders chat templates: one line of JSON in, one line out.

A template is a stranger's code. Jinja's sandbox keeps it from the system, but not from running for
ever or filling the memory, and Python can't interrupt a long multiplication. So it runs here, in a
process that may die. This file is run by its path, and imports nothing of sdpa.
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

MEMORY = 2**29


def serve() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS may decline, and a lower limit stays
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for line in sys.stdin:
        request = json.loads(line)
        faulthandler.dump_traceback_later(request["seconds"], exit=True)  # needs no help of Python
        reply = _answer(request["source"], request["variables"], request["longest"])
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.write(json.dumps(reply) + "\n")
        sys.stdout.flush()


def _answer(source: str, variables: dict[str, Any], longest: int) -> dict[str, str]:
    text = ""
    try:
        for piece in _compile(source).generate(variables):
            if len(text) + len(piece) > longest:
                return {"problem": f"it writes over {longest:,} characters"}
            text += piece
    except MemoryError:
        return {"problem": "it takes too much memory"}
    except Exception as problem:  # a template can raise anything
        return {"problem": str(problem)[:300]}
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
