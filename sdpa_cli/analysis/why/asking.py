"""From the options of `why` to one of its three kinds of change."""

from collections.abc import Collection

from sdpa_cli.analysis.predict.choosing import offered_tasks, rehearse, task_for
from sdpa_cli.analysis.predict.task import Task
from sdpa_cli.analysis.why.cutting import by_cutting
from sdpa_cli.analysis.why.deleting import by_deleting
from sdpa_cli.analysis.why.dependence import Attribution
from sdpa_cli.analysis.why.silencing import by_silencing
from sdpa_cli.engine.indices import chosen_heads
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import By, InputOptions, Selection, TargetOptions, WhyOptions
from sdpa_cli.types import Kind


def why(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    why_options: WhyOptions,
    listener: Listener,
) -> Attribution:
    task, plan = _set_up(model, text, input_options, target_options, why_options, listener)
    if why_options.by == "head":
        return by_silencing(task, plan, why_options.against, why_options.top)
    if why_options.by == "link":
        return by_cutting(task, plan, why_options.top)
    return by_deleting(task, why_options.by, plan, why_options.top)


def check_why(
    model: LoadedModel,
    input_options: InputOptions,
    target_options: TargetOptions,
    why_options: WhyOptions,
    listener: Listener,
    varying: Collection[str],
) -> None:
    """Refuse what would fail for every text, whatever it gives for the `varying` options."""
    if why_options.by == "turn" and input_options.system is None:
        raise InputError("--by turn needs several messages. Add --system, or use --by word.")

    def attempt(text: str) -> None:
        task, _ = _set_up(model, text, input_options, target_options, why_options, listener)
        task.check_names(varying)

    rehearse(model, attempt)


def _set_up(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    why_options: WhyOptions,
    listener: Listener,
) -> tuple[Task, Plan]:
    if why_options.against is not None and why_options.by != "head":
        raise InputError("--against patches heads. Add --by head, or leave it out.")
    whole_for = f"`why --by {why_options.by}`" if why_options.by in ("head", "link") else ""
    task = task_for(
        model,
        text,
        input_options,
        target_options,
        offered_tasks(model, target_options, listener),
        whole_for,
    )
    kind = _kind(task, why_options.by)
    plan = Plan(
        input_options,
        Selection(why_options.layer, why_options.head),
        kind,
        chosen_heads(why_options.layer, why_options.head, model.sizes.grid(kind), model.name),
        notices=[],
    )
    return task, plan


def _kind(task: Task, by: By) -> Kind:
    """Which attention is changed, or for a deletion is reported."""
    form, wanted = task.model.sizes.form, task.input_options.attention
    offered: list[Kind] = ["cross", "encoder", "decoder"] if by == "head" else ["cross"]
    if form != "encoder-decoder":
        offered = ["decoder" if form == "decoder" else "encoder"]
    elif by == "link" or not task.feed(task.passage).fed:
        offered = ["encoder"]
    if wanted is not None and wanted not in offered:
        raise InputError(
            f"With {task.model.name}, --by {by} takes only {' or '.join(offered)} attention. "
            "Leave out --attention."
        )
    return "self" if form != "encoder-decoder" else wanted or offered[0]
