"""`predict` for many texts, which share their passes."""

from collections.abc import Hashable, Mapping, Sequence

from sdpa_cli.analysis.predict.choosing import offered_tasks, rehearse, task_for
from sdpa_cli.analysis.predict.prediction import Prediction, prediction_of
from sdpa_cli.analysis.predict.task import Task, key_of
from sdpa_cli.analysis.predict.vocabulary import share_logits
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.packing import states_of_many
from sdpa_cli.engine.tracing import ModelInput
from sdpa_cli.errors import InputError, Listener
from sdpa_cli.options import InputOptions, TargetOptions

TEXTS_AT_ONCE = 64  # whose logits are held, which may be as wide as the vocabulary


def check_predict(
    model: LoadedModel,
    input_options: InputOptions,
    target_options: TargetOptions,
    listener: Listener,
) -> None:
    """Refuse what would fail for every text."""
    offered = offered_tasks(model, target_options, listener)
    rehearse(
        model, lambda text: task_for(model, text, input_options, target_options, offered).feeds()
    )


def predict_many(
    model: LoadedModel,
    texts: Sequence[tuple[str, InputOptions, TargetOptions]],
    top: int | None,
    naming: Mapping[str, object],
) -> list[Prediction | InputError]:
    """An answer for each text, or what is wrong with it. All have the same options set."""
    outcomes: dict[int, Prediction | InputError] = {}
    tasks: dict[int, Task] = {}
    feeds: dict[Hashable, ModelInput] = {}
    offered = offered_tasks(model, texts[0][2], Listener()) if texts else {}
    for place, (text, input_options, target_options) in enumerate(texts):
        try:
            task = task_for(model, text, input_options, target_options, offered)
            feeds |= {key_of(feed): feed for feed in task.feeds()}
            tasks[place] = task
        except InputError as problem:
            outcomes[place] = problem

    known = dict(zip(feeds, states_of_many(model, list(feeds.values())), strict=True))
    for task in tasks.values():
        task.known = known
    while places := list(tasks)[:TEXTS_AT_ONCE]:
        with model.running():
            share_logits([tasks[place] for place in places])
        for place in places:
            try:
                outcomes[place] = prediction_of(tasks.pop(place), texts[place][0], top, naming)
            except InputError as problem:
                outcomes[place] = problem
    return [outcomes[place] for place in range(len(texts))]
