"""Which tasks a checkpoint has, and which of them a text asks for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sdpa_cli.analysis.predict.classes import Classification, Scoring, Tagging, gives_scores
from sdpa_cli.analysis.predict.purpose import adapters_tasks
from sdpa_cli.analysis.predict.similarity import Similarity
from sdpa_cli.analysis.predict.spans import Extraction
from sdpa_cli.analysis.predict.task import Task
from sdpa_cli.analysis.predict.vocabulary import Continuing, Filling, mask_of
from sdpa_cli.checkpoint.names import MODULES
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import make_plan
from sdpa_cli.engine.prepare import prompt_of
from sdpa_cli.errors import InputError, Listener, Notice
from sdpa_cli.models.embedder import Embedder, is_embedder
from sdpa_cli.models.tasks import TaskLayers
from sdpa_cli.options import Conversation, InputOptions, Selection, TargetOptions, TaskName
from sdpa_cli.types import TokenizedInput

Maker = Callable[[LoadedModel, TokenizedInput, InputOptions, TargetOptions], Task]

ABILITIES: dict[TaskName, tuple[str, str]] = {
    "classification": ("classify a text", "sst2"),
    "score": ("give a text or a pair a score", "reranker"),
    "tokens": ("label each word", "ner"),
    "question": ("find the answer to a question in a passage", "squad"),
    "mask": ("fill in a masked word", "bert"),
    "next": ("predict the next token", "gpt2"),
    "similarity": ("say how alike two texts are", "minilm"),
}
"""What a model with each task can do, and one that has it."""


def trained_tasks(model: LoadedModel) -> dict[TaskName, Maker]:
    """The tasks whose layers are among the model's tensors, the likeliest first."""
    layers = TaskLayers(model.network, model.weights, model.config)
    tasks: dict[TaskName, Maker] = {}
    if top := layers.of_sequence():
        kind = Scoring if gives_scores(model, top) else Classification
        tasks[kind.name] = partial(kind, top=top)
    if logits := layers.of_tokens():
        tasks["tokens"] = partial(Tagging, logits=logits)
    if logits := layers.of_span():
        tasks["question"] = partial(Extraction, logits=logits)
    if logits := layers.of_next():
        tasks["next"] = partial(Continuing, logits=logits)
    if (logits := layers.of_mask()) and mask_of(model):
        tasks["mask"] = partial(Filling, logits=logits)
    if meant := adapters_tasks(model):  # its base may have layers for others, which it didn't train
        return {name: maker for name, maker in tasks.items() if name in meant.tasks}
    return tasks


def offered_tasks(
    model: LoadedModel, target_options: TargetOptions, listener: Listener
) -> dict[TaskName, Maker]:
    tasks = trained_tasks(model)
    # Its files may have to be fetched, so they are looked for only where they could matter.
    asks_for_it = target_options.like is not None or target_options.task == "similarity"
    may_embed = asks_for_it or not tasks or (model.folder and model.folder.has(MODULES))
    if model.folder and may_embed and is_embedder(model.folder, listener):
        embedder = Embedder(model.folder, listener)
        tasks = {"similarity": partial(Similarity, embedder=embedder), **tasks}
    return tasks


def rehearse(model: LoadedModel, attempt: Callable[[str], object]) -> None:
    """Refuse what suits no text. A text has a say in its task only by having a mask or none."""
    mask, problems = mask_of(model), []
    for text in ["a word", f"a {mask[0]}"] if mask else ["a word"]:
        try:
            attempt(text)
        except InputError as problem:
            problems.append(problem)
        else:
            return
    raise problems[-1]


def task_for(
    model: LoadedModel,
    text: str,
    input_options: InputOptions,
    target_options: TargetOptions,
    tasks: dict[TaskName, Maker],
    whole_for: str = "",
) -> Task:
    """`whole_for` names a question that needs whole maps."""
    name = target_options.task or (
        "similarity" if target_options.like is not None else _likeliest(model, text, tasks)
    )
    if name is None or name not in tasks:
        raise InputError(_lacking(model, name, list(tasks)))
    notices = _checked(model, name, input_options) + _doubts(model, name, input_options)
    if target_options.task is None and {"classification", "tokens"} <= set(tasks):
        doubt = (
            f"The config.json of {model.name} doesn't say whether it classifies texts or words. "
            "This takes it for texts; --task tokens is the other way."
        )
        notices.append(Notice("task-in-doubt", doubt, general=True))
    if whole_for:
        model = model.for_whole_maps(whole_for)
    if name != "next" and isinstance(input_options.messages, Conversation):
        input_options = replace(input_options, messages=input_options.messages.finished())
    passage = prompt_of(model, text, input_options)
    task = tasks[name](model, passage, input_options, target_options)
    task.refuse_options()
    task.notices[:0] = [*notices, *passage.notices]
    return task


def _likeliest(model: LoadedModel, text: str, tasks: dict[TaskName, Maker]) -> TaskName | None:
    mask = mask_of(model)
    if "mask" in tasks and mask and mask[0] in text:
        return "mask"
    return next(iter(tasks), None)


def _checked(model: LoadedModel, name: TaskName, input_options: InputOptions) -> list[Notice]:
    """Any model can be trained on pairs, and any decoder be given its answer."""
    if name != "next" and not input_options.is_chat:
        input_options = replace(input_options, pair=None)
    if model.sizes.form == "decoder" and not input_options.generate:
        input_options = replace(input_options, target=None)
    return make_plan(model, replace(input_options, attention=None), Selection()).notices


def _doubts(model: LoadedModel, name: TaskName, input_options: InputOptions) -> list[Notice]:
    """What the checkpoint leaves open about this task."""
    is_regression = model.config.get("problem_type") == "regression"
    if name == "score" and input_options.pair is None and not is_regression:
        hint = "If this model is a reranker, it needs its passage in --pair."
        return [Notice("no-passage", hint, general=True)]
    parts = model.checkpoint
    if name in ("classification", "tokens") and parts and parts.adapter and not parts.own_labels():
        named = "have its base's names" if model.config.get("id2label") else "are numbered"
        if name == "classification" and not model.config.get("problem_type"):
            named += ", and only one of them is taken to apply to a text"
        text = (
            f"An adapter doesn't describe its labels, so these {named}. To change that, put a "
            f"config.json with id2label and problem_type in {model.name}."
        )
        return [Notice("adapter-labels", text, general=True)]
    return []


def _lacking(model: LoadedModel, wanted: TaskName | None, tasks: list[TaskName]) -> str:
    if not tasks and (meant := adapters_tasks(model)) and meant.problem:
        return meant.problem
    if not tasks:
        return (
            f"{model.name} has no layers for any task, so it gives no answer. `sdpa show` has its "
            "attention. Use a checkpoint that was saved with its task, or try -m sst2 or -m gpt2."
        )
    assert wanted
    ability, example = ABILITIES[wanted]
    own = " or ".join(f"{ABILITIES[name][0]} (--task {name})" for name in tasks)
    return f"{model.name} wasn't saved to {ability}; -m {example} was. It can {own}."
