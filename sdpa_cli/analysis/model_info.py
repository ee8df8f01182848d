"""`sdpa models`: list the known models, or describe one without downloading its weights."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

from sdpa_cli import models
from sdpa_cli.checkpoint import cache, names, ollama
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.resolve import Checkpoint, Resolver
from sdpa_cli.errors import FetchError, Listener, ModelError
from sdpa_cli.formatting import file_size, printable
from sdpa_cli.models.network import Sizes
from sdpa_cli.models.textbook import Textbook
from sdpa_cli.options import ModelOptions
from sdpa_cli.text.limits import MAX_TOKENS
from sdpa_cli.types.blocks import Block, Column, Document, Medium, Table, TextColumn
from sdpa_cli.types.result import SCHEMA, AnalysisResult, Arrays, Record

# The model types that have been compared with transformers on a published checkpoint.
CHECKED_ON_REAL = """
    bert albert distilbert roberta xlm-roberta mpnet modernbert gpt2 gpt_neox llama t5 bart
""".split()

_RUNS = {True: "yes", False: "no", None: "not known: the Hub couldn't be asked"}
_CHECKED_ON = {"real": "real and tiny checkpoints", "tiny": "tiny random checkpoints only"}


@dataclass
class ModelInfo(AnalysisResult):
    """The result of `sdpa models NAME`. docs/models.md explains the main keys of `facts`."""

    formats = ("table", "json")
    notices = ()
    facts: Record

    def record(self, top: int) -> Record:
        return {"schema": SCHEMA, **self.facts}

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> Self:
        return cls({key: value for key, value in record.items() if key not in ("schema", "source")})

    def describe(self, medium: Medium) -> Document:
        facts: Record = self.facts | {"on_disk": _format_on_disk(self.facts), "bytes": None}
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


@dataclass
class ModelList(AnalysisResult):
    """The result of `sdpa models`: the aliases, then every other supported model in the cache."""

    formats = ("table", "json")
    notices = ()
    default: str
    models: list[Record]
    types: list[str]
    cache: str

    def record(self, top: int) -> Record:
        return {"schema": SCHEMA, **asdict(self)}

    @classmethod
    def from_record(cls, record: Record, arrays: Arrays) -> Self:
        rows, types = list(map(dict, record["models"])), list(map(str, record["types"]))
        return cls(str(record["default"]), rows, types, str(record["cache"]))

    def describe(self, medium: Medium) -> Document:
        aliased = [row for row in self.models if row["alias"]]
        aliases = TextColumn("-m", [printable(row["alias"]) for row in aliased], "<", "strong")
        columns = _columns(aliased, "model", "layers × heads", "on disk")
        blocks: list[Block] = [Table([aliases, *columns])]
        if others := [row for row in self.models if not row["alias"]]:
            blocks.append(Table(_columns(others, "also on this disk", "", "")))
        advice = (
            f"The default is {self.default}. -m also takes a folder, a GGUF file, or any Hub id of "
            f"these types: {', '.join(self.types)}."
        )
        return Document("", blocks, printable(advice), notes=[f"Cache: {printable(self.cache)}"])


def _columns(rows: list[Record], name: str, shape: str, size: str) -> list[Column]:
    """The three columns of a list of models, under these headings."""
    untrained = "untrained: only the arithmetic"
    titles = [untrained if row["model"] == names.TEXTBOOK else row["model"] for row in rows]
    shapes = [f"{row['layers']:d} × {row['heads']:d}" if "layers" in row else "" for row in rows]
    return [
        TextColumn(name, list(map(printable, titles)), "<"),
        TextColumn(shape, shapes),
        TextColumn(size, list(map(_format_on_disk, rows))),
    ]


def _format_on_disk(facts: Record) -> str:
    if "bytes" in facts:
        return file_size(facts["bytes"])
    if facts.get("weights") and not facts["revision"]:  # a local folder that lacks its tokenizer
        return "only the weights"
    return "built in" if facts["on_disk"] else "no"


def list_models() -> ModelList:
    cached: dict[str, Record] = {}
    for folder in cache.complete_models():
        with suppress(ModelError):  # an unsupported model
            cached[folder.model] = _basic_facts(folder)
    for name in ollama.manifests():
        with suppress(ModelError):
            cached[name] = _basic_facts(Resolver(ModelOptions(name), Listener()).base)
    rows = [
        {"alias": alias, **cached.pop(model, {"model": model, "on_disk": False})}
        for alias, model in names.ALIASES.items()
    ]
    rows.append({"alias": names.TEXTBOOK, **_textbook_facts()})
    rows += [{"alias": None, **facts} for facts in cached.values()]
    return ModelList(names.DEFAULT, rows, list(models.ARCHITECTURES), str(cache.root()))


def describe_model(options: ModelOptions, listener: Listener) -> ModelInfo:
    """Say what a model is and whether it will run. Only its configs are downloaded."""
    if options.model == names.TEXTBOOK:
        return ModelInfo(_textbook_facts())
    resolver = Resolver(options, listener, config_only=True)
    named, base, adapter = resolver.named, resolver.base, resolver.adapter
    facts = _basic_facts(base.local) | {"model": named.model, "revision": named.revision}
    if adapter:  # the base may be on disk while the adapter isn't
        facts = {key: facts[key] for key in facts if key not in ("bytes", "path")}
        facts["on_disk"] = False
    facts |= {"runs": True, "problem": None, "tasks": _tasks_from_config(resolver)}
    facts |= dict.fromkeys(("weights", "download", "tokenizer", "tokenizer_from"))
    if adapter:
        facts |= {"adapter": "rsLoRA" if adapter.use_rslora else "LoRA", "rank": adapter.rank}
        facts |= {"base": base.model, "base_revision": base.revision}
    facts["checked_on"] = "real" if _is_checked_on_real(resolver.config) else "tiny"
    try:
        _add_file_facts(resolver, facts)
    except FetchError as error:
        facts |= {"runs": None, "problem": str(error)}
    except ModelError as error:
        is_certain = not resolver.is_incomplete
        facts |= {"runs": False, "problem": str(error)} if is_certain else {"runs": None}
    return ModelInfo(facts)


def _textbook_facts() -> Record:
    sizes = _size_facts(Textbook.sizes)
    return {"model": names.TEXTBOOK, "type": "untrained", **sizes, "on_disk": True}


def _basic_facts(folder: Folder) -> Record:
    config = folder.config()
    facts = {"model": folder.model, "revision": folder.revision, "type": config.get("model_type")}
    facts |= _size_facts(models.build(config).sizes)
    facts["on_disk"] = folder.has_full_model() and folder.has_tokenizer()
    if facts["on_disk"]:
        facts |= {"bytes": sum(map(folder.size, folder.weight_files())), "path": str(folder.path)}
    return facts


def _size_facts(sizes: Sizes) -> Record:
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


def _add_file_facts(resolver: Resolver, facts: Record) -> None:
    """Update `facts` in place, so that what was found before an error is kept."""
    from sdpa_cli.analysis.predict.selection import trained_tasks
    from sdpa_cli.engine.loading import open_checkpoint

    weights, shards = resolver.weight_files(), resolver.base.weight_files()
    form = "pickle" if shards[0].endswith(".bin") else "safetensors"
    form = resolver.config.get("gguf", form)
    facts["weights"] = f"{form}, {len(shards)} shards" if len(shards) > 1 else form
    tokenizer = resolver.tokenizer_folder()
    vocabulary = tokenizer.tokenizer_files()
    facts |= {"tokenizer": " + ".join(vocabulary), "tokenizer_from": tokenizer.model}

    needed = [*weights, *((tokenizer, name) for name in vocabulary)]
    missing = [(folder, name) for folder, name in needed if not folder.local.has(name)]
    facts["download"] = sum(folder.size(name) for folder, name in missing)
    facts["on_disk"] = not missing
    if missing:
        return
    facts["bytes"] = sum(folder.size(name) for folder, name in weights)
    facts["path"] = str(resolver.named.path)
    model = open_checkpoint(Checkpoint(resolver.base.local, tokenizer.local, resolver.adapter))
    similarity = [task for task in facts["tasks"] if task == "similarity"]
    facts["tasks"] = [*similarity, *trained_tasks(model)]


def _tasks_from_config(resolver: Resolver) -> list[str]:
    """The task that the configs imply. Once the weights are on disk, their tensors decide."""
    from sdpa_cli.analysis.predict.selection import architecture_tasks

    config, adapter = resolver.config, resolver.adapter
    architecture = (adapter and adapter.architecture) or str(config.get("architectures", ""))
    tasks = architecture_tasks(architecture)
    if not tasks and (resolver.named.has(names.MODULES) or resolver.base.has(names.MODULES)):
        return ["similarity"]
    if "score" in tasks and not adapter:
        has_one_output = len(config.section("id2label").values) == 1
        if has_one_output or config.get("problem_type") == "regression":
            return ["score"]
    return [*tasks[:1]]


def _is_checked_on_real(config: Config) -> bool:
    """RoPE scaling and ALBERT's layer groups have been checked on tiny checkpoints only."""
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    rope_type = rope.get("rope_type") or rope.get("type") if isinstance(rope, dict) else None
    is_standard = rope_type in (None, "default") and config.get("num_hidden_groups", 1) == 1
    return config.get("model_type") in CHECKED_ON_REAL and is_standard
