"""The table of output formats, and the one way from an answer to any of them."""

from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.formatting import printable, quote
from sdpa_cli.options import RenderOptions
from sdpa_cli.types import OutputLimit, OutputNeeds
from sdpa_cli.types.blocks import Document, Medium
from sdpa_cli.types.result import AnalysisResult


class Format(NamedTuple):
    module: str  # in this package, with a function `write`; imported on first use
    suffixes: tuple[str, ...]
    most: int  # numbers, beyond which the output is of no use
    binary: bool = False
    detail: bool = False  # it needs every head, token by token
    cells: int | None = None  # of a heatmap, which make about 13 bytes each


FORMATS = {
    "table": Format("terminal.to_lines", (".txt",), 50_000_000),
    "json": Format("data", (".json", ".jsonl", ".ndjson"), 50_000_000),
    "csv": Format("data", (".csv",), 10_000_000),
    "png": Format("figure.to_scene", (".png",), 200_000_000, binary=True),
    "svg": Format("figure.to_scene", (".svg",), 200_000_000, cells=2_000_000),
    "pdf": Format("figure.to_scene", (".pdf",), 200_000_000, binary=True, cells=2_000_000),
    "html": Format("page.to_html", (".html", ".htm"), 100_000_000, detail=True),
    "npz": Format("data", (".npz",), 500_000_000, binary=True),
}


class Encoded(NamedTuple):
    content: bytes
    notices: Sequence[Notice] = ()  # from the drawing, such as a missing font


def encode(answer: AnalysisResult, render_options: RenderOptions, name: str) -> Encoded:
    for_output = answer.for_output(needs_of([named(name, answer.formats)], render_options))
    encoded: Encoded = writer(name).write(for_output, render_options, name)
    return encoded


def writer(name: str) -> ModuleType:
    return import_module(f"{__package__}.{FORMATS[name].module}")


def document_of(answer: AnalysisResult, render_options: RenderOptions, medium: Medium) -> Document:
    document = answer.describe(medium)
    return (
        document
        if render_options.title is None
        else document._replace(title=printable(render_options.title))
    )


def needs_of(names: Sequence[str], render_options: RenderOptions) -> OutputNeeds:
    limits = []
    for name in names:
        cells = FORMATS[name].cells if render_options.style == "heatmap" else None
        limits.append(OutputLimit(f"{name} output", FORMATS[name].most, cells))
    return OutputNeeds(limits, detail=any(FORMATS[name].detail for name in names))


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


STREAMS = ("json", "csv", "table")
"""The formats in which several results can follow one another."""


def in_stream(name: str, content: bytes, first: bool) -> bytes:
    """After the first result, CSV has no header and a table has a blank line before it."""
    if first or name == "json":
        return content
    return content.partition(b"\n")[2] if name == "csv" else b"\n" + content
