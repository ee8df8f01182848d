"""BART: a BERT-like encoder, and a decoder that adds a mask and cross-attention to it."""

import math

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, project_and_attend
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm
from sdpa_cli.models.network import EncoderDecoder, Shape, activation
from sdpa_cli.records import Array, Kind, Site

EPS = 1e-5
FIRST_POSITION = 2


class Bart(EncoderDecoder):
    tokenizer_class = "Bart"
    takes_pairs = True

    def __init__(self, config: Config) -> None:
        config.expect("normalize_before", False)
        encoder, decoder = (
            (config.count(f"{stack}_layers"), config.count(f"{stack}_attention_heads"))
            for stack in ("encoder", "decoder")
        )
        width, positions = config.count("d_model"), config.count("max_position_embeddings", 1024)
        self.shape = Shape("encoder-decoder", *encoder, width, positions, decoder=decoder)
        self.activate = activation(config, config.get("activation_function", "gelu"))
        self.gain = math.sqrt(width) if config.get("scale_embedding") else 1.0
        config.expect("tie_word_embeddings", True)

    def logits(self, w: Weights, hidden: Array) -> Array:
        bias = w.beside("final_logits_bias").get("final_logits_bias")
        return super().logits(w, hidden) + (0 if bias is None else bias)

    def stack(
        self, w: Weights, pack: Pack, kinds: tuple[Kind, ...], memory: Array | None
    ) -> Forward:
        stack = w / kinds[0]
        layers, heads = self.shape.grid(kinds[0])
        x = self.embed(w, pack.ids) * self.gain
        x += stack.rows("embed_positions", pack.positions + FIRST_POSITION)
        x = layer_norm(stack / "layernorm_embedding", x, EPS)
        for index in range(layers):
            block = stack / f"layers.{index}"
            for kind in kinds:
                name = "encoder_attn" if kind == "cross" else "self_attn"
                *qkv, out = (Linear(block / f"{name}.{p}_proj") for p in ("q", "k", "v", "out"))
                site = Site(kind, index, out.matrix, causal=kind == "decoder")
                mixed = yield from project_and_attend(pack, site, heads, qkv, x, memory)
                x = layer_norm(block / f"{name}_layer_norm", x + out(mixed), EPS)
            x += feed_forward(x, Linear(block / "fc1"), self.activate, Linear(block / "fc2"))
            x = layer_norm(block / "final_layer_norm", x, EPS)
        return x
