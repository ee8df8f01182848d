"""The index.html of a batch folder. It shows one page of pictures at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

from sdpa_cli.printable import printable, shorten
from sdpa_cli.render.page.assets import assemble, embedded


def page(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    before, after = assemble(
        "gallery", ("gallery.js",), "sdpa gallery", images="'self' file: data:"
    )
    yield before
    for record in records:
        place = "{file}:{line}".format(**record["source"])
        texts = (
            printable(text)
            for text in (shorten(record["text"], 300), place, record.get("error", ""))
        )
        files = [*record.get("files", []), *record.get("edited", [])]
        yield embedded([*texts, files, *_answered(record)]) + b"\n"
    yield after


def _answered(record: dict[str, Any]) -> list[object]:
    """The answer in a line and on its own, the cells that were kept, and those that were set."""
    answers = (record.get("summary", ""), shorten(str(record.get("answer", "")), 300))
    cells = (record["source"].get("columns", {}), record.get("set", {}))
    parts = [
        *map(printable, answers),
        *(
            [[printable(n), printable(shorten(cell, 300))] for n, cell in own.items()]
            for own in cells
        ),
    ]
    return list(parts) if any(parts) else []
