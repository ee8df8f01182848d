"""`sdpa show`"""

from sdpa_cli.cli.declaring import TextArgument, command
from sdpa_cli.cli.options import Destination
from sdpa_cli.settings import MAP_FORMATS, Feeding, Look, ModelChoice, Selection, changed


@command(place=("Start here", 1), formats=MAP_FORMATS)
def show(
    choice: ModelChoice,
    feeding: Feeding,
    selection: Selection,
    look: Look,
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

    outlet = Outlet(destination, look, MAP_FORMATS)
    words, feeding = get_prompt(text, feeding, encoding, outlet.path)
    model = load(**vars(choice), may_fall_back=outlet.is_screen)
    options = changed(feeding, selection, look)
    outlet.deliver(model.attention(words, formats=[outlet.format], **options))
