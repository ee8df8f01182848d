"""Turn a record into blocks: all the titles, sentences and tables that a user reads.

Each kind of record has a module with a function `document`, which is imported on first use.
"""

from importlib import import_module
from types import ModuleType

from sdpa_cli.checkpoint.names import IN_MEMORY
from sdpa_cli.formatting import printable, shorten
from sdpa_cli.records import Json, Record
from sdpa_cli.types.blocks import Document, Medium, Paragraph

_MODULES = {
    "why-units": "why_text",
    "why-links": "why_model",
    "why-components": "why_model",
    "models-one": "models",
}
"""Any other kind has a module of its own name."""


def _module_of(record: Record) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES.get(record.kind, record.kind.replace('-', '_'))}")


def document(record: Record, medium: Medium) -> Document:
    described: Document = _module_of(record).document(record, medium)
    if described.suggestion and described.suggestion[1].options.get("model") == IN_MEMORY:
        described = described._replace(suggestion=None, second_suggestion=None)
    source = record.source
    if not source or medium != "terminal":  # a figure stays valid if its text moves to another line
        return described
    cells = (f"{name}: {shorten(cell)}" for name, cell in source.columns.items())
    lead = [Paragraph(printable(" · ".join([f"{source.file}:{source.line}", *cells])), "strong")]
    if record.kind != "show" and (text := getattr(record, "text", None)):
        lead.append(Paragraph(printable(shorten(text, 300)), "faint"))
    return described._replace(lead=[*lead, *described.lead])


def manifest_fields(record: Record) -> Json:
    """The record's fields in a batch's manifest, where `summary` is one line of text."""
    fields: Json = getattr(_module_of(record), "manifest_fields", lambda record: {})(record)
    return fields
