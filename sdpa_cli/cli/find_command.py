"""`sdpa find`"""

from typing import Annotated

from sdpa_cli.cli.declaring import Only, TextArgument, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.options import (
    ROW_FORMATS,
    InputOptions,
    ModelOptions,
    RenderOptions,
    Selection,
    changed,
)

WORDS = {
    "from_": Option(
        "--from", "WORD", "The word or phrase that attends, named as for show --focus."
    ),
    "to": Option("--to", "WORD", "What it attends to. Default: list the strongest."),
}
HELPS = {
    "view": "weights, or contribution: weights times the size of what they carry.",
    "rows": "{choices}. The part in which to look for --from.",
}


@command(place=("Study heads", 1), formats=ROW_FORMATS, own={"Which attention": WORDS}, helps=HELPS)
def find(
    from_: str,
    choice: ModelOptions,
    input_options: InputOptions,
    selection: Annotated[Selection, Only("layer head view level special rows")],
    render_options: Annotated[RenderOptions, Only("cmap vmax theme title dpi")],
    destination: Destination,
    text: TextArgument = None,
    to: str | None = None,
    top: int = 10,
    encoding: str | None = None,
) -> None:
    """Which heads link these two words?

    \b
    Examples:
      sdpa find "Thomas knew he was late" --from he --to Thomas -m bert
      sdpa find "Thomas knew he was late" --from he
    """
    from sdpa_cli.api import load
    from sdpa_cli.cli.inputs import get_prompt
    from sdpa_cli.cli.outlet import Outlet

    outlet = Outlet(destination, render_options, ROW_FORMATS)
    words, input_options = get_prompt(text, input_options, encoding, outlet.path)
    model = load(**vars(choice))
    outlet.deliver(
        model.find(words, from_, to, top=top, **changed(input_options, selection, render_options))
    )
