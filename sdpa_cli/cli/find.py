"""`sdpa find`"""

from sdpa_cli.cli.options import Destination, ModelChoice, Picture, Text
from sdpa_cli.errors import InputError
from sdpa_cli.settings import Feeding, Indices, Level, Selection, Special, View


def find(
    from_: str,
    choice: ModelChoice,
    feeding: Feeding,
    picture: Picture,
    destination: Destination,
    text: Text = None,
    to: str | None = None,
    top: int = 10,
    layer: Indices = "all",
    head: Indices = "all",
    view: View = "weights",
    level: Level = "word",
    special: Special = "column",
    encoding: str | None = None,
    cmap: str | None = None,
    vmax: float | None = None,
) -> None:
    """Which heads link these two words?

    \b
    Examples:
      sdpa find "Thomas knew he was late" --from he --to Thomas -m bert
      sdpa find "Thomas knew he was late" --from he
    """
    from sdpa_cli.cli.steps import get_model, get_outlet, get_text
    from sdpa_cli.pipeline import find as finding
    from sdpa_cli.pipeline.plan import plan
    from sdpa_cli.render.formats import FOR_REPORTS

    if view == "rollout":
        raise InputError(
            "Rollout follows the mean of the heads, so it can't rank single ones. "
            "Use --view contribution here, or `sdpa show --view rollout`."
        )
    outlet = get_outlet(destination, picture.look(cmap, vmax), FOR_REPORTS)
    words = get_text(text, encoding)
    model = get_model(choice)
    wanted = plan(model, feeding, Selection(layer, head, "head", view, level, special))
    naming = [
        word
        for flag, value in (("-m", choice.model), ("--revision", choice.revision))
        if value
        for word in (flag, value)
    ]
    outlet.deliver_report(finding.find(model, wanted, words, from_, to, top, naming))
