"""What can I run? Facts about models, without fetching their weights."""

from contextlib import suppress
from dataclasses import dataclass

from sdpa_cli import models
from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.search import Search
from sdpa_cli.errors import Listener, ModelError
from sdpa_cli.formatting import file_size, printable
from sdpa_cli.models.network import Sizes
from sdpa_cli.models.textbook import Textbook
from sdpa_cli.options import ModelOptions
from sdpa_cli.text.encode import MAX_TOKENS
from sdpa_cli.types import blocks as b
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Record


@dataclass
class Description(AnalysisResult):
    """One model."""

    formats = ("table", "json")
    notices = ()
    facts: Record

    def record(self, top: int) -> Record:
        return {"schema": SCHEMA, **self.facts}

    def describe(self, medium: b.Medium) -> b.Document:
        facts = (
            self.facts | {"on_disk": _on_disk(self.facts), "bytes": None} | _in_words(self.facts)
        )
        shown = {name: value for name, value in facts.items() if value is not None}
        names = b.Words("", [name.replace("_", " ") for name in shown], "<", "faint")
        values = b.Words("", [printable(str(value)) for value in shown.values()], "<")
        problem = self.facts.get("problem")
        return b.Document("", [b.Table([names, values])], printable(problem or ""))


def _in_words(facts: Record) -> Record:
    if "runs" not in facts:
        return {}
    runs = {True: "yes", False: "no", None: "not known: the Hub couldn't be asked"}[facts["runs"]]
    checked = {"real": "real and tiny checkpoints", "tiny": "tiny random checkpoints only"}
    return {
        "runs": runs,
        "problem": None,
        "tasks": ", ".join(facts["tasks"]) or "none: attention only",
        "download": file_size(facts["download"]) if facts["download"] else None,
        "checked_on": checked[facts["checked_on"]],
    }


@dataclass
class Listing(AnalysisResult):
    """The aliases, then every other supported model in the cache."""

    formats = ("table", "json")
    notices = ()
    models: list[Record]

    def record(self, top: int) -> Record:
        return {
            "schema": SCHEMA,
            "default": names.DEFAULT,
            "models": self.models,
            "types": list(models.FAMILIES),
            "cache": str(cache.root()),
        }

    def describe(self, medium: b.Medium) -> b.Document:
        named = [facts for facts in self.models if facts["alias"]]
        others = [facts for facts in self.models if not facts["alias"]]
        aliases = b.Words("-m", [facts["alias"] for facts in named], "<", "strong")
        blocks: list[b.Block] = [
            b.Table([aliases, *_columns(named, "model", "layers × heads", "on disk")])
        ]
        if others:
            blocks.append(b.Table(_columns(others, "also in the cache", "", "")))
        advice = (
            f"The default is {names.DEFAULT}. -m also takes a folder or any Hub id of these "
            f"types: {', '.join(models.FAMILIES)}."
        )
        return b.Document("", blocks, advice, notes=[f"Cache: {printable(str(cache.root()))}"])


def _columns(rows: list[Record], name: str, shape: str, size: str) -> list[b.Column]:
    untrained = "untrained: only the arithmetic"
    titles = [untrained if r["model"] == names.TEXTBOOK else printable(r["model"]) for r in rows]
    return [
        b.Words(name, titles, "<"),
        b.Words(shape, [f"{r['layers']} × {r['heads']}" if "layers" in r else "" for r in rows]),
        b.Words(size, [_on_disk(row) for row in rows]),
    ]


def _on_disk(facts: Record) -> str:
    if "bytes" in facts:
        return file_size(facts["bytes"])
    if facts.get("weights") and not facts["revision"]:  # a folder that lacks its tokenizer
        return "only the weights"
    return "built in" if facts["on_disk"] else "no"


def description(choice: ModelOptions, listener: Listener) -> Description:
    from sdpa_cli.analysis.outlook import outlook

    if choice.model == names.TEXTBOOK:
        return Description(_textbook())
    with Search(choice, listener, only_looking=True) as search:
        named = search.named.folder
        facts = _facts(search.base.folder) | {"model": named.model, "revision": named.revision}
        if search.adapter:  # its base may be here, and yet not the adapter
            facts = {key: facts[key] for key in facts if key not in ("bytes", "path")}
            facts["on_disk"] = False
        return Description(facts | outlook(search))


def listing() -> Listing:
    cached: dict[str, Record] = {}
    for folder in cache.snapshots():
        with suppress(ModelError):
            cached[folder.model] = _facts(folder)
    rows = [
        {"alias": alias, **cached.pop(model, {"model": model, "on_disk": False})}
        for alias, model in names.ALIASES.items()
    ]
    rows.append({"alias": names.TEXTBOOK, **_textbook()})
    rows += [{"alias": None, **facts} for facts in cached.values()]
    return Listing(rows)


def _textbook() -> Record:
    return {"model": names.TEXTBOOK, "type": "untrained", **_sizes(Textbook.sizes), "on_disk": True}


def _facts(folder: Folder) -> Record:
    config = folder.config()
    facts = {"model": folder.model, "revision": folder.revision, "type": config.get("model_type")}
    facts |= _sizes(models.build(config).sizes) | {"on_disk": folder.is_complete()}
    if facts["on_disk"]:
        size = sum(file.stat().st_size for file in folder.weight_files())
        facts |= {"bytes": size, "path": str(folder.path)}
    return facts


def _sizes(sizes: Sizes) -> Record:
    facts = {
        "form": sizes.form,
        "layers": sizes.layers,
        "heads": sizes.heads,
        "key_heads": sizes.key_heads or sizes.heads,
        "width": sizes.width,
        "max_tokens": min(sizes.positions, MAX_TOKENS),
    }
    if sizes.decoder:
        facts["decoder_layers"], facts["decoder_heads"] = sizes.decoder
    return facts
