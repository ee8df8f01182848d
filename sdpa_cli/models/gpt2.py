"""GPT-2: learnt positions, a causal mask, and a norm before each half of a layer."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, Pack, attend
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import Network, Shape, activation
from sdpa_cli.records import Site


class Gpt2(Network):
    table = "wte"
    tokenizer_class = "GPT2"

    def __init__(self, config: Config) -> None:
        layers, heads, width = map(config.count, ("n_layer", "n_head", "n_embd"))
        self.shape = Shape("decoder", layers, heads, width, config.count("n_positions", 1024))
        self.eps = config.number("layer_norm_epsilon", 1e-5)
        self.activate = activation(config, config.get("activation_function", "gelu_new"))
        self.tied = config.get("tie_word_embeddings", True)
        scale = (width // heads) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
        by_depth = config.get("scale_attn_by_inverse_layer_idx", False)
        self.scales = [scale / (index + 1 if by_depth else 1) for index in range(layers)]

    def forward(self, w: Weights, pack: Pack) -> Forward:
        x = self.embed(w, pack.ids) + w.rows("wpe", pack.positions)
        for index, scale in enumerate(self.scales):
            block = w / f"h.{index}"
            qkv, out, up, down = (
                Linear(block / name, transposed=True)
                for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
            )
            normed = layer_norm(block / "ln_1", x, self.eps)
            q, k, v = np.split(split_heads(qkv(normed), 3 * self.shape.heads), 3, axis=1)
            site = Site("self", index, out.matrix, scale, causal=True)
            x += out((yield from attend(pack, site, normed, q, k, v)))
            x += feed_forward(layer_norm(block / "ln_2", x, self.eps), up, self.activate, down)
        return layer_norm(w / "ln_f", x, self.eps)
