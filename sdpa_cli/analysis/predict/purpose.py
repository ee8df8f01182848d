"""What a model was trained for, going by the name of its class and not by its tensors."""

from typing import NamedTuple

from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.options import TaskName

TASKS: dict[str, tuple[TaskName, ...]] = {
    "ForSequenceClassification": ("classification", "score"),
    "ForTokenClassification": ("tokens",),
    "ForQuestionAnswering": ("question",),
    "ForMaskedLM": ("mask",),
    "ElectraForPreTraining": ("tokens",),
    "ForPreTraining": ("mask",),
    "ForCausalLM": ("next",),
    "LMHeadModel": ("next",),
    "ForConditionalGeneration": ("next", "mask"),
    "MTModel": ("next",),
}
"""By a part of the class's name. The first task is the usual one."""

_BETWEEN = {
    "bert": "pooler",
    "albert": "pooler",
    "deberta-v2": "pooler",
    "distilbert": "pre_classifier",
}
"""What each type calls the layer between its encoder and its classifier."""


class Purpose(NamedTuple):
    tasks: tuple[TaskName, ...]
    problem: str = ""  # what to say if it has the layers for none of them


def tasks_of(architecture: str) -> tuple[TaskName, ...]:
    return next((tasks for part, tasks in TASKS.items() if part in architecture), ())


def adapters_tasks(model: LoadedModel) -> Purpose | None:
    """None for a whole model, and for an adapter that doesn't say."""
    parts = model.checkpoint
    if not (parts and parts.adapter and parts.adapter.architecture):
        return None
    tasks = tasks_of(parts.adapter.architecture)
    if not tasks:
        return Purpose(())
    family = model.config.get("model_type")
    between = _BETWEEN.get(family, "layers") if "classification" in tasks else "layers"
    problem = (
        f"Neither {model.name} nor its base, {parts.base.model}, has the {between} that its task "
        f"({tasks[0]}) needs, so it gives no answer. Training began there from random numbers, "
        "which are lost unless modules_to_save names them. `sdpa show` has its attention."
    )
    # ModernBERT's classifiers would run without the layer before them, and be wrong.
    is_headless = family == "modernbert" and "head.dense.weight" not in model.weights.tensors
    return Purpose(() if is_headless else tasks, problem)
