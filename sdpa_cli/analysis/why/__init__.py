"""`why`: change one thing at a time, run the model again, and measure the answer's score.

occlusion   delete a word, sentence or other unit of the text
knockout    block the attention from one word to another
ablation    zero-ablate a head, or patch in its output from another text
"""

from collections.abc import Collection
from typing import Any

from sdpa_cli.analysis.predict.selection import available_tasks, dry_run, make_task
from sdpa_cli.analysis.predict.task import Task
from sdpa_cli.analysis.why.ablation import ablate_heads
from sdpa_cli.analysis.why.attribution import Attribution
from sdpa_cli.analysis.why.knockout import knock_out_links
from sdpa_cli.analysis.why.occlusion import occlude
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.reduce import select_heads
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import By, InputOptions, Selection, TargetOptions, WhyOptions
from sdpa_cli.types import Kind


def why(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    options: WhyOptions,
    listener: Listener,
) -> Attribution[Any]:
    task, plan = _task_and_plan(model, text, input_options, target_options, options, listener)
    if options.by == "head":
        return ablate_heads(task, plan, options)
    if options.by == "link":
        return knock_out_links(task, plan, options)
    return occlude(task, plan, options, options.by)


def check_why(
    model: LoadedModel,
    input_options: InputOptions,
    target_options: TargetOptions,
    options: WhyOptions,
    listener: Listener,
    varying: Collection[str],
) -> None:
    """Refuse options that would fail for every text of a batch. Each text sets those `varying`."""
    if options.by == "turn" and input_options.system is None:
        raise InputError("--by turn needs several messages. Add --system, or use --by word.")

    def attempt(text: str) -> None:
        task, _ = _task_and_plan(model, text, input_options, target_options, options, listener)
        task.check_answers(varying)

    dry_run(model, attempt)


def _task_and_plan(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    options: WhyOptions,
    listener: Listener,
) -> tuple[Task, Plan]:
    if options.against is not None and options.by != "head":
        raise InputError("--against patches heads. Add --by head, or leave it out.")
    tasks = available_tasks(model, target_options, listener)
    # Hooks on heads need the whole text in one pass, which lowers the limit on its length.
    limited_by = f"`why --by {options.by}`" if options.by in ("head", "link") else ""
    task = make_task(model, text, input_options, target_options, tasks, limited_by)
    kind = _attention_kind(task, options.by)
    heads = select_heads(options.layer, options.head, model.sizes.grid(kind), model.name)
    return task, Plan(input_options, Selection(options.layer, options.head), kind, heads, [])


def _attention_kind(task: Task, by: By) -> Kind:
    """The kind of attention to change, or for occlusion, to report beside the effects."""
    form, asked = task.model.sizes.form, task.input_options.attention
    allowed: list[Kind] = ["cross", "encoder", "decoder"] if by == "head" else ["cross"]
    if form != "encoder-decoder":
        allowed = [form]
    elif by == "link" or not task.model_input(task.prompt).decoder_ids:
        allowed = ["encoder"]
    if asked is not None and asked not in allowed:
        raise InputError(
            f"With {task.model.name}, --by {by} takes only {' or '.join(allowed)} attention. "
            "Leave out --attention."
        )
    return "self" if form != "encoder-decoder" else asked or allowed[0]
