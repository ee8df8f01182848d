"""Self-contained HTML pages, put together from the real .html, .css and .js files in web/."""

import base64
import hashlib
import html
import json
import re
from pathlib import Path

_WEB = Path(__file__).with_name("web")


def read(*files: str) -> str:
    return "\n".join((_WEB / file).read_text("utf-8") for file in files)


def assemble(
    name: str, scripts: tuple[str, ...], title: str, images: str = "data:"
) -> tuple[bytes, bytes]:
    """A page before and after the place for its data. Its policy forbids any outside request."""
    script = read("base.js", *scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src {images}; style-src 'unsafe-inline'; script-src "
        f"'sha256-{digest}'"
    )
    parts = {
        "policy": policy,
        "title": html.escape(title),
        "style": read("palette.css", "base.css", f"{name}.css"),
        "script": script,
    }
    before, after = (
        re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], half).encode()
        for half in read("base.html", f"{name}.html").split("{{data}}")
    )
    return before, after


def embedded(value: object) -> bytes:
    """JSON that can stand inside a script element, whatever text is in it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c").encode()
