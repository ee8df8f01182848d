"""`sdpa compute`"""

from typing import Annotated

from sdpa_cli.cli.declaring import Only, command
from sdpa_cli.cli.options import Destination, Option
from sdpa_cli.options import STEP_FORMATS, ComputeOptions, RenderOptions, changed

MATRICES = {
    "q": Option("--q", "MATRIX", 'The queries: "1 0; 0 1", or a .csv, .txt, .json or .npy file.'),
    "k": Option("--k", "MATRIX", "The keys. Default: Q."),
    "v": Option("--v", "MATRIX", "The values. Default: K."),
    "causal": Option("--causal", None, "Let query i see keys 0 to i only."),
    "mask": Option("--mask", "MATRIX", "1 where a query may see a key, 0 where not."),
    "scale": Option(
        "--scale", "S", "What QKᵀ is multiplied by, such as 0.5 or 1/8. Default: 1/√dₖ."
    ),
}


@command(place=("Learn the formula", 2), formats=STEP_FORMATS, own={"Matrices": MATRICES})
def compute(
    exercise: ComputeOptions,
    render_options: Annotated[RenderOptions, Only("cmap theme title dpi")],
    destination: Destination,
) -> None:
    """Work the formula on my own Q, K and V, step by step. No model is needed.

    \b
    Examples:
      sdpa compute --q "1 0; 0 1; 1 1" --labels "the cat sat"
      sdpa compute --q "[[1,0],[0,1]]" --v "10 0; 0 10" --causal
      sdpa compute --q q.csv --k k.csv --v v.npy --json
    """
    from sdpa_cli import api
    from sdpa_cli.cli.outlet import Outlet

    given = exercise.q, exercise.k, exercise.v, exercise.mask, exercise.labels, exercise.key_labels
    outlet = Outlet(destination, render_options, STEP_FORMATS, inputs=given)
    outlet.deliver(api.compute(formats=[outlet.format], **changed(exercise, render_options)))
