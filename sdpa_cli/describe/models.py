"""How `models` is shown."""

from sdpa_cli.checkpoint import names
from sdpa_cli.formatting import file_size, printable
from sdpa_cli.records import Json
from sdpa_cli.records.models import ModelInfo, ModelList
from sdpa_cli.types.blocks import Block, Column, Document, Medium, Table, TextColumn

_RUNS = {True: "yes", False: "no", None: "not known: the Hub couldn't be asked"}
_CHECKED_ON = {"real": "real and tiny checkpoints", "tiny": "tiny random checkpoints only"}


def document(record: ModelInfo | ModelList, medium: Medium) -> Document:
    return _one_model(record) if isinstance(record, ModelInfo) else _all_models(record)


def _one_model(record: ModelInfo) -> Document:
    facts: Json = record.facts | {"on_disk": _format_on_disk(record.facts), "bytes": None}
    problem = facts.pop("problem", None)
    if "runs" in facts:
        facts["runs"] = _RUNS[facts["runs"]]
        facts["tasks"] = ", ".join(facts["tasks"]) or "none: attention only"
        facts["download"] = file_size(facts["download"]) if facts["download"] else None
        facts["checked_on"] = _CHECKED_ON[facts["checked_on"]]
    shown = {key: value for key, value in facts.items() if value is not None}
    keys = TextColumn("", [printable(key.replace("_", " ")) for key in shown], "<", "faint")
    values = TextColumn("", [printable(str(value)) for value in shown.values()], "<")
    return Document("", [Table([keys, values])], printable(problem or ""))


def _all_models(record: ModelList) -> Document:
    aliased = [row for row in record.models if row["alias"]]
    aliases = TextColumn("-m", [printable(row["alias"]) for row in aliased], "<", "strong")
    columns = _columns(aliased, "model", "layers × heads", "on disk")
    blocks: list[Block] = [Table([aliases, *columns])]
    if others := [row for row in record.models if not row["alias"]]:
        blocks.append(Table(_columns(others, "also on this disk", "", "")))
    advice = (
        f"The default is {record.default}. -m also takes a folder, a GGUF file, or any Hub id of "
        f"these types: {', '.join(record.types)}."
    )
    return Document("", blocks, printable(advice), notes=[f"Cache: {printable(record.cache)}"])


def _columns(rows: list[Json], name: str, shape: str, size: str) -> list[Column]:
    """The three columns of a list of models, under these headings."""
    untrained = "untrained: only the arithmetic"
    titles = [untrained if row["model"] == names.TEXTBOOK else row["model"] for row in rows]
    shapes = [f"{row['layers']:d} × {row['heads']:d}" if "layers" in row else "" for row in rows]
    return [
        TextColumn(name, list(map(printable, titles)), "<"),
        TextColumn(shape, shapes),
        TextColumn(size, list(map(_format_on_disk, rows))),
    ]


def _format_on_disk(facts: Json) -> str:
    if "bytes" in facts:
        return file_size(facts["bytes"])
    if facts.get("weights") and not facts["revision"]:  # a local folder that lacks its tokenizer
        return "only the weights"
    return "built in" if facts["on_disk"] else "no"
