"""Whether and how a model will run, told without fetching its weights."""

from pathlib import Path

from sdpa_cli.analysis.predict.choosing import trained_tasks
from sdpa_cli.analysis.predict.purpose import tasks_of
from sdpa_cli.checkpoint import names
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.parts import Checkpoint
from sdpa_cli.checkpoint.search import Search
from sdpa_cli.engine.loading import open_checkpoint
from sdpa_cli.errors import FetchError, ModelError
from sdpa_cli.types.result import Record

CHECKED_ON_REAL = """
    bert albert distilbert roberta xlm-roberta mpnet modernbert gpt2 gpt_neox llama t5 bart
""".split()
"""The types that have been compared with transformers on a published model."""


def outlook(search: Search) -> Record:
    adapter, base = search.adapter, search.base.folder
    facts: Record = {"runs": True, "problem": None, "tasks": _promised_tasks(search)}
    facts |= dict.fromkeys(("weights", "download", "tokenizer", "tokenizer_from"))
    if adapter:
        kind = "rsLoRA" if adapter.is_stabilised else "LoRA"
        facts |= {"adapter": kind, "rank": adapter.rank}
        facts |= {"base": base.model, "base_revision": base.revision}
    facts["checked_on"] = "real" if _is_checked_on_real(search.config()) else "tiny"
    try:
        _look_at_files(search, facts)
    except FetchError as problem:
        facts |= {"runs": None, "problem": str(problem)}
    except ModelError as problem:
        is_known = not search.is_partial
        facts |= {"runs": False, "problem": str(problem)} if is_known else {"runs": None}
    return facts


def _look_at_files(search: Search, facts: Record) -> None:
    """Adds to the facts as it goes, so that those before a problem are kept."""
    large = search.weights()
    first, *more = large[search.base]
    form = "pickle" if Path(first).suffix == ".bin" else "safetensors"
    facts["weights"] = f"{form}, {1 + len(more)} shards" if more else form
    tokens = search.tokens()
    vocabulary = search.vocabulary(tokens)
    facts |= {"tokenizer": " + ".join(vocabulary), "tokenizer_from": tokens.folder.model}

    files = [(source, name) for source in large for name in large[source]]
    needed = [*files, *((tokens, name) for name in vocabulary)]
    absent = [(source, name) for source, name in needed if not source.folder.has(name)]
    facts |= {"download": sum(source.size(name) for source, name in absent), "on_disk": not absent}
    if absent:
        return
    facts["bytes"] = sum(source.size(name) for source, name in files)
    facts["path"] = str(search.named.folder.path)
    model = open_checkpoint(Checkpoint(search.base.folder, tokens.folder, search.adapter))
    embeds = [task for task in facts["tasks"] if task == "similarity"]
    facts["tasks"] = [*embeds, *trained_tasks(model)]


def _promised_tasks(search: Search) -> list[str]:
    """Going by the configs. Once the weights are here, their tensors decide."""
    config, adapter = search.config(), search.adapter
    architecture = (adapter and adapter.architecture) or str(config.get("architectures", ""))
    tasks = tasks_of(architecture)
    if not tasks and (search.named.has(names.MODULES) or search.base.has(names.MODULES)):
        return ["similarity"]
    if "score" in tasks and not adapter:
        is_one_number = len(config.section("id2label").values) == 1
        if is_one_number or config.get("problem_type") == "regression":
            return ["score"]
    return [*tasks[:1]]


def _is_checked_on_real(config: Config) -> bool:
    """Scaled rotary positions and several groups of layers have met tiny checkpoints only."""
    rotary = config.get("rope_scaling") or config.get("rope_parameters")
    kind = rotary.get("rope_type") or rotary.get("type") if isinstance(rotary, dict) else None
    is_usual = kind in (None, "default") and config.get("num_hidden_groups", 1) == 1
    return config.get("model_type") in CHECKED_ON_REAL and is_usual
