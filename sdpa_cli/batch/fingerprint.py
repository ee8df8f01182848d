"""All that decides a batch's outputs apart from the texts, as one string.

Folders keep digests of this string, so its spelling is a part of their format and must not change.
An option that isn't named here is added at the end, and only when it is used.
"""

from dataclasses import fields
from typing import Any

from sdpa_cli.api.bulk import Bulk, BulkQuestion

EDITION = "0.1.0"
FEEDING = ("pair", "bos", "chat", "generate", "target", "attention", "truncate")
SELECTION = ("layer", "head", "each", "view", "level", "special", "focus")
LOOK = ("style", "top", "cmap", "vmax", "theme", "title", "dpi")


def fingerprint(bulk: BulkQuestion) -> str:
    model = bulk.loaded
    local = model.checkpoint.fingerprint() if model.checkpoint else None
    source = f"{EDITION!r}, {model.name!r}, {model.revision!r}, {local}"
    if not isinstance(bulk, Bulk):
        warnings = [notice.text for notice in model.notices]
        return f"({source}, {bulk.ask!r}, {sorted(bulk.options.items())}, {warnings})"
    plan = bulk.plan
    planned = (
        f"feeding=Feeding({_spelt(plan.input_options, FEEDING)}), "
        f"selection=Selection({_spelt(plan.selection, SELECTION)}), "
        f"kind={plan.kind!r}, layers={plan.layers}, heads={plan.heads}, "
        f"warnings={[notice.text for notice in plan.notices]}"
    )
    return f"({source}, Plan({planned}), Look({_spelt(bulk.render_options, LOOK)}))"


def _spelt(settings: Any, always: tuple[str, ...]) -> str:
    used = [f.name for f in fields(settings) if getattr(settings, f.name) != f.default]
    names = dict.fromkeys([*always, *used])
    return ", ".join(f"{name}={getattr(settings, name)!r}" for name in names)
