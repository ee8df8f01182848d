"""Check what was asked against the model, once, before any text is read."""

from dataclasses import dataclass

from sdpa_cli.errors import InputError
from sdpa_cli.pipeline.indices import indices
from sdpa_cli.pipeline.model import Model
from sdpa_cli.records import Kind
from sdpa_cli.settings import Feeding, Selection


@dataclass(frozen=True)
class Plan:
    feeding: Feeding
    selection: Selection
    kind: Kind
    layers: list[int]
    heads: list[int]
    warnings: list[str]

    @property
    def map_count(self) -> int:
        each = self.selection.each
        return (len(self.layers) if each else 1) * (len(self.heads) if each == "head" else 1)


def plan(model: Model, feeding: Feeding, selection: Selection) -> Plan:
    _check_feeding(model, feeding)
    kind = _kind(model, feeding)
    layer_count, head_count = model.shape.grid(kind)
    layers = indices(selection.layer, layer_count, "layer", model.name)
    heads = indices(selection.head, head_count, "head", model.name)
    warnings = list(model.warnings)
    if selection.view == "rollout":
        if kind == "cross":
            raise InputError(
                "Rollout multiplies the maps of successive layers, so rows and columns must be the "
                "same words. In cross-attention they aren't: use --view contribution, or "
                "--attention encoder."
            )
        if selection.each == "head":
            raise InputError(
                "Rollout follows the mean of the heads from layer to layer, so a single head has "
                "none of its own. Use --each layer."
            )
        if len(layers) <= layers[-1]:
            layers = list(range(layers[-1] + 1))
            warnings.append(f"Rollout starts from the input, so it covers layers 0–{layers[-1]}.")
    return Plan(feeding, selection, kind, layers, heads, warnings)


def _check_feeding(model: Model, feeding: Feeding) -> None:
    name, form = model.name, model.shape.form
    if feeding.generate is not None and feeding.generate < 1:
        raise InputError(f"--generate takes 1 or more tokens, not {feeding.generate}.")
    if feeding.generate and feeding.target is not None:
        raise InputError(
            "--generate lets the model write its output, and --target gives it. Use one."
        )
    if feeding.generate and form == "encoder":
        raise InputError(f"{name} is an encoder, so it can't --generate. Try -m gpt2 or -m t5.")
    if feeding.target is not None and form != "encoder-decoder":
        raise InputError(f"--target needs an encoder-decoder, such as -m t5, and {name} isn't one.")
    if feeding.pair is not None and (feeding.chat or not model.network.takes_pairs):
        raise InputError(
            f"{name} doesn't read pairs of texts{' in a chat' * feeding.chat}. "
            "Join the two into one text, or try -m bert."
        )


def _kind(model: Model, feeding: Feeding) -> Kind:
    form, wanted = model.shape.form, feeding.attention
    if form != "encoder-decoder":
        if wanted not in (None, form):
            raise InputError(
                f"{model.name} has only {form} attention. Leave out --attention, or try -m t5."
            )
        return "self"
    has_output = bool(feeding.generate) or feeding.target is not None
    if wanted in ("decoder", "cross") and not has_output:
        raise InputError(
            f"--attention {wanted} needs an output. Add --generate 20 or --target TEXT."
        )
    return wanted or ("cross" if has_output else "encoder")
