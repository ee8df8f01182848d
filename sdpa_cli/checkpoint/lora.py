"""Put a LoRA adapter's tensors in their places among those of its base.

A layer's matrix W becomes W + up · down, where the two factors are thin. They are kept beside W as
`lora_up` and `lora_down`, and whoever reads W adds their part. No matrix is merged or copied.
"""

import re
from typing import NamedTuple, NoReturn

from sdpa_cli.checkpoint.adapter import Adapter
from sdpa_cli.checkpoint.weights import Stored, Weights, widen
from sdpa_cli.errors import ModelError

_FACTOR = re.compile(r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B)")
_WRAPPERS = re.compile(r"^base_model\.model\.|(?<=\.)(base_layer|modules_to_save(\.default)?)\.")

# The layers that score the vocabulary. A file leaves one out if it is tied to the embeddings.
_OUTPUTS = re.compile(
    r"lm_head|embed_out|vocab_projector|generator_lm_head|((cls\.)?predictions\.|lm_head\.)?decoder"
)
# The layers that a task puts on top of a network, so that a base may lack them.
_ON_TOP = re.compile(
    r"(classifier|pre_classifier|classification_head|score|qa_outputs|head|(.+\.)?pooler)"
    r"(\.(dense|out_proj|norm))?"
)
# What a model with a task may call the network inside it, apart from its family's name.
_BODIES = ("model", "language_model", "transformer", "roberta", "deberta")
_OLD_NAMES = {"weight": "gamma", "bias": "beta"}


class Anatomy(NamedTuple):
    """What has to be known of the base's network."""

    family: str
    table: str  # the name of its token embeddings
    is_tied: bool  # they also score the vocabulary
    has_two_stacks: bool


def adapted(base: Weights, adapter: Adapter, anatomy: Anatomy) -> Weights:
    """`base` is at the level of the network, and so is the result."""
    fitting = _Fitting(base, adapter, anatomy)
    own = Weights.open(adapter.folder.model, [adapter.folder.adapter_file()])
    factors: dict[str, dict[str, Stored]] = {}
    whole: dict[str, Stored] = {}
    for key in own.tensors:
        name = _WRAPPERS.sub("", key)
        if found := _FACTOR.fullmatch(name):
            factors.setdefault(found[1], {})[found[2]] = own.stored(key)
        elif ".original_module." not in name:  # the untrained twin of a layer that is here too
            whole[name] = own.stored(key)
    if not factors:
        adapter.refuse("holds no LoRA matrices")
    for name, tensor in whole.items():
        fitting.replace(name, tensor)
    for layer, tensors in factors.items():
        fitting.update(layer, tensors)
    return Weights(own.model, fitting.tensors, base.prefix)


class _Fitting:
    """Each tensor either finds its place, or has the adapter refused."""

    def __init__(self, base: Weights, adapter: Adapter, anatomy: Anatomy) -> None:
        self.tensors = dict(base.tensors)
        self._base, self._adapter, self._anatomy = base, adapter, anatomy
        self._table = base.prefix + anatomy.table
        self._now = Weights(base.model, self.tensors)

    def replace(self, name: str, tensor: Stored) -> None:
        """A tensor that was trained whole: a bias, a classifier, or a longer embedding table."""
        layer, _, part = name.rpartition(".")
        place = self._place(layer)
        if f"{place}.gamma" in self._now:
            part = _OLD_NAMES.get(part, part)
        is_on_top = _ON_TOP.fullmatch(place) or _OUTPUTS.fullmatch(place)
        if not (is_on_top and part in ("weight", "bias")):
            if f"{place}.{part}" not in self._now:
                self._misfit(f"has {name}, for which there is no place")
            wanted, start = self._now.stored(f"{place}.{part}").shape, int(place == self._table)
            if tensor.shape[start:] != wanted[start:]:
                self._misfit(f"has a {name} of {tensor.shape}, where {wanted} is needed")
        if place == self._table and self._adapter.has_copy_of(layer):
            self._untie()
        self.tensors[f"{place}.{part}"] = tensor

    def update(self, layer: str, factors: dict[str, Stored]) -> None:
        place, shift = self._place(layer), factors.pop("B.bias", None)
        if set(factors) == {"A.weight", "B.weight"}:
            up, down = factors["B.weight"], factors["A.weight"]
        elif set(factors) == {"embedding_A", "embedding_B"}:  # a table has a row for each input
            up, down = factors["embedding_A"].T, factors["embedding_B"].T
        else:
            self._adapter.refuse(f"lacks one of the two matrices of {layer}")
        rank, scale = self._adapter.rank_of(layer), self._adapter.scale_of(layer)
        if not up.shape[1:] == down.shape[:-1] == (rank,):
            self._adapter.refuse(f"says that {layer} has rank {rank}, which its matrices don't")

        if place == self._table:
            self._untie()
        if f"{place}.weight" not in self._now:
            if _ON_TOP.fullmatch(place):
                return  # its random start was never saved, so its task won't be offered
            if not (self._anatomy.is_tied and _OUTPUTS.fullmatch(place)):
                self._misfit(f"changes {layer}, and there is no such layer")
            self.tensors[f"{place}.weight"] = self._now.tied(self._table).stored("weight")
        shape, wanted = (len(up), down.shape[1]), self._now.stored(f"{place}.weight").shape
        if wanted not in (shape, shape[::-1]):  # GPT-2's are transposed
            self._misfit(f"changes {layer} as a matrix of {shape}, and it is {wanted}")
        self.tensors[f"{place}.lora_up"] = up
        self.tensors[f"{place}.lora_down"] = widen(down) * scale
        if shift is not None:
            if shift.shape != (len(up),) or _OUTPUTS.fullmatch(place):
                self._adapter.refuse(f"has a lora_bias for {layer} that can't be applied")
            bias = self._now.get(f"{place}.bias")
            self.tensors[f"{place}.bias"] = widen(shift) * scale + (0 if bias is None else bias)

    def _place(self, layer: str) -> str:
        """A layer's name in the base. The two may have been saved with different prefixes."""
        if layer == "lm_head":
            return self._base.beside("lm_head.weight").prefix + layer
        inner = layer
        while not (f"{inner}.weight" in self._base or f"{inner}.gamma" in self._base):
            first, _, rest = inner.partition(".")
            if first not in (*_BODIES, self._anatomy.family):
                return layer if inner == layer else self._base.prefix + inner
            inner = rest
        return self._base.prefix + inner

    def _untie(self) -> None:
        """PEFT changes the embeddings alone: an output layer tied to them keeps the old table.

        Where PEFT keeps the two tied, it saves tensors for the output layer too.
        """
        if self._anatomy.has_two_stacks:  # each stack may then have other embeddings
            self._adapter.refuse("changes the token embeddings of an encoder-decoder")
        table = self.tensors[f"{self._table}.weight"]
        self.tensors.setdefault(f"{self._table}.as_output.weight", table)

    def _misfit(self, reason: str) -> NoReturn:
        raise ModelError(
            f"The adapter {self._adapter.folder.model} doesn't fit {self._base.model}: it "
            f"{reason}. Give --base the model that it was trained on."
        )
