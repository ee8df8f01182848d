"""The index.html of a batch folder. It shows one page of pictures at a time."""

import re
from collections.abc import Callable, Iterable, Iterator

from sdpa_cli.formatting import printable
from sdpa_cli.render.page.assets import assemble, embedded
from sdpa_cli.types.result import Record

# All but the direction marks and zero-width spaces of ordinary writing. A browser lays those out
# as meant, and they reach no further than their paragraph. The two that reverse letters aren't
# among them.
_VISIBLE = re.compile("[^\u061c\u200b\u200e\u200f\u202a-\u202c\u2060\u2066-\u2069\ufeff]+")


def page(
    records: Iterable[Record],
    labels: str | None = None,
    is_miss: Callable[[Record], bool] = lambda record: False,
) -> Iterator[bytes]:
    """`records` are lines of the manifest, and `labels` names the column of right answers."""
    before, after = assemble(
        "gallery", ("gallery-search.js", "gallery.js"), "sdpa gallery", images="'self' file: data:"
    )
    yield before
    yield embedded({"labels": _readable(labels or "")}) + b"\n"
    for record in records:
        entry = _entry(record) | {"miss": is_miss(record)}
        yield embedded({name: value for name, value in entry.items() if value}) + b"\n"
    yield after


def _entry(record: Record) -> dict[str, object]:
    """Texts are whole, so that a search finds all of their words."""
    source = record["source"]
    cells = {"kept": source.get("columns", {}), "set": record.get("set", {})}
    return {
        "file": printable(source["file"]),
        "line": str(source["line"]),
        "warnings": [printable(warning) for warning in record.get("warnings", [])],
        **{name: record.get(name) for name in ("files", "edited", "outdated")},
        **{
            name: _readable(str(record[name]))
            for name in ("text", "summary", "answer", "error")
            if name in record
        },
        **{
            kind: [[_readable(name), _readable(cell)] for name, cell in own.items()]
            for kind, own in cells.items()
        },
    }


def _readable(text: str) -> str:
    return text if text.isprintable() else _VISIBLE.sub(lambda run: printable(run[0]), text)
