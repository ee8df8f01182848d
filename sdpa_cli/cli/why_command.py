"""`sdpa why`"""

from typing import Annotated

from sdpa_cli.cli.declaring import Only, TextArgument, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.options import (
    ROW_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    TargetOptions,
    WhyOptions,
    changed,
)

CHANGES = {
    "by": Option(
        "--by",
        None,
        "{choices}. What to change, one at a time: delete a part of the text, hide one word from "
        "another, or zero a head.",
    ),
    "against": Option(
        "--against",
        "TEXT",
        "With --by head: give each head its output on this text, of as many tokens, not zeros.",
    ),
}
HELPS = {
    "focus": "The word of a token classifier to follow, or one of several masks.",
    "top": "How many of the largest effects to list. JSON and CSV have all.",
    "layer": "The layers of --by head and --by link, from 0: 3 or 0,2 or 4-7 or -1 or all.",
    "attention": "{choices}. Which heads of an encoder-decoder. Default: cross.",
    "generate": "Follow the answer that the model writes, of up to N tokens.",
    "target": "Follow this as the model's reply. The same as --answer.",
}


@command(place=("Start here", 3), formats=ROW_FORMATS, own={"Which answer": CHANGES}, helps=HELPS)
def why(
    choice: ModelOptions,
    input_options: InputOptions,
    target_options: TargetOptions,
    why_options: WhyOptions,
    render_options: Annotated[RenderOptions, Only("theme title dpi")],
    destination: Destination,
    text: TextArgument = None,
    encoding: str | None = None,
) -> None:
    """What did that answer depend on: which words, links or heads?

    It changes one thing at a time, runs the model again, and measures. Nothing is estimated.

    \b
    Examples:
      sdpa why "Not a single boring minute" -m sst2
      sdpa why "Not a single boring minute" -m sst2 --by link
      sdpa why "A man is playing a guitar" --like "Someone is making music"
      sdpa why "The capital of France is" -m gpt2 --answer Paris --by head
      sdpa why --messages chat.json -m smollm2 --generate 30 --by paragraph
    """
    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, ROW_FORMATS)
    words, input_options = get_prompt(text, input_options, encoding, outlet.path)
    model = load(**vars(choice))
    outlet.deliver(
        model.why(words, **changed(input_options, target_options, why_options, render_options))
    )
