"""`sdpa show`"""

from sdpa_cli.cli.options import Destination, ModelChoice, Text
from sdpa_cli.settings import Feeding, Look, Selection


def show(
    choice: ModelChoice,
    feeding: Feeding,
    selection: Selection,
    look: Look,
    to: Destination,
    text: Text = None,
    encoding: str | None = None,
) -> None:
    """How much does each word attend to each other word?

    \b
    Examples:
      sdpa show "a quick brown fox"
      sdpa show "a quick brown fox" -l 5 -H 11 -o fox.png
      sdpa show "Thomas knew he was late" -m bert --focus he
      sdpa show "The capital of France is" -m gpt2 --bos --generate 5
      echo "a quick brown fox" | sdpa show --json
    """
    from sdpa_cli.cli.steps import get_model, get_outlet, get_text
    from sdpa_cli.pipeline.maps import attention
    from sdpa_cli.pipeline.plan import plan
    from sdpa_cli.render.formats import Needs

    outlet = get_outlet(to, look)
    words = get_text(text, encoding)
    model = get_model(choice, may_fall_back=outlet.is_screen)
    wanted = plan(model, feeding, selection)
    outlet.deliver_results([attention(model, wanted, words, Needs([outlet.format]))])
