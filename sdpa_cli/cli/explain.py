"""`sdpa explain`"""

from sdpa_cli.cli.options import Destination, ModelChoice, Picture, Text
from sdpa_cli.settings import Feeding, Indices, Level, Selection


def explain(
    choice: ModelChoice,
    feeding: Feeding,
    picture: Picture,
    to: Destination,
    text: Text = None,
    encoding: str | None = None,
    layer: Indices = "all",
    head: Indices = "all",
    focus: str | None = None,
    level: Level = "word",
    cmap: str | None = None,
) -> None:
    """Where does this number come from? One head, from the text to its output.

    Of the heads that -l and -H allow, it takes the one with the strongest link between two words that are not neighbours. The rows are always tokens; --level says whether --focus names a word or a token.

    \b
    Examples:
      sdpa explain "a quick brown fox" -m textbook --focus quick
      sdpa explain "a quick brown fox" -l 5 -H 11
      sdpa explain "a quick brown fox" -o steps.pdf
    """  # noqa: E501 (Typer keeps line breaks)
    from sdpa_cli.cli.steps import get_model, get_outlet, get_text
    from sdpa_cli.pipeline import explain as explaining
    from sdpa_cli.pipeline.plan import plan
    from sdpa_cli.render.formats import FOR_WORKINGS, Needs

    outlet = get_outlet(to, picture.look(cmap), FOR_WORKINGS)
    words = get_text(text, encoding)
    model = get_model(choice, may_fall_back=outlet.is_screen)
    wanted = plan(model, feeding, Selection(layer, head, level=level, focus=focus))
    outlet.deliver_working(explaining.explain(model, wanted, words, Needs([outlet.format])))
