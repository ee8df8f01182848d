"""The table of output formats. A format is a function from a result and a look to bytes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import PurePath
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.printable import plural, quote
from sdpa_cli.records import Report, Working
from sdpa_cli.settings import Look


@dataclass(frozen=True)
class Format:
    writer: str  # "module.function" in this package, imported on first use
    suffixes: tuple[str, ...]
    most: int  # numbers, beyond which the output is of no use
    binary: bool = False
    detail: bool = False  # it needs every head, token by token


FORMATS = {
    "table": Format("terminal.maps.plain", (".txt",), 50_000_000),
    "json": Format("data.as_json", (".json", ".jsonl", ".ndjson"), 50_000_000),
    "csv": Format("data.as_csv", (".csv",), 10_000_000),
    "png": Format("figure.maps.as_png", (".png",), 200_000_000, binary=True),
    "svg": Format("figure.maps.as_svg", (".svg",), 200_000_000),
    "pdf": Format("figure.maps.as_pdf", (".pdf",), 200_000_000, binary=True),
    "html": Format("page.as_html", (".html", ".htm"), 100_000_000, detail=True),
    "npz": Format("data.as_npz", (".npz",), 500_000_000, binary=True),
}
FOR_WORKINGS = ("table", "json", "png", "svg", "pdf")
FOR_REPORTS = (*FOR_WORKINGS, "csv")


def writer(name: str) -> Callable[..., bytes]:
    module, _, function = FORMATS[name].writer.rpartition(".")
    found: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), function)
    return found


def encode_working(working: Working, look: Look, name: str) -> bytes:
    if name == "json":
        from sdpa_cli.render.data import working_as_json

        return working_as_json(working)
    from sdpa_cli.render.figure import frame
    from sdpa_cli.render.figure.working import lay_out

    return frame.encode(lay_out(working, look), look, name)


def encode_report(report: Report, look: Look, name: str) -> bytes:
    if name in ("json", "csv"):
        from sdpa_cli.render.data import report_as_csv, report_as_json

        return report_as_json(report) if name == "json" else report_as_csv(report)
    from sdpa_cli.render.figure import frame
    from sdpa_cli.render.figure.reports import lay_out

    return frame.encode(lay_out(report, look), look, name)


def named(name: str, offered: Collection[str] = FORMATS) -> str:
    if name.strip().lower() not in offered:
        raise InputError(f"The format is one of {', '.join(offered)}, not {quote(name)}.")
    return name.strip().lower()


def of_suffix(path: str) -> str | None:
    suffix = PurePath(path).suffix.lower()
    return next((name for name in FORMATS if suffix in FORMATS[name].suffixes), None)


def choose(name: str | None, path: str, offered: Collection[str] = FORMATS) -> str:
    """The format that was named, or else the one that the file's suffix stands for."""
    suffix, implied = PurePath(path).suffix, of_suffix(path)
    if name and implied and implied not in (named(name), "table"):
        raise InputError(
            f"{path} would hold {name}, not {implied}. Change its suffix or the format."
        )
    if suffix and not (name or implied):
        suffixes = " ".join(FORMATS[known].suffixes[0] for known in offered)
        raise InputError(f"No format has the suffix {suffix}. Use one of {suffixes}.")
    return named(name or implied or "table", offered)


@dataclass(frozen=True)
class Needs:
    """What the wanted formats ask of the pipeline."""

    formats: Sequence[str] = ("npz",)

    @property
    def detail(self) -> bool:
        return any(FORMATS[name].detail for name in self.formats)

    def check(self, maps: int, rows: int, columns: int, narrower: str = "") -> None:
        for name in self.formats:
            if (numbers := maps * rows * columns) > FORMATS[name].most:
                usual = "-l or -H" if self.detail else "-l, -H or --focus, or leave out --each"
                raise InputError(
                    f"{plural(maps, 'map')} of {rows:,} × {columns:,} make {numbers:,} numbers, "
                    "and "
                    f"{name} output takes {FORMATS[name].most:,} at most. Narrow it with "
                    f"{narrower or usual}."
                )
