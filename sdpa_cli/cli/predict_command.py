"""`sdpa predict`"""

from typing import Annotated

from sdpa_cli.cli.declaring import Only, TextArgument, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.options import (
    ROW_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    TargetOptions,
    changed,
)

HELPS = {
    "focus": "Only this word of a token classifier, or this one of several masks.",
    "top": "How many answers to list.",
}


@command(place=("Start here", 2), formats=ROW_FORMATS, helps=HELPS)
def predict(
    choice: ModelOptions,
    input_options: Annotated[InputOptions, Only("pair bos chat system messages generate truncate")],
    target_options: Annotated[TargetOptions, Only("task like focus")],
    render_options: Annotated[RenderOptions, Only("theme title dpi")],
    destination: Destination,
    text: TextArgument = None,
    top: int | None = None,
    encoding: str | None = None,
) -> None:
    """What does the model answer?

    The task comes from the checkpoint: a class, a score, a label for each word, a span of a passage, a masked word, the next token, or a similarity.

    \b
    Examples:
      sdpa predict "Not a single boring minute" -m sst2
      sdpa predict "The capital of France is [MASK]." -m bert
      sdpa predict "Who wrote it?" --pair "Ada wrote it in 1843." -m squad
      sdpa predict "A man plays a guitar" --like "Someone makes music"
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, ROW_FORMATS)
    words, input_options = get_prompt(text, input_options, encoding, outlet.path)
    model = load(**vars(choice))
    outlet.deliver(
        model.predict(words, top=top, **changed(input_options, target_options, render_options))
    )
