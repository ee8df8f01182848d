"""`sdpa diff`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.errors import InputError, NoAdapterError
from sdpa_cli.options import (
    MAP_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    Selection,
    changed,
)

if TYPE_CHECKING:
    from sdpa_cli.api import Model

Texts = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TEXT [OTHER]]",
        help="Two texts, each in quotes; or one, for two models. - reads one from standard input.",
    ),
]
MODELS = {
    "models": Option(
        "-m --model",
        "NAME",
        "A Hub id, a folder or an alias. Give it twice to compare two models. Default: minilm.",
    ),
    "revisions": Option(
        "--revision", "REV", "A branch, tag or commit. Give it twice for one on each side."
    ),
    "tokenizers": Option(
        "--tokenizer", "NAME", "Take the tokenizer from here. Give it twice for one on each side."
    ),
    "bases": Option(
        "--base", "NAME", "The model under a LoRA adapter. Give it twice for one on each side."
    ),
}
HELPS = {
    "top": "How many to list: changed links for each word, and heads beyond the usual five.",
    "vmax": "The end of the colour scale on each side of 0, so that figures can share one.",
}


@command(place=("Check a model", 1), formats=MAP_FORMATS, own={"Model": MODELS}, helps=HELPS)
def diff(
    input_options: InputOptions,
    selection: Selection,
    render_options: Annotated[RenderOptions, Only("style top vmax theme title dpi all")],
    destination: Destination,
    text: Texts = None,
    models: list[str] | None = None,
    revisions: list[str] | None = None,
    tokenizers: list[str] | None = None,
    bases: list[str] | None = None,
    no_positions: bool = False,
    encoding: str | None = None,
) -> None:
    """What changes between two texts, or between two models?

    The map is the second's attention less the first's, with the words matched in order.

    \b
    Examples:
      sdpa diff "The nurse said she was late" "The nurse said he was late"
      sdpa diff "The film was not bad" -m distilbert -m sst2
      sdpa diff "The film was not bad" -m distilbert -m ./my-lora-adapter
      sdpa diff "The film was not bad" -m distilbert -m sst2 -H 5.5 -o moved.png
    """
    from sdpa_cli.cli.inputs import get_prompt, get_text
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, MAP_FORMATS)
    texts, choices = text or [], _choices(models or [], revisions or [])
    _check_sides(texts, len(choices))
    choices = _with_part(choices, "tokenizer", tokenizers or [])
    choices = _with_part(choices, "base", bases or [])
    choices = [replace(choice, no_positions=no_positions) for choice in choices]
    first, input_options = get_prompt(texts[:1], input_options, encoding, outlet.path)
    other = get_text(texts[1:], encoding) if texts[1:] else None
    model, *others = _load(choices)
    options = changed(input_options, selection, render_options)
    second = others[0] if other is None else other
    outlet.deliver(model.diff(first, second, formats=[outlet.format], **options))


def _choices(models: list[str], revisions: list[str]) -> list[ModelOptions]:
    """The name and the revision of the one model, or of the two."""
    if len(models) > 2 or len(revisions) > 2:
        raise InputError("diff compares two sides, so it takes -m and --revision twice at most.")
    if len(models) == 2 and len(revisions) == 1:
        raise InputError(
            "There are two models and one --revision. Give one for each, in the same order; "
            "the usual one is main."
        )
    names: list[str | None] = [*models] or [None]
    if not revisions:
        return [ModelOptions(name) for name in names]
    return [ModelOptions(*side) for side in zip([names[0], names[-1]], revisions, strict=False)]


def _with_part(choices: list[ModelOptions], option: str, names: list[str]) -> list[ModelOptions]:
    """An option that is given once is for both models."""
    if len(names) > len(choices):
        raise InputError(f"Give --{option} once, or once for each model.")
    if not names:
        return choices
    ends: list[Any] = [names[0], names[-1]]
    sides = zip(choices, ends, strict=False)
    return [replace(choice, **{option: name}) for choice, name in sides]


def _load(choices: list[ModelOptions]) -> "list[Model]":
    """Where an adapter is compared with a whole model, --base is for the adapter."""
    from sdpa_cli.api import load

    models, whole = [], 0
    for choice in choices:
        try:
            models.append(load(**vars(choice)))
        except NoAdapterError:
            whole += 1
            if whole == len(choices):
                raise
            models.append(load(choice.model, choice.revision, tokenizer=choice.tokenizer))
    return models


def _check_sides(texts: list[str], models: int) -> None:
    if len(texts) > 2:
        raise InputError(f"There are {len(texts)} texts here. Put each of the two in quotes.")
    if texts == ["-", "-"]:
        raise InputError("Standard input holds one text. Give the other as an argument.")
    if len(texts) == 2 and models == 2:
        raise InputError(
            "With two texts and two models, a change could be due to either. Give one text "
            "(in quotes) and two models, or two texts and one model."
        )
    if len(texts) < 2 and models < 2:
        raise InputError(
            'diff needs two sides: two texts, as in sdpa diff "she left" "he left"; or two '
            "models, as in sdpa diff TEXT -m distilbert -m sst2."
        )
