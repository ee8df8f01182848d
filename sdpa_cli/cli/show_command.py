"""`sdpa show`"""

from sdpa_cli.cli.declaring import TextArgument, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.options import (
    MAP_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    Selection,
    changed,
)


@command(place=("Start here", 1), formats=MAP_FORMATS)
def show(
    choice: ModelOptions,
    input_options: InputOptions,
    selection: Selection,
    render_options: RenderOptions,
    destination: Destination,
    text: TextArgument = None,
    encoding: str | None = None,
) -> None:
    """How much does each word attend to each other word?

    \b
    Examples:
      sdpa show "a quick brown fox"
      sdpa show "a quick brown fox" -l 2 -H 8 -o fox.png
      sdpa show "Thomas knew he was late" -m bert --focus he
      sdpa show "The capital of France is" -m gpt2 --bos --generate 5
      echo "a quick brown fox" | sdpa show --json
    """
    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, MAP_FORMATS)
    words, input_options = get_prompt(text, input_options, encoding, outlet.path)
    model = load(**vars(choice), may_fall_back=outlet.is_screen)
    options = changed(input_options, selection, render_options)
    outlet.deliver(model.attention(words, formats=[outlet.format], **options))
