"""BERT and its kin: learnt positions, and a norm after each residual sum."""

from dataclasses import dataclass, replace

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, attend
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import Network, Shape, activation
from sdpa_cli.models.positions import distance_bias
from sdpa_cli.records import Ints, Site


@dataclass(frozen=True)
class Dialect:
    """What one family calls its tensors and settings."""

    tokenizer: str = "Bert"
    sizes: tuple[str, str, str] = ("num_hidden_layers", "num_attention_heads", "hidden_size")
    activation: str = "hidden_act"
    stack: str = "encoder"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    out: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    second_norm: str = "output.LayerNorm"
    counts_from_padding: bool = False  # positions start after the id of the padding token
    biased: bool = False


ROBERTA = Dialect("Roberta", counts_from_padding=True)
DIALECTS = {
    "bert": Dialect(),
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, tokenizer="XLMRoberta"),
    "mpnet": Dialect(
        "MPNet",
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        out="attention.attn.o",
        first_norm="attention.LayerNorm",
        counts_from_padding=True,
        biased=True,
    ),
    "distilbert": Dialect(
        sizes=("n_layers", "n_heads", "dim"),
        activation="activation",
        stack="transformer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        out="attention.out_lin",
        first_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        second_norm="output_layer_norm",
    ),
}


class Bert(Network):
    table = "embeddings.word_embeddings"
    takes_pairs = True

    def __init__(self, config: Config) -> None:
        config.expect("position_embedding_type", "absolute")
        config.expect("is_decoder", False)
        self.names = names = DIALECTS[config.get("model_type")]
        self.tokenizer_class = names.tokenizer
        self.padding: int = config.get("pad_token_id", 1) if names.counts_from_padding else -1
        positions = config.count("max_position_embeddings", 512) - self.padding - 1
        layers, heads, width = map(config.count, names.sizes)
        self.shape = Shape("encoder", layers, heads, width, positions)
        self.eps = config.number("layer_norm_eps", 1e-12)
        self.activate = activation(config, config.get(names.activation, "gelu"))

    def forward(self, w: Weights, pack: Pack) -> Forward:
        names = self.names
        x = self.embed(w, pack.ids)  # [tokens, width]
        if "embeddings.token_type_embeddings.weight" in w:
            x += w.rows("embeddings.token_type_embeddings", pack.segments)
        x += w.rows("embeddings.position_embeddings", self._positions(pack))
        x = layer_norm(w / "embeddings.LayerNorm", x, self.eps)
        bias = distance_bias(w / names.stack, 128, both_ways=True) if names.biased else None

        for index in range(self.shape.layers):
            block = w / f"{names.stack}.layer.{index}"
            q, k, v = (split_heads(Linear(block / n)(x), self.shape.heads) for n in names.qkv)
            out = Linear(block / names.out)
            mixed = yield from attend(pack, Site("self", index, out.matrix, bias=bias), x, q, k, v)
            x = layer_norm(block / names.first_norm, x + out(mixed), self.eps)

            up, down = Linear(block / names.up), Linear(block / names.down)
            x += feed_forward(x, up, self.activate, down)
            x = layer_norm(block / names.second_norm, x, self.eps)
        return x

    def _positions(self, pack: Pack) -> Ints:
        """RoBERTa and MPNet don't count a padding token, even one typed into the text."""
        counted = pack.ids != self.padding
        total = np.cumsum(counted)
        first = np.arange(len(counted)) - pack.positions
        positions: Ints = (total - total[first] + counted[first]) * counted + self.padding
        return positions
