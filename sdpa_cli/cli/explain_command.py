"""`sdpa explain`"""

from typing import Annotated

from sdpa_cli.cli.declaring import Only, TextArgument, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.options import (
    STEP_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    Selection,
    changed,
)

HELPS = {"level": "word or token. What --focus names."}
ALL_HEADS = {
    "all_heads": Option(
        "--all-heads",
        None,
        "Every head of one layer: side by side, joined, and through W_O. -H then only helps to "
        "choose the layer and the example.",
    )
}


@command(
    place=("Learn the formula", 1),
    formats=STEP_FORMATS,
    own={"Which attention": ALL_HEADS},
    helps=HELPS,
)
def explain(
    choice: ModelOptions,
    input_options: InputOptions,
    selection: Annotated[Selection, Only("layer head level focus")],
    render_options: Annotated[RenderOptions, Only("cmap theme title dpi")],
    destination: Destination,
    text: TextArgument = None,
    all_heads: bool = False,
    encoding: str | None = None,
) -> None:
    """Where does this number come from? One head, from the text to its output.

    Of the heads that -l and -H allow, it takes the one with the strongest link between two words that are not neighbours. The rows are always tokens; --level says whether --focus names a word or a token.

    \b
    Examples:
      sdpa explain "a quick brown fox" -m textbook --focus quick
      sdpa explain "a quick brown fox" -l 2 -H 8
      sdpa explain "a quick brown fox" -l 2 --all-heads -o layer.png
      sdpa explain "dog bites man" -m textbook --no-positions
      sdpa explain "a quick brown fox" -o steps.pdf
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, STEP_FORMATS)
    words, input_options = get_prompt(text, input_options, encoding, outlet.path)
    model = load(**vars(choice), may_fall_back=outlet.is_screen)
    options = changed(input_options, selection, render_options)
    outlet.deliver(model.explain(words, all_heads=all_heads, formats=[outlet.format], **options))
