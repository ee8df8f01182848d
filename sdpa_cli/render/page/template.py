"""Build a self-contained HTML page from the .html, .css and .js files in web/."""

import base64
import hashlib
import html
import json
import re
from pathlib import Path

_WEB = Path(__file__).with_name("web")


def read_assets(*files: str) -> str:
    return "\n".join((_WEB / file).read_text("utf-8") for file in files)


def fill_template(
    name: str, scripts: tuple[str, ...], title: str, images: str = "data:"
) -> tuple[bytes, bytes]:
    """The parts of web/`name`.html before and after its data, with style and `scripts` inlined.

    Its content security policy forbids all other scripts, and all requests but for `images`.
    """
    script = read_assets("base.js", *scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src {images}; style-src 'unsafe-inline'"
    fields = {
        "policy": f"{policy}; script-src 'sha256-{digest}'",
        "title": html.escape(title),
        "style": read_assets("palette.css", "base.css", f"{name}.css"),
        "script": script,
    }
    before, after = (
        re.sub(r"\{\{(\w+)\}\}", lambda match: fields[match[1]], half).encode()
        for half in read_assets("base.html", f"{name}.html").split("{{data}}")
    )
    return before, after


def script_json(value: object) -> bytes:
    """JSON that is safe inside a script element, whatever text it holds."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c").encode()
