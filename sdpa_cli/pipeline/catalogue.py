"""Facts about models, from their configs alone."""

from contextlib import suppress
from typing import Any

from sdpa_cli import models
from sdpa_cli.checkpoint import cache, names
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.checkpoint.locate import locate
from sdpa_cli.errors import ModelError
from sdpa_cli.models.network import Shape
from sdpa_cli.models.textbook import Textbook
from sdpa_cli.text.encode import MAX_TOKENS

Facts = dict[str, Any]


def describe(name: str, revision: str | None = None) -> Facts:
    if name == names.TEXTBOOK:
        return {"model": name, "type": "untrained", **_sizes(Textbook.shape), "on_disk": True}
    return _facts(locate(name, revision, models.build, weights=False))


def listing() -> Facts:
    """The aliases, then every other supported model in the cache."""
    cached: dict[str, Facts] = {}
    for folder in cache.snapshots():
        with suppress(ModelError):
            cached[folder.model] = _facts(folder)
    rows = [
        {"alias": alias, **cached.pop(model, {"model": model, "on_disk": False})}
        for alias, model in names.ALIASES.items()
    ]
    rows.append({"alias": names.TEXTBOOK, **describe(names.TEXTBOOK)})
    rows += [{"alias": None, **facts} for facts in cached.values()]
    return {
        "default": names.DEFAULT,
        "models": rows,
        "types": list(models.FAMILIES),
        "cache": str(cache.root()),
    }


def _facts(folder: Folder) -> Facts:
    config = folder.config()
    facts = {"model": folder.model, "revision": folder.revision, "type": config.get("model_type")}
    facts |= _sizes(models.build(config).shape) | {"on_disk": folder.is_complete()}
    if facts["on_disk"]:
        size = sum(file.stat().st_size for file in folder.weight_files())
        facts |= {"bytes": size, "path": str(folder.path)}
    return facts


def _sizes(shape: Shape) -> Facts:
    sizes = {
        "form": shape.form,
        "layers": shape.layers,
        "heads": shape.heads,
        "key_heads": shape.key_heads or shape.heads,
        "width": shape.width,
        "max_tokens": min(shape.positions, MAX_TOKENS),
    }
    if shape.decoder:
        sizes["decoder_layers"], sizes["decoder_heads"] = shape.decoder
    return sizes
