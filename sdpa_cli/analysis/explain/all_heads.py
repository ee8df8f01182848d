"""Every head of one layer of a real forward pass."""

from functools import partial

from sdpa_cli.analysis.explain.example import Showcase, example_of
from sdpa_cli.analysis.explain.joining import Joining, check_size
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.plan import Plan
from sdpa_cli.text import captions
from sdpa_cli.types import OutputNeeds


def explain_layer(model: LoadedModel, plan: Plan, text: str, needs: OutputNeeds) -> Joining:
    _, heads = model.sizes.grid(plan.kind)
    example = example_of(model, plan, text, partial(check_size, needs, heads))
    with model.running():
        joining = Joining(example, _choice(plan, example, heads))
    model.check_finite(joining.output)
    return joining


def _choice(plan: Plan, example: Showcase, heads: int) -> str:
    """Why this layer and this token, and what -H has done."""
    frame, best, sentences = example.frame, example.best, []
    if len(plan.layers) > 1 and best.interest * best.weight:
        query = captions.labels(frame, frame.queries)[best.query]
        key = captions.labels(frame, frame.keys)[best.key]
        sentences.append(
            f"This is the layer of the head that explain would open: "
            f"{captions.head_name(best.layer.spec.index, best.head)}, where {query} → {key} is "
            f"{best.weight:.2f}. -l chooses another."
        )
    elif len(plan.layers) > 1:
        sentences.append("There is no link to choose by, so this is the first layer.")
    if len(plan.chosen[best.layer.spec.index]) < heads:
        sentences.append(f"-H only chose the example: the layer's output takes all {heads} heads.")
    return " ".join(sentences)
