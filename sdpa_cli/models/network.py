"""What every lineage provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import MOST_HEADS, MOST_LAYERS, MOST_WIDTH, Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import InputError, ModelError
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.layers import Linear
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.types import Array, Ints, Kind

if TYPE_CHECKING:
    from sdpa_cli.models.rotary import Rotary


class Sizes(NamedTuple):
    form: Literal["encoder", "decoder", "encoder-decoder"]
    layers: int
    heads: int
    width: int
    positions: int  # the longest text that it is made for
    key_heads: int | None = None  # where groups of query heads share them
    decoder: tuple[int, int] | None = None  # layers and heads of an encoder-decoder's second half

    def grid(self, kind: Kind) -> tuple[int, int]:
        """How many layers and heads have this kind of attention."""
        in_decoder = kind in ("decoder", "cross")
        return self.decoder if self.decoder and in_decoder else (self.layers, self.heads)


PositionScheme = Literal["learnt", "waves", "sinusoids", "rotary", "bias", "none"]


class Network(ABC):
    """A lineage gives `embed`, `block` and `finish`, and `run` is the one loop over them.

    It reads its config in `__init__`, and refuses there what it doesn't implement.
    """

    sizes: Sizes
    position_scheme: PositionScheme
    table: str  # the name of the token embeddings, by which the other tensors are found
    embedding_width: int | None = None  # where it may differ from that of the layers
    margin = 0  # how many neighbours on each side the first layer reads, apart from attention
    takes_pairs = False
    tied = True  # the token embeddings also score the next token
    causal = False  # no token sees a later one. An encoder-decoder's decoder is always so
    switched_off: tuple[str, ...] = ()  # how the names end of tensors that the config leaves out
    rotaries: Mapping[str, "Rotary"] = {}  # by type of layer

    def run(
        self, w: Weights, pack: PackedBatch, layers: range | None = None, x: Array | None = None
    ) -> Forward:
        """Yield the attention of each layer in turn, and return the hidden states after them.

        By default that is the whole pass. To go on from a later layer, give the states before it.
        """
        depth = self.depth(pack)
        layers = range(depth) if layers is None else layers
        x = self.embed(w, pack) if x is None else x
        for index in layers:
            x = yield from self.block(w, pack, index, x)
        return self.finish(w, pack, x) if layers.stop == depth else x

    def rotates_alike(self, length: int, other: int) -> bool:
        """If not, texts of these lengths have other keys even for a beginning that they share."""
        return all(
            np.array_equal(rotary.speeds_for(length), rotary.speeds_for(other))
            for rotary in self.rotaries.values()
        )

    def depth(self, pack: PackedBatch) -> int:
        layers, _ = self.sizes.grid("decoder" if pack.memory else "encoder")
        return layers

    def embed(self, w: Weights, pack: PackedBatch) -> Array:
        """[tokens, width]: what enters the first layer."""
        return self.look_up(w, pack.ids)

    @abstractmethod
    def block(self, w: Weights, pack: PackedBatch, index: int, x: Array) -> Forward:
        """One layer. It leaves `x` as it is, so that a pass can start from it again.

        After its attention, it goes on with `pack.narrowed` tokens.
        """

    def finish(self, w: Weights, pack: PackedBatch, x: Array) -> Array:
        """What is done to the output of the last layer."""
        return x

    def find(self, weights: Weights) -> Weights:
        """The network's own tensors, under whatever prefix a task has put them."""
        found = weights.without(self.switched_off).beside(f"{self.table}.weight")
        shape = found.stored(f"{self.table}.weight").shape
        width = self.embedding_width or self.sizes.width
        if shape[1:] != (width,):
            raise ModelError(
                f"The weights of {found.model} don't have the shapes that its config.json "
                f"describes: {self.table} is {shape}, for a width of {width}. "
                "Fetch or save the model again."
            )
        return found

    def look_up(self, w: Weights, ids: Ints) -> Array:
        return w.rows(self.table, ids)

    def logits(self, w: Weights, hidden: Array) -> Array:
        """A score for each possible next token. Their softmax gives its probability."""
        for name in ("lm_head", "embed_out"):
            if f"{name}.weight" in (outside := w.beside(f"{name}.weight")):
                return Linear(outside / name)(hidden)
        if not self.tied:
            raise InputError(
                f"{w.model} was saved without its language-model head, so it can't --generate."
            )
        return Linear(w.tied(self.table))(hidden)


class EncoderDecoder(Network):
    """Both stacks are the same code. A pack with the encoder's memory runs through the decoder."""

    table = "shared"

    @staticmethod
    def kinds(pack: PackedBatch) -> tuple[Kind, ...]:
        """The kinds of attention in each layer. The first is also the name of the stack."""
        return ("decoder", "cross") if pack.memory else ("encoder",)

    def find(self, weights: Weights) -> Weights:
        """The stacks share one embedding table, and this settles which name the file has for it."""
        for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens"):
            if f"{name}.weight" in weights.beside(f"{name}.weight"):
                self.table = name
                break
        return super().find(weights)


def activation(config: Config, name: str) -> Callable[[Array], Array]:
    if str(name) not in ops.ACTIVATIONS:
        config.refuse(f"the activation {name}")
    return ops.ACTIVATIONS[name]


def activation_or_tanh(config: Config, name: str) -> Callable[[Array], Array]:
    return np.tanh if name == "tanh" else activation(config, name)


_CLASSIFIERS = (
    "classifier",
    "classifier.out_proj",
    "classification_head.out_proj",
    "score",
    "qa_outputs",
)


def has_classifier(w: Weights) -> bool:
    """Whether it was trained to answer with labels, a score or a span."""
    return any(f"{name}.weight" in w.tensors for name in _CLASSIFIERS)


def is_causal(config: Config) -> bool:
    """A decoder can be told to look both ways, as some are that embed texts."""
    causal = config.values.get("is_causal", True)
    if not isinstance(causal, bool):
        config.refuse("an is_causal that is neither true nor false")
    return causal


def grid_of(config: Config, layers_key: str, heads_key: str) -> tuple[int, int]:
    return config.count(layers_key, most=MOST_LAYERS), config.count(heads_key, most=MOST_HEADS)


def width_of(config: Config, key: str, heads: int) -> int:
    return config.count(key, least=heads, most=MOST_WIDTH)


def usual_sizes(config: Config) -> tuple[int, int, int, int]:
    """Layers, heads, width and positions, under the names that newer families agree on."""
    layers, heads = grid_of(config, "num_hidden_layers", "num_attention_heads")
    width = width_of(config, "hidden_size", heads)
    return layers, heads, width, config.count("max_position_embeddings", 2048)
