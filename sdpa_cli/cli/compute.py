"""`sdpa compute`"""

from sdpa_cli.cli.options import Destination, Picture
from sdpa_cli.settings import Exercise


def compute(exercise: Exercise, picture: Picture, to: Destination, cmap: str | None = None) -> None:
    """Work the formula on my own Q, K and V, step by step. No model is needed.

    \b
    Examples:
      sdpa compute --q "1 0; 0 1; 1 1" --labels "the cat sat"
      sdpa compute --q "[[1,0],[0,1]]" --v "10 0; 0 10" --causal
      sdpa compute --q q.csv --k k.csv --v v.npy --json
    """
    from sdpa_cli.cli.steps import get_outlet
    from sdpa_cli.pipeline import compute as computing
    from sdpa_cli.render.formats import FOR_WORKINGS, Needs

    outlet = get_outlet(to, picture.look(cmap), FOR_WORKINGS)
    outlet.deliver_working(computing.compute(exercise, Needs([outlet.format])))
