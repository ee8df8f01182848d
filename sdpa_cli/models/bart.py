"""BART and Marian: a BERT-like encoder, and a decoder with a causal mask and cross-attention."""

import math

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, project_and_attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm
from sdpa_cli.models.network import (
    EncoderDecoder,
    PositionScheme,
    Sizes,
    activation,
    read_layers_and_heads,
    read_width,
)
from sdpa_cli.types import Array, AttentionSpec, Ints

EPS = 1e-5
FIRST_POSITION = 2


class Bart(EncoderDecoder):
    position_scheme: PositionScheme = "learned"
    takes_pairs = True
    layer_list = "layers"

    def __init__(self, config: Config) -> None:
        config.expect("normalize_before", False)
        config.expect("is_causal", None)
        config = config.with_aliases(
            encoder_layers="num_hidden_layers",
            encoder_attention_heads="num_attention_heads",
            d_model="hidden_size",
        )
        layers, heads = read_layers_and_heads(config, "encoder_layers", "encoder_attention_heads")
        decoder = read_layers_and_heads(config, "decoder_layers", "decoder_attention_heads")
        width = read_width(config, "d_model", heads)
        positions = config.count("max_position_embeddings", 1024)
        self.sizes = Sizes("encoder-decoder", layers, heads, width, positions, decoder=decoder)
        self.activate = activation(config, config.get("activation_function", "gelu"))
        self.gain = math.sqrt(width) if config.get("scale_embedding") else 1.0
        config.expect("tie_word_embeddings", True)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        stack = w / batch.stack
        x = self.embedded(w, batch) * self.gain
        x += stack.rows("embed_positions", batch.positions + FIRST_POSITION)
        return layer_norm(stack / "layernorm_embedding", x, EPS)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = w / f"{batch.stack}.layers.{index}"
        _, heads = self.sizes.grid(batch.stack)
        for kind in self.kinds(batch):
            name = "encoder_attn" if kind == "cross" else "self_attn"
            *qkv, out = (Linear(layer / f"{name}.{p}_proj") for p in ("q", "k", "v", "out"))
            spec = AttentionSpec(kind, index, out, causal=kind == "decoder")
            attn_out = yield from project_and_attend(batch, spec, heads, qkv, x)
            x = layer_norm(layer / f"{name}_layer_norm", x + attn_out, EPS)
        x = batch.drop_unread(x)
        mlp_out = feed_forward(x, Linear(layer / "fc1"), self.activate, Linear(layer / "fc2"))
        x += batch.hook("mlp_out", index, mlp_out)
        return layer_norm(layer / "final_layer_norm", x, EPS)

    def logits(self, w: Weights, hidden: Array) -> Array:
        bias = w.beside("final_logits_bias").get("final_logits_bias")
        return super().logits(w, hidden) + (0 if bias is None else bias)


class Marian(Bart):
    """The OPUS translators: BART's layers, with sinusoidal position encodings."""

    position_scheme = "sinusoidal"
    takes_pairs = False

    def __init__(self, config: Config) -> None:
        config.expect("share_encoder_decoder_embeddings", True)
        super().__init__(config)

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        stack = w / batch.stack
        x = self.embedded(w, batch) * self.gain
        if "embed_positions.weight" in stack:  # older files store the sinusoids
            return x + stack.rows("embed_positions", batch.positions)
        return x + _sinusoids(batch.positions, self.sizes.width)


def _sinusoids(positions: Ints, width: int) -> Array:
    """[positions, width]: the sines in the first half, and the cosines in the second."""
    angles = np.outer(positions, 10_000 ** (-np.arange(0, width, 2) / width))
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])], dtype=np.float32)
