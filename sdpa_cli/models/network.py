"""What every lineage provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.errors import InputError
from sdpa_cli.models.attend import Forward, Pack
from sdpa_cli.models.layers import Linear
from sdpa_cli.records import Array, Ints, Kind


@dataclass(frozen=True)
class Shape:
    form: Literal["encoder", "decoder", "encoder-decoder"]
    layers: int
    heads: int
    width: int
    positions: int
    key_heads: int | None = None  # where groups of query heads share them
    decoder: tuple[int, int] | None = None  # layers and heads of an encoder-decoder's second half

    def grid(self, kind: Kind) -> tuple[int, int]:
        """How many layers and heads have this kind of attention."""
        in_decoder = kind in ("decoder", "cross")
        return self.decoder if self.decoder and in_decoder else (self.layers, self.heads)


class Network(ABC):
    """A lineage reads its config in `__init__`, and refuses there what it doesn't implement."""

    shape: Shape
    table: str  # the name of the token embeddings, by which the other tensors are found
    tokenizer_class = ""  # assumed for a bare vocabulary with no tokenizer_config.json
    takes_pairs = False
    tied = True  # the token embeddings also score the next token

    def find(self, weights: Weights) -> Weights:
        """The network's own tensors, under whatever prefix a task head has put them."""
        return weights.beside(f"{self.table}.weight")

    @abstractmethod
    def forward(self, w: Weights, pack: Pack) -> Forward:
        """Yield the attention of each layer in turn, and return the last hidden states."""

    def embed(self, w: Weights, ids: Ints) -> Array:
        return w.rows(self.table, ids)

    def logits(self, w: Weights, hidden: Array) -> Array:
        """A score for each possible next token, in the order of the model's own preference."""
        for name in ("lm_head", "embed_out"):
            if f"{name}.weight" in (outside := w.beside(f"{name}.weight")):
                return Linear(outside / name)(hidden)
        if not self.tied:
            raise InputError(
                f"{w.model} was saved without its language-model head, so it can't --generate."
            )
        return Linear(w / self.table)(hidden)


class EncoderDecoder(Network):
    """Both stacks are one function: a decoder layer has two kinds of attention, not one."""

    table = "shared"

    @abstractmethod
    def stack(
        self, w: Weights, pack: Pack, kinds: tuple[Kind, ...], memory: Array | None
    ) -> Forward:
        """Run the layers of `kinds[0]`, each with these kinds of attention in turn."""

    def forward(self, w: Weights, pack: Pack) -> Forward:
        return self.stack(w, pack, ("encoder",), None)

    def decode(self, w: Weights, pack: Pack, memory: Array) -> Forward:
        """`memory` is what `forward` returned for the source text."""
        return self.stack(w, pack, ("decoder", "cross"), memory)

    def find(self, weights: Weights) -> Weights:
        """The stacks share one embedding table, and this settles which name the file has for it."""
        for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens"):
            if f"{name}.weight" in (found := weights.beside(f"{name}.weight")):
                self.table = name
                return found
        return weights


def activation(config: Config, name: str) -> Callable[[Array], Array]:
    if str(name) not in ops.ACTIVATIONS:
        config.refuse(f"the activation {name}")
    return ops.ACTIVATIONS[name]


def usual_sizes(config: Config) -> tuple[int, int, int, int]:
    """Layers, heads, width and positions, under the names that newer families agree on."""
    return (
        config.count("num_hidden_layers"),
        config.count("num_attention_heads"),
        config.count("hidden_size"),
        config.count("max_position_embeddings", 2048),
    )
