"""BERT and its variants: learned position embeddings, and post-norm layers."""

from collections.abc import Callable

import numpy as np

from sdpa_cli.checkpoint.config import MAX_LAYERS, Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import Network, PositionScheme, Sizes, activation, standard_sizes
from sdpa_cli.models.positions import relative_position_bias
from sdpa_cli.types import Array, AttentionSpec, Ints


class Bert(Network):
    """The subclasses differ mostly in the names of their tensors and config keys."""

    position_scheme: PositionScheme = "learned"
    table = "embeddings.word_embeddings"
    takes_pairs = True
    zero_tensors = ("token_type_embeddings.weight",)  # if it was trained without segments
    counts_from_padding = False  # positions start after the id of the padding token

    activation_key = "hidden_act"
    stack = "encoder"
    qkv = ("attention.self.query", "attention.self.key", "attention.self.value")
    out = "attention.output.dense"
    first_norm = "attention.output.LayerNorm"
    up = "intermediate.dense"
    down = "output.dense"
    second_norm = "output.LayerNorm"

    def __init__(self, config: Config) -> None:
        config.expect("position_embedding_type", "absolute")
        config.expect("is_decoder", False)
        config.expect("is_causal", False)
        config = config.with_defaults(max_position_embeddings=512)
        layers, heads, width, positions = standard_sizes(config)
        self.padding = -1
        if self.counts_from_padding:
            self.padding = config.count("pad_token_id", 1, least=0, most=positions - 2)
        positions -= self.padding + 1
        self.sizes = Sizes("encoder", layers, heads, width, positions)
        self.eps = config.number("layer_norm_eps", 1e-12)
        self.activate = activation(config, config.get(self.activation_key, "gelu"))

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        x = self.embedded(w, batch)  # [tokens, width]
        if "embeddings.token_type_embeddings.weight" in w:
            x += w.rows("embeddings.token_type_embeddings", batch.segments)
        x += w.rows("embeddings.position_embeddings", self._positions(batch))
        return layer_norm(w / "embeddings.LayerNorm", x, self.eps)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = self.layer(w, index)
        to_q, to_k, to_v = (Linear(layer / name) for name in self.qkv)
        q, k, v = (split_heads(project(x), self.sizes.heads) for project in (to_q, to_k, to_v))
        attn_out = yield from attend(batch, self.spec(w, batch, index), x, q, k, v)
        x = layer_norm(layer / self.first_norm, batch.drop_unread(x + attn_out), self.eps)

        up, down = Linear(layer / self.up), Linear(layer / self.down)
        x += batch.hook("mlp_out", index, feed_forward(x, up, self.activate, down))
        return layer_norm(layer / self.second_norm, x, self.eps)

    def layer(self, w: Weights, index: int) -> Weights:
        return w / f"{self.stack}.layer.{index}"

    def layer_counts(self) -> dict[str, int]:
        return {f"{self.stack}.layer": self.sizes.layers}

    def spec(self, w: Weights, batch: PackedBatch, index: int) -> AttentionSpec:
        out = Linear(self.layer(w, index) / self.out)
        return AttentionSpec("self", index, out, bias=self.bias(w))

    def bias(self, w: Weights) -> Callable[[int, int], Array] | None:
        """The relative position bias that is added to the scores, if the model has one."""
        return None

    def _positions(self, batch: PackedBatch) -> Ints:
        """Position ids. RoBERTa and MPNet skip padding tokens, even ones typed into the text."""
        counted = batch.ids != self.padding
        so_far = np.cumsum(counted)
        first = np.arange(len(counted)) - batch.positions  # where each token's text starts
        within_text = so_far - so_far[first] + counted[first]
        return np.where(counted, within_text, 0) + self.padding


class Roberta(Bert):
    counts_from_padding = True


class MpNet(Roberta):
    qkv = ("attention.attn.q", "attention.attn.k", "attention.attn.v")
    out = "attention.attn.o"
    first_norm = "attention.LayerNorm"

    def __init__(self, config: Config) -> None:
        super().__init__(config.with_settings(pad_token_id=1))  # whatever the config says

    def bias(self, w: Weights) -> Callable[[int, int], Array]:
        table = w["encoder.relative_attention_bias.weight"][:32]  # further rows are never used
        return relative_position_bias(table, 128, bidirectional=True)


class DistilBert(Bert):
    activation_key = "activation"
    stack = "transformer"
    qkv = ("attention.q_lin", "attention.k_lin", "attention.v_lin")
    out = "attention.out_lin"
    first_norm = "sa_layer_norm"
    up = "ffn.lin1"
    down = "ffn.lin2"
    second_norm = "output_layer_norm"

    def __init__(self, config: Config) -> None:
        config = config.with_defaults(
            num_hidden_layers=config.get("n_layers"),
            num_attention_heads=config.get("n_heads"),
            hidden_size=config.get("dim"),
        )
        super().__init__(config.with_settings(layer_norm_eps=1e-12))  # whatever the config says


class Electra(Bert):
    """Its embeddings may be narrower than its layers."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.embedding_width = config.count("embedding_size", 128)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        x = super().embed(w, batch)
        if self.embedding_width == self.sizes.width:  # even if the file has a projection
            return x
        return Linear(w / "embeddings_project")(x)


class Albert(Bert):
    """Narrow embeddings, and layers that share weights. Each repetition counts as a layer."""

    qkv = ("attention.query", "attention.key", "attention.value")
    out = "attention.dense"
    first_norm = "attention.LayerNorm"
    up = "ffn"
    down = "ffn_output"
    second_norm = "full_layer_layer_norm"

    def __init__(self, config: Config) -> None:
        super().__init__(config.with_defaults(hidden_act="gelu_new"))
        self.embedding_width = config.count("embedding_size", 128)
        self.repeats = self.sizes.layers  # each runs all the layers of one group
        self.groups = config.count("num_hidden_groups", 1, most=MAX_LAYERS)
        self.group_size = config.count("inner_group_num", 1, most=MAX_LAYERS // self.repeats)
        self.sizes = self.sizes._replace(layers=self.repeats * self.group_size)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        return Linear(w / "encoder.embedding_hidden_mapping_in")(super().embed(w, batch))

    def layer(self, w: Weights, index: int) -> Weights:
        repeat, member = divmod(index, self.group_size)
        group = int(repeat / (self.repeats / self.groups))  # in floats, as it was trained
        return w / f"encoder.albert_layer_groups.{group}.albert_layers.{member}"

    def layer_counts(self) -> dict[str, int]:
        groups = "encoder.albert_layer_groups"
        return {groups: self.groups, f"{groups}.0.albert_layers": self.group_size}
