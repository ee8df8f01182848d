"""From the options of `why` to one of its three kinds of change."""

from collections.abc import Collection

from sdpa_cli.engine.indices import chosen_heads
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.errors import InputError
from sdpa_cli.inquiries import Aim, Inquiry
from sdpa_cli.notices import Listener
from sdpa_cli.questions.predict.choosing import offered_tasks, rehearse, task_for
from sdpa_cli.questions.predict.task import Task
from sdpa_cli.questions.why.cutting import by_cutting
from sdpa_cli.questions.why.deleting import by_deleting
from sdpa_cli.questions.why.dependence import Dependence
from sdpa_cli.questions.why.silencing import by_silencing
from sdpa_cli.records import Kind
from sdpa_cli.settings import By, Feeding, Selection


def why(
    model: LoadedModel, text: str, feeding: Feeding, aim: Aim, inquiry: Inquiry, listener: Listener
) -> Dependence:
    task, plan = _set_up(model, text, feeding, aim, inquiry, listener)
    if inquiry.by == "head":
        return by_silencing(task, plan, inquiry.against, inquiry.top)
    if inquiry.by == "link":
        return by_cutting(task, plan, inquiry.top)
    return by_deleting(task, inquiry.by, plan, inquiry.top)


def check_why(
    model: LoadedModel,
    feeding: Feeding,
    aim: Aim,
    inquiry: Inquiry,
    listener: Listener,
    varying: Collection[str],
) -> None:
    """Refuse what would fail for every text, whatever it gives for the `varying` options."""
    if inquiry.by == "turn" and feeding.system is None:
        raise InputError("--by turn needs several messages. Add --system, or use --by word.")

    def attempt(text: str) -> None:
        task, _ = _set_up(model, text, feeding, aim, inquiry, listener)
        task.check_names(varying)

    rehearse(model, attempt)


def _set_up(
    model: LoadedModel, text: str, feeding: Feeding, aim: Aim, inquiry: Inquiry, listener: Listener
) -> tuple[Task, Plan]:
    if inquiry.against is not None and inquiry.by != "head":
        raise InputError("--against patches heads. Add --by head, or leave it out.")
    whole_for = f"`why --by {inquiry.by}`" if inquiry.by in ("head", "link") else ""
    task = task_for(model, text, feeding, aim, offered_tasks(model, aim, listener), whole_for)
    kind = _kind(task, inquiry.by)
    plan = Plan(
        feeding,
        Selection(inquiry.layer, inquiry.head),
        kind,
        chosen_heads(inquiry.layer, inquiry.head, model.sizes.grid(kind), model.name),
        notices=[],
    )
    return task, plan


def _kind(task: Task, by: By) -> Kind:
    """Which attention is changed, or for a deletion is reported."""
    form, wanted = task.model.sizes.form, task.feeding.attention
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
